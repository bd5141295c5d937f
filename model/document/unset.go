package document

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// In this file, each part of a dotted path is the name of a field, and never a position in an array. Where a path
// meets an array, the rest of it applies to every element.

// Has reports whether a document has a field at a path, even one that is null.
func Has(doc bson.Raw, path string) bool {
	return has(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, path)
}

func has(v bson.RawValue, path string) bool {
	switch v.Type {
	case bson.TypeEmbeddedDocument:
		name, rest, nested := strings.Cut(path, ".")
		field := Field(v.Value, name)
		return field.Type != 0 && (!nested || has(field, rest))
	case bson.TypeArray:
		for _, element := range Fields(v.Value) {
			if has(element, path) {
				return true
			}
		}
	}
	return false
}

// Unset returns a copy of a document without the fields at some paths. The other fields keep their order, and an
// object that loses all its fields stays, empty.
func Unset(doc bson.Raw, paths []string) bson.Raw {
	return appendUnset(make([]byte, 0, len(doc)), bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, paths)
}

func appendUnset(dst []byte, v bson.RawValue, paths []string) []byte {
	if len(paths) == 0 || v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		return append(dst, v.Value...)
	}
	dst, start := openDocument(dst)
	for name, field := range Fields(v.Value) {
		inner, removed := paths, false
		if v.Type == bson.TypeEmbeddedDocument {
			inner, removed = pathsWithin(string(name), paths)
		}
		if !removed {
			dst = appendUnset(appendHeader(dst, field.Type, name), field, inner)
		}
	}
	return closeDocument(dst, start)
}

// pathsWithin returns the rest of each path that goes through a field, and whether one of the paths ends there.
func pathsWithin(name string, paths []string) (inner []string, ends bool) {
	for _, path := range paths {
		switch first, rest, nested := strings.Cut(path, "."); {
		case first != name:
		case !nested:
			return nil, true
		default:
			inner = append(inner, rest)
		}
	}
	return inner, false
}
