package update

import (
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// maxPadding bounds the elements that one update adds to arrays by naming their positions. It also bounds the number of
// paths that one update changes in a document.
const maxPadding = 500_000

// tree is a value that is being edited. It is parsed only as far as the update's paths lead into it, and encoded
// again once, however many paths there are.
type tree struct {
	bson.RawValue
	// children is nil until the value has been parsed. A child whose Type is 0 has been removed, or was never set.
	children map[string]*tree
	order    []string
}

func (t *tree) isContainer() bool {
	return t.Type == bson.TypeEmbeddedDocument || t.Type == bson.TypeArray
}

func (t *tree) open() {
	if t.children != nil || !t.isContainer() {
		return
	}
	t.children = map[string]*tree{}
	for name, v := range document.Fields(t.Value) {
		t.addChild(string(name)).RawValue = v
	}
}

func (t *tree) addChild(name string) *tree {
	t.children[name], t.order = &tree{}, append(t.order, name)
	return t.children[name]
}

func (t *tree) set(v bson.RawValue) { *t = tree{RawValue: v} }

// find returns the value at a path, or nil. It also reports whether the path passes through an array.
func (t *tree) find(path []string) (_ *tree, inArray bool) {
	for _, part := range path {
		t.open()
		inArray = inArray || t.Type == bson.TypeArray
		if t = t.children[part]; t == nil || t.Type == 0 {
			return nil, inArray
		}
	}
	return t, inArray
}

// fieldBytes is the approximate size of an encoded field, apart from its name and its value.
const fieldBytes = 8

// growth counts what an update has added to a document so far. padding is the array elements that were added to
// reach a position beyond the end, and bytes is the added size.
type growth struct{ padding, bytes int }

// makePath returns the node at a path, creating any that are missing. It counts the new nodes in grown.
func (t *tree) makePath(path []string, grown *growth) (*tree, error) {
	for _, part := range path {
		if t.Type == 0 {
			t.Type = bson.TypeEmbeddedDocument
		}
		t.open()
		position, err := strconv.Atoi(part)
		switch {
		case t.children[part] != nil:
		case t.Type == bson.TypeEmbeddedDocument:
			t.addChild(part)
			grown.bytes += len(part) + fieldBytes
		case t.Type != bson.TypeArray || err != nil || position < 0 || strconv.Itoa(position) != part:
			return nil, code.PathNotViable.Errorf("Cannot create field %.80q in a value of the type %s", part, filter.TypeName(t.Type))
		case position-len(t.order) >= maxPadding-grown.padding:
			return nil, code.BadValue.Errorf("an update can pad arrays with up to %d elements", maxPadding)
		default:
			for ; len(t.order) <= position; grown.padding++ {
				t.addChild(strconv.Itoa(len(t.order)))
			}
		}
		t = t.children[part]
	}
	return t, nil
}

// value encodes the tree. An array keeps its positions, with null for each element that was removed.
func (t *tree) value() bson.RawValue {
	if t == nil {
		return bson.RawValue{}
	}
	if t.children == nil {
		return t.RawValue
	}
	var out value.Doc
	for _, name := range t.order {
		v := t.children[name].value()
		if t.Type == bson.TypeArray {
			v = value.OrNull(v)
		}
		out.Add(name, v)
	}
	return bson.RawValue{Type: t.Type, Value: out.Raw()}
}

// namesFieldOfArray reports whether a path reaches an array, and goes on with a part that is not a position.
func (t *tree) namesFieldOfArray(path []string) bool {
	for i, part := range path {
		if at, _ := t.find(path[:i]); at != nil && at.Type == bson.TypeArray && strings.Trim(part, "0123456789") != "" {
			return true
		}
	}
	return false
}
