package importer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
)

const (
	// A BSON document starts with its length, in four bytes, and ends with a zero.
	lengthSize, minBSONBytes = 4, 5
	// maxBSONBytes is MongoDB's limit on a document, plus the 16 KiB that its server allows for internal use.
	maxBSONBytes = 16<<20 + 16<<10
)

// isBSON reports whether a file starts with a BSON document. It accepts a plausible length followed by the field _id,
// which MongoDB puts first, so it also recognizes a document that is damaged or longer than head. Any other document
// must be whole and valid.
func isBSON(head []byte) bool {
	if len(head) < minBSONBytes {
		return false
	}
	size := int64(binary.LittleEndian.Uint32(head))
	if size < minBSONBytes || size > maxBSONBytes {
		return false
	}
	return bytes.HasPrefix(head[lengthSize+1:], []byte(defaultKey+"\x00")) || size <= int64(len(head)) && document.Validate(head[:size]) == nil
}

// bsonSource reads BSON documents that follow one another, as in a .bson file of mongodump.
type bsonSource struct {
	in        text
	documents int
}

func (s *bsonSource) format() Format { return BSON }

func (s *bsonSource) finalRemarks() []string { return nil }

func (s *bsonSource) next() (row, error) {
	s.documents++
	r := row{place: place{Line: s.documents, InBSON: true}}
	length, err := s.in.Peek(lengthSize)
	if len(length) == 0 && errors.Is(err, io.EOF) {
		return r, io.EOF
	}
	if err != nil {
		return r, cutShort(r.place, err)
	}
	size := binary.LittleEndian.Uint32(length)
	if size < minBSONBytes || size > maxBSONBytes {
		return r, notBSON(r.place)
	}
	// A document that is too large is skipped, except for its last byte. That must be zero if the document's length
	// was right.
	kept := size
	if size > limit.Body {
		kept, r.problem = 1, fmt.Errorf("it has %d bytes, and the limit for a body is %d MiB", size, limit.Body>>20)
	}
	doc := make([]byte, kept)
	if _, err = s.in.Discard(int(size - kept)); err == nil {
		_, err = io.ReadFull(s.in, doc)
	}
	if err != nil {
		return r, cutShort(r.place, err)
	}
	if doc[kept-1] != 0 {
		return r, notBSON(r.place)
	}
	if r.problem == nil {
		r.problem = document.Validate(doc)
	}
	if r.problem == nil {
		r.doc = doc
	}
	return r, nil
}

func cutShort(at place, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%v: the file ends before the document does; get a whole copy", at)
	}
	return readFailure(err)
}

// notBSON is the error for a wrong length, after which the start of the next document is unknown.
func notBSON(at place) error {
	return fmt.Errorf("%v: it is not BSON of up to %d MiB, so nothing from there on can be read; get a sound copy", at, maxBSONBytes>>20)
}
