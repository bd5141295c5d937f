package value

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/mongodb/code"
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

// Whole converts a number of any type to an integer, and reports whether the number is a whole
// number.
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

// First returns the name and the value of an object's first field. The value is missing if the
// object is empty, or if v is not an object.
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
	const maxBytes = 200
	text := string(document.ToJSON(doc))
	if len(text) > maxBytes {
		return text[:maxBytes] + "…"
	}
	return text
}

// JSON returns a value that is not missing as JSON.
func JSON(v bson.RawValue) string {
	text := document.ToJSON(With("", v).Raw())
	return string(text[len(`{"":`) : len(text)-1])
}

// RepeatedField returns the name of the first field that a document has twice.
func RepeatedField(doc bson.Raw) (string, bool) {
	seen := map[string]bool{}
	for name := range document.Fields(doc) {
		if seen[string(name)] {
			return string(name), true
		}
		seen[string(name)] = true
	}
	return "", false
}

// Distinct keeps the first of any values that are equal.
func Distinct(values []bson.RawValue) []bson.RawValue { return DistinctBy(values, Identity) }

// DistinctBy keeps the first of any values that have the same identity.
func DistinctBy(values []bson.RawValue, identity func(bson.RawValue) string) []bson.RawValue {
	seen := map[string]bool{}
	return slices.DeleteFunc(values, func(v bson.RawValue) bool {
		id := identity(v)
		again := seen[id]
		seen[id] = true
		return again
	})
}

// ErrTooDeep refuses a value for which IsTooDeep is true.
var ErrTooDeep = code.Overflow.Errorf("a result would be nested more than %d levels deep", limit.Depth)

// IsTooDeep reports whether a value is nested more deeply than a document may be.
func IsTooDeep(v bson.RawValue) bool { return exceedsDepth(v, limit.Depth) }

func exceedsDepth(v bson.RawValue, depth int) bool {
	if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		return false
	}
	for _, inner := range document.Fields(v.Value) {
		if depth == 0 || exceedsDepth(inner, depth-1) {
			return true
		}
	}
	return depth == 0
}
