package expr

import (
	"math/bits"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

func arrayOperators() map[string]operator {
	return map[string]operator{
		"$isArray":      {min: 1, max: 1, apply: func(c *call) bson.RawValue { return value.Bool(c.args[0].Type == bson.TypeArray) }},
		"$size":         {min: 1, max: 1, apply: func(c *call) bson.RawValue { return value.Int(int64(len(c.array(0, 17124)))) }},
		"$in":           {min: 2, max: 2, apply: func(c *call) bson.RawValue { return value.Bool(c.indexOf(c.array(1, 40081), c.args[0]) >= 0) }},
		"$first":        unary(func(c *call) bson.RawValue { return elementAt(c.array(0, 28689), 0) }),
		"$last":         unary(func(c *call) bson.RawValue { return elementAt(c.array(0, 28689), -1) }),
		"$arrayElemAt":  {min: 2, max: 2, nullable: true, apply: func(c *call) bson.RawValue { return elementAt(c.array(0, 28689), c.int(1, 28691)) }},
		"$indexOfArray": {min: 2, max: 4, apply: indexOfArray},
		"$concatArrays": {max: many, nullable: true, apply: concatArrays},
		"$slice":        {min: 2, max: 3, nullable: true, apply: sliceArray},
		"$range":        {min: 2, max: 3, apply: integerRange},
		"$zip":          {names: []string{"inputs", "useLongestLength", "defaults"}, min: 1, apply: zip},
		"$sortArray":    {parse: parseSortArray},
		"$reverseArray": unary(func(c *call) bson.RawValue {
			elements := c.array(0, 34435)
			slices.Reverse(elements)
			return value.Array(elements...)
		}),
	}
}

func (c *call) indexOf(elements []bson.RawValue, wanted bson.RawValue) int {
	return slices.IndexFunc(elements, func(e bson.RawValue) bool { return c.compare(e, wanted) == 0 })
}

// elementAt returns the element at a position, or a missing value if the position is outside the array. A
// negative position counts from the end.
func elementAt(elements []bson.RawValue, position int) bson.RawValue {
	if position < 0 {
		position += len(elements)
	}
	if position < 0 || position >= len(elements) {
		return bson.RawValue{}
	}
	return elements[position]
}

// foundAt returns the index at which a search has found its target, given the index start at which the search
// began and the offset from there. An offset of -1 means not found, and gives -1.
func foundAt(start, offset int) bson.RawValue {
	if offset < 0 {
		return value.Int(-1)
	}
	return value.Int(int64(start + offset))
}

func indexOfArray(c *call) bson.RawValue {
	if value.Nullish(c.args[0]) {
		return value.Null
	}
	elements := c.array(0, 40090)
	end := min(c.position(3, len(elements), 40096), len(elements))
	start := min(c.position(2, 0, 40096), end)
	return foundAt(start, c.indexOf(elements[start:end], c.args[1]))
}

func concatArrays(c *call) bson.RawValue {
	var out value.List
	for i := range c.args {
		for _, element := range c.array(i, 28664) {
			out.Add(element)
		}
	}
	return out.Value()
}

func sliceArray(c *call) bson.RawValue {
	elements, start := c.array(0, 28724), c.int(1, 28726)
	var count int
	switch {
	case c.has(2):
		if count = c.int(2, 28728); count <= 0 {
			return c.refuse(28729, "takes a count above 0 after a position")
		}
	case start >= 0:
		start, count = 0, start
	default:
		count = -start
	}
	if start < 0 {
		start = max(len(elements)+start, 0)
	}
	elements = elements[min(start, len(elements)):]
	return value.Array(elements[:min(count, len(elements))]...)
}

func integerRange(c *call) bson.RawValue {
	start, end, step := int64(c.int(0, 34444)), int64(c.int(1, 34446)), int64(1)
	if len(c.args) > 2 {
		step = int64(c.int(2, 34448))
	}
	if step == 0 {
		return c.refuse(34449, "takes a step other than 0")
	}
	var out value.List
	for n := start; (step > 0 && n < end || step < 0 && n > end) && c.Spend(stepWork) && c.fits(out.Size()); n += step {
		out.Add(value.Int(n))
	}
	return out.Value()
}

func zip(c *call) bson.RawValue {
	inputs, toLongest := c.with(c.array(0, 34461)), value.Truthy(c.args[1])
	defaults := make([]bson.RawValue, len(inputs.args))
	if c.has(2) {
		defaults = c.array(2, 34462)
	}
	switch {
	case len(inputs.args) == 0:
		return c.refuse(34465, "takes at least one input")
	case len(defaults) != len(inputs.args) || c.has(2) && !toLongest:
		return c.refuse(34467, "takes one default for each input, and only with useLongestLength")
	case slices.ContainsFunc(inputs.args, value.Nullish):
		return value.Null
	}
	arrays, lengths := make([][]bson.RawValue, len(inputs.args)), make([]int, len(inputs.args))
	for i := range arrays {
		arrays[i] = inputs.array(i, 34468)
		lengths[i] = len(arrays[i])
	}
	length := slices.Min(lengths)
	if toLongest {
		length = slices.Max(lengths)
	}
	var out value.List
	for position := 0; position < length && c.Spend(stepWork*len(arrays)) && c.fits(out.Size()); position++ {
		tuple := slices.Clone(defaults)
		for i, array := range arrays {
			if position < len(array) {
				tuple[i] = array[position]
			}
		}
		out.Add(value.Array(tuple...))
	}
	return out.Value()
}

func parseSortArray(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	given, err := Arguments(name, argument, 2, "input", "sortBy")
	if err != nil {
		return nil, err
	}
	order, err := p.ElementOrder(given[1])
	if err != nil {
		return nil, err
	}
	return p.compile(name, unary(func(c *call) bson.RawValue {
		elements := c.array(0, 2942504)
		// The work is the array's size, times log2 of its length, times the number of fields to sort by.
		if size := len(c.args[0].Value); c.Spend((size + c.collation.Work(size)) * bits.Len(uint(len(elements))) * max(value.Count(sortFields(given[1])), 1)) {
			slices.SortStableFunc(elements, order)
		}
		return value.Array(elements...)
	}), given[:1])
}

func sortFields(sortBy bson.RawValue) bson.Raw {
	fields, _ := sortBy.DocumentOK()
	return fields
}

// MaxSortFields is the most fields that any sort can name.
const MaxSortFields = 32

// ElementOrder parses the order in which $sortArray and $push sort the elements of an array. sortBy is 1 or -1 to
// compare whole elements, or an object that gives 1 or -1 for each path to compare by.
func (p *Parser) ElementOrder(sortBy bson.RawValue) (func(a, b bson.RawValue) int, error) {
	malformed := code.BadValue.Errorf("elements are sorted by 1 or -1, or by an object of up to %d fields that are each 1 or -1", MaxSortFields)
	var paths [][]string
	directions := []bson.RawValue{sortBy}
	if fields := sortFields(sortBy); fields != nil {
		directions = nil
		for name, direction := range document.Fields(fields) {
			if document.ValidatePath(string(name)) != nil {
				return nil, malformed
			}
			paths, directions = append(paths, strings.Split(string(name), ".")), append(directions, direction)
		}
	} else {
		paths = [][]string{nil}
	}
	signs := make([]int, len(directions))
	for i, direction := range directions {
		n, whole := value.Whole(direction)
		if signs[i] = int(n); !whole || n != 1 && n != -1 {
			return nil, malformed
		}
	}
	if len(signs) == 0 || len(signs) > MaxSortFields {
		return nil, malformed
	}
	return func(a, b bson.RawValue) int {
		for i, path := range paths {
			if order := p.Collation.Compare(fieldAt(a, path), fieldAt(b, path)); order != 0 {
				return signs[i] * order
			}
		}
		return 0
	}, nil
}

// fieldAt returns the value at a path, or null if there is none. In an array, a part of the path is a position.
func fieldAt(v bson.RawValue, path []string) bson.RawValue {
	for _, name := range path {
		if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
			return value.Null
		}
		v = document.Field(v.Value, name)
	}
	return value.OrNull(v)
}
