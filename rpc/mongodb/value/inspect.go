package value

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

var zero = Int(0)

// Truthy reports whether MongoDB treats a value as true.
func Truthy(v bson.RawValue) bool {
	switch {
	case v.Type == bson.TypeBoolean:
		return v.Boolean()
	case v.IsNumber():
		return !Equal(v, zero)
	}
	return !Nullish(v)
}

// Nullish reports whether a value is missing, null or undefined.
func Nullish(v bson.RawValue) bool {
	return v.Type == 0 || v.Type == bson.TypeNull || v.Type == bson.TypeUndefined
}

// Equal reports whether two values are equal. Numbers of different types are compared by value.
func Equal(a, b bson.RawValue) bool { return document.Compare(a, b) == 0 }

// SameDocument reports whether two documents are Equal, or both missing.
func SameDocument(a, b bson.Raw) bool {
	return len(a) == 0 && len(b) == 0 || len(a) > 0 && len(b) > 0 && Equal(Object(a), Object(b))
}

// Identity returns a map key that is the same for two values if and only if they are Equal.
func Identity(v bson.RawValue) string { return string(document.AppendOrdered(nil, v)) }

// Whole returns a number of any type as an integer, and reports whether it is one.
func Whole(v bson.RawValue) (int64, bool) {
	n, whole, _ := document.Integer(v)
	return n, whole
}

// Elements returns the elements of an array, and nil for any other value.
func Elements(v bson.RawValue) (elements []bson.RawValue) {
	if v.Type == bson.TypeArray {
		for _, element := range document.Fields(v.Value) {
			elements = append(elements, element)
		}
	}
	return elements
}

// First returns the first field of an object; a missing one if it has none, or is no object.
func First(v bson.RawValue) (string, bson.RawValue) {
	if v.Type == bson.TypeEmbeddedDocument {
		for name, field := range document.Fields(v.Value) {
			return string(name), field
		}
	}
	return "", bson.RawValue{}
}

// Operator returns the name of an object's first field, if that begins with $.
func Operator(v bson.RawValue) string {
	if name, _ := First(v); strings.HasPrefix(name, "$") {
		return name
	}
	return ""
}

// Count counts the fields or elements of a document or an array.
func Count(doc bson.Raw) (n int) {
	for range document.Fields(doc) {
		n++
	}
	return n
}

// UnknownField returns the name of the first field of a document that is not among the known ones.
func UnknownField(doc bson.Raw, known ...string) (string, bool) {
	for name := range document.Fields(doc) {
		if !slices.Contains(known, string(name)) {
			return string(name), true
		}
	}
	return "", false
}

// Abbreviate returns the start of a document's JSON, for an error message.
func Abbreviate(doc bson.Raw) string {
	const most = 200
	text := string(document.ToJSON(doc))
	if len(text) > most {
		return text[:most] + "…"
	}
	return text
}
