// Package value builds BSON values, and compares and calculates with them as MongoDB does. A value whose Type is 0
// is missing.
//
// It is internal to the server and not for import: it may change in any release.
package value

import (
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
)

// Largest bounds the size of any value that a query or an update computes, in bytes.
const Largest = 16 << 20

// ErrTooLarge refuses a value above Largest.
var ErrTooLarge = code.BSONObjectTooLarge.Errorf("a result would be larger than %d MiB", Largest>>20)

// Null is BSON's null.
var Null = bson.RawValue{Type: bson.TypeNull}

// Text returns a string. It replaces invalid UTF-8, since an error message may have been cut within a character.
func Text(s string) bson.RawValue {
	return bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, strings.ToValidUTF8(s, "\uFFFD"))}
}

// Int returns a 32-bit integer if that holds n, or else a Long.
func Int(n int64) bson.RawValue {
	if n != int64(int32(n)) {
		return Long(n)
	}
	return bson.RawValue{Type: bson.TypeInt32, Value: bsoncore.AppendInt32(nil, int32(n))}
}

// Long returns a 64-bit integer.
func Long(n int64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeInt64, Value: bsoncore.AppendInt64(nil, n)}
}

// Double returns a double.
func Double(f float64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeDouble, Value: bsoncore.AppendDouble(nil, f)}
}

// Bool returns a boolean.
func Bool(b bool) bson.RawValue {
	return bson.RawValue{Type: bson.TypeBoolean, Value: bsoncore.AppendBoolean(nil, b)}
}

// Date returns the BSON date for a time in Unix milliseconds.
func Date(millis int64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeDateTime, Value: bsoncore.AppendDateTime(nil, millis)}
}

// Timestamp returns the timestamp of Unix milliseconds and a counter.
func Timestamp(millis int64, counter uint64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeTimestamp, Value: bsoncore.AppendTimestamp(nil, uint32(millis/1000), uint32(counter))}
}

// Binary returns BSON binary data of the given subtype.
func Binary(subtype byte, data []byte) bson.RawValue {
	return bson.RawValue{Type: bson.TypeBinary, Value: bsoncore.AppendBinary(nil, subtype, data)}
}

// ObjectID returns an ObjectId.
func ObjectID(id bson.ObjectID) bson.RawValue {
	return bson.RawValue{Type: bson.TypeObjectID, Value: id[:]}
}

// Object returns a document as a value. For nil it returns a missing value.
func Object(doc bson.Raw) bson.RawValue {
	if doc == nil {
		return bson.RawValue{}
	}
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

// Array returns an array, with null for each element that is missing.
func Array(elements ...bson.RawValue) bson.RawValue {
	var list List
	for _, element := range elements {
		list.Add(element)
	}
	return list.Value()
}

// Texts returns an array of strings.
func Texts(texts ...string) bson.RawValue {
	var list List
	for _, text := range texts {
		list.Add(Text(text))
	}
	return list.Value()
}

// OrNull returns null in place of a missing value.
func OrNull(v bson.RawValue) bson.RawValue {
	if v.Type == 0 {
		return Null
	}
	return v
}

// Doc is a document that is being built. The zero Doc is empty.
type Doc struct{ fields []byte }

// With returns a new Doc with one field, or an empty Doc if v is missing.
func With(name string, v bson.RawValue) *Doc { return new(Doc).Add(name, v) }

// Add appends a field, unless v is missing.
func (d *Doc) Add(name string, v bson.RawValue) *Doc {
	if v.Type != 0 {
		// append grows a large slice by only a quarter, and would copy a large document five times over. So the buffer
		// is at least doubled here. The 2 bytes are the field's type and the zero after its name, and need/64 leaves
		// room for small fields after a large one.
		if need := len(name) + len(v.Value) + 2; need > cap(d.fields)-len(d.fields) {
			d.fields = slices.Grow(d.fields, max(need+need/64, len(d.fields)))
		}
		d.fields = append(bsoncore.AppendHeader(d.fields, bsoncore.Type(v.Type), name), v.Value...)
	}
	return d
}

// Extend appends the fields of a document, which may be nil.
func (d *Doc) Extend(doc bson.Raw) *Doc {
	if len(doc) > 0 {
		d.fields = append(d.fields, doc[4:len(doc)-1]...)
	}
	return d
}

// Size returns the size of the fields, in bytes.
func (d *Doc) Size() int { return len(d.fields) }

// Fields returns the encoded fields, without copying them.
func (d *Doc) Fields() []byte { return d.fields }

// Raw returns the document so far.
func (d *Doc) Raw() bson.Raw {
	return bsoncore.BuildDocument(make([]byte, 0, len(d.fields)+5), d.fields)
}

// Value returns the document so far as a value.
func (d *Doc) Value() bson.RawValue { return Object(d.Raw()) }

// List is an array that is being built. The zero List is empty.
type List struct {
	doc    Doc
	length int
}

// Add appends an element. It appends null if v is missing.
func (l *List) Add(v bson.RawValue) {
	l.doc.Add(strconv.Itoa(l.length), OrNull(v))
	l.length++
}

// Len returns the number of elements.
func (l *List) Len() int { return l.length }

// Size returns the size of the elements, in bytes.
func (l *List) Size() int { return l.doc.Size() }

// Value returns the array so far.
func (l *List) Value() bson.RawValue { return bson.RawValue{Type: bson.TypeArray, Value: l.doc.Raw()} }

// WithID returns a document with id as its first field, _id, in place of any that it had. If id is missing, the
// result has no _id.
func WithID(id bson.RawValue, doc bson.Raw) bson.Raw {
	out := With("_id", id)
	for name, v := range document.Fields(doc) {
		if string(name) != "_id" {
			out.Add(string(name), v)
		}
	}
	return out.Raw()
}
