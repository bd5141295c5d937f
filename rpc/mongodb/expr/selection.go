package expr

import (
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// selection describes an accumulator that keeps the first or the last n values in some order.
type selection struct {
	// order compares two values. If it is nil, the values stay in the order in which they arrive.
	order     func(a, b bson.RawValue) int
	keepsLast bool
	// direction is 1 for $minN and -1 for $maxN, which sort the values themselves in ascending or descending order, and
	// leave out null and missing ones. It is 0 for the others.
	direction int
	// bySort is set if the accumulator takes a sortBy and an output. Each value is then a document with those two
	// fields. single is set if it also takes no n, and its result is one output and not an array.
	bySort, single bool
}

var selections = map[string]selection{
	"$firstN": {}, "$lastN": {keepsLast: true},
	"$minN": {direction: 1}, "$maxN": {direction: -1},
	"$top": {bySort: true, single: true}, "$bottom": {bySort: true, single: true, keepsLast: true},
	"$topN": {bySort: true}, "$bottomN": {bySort: true, keepsLast: true},
}

// withCollation returns the selection with its order set for $minN or $maxN, comparing strings by the collation c. It
// returns any other selection unchanged.
func (s selection) withCollation(c *collation.Collation) selection {
	if s.direction != 0 {
		s.order = func(a, b bson.RawValue) int { return s.direction * c.Compare(a, b) }
	}
	return s
}

// count returns an argument that says how many values to keep.
func (c *call) count(i int) int {
	n := c.long(i, 5787902)
	if n < 1 {
		c.refuse(5787908, "takes an n above 0")
	}
	return int(min(max(n, 1), value.Largest))
}

func (p *Parser) selection(name string, argument bson.RawValue) (a Accumulator, err error) {
	s, names := selections[name].withCollation(p.Collation), []string{"input", "n"}
	if s.single {
		names = []string{"output", "sortBy"}
	} else if s.bySort {
		names = []string{"output", "sortBy", "n"}
	}
	given, err := Arguments(name, argument, len(names), names...)
	if err != nil {
		return a, err
	}
	input, n := given[0], constant(value.Int(1))
	if !s.single {
		if n, err = p.Parse(given[len(given)-1]); err != nil {
			return a, err
		}
	}
	if s.bySort {
		if input, s.order, err = p.sortedOutput(given[0], given[1]); err != nil {
			return a, err
		}
	}
	a.Start = func(id bson.RawValue) (Accumulation, error) {
		// n may depend on the fields of the group's _id.
		root, _ := id.DocumentOK()
		c := &call{Scope: NewScope(root), name: name}
		c.args = []bson.RawValue{n(c.Scope)}
		return &selected{selection: s, n: c.count(0)}, c.err
	}
	a.Argument, err = p.Parse(input)
	return a, err
}

// sortedOutput serves $top, $bottom, $topN and $bottomN. It returns an expression that builds the document {sortBy:
// [values to sort by], output: output}, and a function that compares two such documents.
func (p *Parser) sortedOutput(output, sortBy bson.RawValue) (bson.RawValue, func(a, b bson.RawValue) int, error) {
	var values value.List
	var directions value.Doc
	for name, direction := range document.Fields(sortFields(sortBy)) {
		directions.Add("sortBy."+strconv.Itoa(values.Len()), direction)
		values.Add(value.Text("$" + string(name)))
	}
	order, err := p.ElementOrder(directions.Value())
	if err != nil {
		err = code.Code(5788604).Errorf("sortBy is an object of fields that are each 1 or -1")
	}
	return value.With("sortBy", values.Value()).Add("output", output).Value(), order, err
}

// selected is the state of a selection. It collects up to 2n values before it cuts them back to n.
type selected struct {
	selection
	n      int
	values []bson.RawValue
	size   int
}

func (s *selected) Add(v bson.RawValue) error {
	if s.direction != 0 && value.Nullish(v) {
		return nil
	}
	if s.values, s.size = append(s.values, clone(value.OrNull(v))), s.size+elementOverhead+len(v.Value); len(s.values) >= 2*s.n {
		s.dropSurplus()
	}
	return nil
}

func (s *selected) dropSurplus() {
	if s.order != nil {
		slices.SortStableFunc(s.values, s.order)
	}
	from, to := min(s.n, len(s.values)), len(s.values)
	if s.keepsLast {
		from, to = 0, to-from
	}
	for _, v := range s.values[from:to] {
		s.size -= elementOverhead + len(v.Value)
	}
	s.values = slices.Delete(s.values, from, to)
}

func (s *selected) Result() bson.RawValue {
	s.dropSurplus()
	results := slices.Clone(s.values)
	for i, v := range results {
		if s.bySort {
			results[i] = value.OrNull(document.Field(v.Value, "output"))
		}
	}
	if s.single {
		return value.OrNull(elementAt(results, 0))
	}
	return value.Array(results...)
}

func (s *selected) Size() int { return elementOverhead + s.size }
