package filter

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// stepCost is the Work of visiting one field or trying one term.
const stepCost = 16

// place is the dotted path of the values that an operator tests. An empty path means the value itself, which is
// then one element of an array.
type place []string

// whole returns a test that passes if t passes for any value at the path. An array there is tested as one value. A
// missing value has Type 0.
func (p place) whole(t test) test {
	return func(w *Work, v bson.RawValue) bool { return reach(w, v, p, t) }
}

// each is like whole, but also tests each element of an array at the path.
func (p place) each(t test) test {
	if len(p) == 0 {
		return t
	}
	elements := anyElement(t)
	return p.whole(func(w *Work, v bson.RawValue) bool { return t(w, v) || elements(w, v) })
}

func anyElement(t test) test {
	return func(w *Work, v bson.RawValue) bool {
		if v.Type != bson.TypeArray {
			return false
		}
		for _, element := range document.Fields(v.Value) {
			if !w.spend(stepCost) || t(w, element) {
				return true
			}
		}
		return false
	}
}

// reach reports whether t passes for any value at a path. It returns true as soon as the work is over its limit,
// which ends the search; Match then fails.
func reach(w *Work, v bson.RawValue, path []string, t test) bool {
	switch {
	case len(path) == 0:
		return t(w, v)
	case v.Type == bson.TypeEmbeddedDocument:
		for name, field := range document.Fields(v.Value) {
			if !w.spend(stepCost + len(name)) {
				return true
			}
			if string(name) == path[0] {
				return reach(w, field, path[1:], t)
			}
		}
	case v.Type == bson.TypeArray:
		// The next part may be a position, or a field of each element.
		for position, element := range document.Fields(v.Value) {
			if !w.spend(stepCost) ||
				string(position) == path[0] && reach(w, element, path[1:], t) ||
				element.Type == bson.TypeEmbeddedDocument && reach(w, element, path, t) {
				return true
			}
		}
		return false
	}
	return t(w, bson.RawValue{})
}
