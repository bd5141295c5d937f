// Package value has Redis's types of value, and says how each is stored as the body of a record:
//
//   - A string is opaque bytes.
//   - A hash is a document with a field for each field of the hash, so that rules and filters can read it. Any
//     document that another door has written is a hash too.
//   - A list, a set and a sorted set are each a document with one array: {"$list": ["a", "b"]}, {"$set": ["a", "b"]}
//     and {"$sortedSet": [["a", 1.0], ["b", 2.0]]}.
//
// In a document, text that is UTF-8 is a BSON string, and any other is binary data. Start with Decode.
//
// It is internal to the server and not for import: it may change in any release.
package value

import (
	"iter"
	"strconv"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
)

// Value is a String, a *Hash, a *List, a *Set or a *SortedSet.
type Value interface {
	// Type is the name that the command TYPE gives.
	Type() string
	// Size is at least the size of the body that Encode returns. It takes constant time.
	Size() int
	Encode() *pb.Put
}

// Container is a Value that has elements. A key is deleted when the last element of its Container is removed.
type Container interface {
	Value
	Len() int
}

const (
	listField, setField, sortedSetField = "$list", "$set", "$sortedSet"
	// documentBytes is the greatest encoded size of a document apart from its elements. elementBytes is the greatest
	// encoded size of an element apart from its text.
	documentBytes, elementBytes = 32, 16
)

// String is a string of any bytes.
type String string

// Type implements Value.
func (String) Type() string { return "string" }

// Size implements Value.
func (s String) Size() int { return len(s) }

// Encode implements Value.
func (s String) Encode() *pb.Put { return &pb.Put{Body: []byte(s)} }

// Decode returns the value that a record's body stands for. deadlines are those of the body's fields.
func Decode(body []byte, isDocument bool, deadlines []*pb.OwnFieldDeadline) Value {
	if !isDocument {
		return String(body)
	}
	var decoded Container
	switch name, array := onlyArray(body); name {
	case listField:
		decoded = decodeList(array)
	case setField:
		decoded = decodeSet(array)
	case sortedSetField:
		decoded = decodeSortedSet(array)
	}
	if decoded == nil || decoded.Len() == 0 {
		return decodeHash(body, deadlines)
	}
	return decoded
}

// onlyArray returns the name and the value of a document's only field, if that is an array. For any other document
// the name is empty.
func onlyArray(doc bson.Raw) (name string, array bson.Raw) {
	for field, v := range document.Fields(doc) {
		if array != nil || v.Type != bson.TypeArray {
			return "", nil
		}
		name, array = string(field), v.Value
	}
	return name, array
}

// textOf returns the text that a stored value is read as. That is its JSON, unless it is a string or binary data.
func textOf(v bson.RawValue) string {
	if v.Type == bson.TypeString {
		return string(document.Text(v))
	}
	if _, data, ok := v.BinaryOK(); ok {
		return string(data)
	}
	wrapped := document.ToJSON(bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, "", bsoncore.Value{Type: bsoncore.Type(v.Type), Data: v.Value})))
	return string(wrapped[len(`{"":`) : len(wrapped)-len(`}`)])
}

func appendText(dst []byte, name, text string) []byte {
	if utf8.ValidString(text) {
		return bsoncore.AppendStringElement(dst, name, text)
	}
	return bsoncore.AppendBinaryElement(dst, name, bson.TypeBinaryGeneric, []byte(text))
}

// encodeArray returns a document whose one field is an array. size is an upper bound on the document's size.
func encodeArray[E any](field string, size int, elements iter.Seq2[int, E], appendElement func(dst []byte, name string, element E) []byte) *pb.Put {
	docStart, body := bsoncore.AppendDocumentStart(make([]byte, 0, size))
	arrayStart, body := bsoncore.AppendArrayElementStart(body, field)
	for i, element := range elements {
		body = appendElement(body, strconv.Itoa(i), element)
	}
	return &pb.Put{Body: closeDocument(closeDocument(body, arrayStart), docStart), Document: true}
}

// closeDocument ends the document or the array that begins at start.
func closeDocument(dst []byte, start int32) []byte {
	dst, _ = bsoncore.AppendDocumentEnd(dst, start) // It fails only if start is not within dst.
	return dst
}
