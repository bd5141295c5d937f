package document

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// ToExactJSON is like ToJSON, but also marks a 64-bit integer that would otherwise be read back as a 32-bit one.
func ToExactJSON(doc bson.Raw) []byte {
	w := jsonWriter{out: make([]byte, 0, len(doc)+16)}
	w.untyped = func(v bson.RawValue) bool {
		narrows := v.Type == bson.TypeInt64 && integerValue(v.Int64()).Type != v.Type
		if narrows {
			w.printf(`{"$numberLong":"%d"}`, v.Int64())
		}
		return narrows
	}
	w.container(doc, '{', '}')
	return w.out
}

// Number returns the value that FromJSON gives to a decimal literal.
func Number(literal string) (bson.RawValue, error) { return parseNumber(literal) }

// Significant returns a decimal literal's digits without the zeros at either
// end, and the power of ten that the last of them stands for.
func Significant(literal string) (digits string, exponent int) { return significant(literal) }

// Set returns doc with a value at a dotted path.
func Set(doc bson.Raw, path string, v bson.RawValue) (bson.Raw, error) {
	root, err := replace(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, strings.Split(path, "."),
		func(bson.RawValue) (bson.RawValue, error) { return v, nil })
	return root.Value, err
}
