package update

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

type elements = []bson.RawValue

// onArray returns an edit that applies f to the elements of an array. A missing array stays missing, unless the
// operator adds elements.
func onArray(name string, f func(elements) (elements, error)) edit {
	return func(old bson.RawValue, _ Moment) (bson.RawValue, error) {
		refusal := code.BadValue
		if name == "$pop" {
			refusal = code.TypeMismatch
		}
		switch {
		case old.Type == 0 && name != "$push" && name != "$addToSet":
			return old, nil
		case old.Type != 0 && old.Type != bson.TypeArray:
			return old, refusal.Errorf("Cannot apply %s to a non-array value of the type %s", name, filter.TypeName(old.Type))
		}
		list, err := f(value.Elements(old))
		return value.Array(list...), err
	}
}

// additions returns the elements that $push or $addToSet is to add. If the argument has $each, it also returns the
// whole argument as modifiers. known lists the modifiers that are allowed besides $each.
func additions(name string, argument bson.RawValue, known ...string) (_ elements, modifiers bson.Raw, _ error) {
	modifiers, _ = argument.DocumentOK()
	each := document.Field(modifiers, "$each")
	if each.Type == 0 {
		return elements{argument}, nil, nil
	}
	if unknown, found := value.UnknownField(modifiers, append(known, "$each")...); found {
		return nil, nil, code.BadValue.Errorf("%s does not take %.40q", name, unknown)
	}
	if each.Type != bson.TypeArray {
		return nil, nil, code.BadValue.Errorf("$each takes an array")
	}
	return value.Elements(each), modifiers, nil
}

func push(p *mql.Parser, argument bson.RawValue) (edit, error) {
	added, modifiers, err := additions("$push", argument, "$position", "$slice", "$sort")
	if err != nil {
		return nil, err
	}
	numbers := map[string]int{"$position": value.Largest, "$slice": value.Largest}
	for name := range numbers {
		if v := document.Field(modifiers, name); v.Type != 0 {
			n, whole := value.Whole(v)
			if !whole {
				return nil, code.BadValue.Errorf("%s takes a whole number", name)
			}
			numbers[name] = int(max(min(n, value.Largest), -value.Largest))
		}
	}
	compare, err := elementOrder(p, document.Field(modifiers, "$sort"))
	return onArray("$push", func(list elements) (elements, error) {
		list = slices.Insert(list, offset(numbers["$position"], len(list)), added...)
		if compare != nil {
			slices.SortStableFunc(list, compare)
		}
		if cut := offset(numbers["$slice"], len(list)); numbers["$slice"] < 0 {
			list = list[cut:]
		} else {
			list = list[:cut]
		}
		return list, nil
	}), err
}

// offset turns a position into an index within an array. A negative position counts from the end.
func offset(n, length int) int {
	if n < 0 {
		return max(length+n, 0)
	}
	return min(n, length)
}

// elementOrder parses the $sort of a $push, and returns the function that compares two elements. That is nil if there
// is no $sort.
func elementOrder(p *mql.Parser, spec bson.RawValue) (func(a, b bson.RawValue) int, error) {
	if spec.Type == 0 {
		return nil, nil
	}
	return p.ElementOrder(spec)
}

func identities(p *mql.Parser, list elements) map[string]bool {
	set := make(map[string]bool, len(list))
	for _, v := range list {
		set[p.Collation.Identity(v)] = true
	}
	return set
}

func addToSet(p *mql.Parser, argument bson.RawValue) (edit, error) {
	added, _, err := additions("$addToSet", argument)
	added = value.DistinctBy(added, p.Collation.Identity)
	return onArray("$addToSet", func(list elements) (elements, error) {
		present := identities(p, list)
		for _, v := range added {
			if !present[p.Collation.Identity(v)] {
				list = append(list, v)
			}
		}
		return list, nil
	}), err
}

func pop(_ *mql.Parser, argument bson.RawValue) (edit, error) {
	end, _ := value.Whole(argument)
	if end != 1 && end != -1 {
		return nil, code.FailedToParse.Errorf("$pop takes 1 or -1")
	}
	return onArray("$pop", func(list elements) (elements, error) {
		if end < 0 {
			return list[min(1, len(list)):], nil
		}
		return list[:max(len(list)-1, 0)], nil
	}), nil
}

func pull(p *mql.Parser, argument bson.RawValue) (edit, error) {
	var matches mql.ElementTest
	var err error
	switch operator := value.Operator(argument); {
	case argument.Type == bson.TypeRegex || operator != "" && !slices.Contains([]string{"$and", "$or", "$nor"}, operator):
		var f *mql.Filter
		f, err = p.Filter(value.With("v", argument).Raw())
		matches = f.Under("v")
	case argument.Type == bson.TypeEmbeddedDocument:
		var f *mql.Filter
		f, err = p.Filter(argument.Value)
		matches = func(element bson.RawValue) (bool, error) {
			if element.Type != bson.TypeEmbeddedDocument {
				return false, nil
			}
			return f.Match(element.Value)
		}
	default:
		return pullAll(p, value.Array(argument))
	}
	return onArray("$pull", func(list elements) (_ elements, err error) {
		list = slices.DeleteFunc(list, func(v bson.RawValue) (matched bool) {
			if err == nil {
				matched, err = matches(v)
			}
			return matched
		})
		return list, err
	}), err
}

func pullAll(p *mql.Parser, argument bson.RawValue) (edit, error) {
	if argument.Type != bson.TypeArray {
		return nil, code.BadValue.Errorf("$pullAll takes an array")
	}
	unwanted := identities(p, value.Elements(argument))
	return onArray("$pullAll", func(list elements) (elements, error) {
		return slices.DeleteFunc(list, func(v bson.RawValue) bool { return unwanted[p.Collation.Identity(v)] }), nil
	}), nil
}
