package dynamo

import (
	"iter"
	"maps"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
)

// DynamoDB's bounds on an item.
const (
	LargestItem = 400 << 10
	deepestItem = 32
	// LongestName bounds the name of an attribute, in bytes.
	LongestName = 64<<10 - 1
)

// Item is a valid document, seen as DynamoDB's attributes. A nil Item stands for an item that does not exist.
type Item bson.Raw

// Attribute is a name and its value.
type Attribute struct {
	Name  string
	Value Value
}

// ItemOf returns an item with the attributes, other than those whose values are missing.
func ItemOf(attributes []Attribute) Item {
	start, doc := bsoncore.AppendDocumentStart(nil)
	for _, a := range attributes {
		if a.Value.Exists() {
			doc = bsoncore.AppendValueElement(doc, a.Name, a.Value.core())
		}
	}
	doc, _ = bsoncore.AppendDocumentEnd(doc, start) // It fails only for a wrong start offset.
	return doc
}

// Get returns one attribute's value, which may be missing.
func (item Item) Get(name string) Value { return Value{document.Field(bson.Raw(item), name)} }

// All yields the attributes in the order in which they are stored.
func (item Item) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for name, v := range document.Fields(bson.Raw(item)) {
			if !yield(string(name), Value{v}) {
				return
			}
		}
	}
}

// Len counts the attributes.
func (item Item) Len() (n int) {
	for range document.Fields(bson.Raw(item)) {
		n++
	}
	return n
}

// Only returns the attributes that have one of some names.
func (item Item) Only(names map[string]bool) Item {
	var kept []Attribute
	for name, v := range item.All() {
		if names[name] {
			kept = append(kept, Attribute{name, v})
		}
	}
	return ItemOf(kept)
}

// Value returns the item as a Map.
func (item Item) Value() Value {
	v := Value{bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: item}}
	if name, _ := v.wrapped(); name != "" {
		return valueOf(wrap(mapKey, v.core()))
	}
	return v
}

// Equal reports whether two items have the same attributes, in whatever order.
func (item Item) Equal(other Item) bool {
	theirs := maps.Collect(other.All())
	for name, v := range item.All() {
		if !v.Equal(theirs[name]) {
			return false
		}
		delete(theirs, name)
	}
	return len(theirs) == 0
}

// Size is what DynamoDB would count, in bytes.
func (item Item) Size() int {
	size, _ := item.measure(0)
	return size
}

// Check refuses an item that DynamoDB would not store.
func (item Item) Check() error {
	switch size, depth := item.measure(0); {
	case size > LargestItem:
		return Invalid("Item size has exceeded the maximum allowed size: it is %d bytes, and the limit is %d", size, LargestItem)
	case depth > deepestItem:
		return Invalid("Nesting Levels have exceeded supported limits: the item has more than %d", deepestItem)
	case item.Get("").Exists():
		return Invalid("One or more parameter values were invalid: an attribute's name is empty")
	}
	return nil
}

// HasOverlongName reports whether an attribute, at any depth, has a name of more than LongestName bytes.
func (item Item) HasOverlongName() bool {
	if len(item) <= LongestName {
		return false
	}
	for name, v := range document.Fields(bson.Raw(item)) {
		nested := v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray
		if len(name) > LongestName || nested && Item(v.Value).HasOverlongName() {
			return true
		}
	}
	return false
}

// measure returns the item's size by DynamoDB's rules, with overhead added for each attribute, and its depth.
func (item Item) measure(overhead int) (size, depth int) {
	for name, v := range document.Fields(bson.Raw(item)) {
		s, d := Value{v}.measure()
		size, depth = size+len(name)+s+overhead, max(depth, d)
	}
	return size, depth
}

func (v Value) measure() (size, depth int) {
	// container is the bytes that DynamoDB counts for a list or a map itself. It also counts one for each element.
	const container = 3
	switch kind := v.Type(); kind {
	case String, Binary:
		return len(v.Bytes()), 1
	case Number:
		// DynamoDB counts a byte for every two significant digits, and one more.
		return (len(v.Decimal().digits)+1)/2 + 1, 1
	case Bool, Null:
		return 1, 1
	case Map:
		size, depth = v.Item().measure(1)
	default:
		elements := v.Elements()
		for _, element := range elements {
			s, d := element.measure()
			size, depth = size+s, max(depth, d)
		}
		if kind.IsSet() {
			return size, 1
		}
		size += len(elements)
	}
	return size + container, depth + 1
}
