package document

import (
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// WideNumber is the binary subtype of a number of 35 to 38 digits, which DynamoDB has
// and no BSON decimal holds. Its bytes are a sign if it is negative, its significant
// digits, E, and a power of ten. A value of that subtype whose bytes have any other form
// is treated as ordinary binary data.
const WideNumber = 0x80

var wideSyntax = regexp.MustCompile(`^-?[1-9]\d{33,36}[1-9]E(0|-?[1-9]\d{0,2})$`)

// Wide returns the literal of a WideNumber.
func Wide(v bson.RawValue) (literal []byte, ok bool) {
	if v.Type != bson.TypeBinary || v.Value[4] != WideNumber || !wideSyntax.Match(v.Value[5:]) {
		return nil, false
	}
	return v.Value[5:], true
}

// ComparedAs returns the type by which a value is compared: its own, or that of
// a decimal for a WideNumber.
func ComparedAs(v bson.RawValue) bson.Type {
	if _, ok := Wide(v); ok {
		return bson.TypeDecimal128
	}
	return v.Type
}
