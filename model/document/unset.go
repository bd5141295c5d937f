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

// HasAll reports whether a document has a field at each of some paths. It reads the document once for all the paths that
// have one part.
func HasAll(doc bson.Raw, paths []string) bool {
	missing := map[string]bool{}
	for _, path := range paths {
		if !strings.Contains(path, ".") {
			missing[path] = true
		} else if !Has(doc, path) {
			return false
		}
	}
	for name := range Fields(doc) {
		if delete(missing, string(name)); len(missing) == 0 {
			break
		}
	}
	return len(missing) == 0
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
// object that loses all its fields stays, empty. It takes time linear in the size of the document and the paths.
func Unset(doc bson.Raw, paths []string) bson.Raw {
	tree := make(pathTree, len(paths))
	for _, path := range paths {
		tree.add(path)
	}
	return appendUnset(make([]byte, 0, len(doc)), bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, tree)
}

func appendUnset(dst []byte, v bson.RawValue, paths pathTree) []byte {
	if len(paths) == 0 || v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		return append(dst, v.Value...)
	}
	dst, start := openDocument(dst)
	for name, field := range Fields(v.Value) {
		inner, named := paths, false
		if v.Type == bson.TypeEmbeddedDocument {
			inner, named = paths[string(name)]
		}
		if !named || inner != nil {
			dst = appendUnset(appendHeader(dst, field.Type, name), field, inner)
		}
	}
	return closeDocument(dst, start)
}

// pathTree is a set of paths. It maps each first part to the rest of the paths that start with it, or to nil if a path
// ends there.
type pathTree map[string]pathTree

func (t pathTree) add(path string) {
	first, rest, nested := strings.Cut(path, ".")
	switch inner, known := t[first]; {
	case !nested:
		t[first] = nil
	case !known:
		t[first] = pathTree{}
		t[first].add(rest)
	case inner != nil:
		inner.add(rest)
	}
}

// IsWithin reports whether a path names a field, or a field within it.
func IsWithin(path, field string) bool { return path == field || strings.HasPrefix(path, field+".") }
