package dynamo

import (
	"bytes"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
)

// Type is the type of an attribute, by DynamoDB's name for it.
type Type string

// Missing is the type of the zero Value.
const (
	Missing   Type = ""
	String    Type = "S"
	Number    Type = "N"
	Binary    Type = "B"
	Bool      Type = "BOOL"
	Null      Type = "NULL"
	List      Type = "L"
	Map       Type = "M"
	StringSet Type = "SS"
	NumberSet Type = "NS"
	BinarySet Type = "BS"
)

// Ordered reports whether values of the type have an order, and so can be keys.
func (t Type) Ordered() bool { return t == String || t == Number || t == Binary }

// IsSet reports whether the type is that of a set.
func (t Type) IsSet() bool { return t == StringSet || t == NumberSet || t == BinarySet }

const setKey, mapKey = "$set", "$map"

// Value is an attribute's value, in the form that a document stores.
type Value struct{ raw bson.RawValue }

func valueOf(v bsoncore.Value) Value {
	return Value{bson.RawValue{Type: bson.Type(v.Type), Value: v.Data}}
}

func (v Value) core() bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.Type(v.raw.Type), Data: v.raw.Value}
}

// FromInt returns a whole number as a Value.
func FromInt(n int) Value {
	return Value{bson.RawValue{Type: bson.TypeInt32, Value: bsoncore.AppendInt32(nil, int32(n))}}
}

// ListOf returns a list.
func ListOf(elements []Value) Value {
	start, doc := bsoncore.AppendArrayStart(nil)
	for i, element := range elements {
		doc = bsoncore.AppendValueElement(doc, strconv.Itoa(i), element.core())
	}
	doc, _ = bsoncore.AppendArrayEnd(doc, start) // It fails only for a wrong start offset.
	return Value{bson.RawValue{Type: bson.TypeArray, Value: doc}}
}

// Exists reports whether there is a value at all.
func (v Value) Exists() bool { return v.raw.Type != 0 }

// StoredSize is how many bytes the value takes in a document.
func (v Value) StoredSize() int { return len(v.raw.Value) }

// Type returns the value's type.
func (v Value) Type() Type {
	switch document.ComparedAs(v.raw) {
	case 0:
		return Missing
	case bson.TypeInt32, bson.TypeInt64:
		return Number
	case bson.TypeDouble, bson.TypeDecimal128:
		if _, ok := readDecimal(v.raw); ok {
			return Number
		}
	case bson.TypeBinary:
		return Binary
	case bson.TypeBoolean:
		return Bool
	case bson.TypeNull:
		return Null
	case bson.TypeArray:
		return List
	case bson.TypeEmbeddedDocument:
		return v.objectType()
	}
	return String
}

func (v Value) objectType() Type {
	name, inner := v.wrapped()
	if name != setKey || inner.Type != bson.TypeArray {
		return Map
	}
	kind := Missing
	for _, member := range document.Fields(inner.Value) {
		next := Value{member}.Type()
		if !next.Ordered() || kind != Missing && next != kind {
			return Map
		}
		kind = next
	}
	if kind == Missing {
		return Map
	}
	return kind + "S"
}

// wrapped returns the only field of an object, if that is named $set or $map.
func (v Value) wrapped() (name string, inner bson.RawValue) {
	for field, value := range document.Fields(v.raw.Value) {
		if name != "" || string(field) != setKey && string(field) != mapKey {
			return "", bson.RawValue{}
		}
		name, inner = string(field), value
	}
	return name, inner
}

// Bytes returns the contents of a String or a Binary.
func (v Value) Bytes() []byte {
	switch v.raw.Type {
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return document.Text(v.raw)
	case bson.TypeBinary:
		return v.raw.Value[5:]
	case bson.TypeDateTime:
		return v.raw.Time().UTC().AppendFormat(nil, document.TimeLayout)
	case bson.TypeObjectID:
		return []byte(v.raw.ObjectID().Hex())
	}
	// Any other type that DynamoDB lacks reads as its JSON. ToJSON takes only a document, so the value is wrapped in
	// one, and the wrapper is cut from the text.
	spelt := document.ToJSON(bson.Raw(ItemOf([]Attribute{{"", v}})))
	return spelt[len(`{"":`) : len(spelt)-len(`}`)]
}

// Decimal returns a Number's value.
func (v Value) Decimal() Decimal {
	n, _ := readDecimal(v.raw)
	return n
}

// Item returns the attributes of a Map, and nil for any other value.
func (v Value) Item() Item {
	if v.Type() != Map {
		return nil
	}
	if name, inner := v.wrapped(); name == mapKey && inner.Type == bson.TypeEmbeddedDocument {
		return Item(inner.Value)
	}
	return Item(v.raw.Value)
}

// Elements returns the elements of a List or a set.
func (v Value) Elements() (all []Value) {
	array := v.raw
	if array.Type == bson.TypeEmbeddedDocument {
		_, array = v.wrapped()
	}
	if array.Type != bson.TypeArray {
		return nil
	}
	for _, element := range document.Fields(array.Value) {
		all = append(all, Value{element})
	}
	return all
}

// Element returns the element of a List at a position. The result is missing for any other value.
func (v Value) Element(position int) Value {
	if v.raw.Type != bson.TypeArray {
		return Value{}
	}
	return Value{document.Field(v.raw.Value, strconv.Itoa(position))}
}

// sortable returns bytes that sort as the values of one ordered type do.
func (v Value) sortable() []byte {
	if n, ok := readDecimal(v.raw); ok {
		return n.sortable()
	}
	return v.Bytes()
}

// identity returns a map key that is the same for equal members of a set.
func (v Value) identity() string { return string(v.sortable()) }

// Compare orders two values, and reports whether they are of one ordered type.
func (v Value) Compare(other Value) (order int, ok bool) {
	if kind := v.Type(); !kind.Ordered() || kind != other.Type() {
		return 0, false
	}
	return bytes.Compare(v.sortable(), other.sortable()), true
}

// Equal reports whether two values exist and are the same. The order of a set or a map does not count.
func (v Value) Equal(other Value) bool { return v.equal(v.Type(), other) }

// EqualFunc returns a function that compares v with other values, as Equal does. Each call takes time in proportion
// to the other value alone.
func (v Value) EqualFunc() func(other Value) bool {
	kind := v.Type()
	return func(other Value) bool { return v.equal(kind, other) }
}

func (v Value) equal(kind Type, other Value) bool {
	// Equal values can be stored in different types, but the stored size of one is never more than maxSpread
	// times that of the other.
	const maxSpread = 16
	switch {
	case kind == Missing || kind != other.Type():
		return false
	case bytes.Equal(v.raw.Value, other.raw.Value) && v.raw.Type == other.raw.Type:
		return true
	case kind.Ordered():
		return bytes.Equal(v.sortable(), other.sortable())
	case v.StoredSize() > maxSpread*other.StoredSize():
		return false
	case kind == List:
		return slices.EqualFunc(v.Elements(), other.Elements(), Value.Equal)
	case kind == Map:
		return v.Item().Equal(other.Item())
	default:
		return kind.IsSet() && !v.Without(other).Exists() && !other.Without(v).Exists()
	}
}

// With returns the union of two sets of one type, of which the first may be missing.
func (v Value) With(other Value) Value {
	return setOf(append(v.Elements(), other.Without(v).Elements()...))
}

// Without returns the members of a set that another lacks; it is missing if there are none.
func (v Value) Without(other Value) Value {
	gone := map[string]bool{}
	for _, member := range other.Elements() {
		gone[member.identity()] = true
	}
	return setOf(slices.DeleteFunc(v.Elements(), func(member Value) bool { return gone[member.identity()] }))
}

func setOf(members []Value) Value {
	if len(members) == 0 {
		return Value{}
	}
	return valueOf(wrap(setKey, ListOf(members).core()))
}
