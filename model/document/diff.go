package document

import (
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Diff names the fields in which two documents differ, and has none of their values.
// A field of the result is true if next has added or changed that field, and false
// if next has removed it. If the field is an object in both documents, the result
// has the Diff of the two objects, unless their fields have changed places.
//
// The feed stores the result, so it must not change within a format.
func Diff(old, next bson.Raw) bson.Raw { return appendDiff(nil, old, next) }

func appendDiff(dst []byte, old, next bson.Raw) []byte {
	dst, start := openDocument(dst)
	gone := map[string]bson.RawValue{}
	for name, v := range Fields(old) {
		gone[string(name)] = v
	}
	for name, v := range Fields(next) {
		was := gone[string(name)]
		switch delete(gone, string(name)); {
		case was.Equal(v):
		case was.Type == bson.TypeEmbeddedDocument && v.Type == bson.TypeEmbeddedDocument && keepsOrder(was.Value, v.Value):
			dst = appendDiff(appendHeader(dst, v.Type, name), was.Value, v.Value)
		default:
			dst = append(appendHeader(dst, bson.TypeBoolean, name), 1)
		}
	}
	for name := range Fields(old) {
		if _, removed := gone[string(name)]; removed {
			dst = append(appendHeader(dst, bson.TypeBoolean, name), 0)
		}
	}
	return closeDocument(dst, start)
}

// keepsOrder reports whether next has the fields that it shares with old in the same order, and any others after them.
func keepsOrder(old, next bson.Raw) bool {
	positions, last := map[string]int{}, 0
	for name := range Fields(old) {
		positions[string(name)] = len(positions)
	}
	for name := range Fields(next) {
		position, shared := positions[string(name)]
		if !shared {
			position = math.MaxInt
		}
		if position < last {
			return false
		}
		last = position
	}
	return true
}
