package mql

import (
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// ErrNoPosition means that the filter picks no element for the positional operator.
var ErrNoPosition = code.BadValue.Errorf("The positional operator did not find the match needed from the query.")

// Position returns the index that the positional operator stands for in the array at a path. That is the first
// element that satisfies all of the filter's terms on the array or, if no element does, the first that
// satisfies any of them. A term whose path has an index into the array, such as "a.2", is used only if there is
// no other term on the array.
func (f *Filter) Position(path []string, array bson.RawValue) (int, error) {
	prefix, named := strings.Join(path, "."), -1
	terms := slices.DeleteFunc(termsOn(f.Core, prefix), func(term bson.RawValue) bool {
		name, _ := value.First(term)
		next, _, _ := strings.Cut(name[min(len(prefix)+1, len(name)):], ".")
		position, err := strconv.Atoi(next)
		if err != nil || array.Type != bson.TypeArray || document.Field(array.Value, next).Type == 0 {
			return false
		}
		named = position
		return true
	})
	if len(terms) == 0 && named >= 0 {
		return named, nil
	} else if len(terms) == 0 {
		return 0, ErrNoPosition
	}
	for _, joint := range []string{"$and", "$or"} {
		part, err := (&Parser{Parser: expr.Parser{Collation: f.Core.Collation()}}).Filter(value.With(joint, value.Array(terms...)).Raw())
		if err != nil {
			return 0, err
		}
		for i, element := range value.Elements(array) {
			alone := value.Array(element)
			for _, name := range slices.Backward(path) {
				alone = value.With(name, alone).Value()
			}
			if matched, err := part.Match(alone.Value); matched || err != nil {
				return i, err
			}
		}
	}
	return 0, ErrNoPosition
}

// termsOn returns, each as a filter, the terms that single out an element at or below a path. It looks into the
// branches of an $or. It leaves out negations and $size, which are true of an array as a whole.
func termsOn(f *filter.Filter, path string) (terms []bson.RawValue) {
	for _, t := range f.AllTerms() {
		switch {
		case t.Operator == "$or":
			for _, branch := range value.Elements(t.Argument) {
				if parsed, err := filter.Parse(branch.Value); err == nil { // The branch has been parsed before, so this succeeds.
					terms = append(terms, termsOn(parsed, path)...)
				}
			}
		case !document.IsWithin(t.Path, path), slices.Contains([]string{"$ne", "$nin", "$not", "$size"}, t.Operator):
		case t.Operator == "$regex":
			terms = append(terms, value.With(t.Path, t.Argument).Value())
		default:
			terms = append(terms, value.With(t.Path, value.With(t.Operator, t.Argument).Value()).Value())
		}
	}
	return terms
}
