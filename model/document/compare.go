package document

import (
	"bytes"
	"cmp"
	"encoding/binary"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Rank is a type's place in MongoDB's order of values. Types of one rank, such
// as the numbers, compare by value.
func Rank(t bson.Type) int {
	switch t {
	case bson.TypeMinKey:
		return 0
	case bson.TypeUndefined:
		return 1
	case bson.TypeNull:
		return 2
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128:
		return 3
	case bson.TypeString, bson.TypeSymbol:
		return 4
	case bson.TypeEmbeddedDocument:
		return 5
	case bson.TypeArray:
		return 6
	case bson.TypeBinary:
		return 7
	case bson.TypeObjectID:
		return 8
	case bson.TypeBoolean:
		return 9
	case bson.TypeDateTime:
		return 10
	case bson.TypeTimestamp:
		return 11
	case bson.TypeRegex:
		return 12
	case bson.TypeJavaScript:
		return 13
	}
	return 14
}

// Compare orders any two values as MongoDB does. Numbers compare exactly,
// whatever their types, and text compares by its bytes.
func Compare(a, b bson.RawValue) int {
	kind := ComparedAs(a)
	if c := cmp.Compare(Rank(kind), Rank(ComparedAs(b))); c != 0 {
		return c
	}
	switch kind {
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128:
		return compareNumbers(a, b)
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return bytes.Compare(Text(a), Text(b))
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return compareDocuments(a.Value, b.Value)
	case bson.TypeBinary:
		return cmp.Or(cmp.Compare(len(a.Value), len(b.Value)), bytes.Compare(a.Value, b.Value))
	case bson.TypeDateTime:
		return cmp.Compare(a.DateTime(), b.DateTime())
	case bson.TypeTimestamp:
		return cmp.Compare(binary.LittleEndian.Uint64(a.Value), binary.LittleEndian.Uint64(b.Value))
	}
	return bytes.Compare(a.Value, b.Value)
}

func compareDocuments(a, b []byte) int {
	a, b = a[4:len(a)-1], b[4:len(b)-1]
	for len(a) > 0 && len(b) > 0 {
		nameA, valueA, restA, _ := readField(a)
		nameB, valueB, restB, _ := readField(b)
		if c := cmp.Or(cmp.Compare(Rank(ComparedAs(valueA)), Rank(ComparedAs(valueB))), bytes.Compare(nameA, nameB)); c != 0 {
			return c
		}
		if c := Compare(valueA, valueB); c != 0 {
			return c
		}
		a, b = restA, restB
	}
	return cmp.Compare(len(a), len(b))
}
