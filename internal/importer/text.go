package importer

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lapse/lapse/model/limit"
)

const (
	// headSize is how much of a file is looked at to tell its format.
	headSize = 256 << 10
	// maxRowBytes is the length of the longest row. It has room for a body of the greatest size in which every byte
	// is escaped.
	maxRowBytes = limit.Message

	byteOrderMark = "\ufeff"
	otherEncoding = "it holds text that is not UTF-8; name the file's encoding, as in --encoding windows-1252"
)

var errLongRow = fmt.Errorf("it is longer than %d MiB, and the limit for a body is %d MiB", maxRowBytes>>20, limit.Body>>20)

// text is a buffered file. After decode its lines end in a line feed, and it is taken to be UTF-8. Invalid bytes are
// left in it, so that the rows which have them can be refused.
type text struct {
	*bufio.Reader
	// head is the start of the file, and is valid until the first read.
	head []byte
}

// unpack returns the bytes of a file that may be gzipped.
func unpack(in io.Reader) (text, error) {
	t, err := buffer(in)
	// The length at the start of a BSON document can have the same two bytes as gzip's magic number.
	if err == nil && bytes.HasPrefix(t.head, []byte("\x1f\x8b")) && !isBSON(t.head) {
		var unpacked io.Reader
		if unpacked, err = gzip.NewReader(t); err == nil {
			t, err = buffer(unpacked)
		}
	}
	if err != nil {
		return t, readFailure(err)
	}
	return t, nil
}

// decode returns the text of a file that has been unpacked.
func decode(t text, encoding string) (_ text, err error) {
	var decoder transform.Transformer = transform.Nop
	if encoding != "" {
		named, err := htmlindex.Get(encoding)
		if err != nil {
			return t, fmt.Errorf("%.40q is not an encoding; give one such as windows-1252, utf-16le or shift_jis", encoding)
		}
		if named != unicode.UTF8 { // The decoder for UTF-8 is not used, because it would silently replace invalid bytes.
			decoder = named.NewDecoder()
		}
	}
	if t, err = buffer(transform.NewReader(t, unicode.BOMOverride(decoder))); err != nil {
		return t, readFailure(err)
	}
	// UTF-16 has a zero byte in each ASCII character, so a look at the first few characters is enough to detect it.
	if bytes.IndexByte(t.head[:min(len(t.head), 16)], 0) >= 0 {
		return t, errors.New("the file is not UTF-8 text; if it is UTF-16 without a byte-order mark, give --encoding utf-16le or utf-16be")
	}
	// Lines are taken to end in carriage returns if there is one inside the first line, and the head has over twice as
	// many of them as line feeds. A file with CRLF has about as many of each.
	if first, _, _ := bytes.Cut(t.head, []byte("\n")); bytes.IndexByte(bytes.TrimRight(first, "\r"), '\r') >= 0 &&
		bytes.Count(t.head, []byte("\r")) > 2*bytes.Count(t.head, []byte("\n")) {
		return buffer(returnsAsNewlines{t})
	}
	return t, nil
}

func buffer(in io.Reader) (text, error) {
	r := bufio.NewReaderSize(&stickyErrorReader{in: in}, headSize)
	head, err := r.Peek(headSize)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return text{r, head}, err
}

// stickyErrorReader returns its first error for ever. A bufio.Reader reports an error only once, and would then
// read a terminal again after its end.
type stickyErrorReader struct {
	in  io.Reader
	err error
}

func (s *stickyErrorReader) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.in.Read(p)
	}
	return n, s.err
}

// returnsAsNewlines turns carriage returns into line feeds, for the CSV of old Macintosh programs.
type returnsAsNewlines struct{ io.Reader }

func (r returnsAsNewlines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, b := range p[:n] {
		if b == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}

func readFailure(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the compressed file is cut short; get a whole copy")
	}
	return fmt.Errorf("cannot read the file: %w", err)
}

// line returns the next line, including its line feed. It skips a line that is too long, and returns errLongRow. If a
// read fails, it does not return the partial line.
func (t text) line() ([]byte, error) {
	var line []byte
	for size := 0; ; {
		part, err := t.ReadSlice('\n')
		if size += len(part); size <= maxRowBytes {
			line = append(line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err != nil && !errors.Is(err, io.EOF):
			return nil, readFailure(err)
		case size > maxRowBytes:
			return nil, errLongRow
		case size == 0:
			return nil, io.EOF
		default:
			return line, nil
		}
	}
}

// trim removes surrounding white space, the end-of-file mark of DOS, and the byte-order marks that concatenated files
// hold.
func trim(s string) string { return strings.TrimSpace(strings.Trim(s, "\x1a"+byteOrderMark)) }
