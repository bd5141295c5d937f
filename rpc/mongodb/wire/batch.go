package wire

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/rpc/mongodb/value"
)

const (
	// BatchBytes is the size after which a batch takes no more documents.
	BatchBytes = 4 << 20
	// smallestPiece and largestPiece bound the size of one buffer of a Batch. Within these bounds, each new buffer is
	// as large as all the earlier ones together.
	smallestPiece, largestPiece = 512, 256 << 10
)

// Batch is the documents of one reply, as the elements of a BSON array. They are kept in several buffers, called
// pieces, and are written to the socket directly from those. A single buffer would be copied each time that it grew,
// and again for each document that encloses it, and the garbage collection of those copies would delay every other
// request.
type Batch struct {
	pieces [][]byte
	// Count is the number of documents, and Size is their size in bytes.
	Count, Size int

	MaxCount int64
	// MaxBytes, if set, replaces BatchBytes. Such a batch does not end early for lack of memory.
	MaxBytes int
	// Await is how long a change stream or a tailable cursor may wait for a document. ResumeToken is a change stream's
	// position after the batch.
	Await       time.Duration
	ResumeToken bson.RawValue
}

// Full reports whether the batch takes no more documents.
func (b *Batch) Full() bool {
	return int64(b.Count) >= b.MaxCount || b.Size >= cmp.Or(b.MaxBytes, BatchBytes)
}

// Add appends a document.
func (b *Batch) Add(doc bson.Raw) {
	b.write(bsoncore.AppendHeader(make([]byte, 0, 16), bsoncore.TypeEmbeddedDocument, strconv.Itoa(b.Count)))
	b.write(doc)
	b.Count++
}

func (b *Batch) write(data []byte) {
	for len(data) > 0 {
		if n := len(b.pieces); n == 0 || len(b.pieces[n-1]) == cap(b.pieces[n-1]) {
			b.pieces = append(b.pieces, make([]byte, 0, min(max(smallestPiece, b.Size, len(data)), largestPiece)))
		}
		last := &b.pieces[len(b.pieces)-1]
		fits := min(len(data), cap(*last)-len(*last))
		*last, data, b.Size = append(*last, data[:fits]...), data[fits:], b.Size+fits
	}
}

// CursorField returns the field "cursor" of a reply, in pieces, with the batch under the given name.
func (b *Batch) CursorField(name string, id int64, namespace string) [][]byte {
	// A document or an array is its length, its elements and a zero byte.
	const framing = 4 + 1
	after := value.With("postBatchResumeToken", b.ResumeToken).Add("id", value.Long(id)).Add("ns", value.Text(namespace))
	array := binary.LittleEndian.AppendUint32(bsoncore.AppendHeader(nil, bsoncore.TypeArray, name), uint32(b.Size+framing))
	tail := slices.Concat([]byte{0}, after.Fields(), []byte{0})
	head := binary.LittleEndian.AppendUint32(bsoncore.AppendHeader(nil, bsoncore.TypeEmbeddedDocument, "cursor"), uint32(4+len(array)+b.Size+len(tail)))
	return slices.Concat([][]byte{head, array}, b.pieces, [][]byte{tail})
}
