package document

import (
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// emptySize is the size of a document without fields: four bytes of length, and
// a terminating zero.
const emptySize = 5

// Fields yields the names and values of a document or array, without copying.
// A nil document has none.
func Fields(doc bson.Raw) iter.Seq2[[]byte, bson.RawValue] {
	return func(yield func([]byte, bson.RawValue) bool) {
		if len(doc) < emptySize {
			return
		}
		for rest := doc[4 : len(doc)-1]; len(rest) > 0; {
			name, value, after, ok := readField(rest)
			if !ok || !yield(name, value) {
				return
			}
			rest = after
		}
	}
}

func readField(src []byte) (name []byte, value bson.RawValue, rest []byte, ok bool) {
	name, rest, ok = bsoncore.ReadKeyBytes(src[1:])
	if !ok {
		return nil, bson.RawValue{}, nil, false
	}
	v, rest, ok := bsoncore.ReadValue(rest, bsoncore.Type(src[0]))
	return name, bson.RawValue{Type: bson.Type(v.Type), Value: v.Data}, rest, ok
}

// Field returns the value of one field; its Type is 0 if there is none.
func Field(doc bson.Raw, name string) bson.RawValue {
	for n, value := range Fields(doc) {
		if string(n) == name {
			return value
		}
	}
	return bson.RawValue{}
}

// Text returns the bytes of a string, a symbol or a piece of code.
func Text(v bson.RawValue) []byte { return v.Value[4 : len(v.Value)-1] }

// onlyField returns the field of a document that has exactly one.
func onlyField(doc bson.Raw) (name []byte, value bson.RawValue, ok bool) {
	for n, v := range Fields(doc) {
		if ok {
			return nil, bson.RawValue{}, false
		}
		name, value, ok = n, v, true
	}
	return name, value, ok
}

func appendHeader(dst []byte, t bson.Type, name []byte) []byte {
	return append(append(append(dst, byte(t)), name...), 0)
}

func appendField(dst, name []byte, v bson.RawValue) []byte {
	return append(appendHeader(dst, v.Type, name), v.Value...)
}

// openDocument begins a document or array, which closeDocument ends.
func openDocument(dst []byte) (out []byte, start int) { return append(dst, 0, 0, 0, 0), len(dst) }

func closeDocument(dst []byte, start int) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, int32(start), int32(len(dst)-start))
}
