package index

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
)

// maxRanges bounds the ranges that a Plan makes by combining the $in lists of several fields. One list alone may be
// longer.
const maxRanges = 4096

// Query is a filter's terms, prepared for planning.
type Query []term

type term struct {
	filter.Term
	// bounds is nil if the term does not narrow the values of its field.
	bounds *bounds
	// collation is that of the filter. The bounds have its sort keys in place of strings.
	collation *collation.Collation
}

// NewQuery prepares a filter, which may be nil, for planning.
func NewQuery(f *filter.Filter) (q Query) {
	if f == nil {
		return nil
	}
	for _, t := range f.AllTerms() {
		prepared := term{Term: t, collation: f.Collation()}
		t.Argument = f.Collation().Key(t.Argument)
		if b, ok := boundsOf(t); ok {
			prepared.bounds = &b
		}
		q = append(q, prepared)
	}
	return q
}

// Without returns the terms that are not about a field, or a field within it.
func (q Query) Without(field string) Query {
	return slices.DeleteFunc(slices.Clone(q), func(t term) bool { return document.IsWithin(t.Path, field) })
}

// under returns the terms that an index with a collation can serve.
func (q Query) under(c *collation.Collation) Query {
	if len(q) == 0 || q[0].collation.Equal(c) {
		return q
	}
	return slices.DeleteFunc(slices.Clone(q), term.HasText)
}

// Plan is the part of an index in which every record that matches has an entry. Records that do not
// match may have entries there too, so each record found is still matched against the filter.
type Plan struct {
	// Ranges is in order, and they do not overlap.
	Ranges []Range
	// Fixed is how many leading fields are restricted to listed values, and Bounded is how many are restricted at
	// all.
	Fixed, Bounded int
	// ByKey is set if all the entries in Ranges have the same value, and so are in order of key.
	ByKey bool
	// Sorted is set if reading the ranges in order, and taking each record at its first entry, gives the records in the
	// order of the field to sort by.
	Sorted bool
}

// Plan returns the part of the index to read for a query. It reports false if the index may lack a record that
// matches, or does not help. multivalued has a bit for each field in which any record has several values. sort is
// the field to sort by, or empty.
func (x *Index) Plan(q Query, multivalued uint32, sort string) (Plan, bool) {
	if q = q.under(x.collation); x.collation != nil {
		// A scan sorts strings by their bytes, and this index by its collation, so the index cannot give the order.
		sort = ""
	}
	if x.typed != nil || !x.covers(q) {
		return Plan{}, false
	}
	var p Plan
	// prefixes has the combinations of the fixed fields' values, and last is the bounds of the field after those. At
	// first last allows any value, since no encoded value begins with 0xff.
	prefixes, last := [][]byte{nil}, bounds{ranges: []Range{{nil, []byte{0xff}}}}
	for i, field := range x.Fields {
		several := multivalued&(1<<i) != 0
		if field == sort && len(prefixes) == 1 {
			// A record sorts by its lowest value (its highest in reverse), even if it is another value that matches
			// the filter. So a field with several values must not be narrowed.
			if p.Sorted = true; several {
				break
			}
		}
		b, ok := q.bounds(field, several)
		if !ok || len(prefixes) > 1 && len(prefixes)*len(b.ranges) > maxRanges {
			break
		}
		if p.Bounded++; !b.points {
			last = b
			break
		}
		var longer [][]byte
		for _, r := range b.withPrefixes(prefixes) {
			longer = append(longer, r.Start)
		}
		prefixes, p.Fixed = longer, p.Fixed+1
	}
	if p.Ranges = last.withPrefixes(prefixes); p.Fixed == len(x.Fields) {
		for i, prefix := range prefixes {
			p.Ranges[i] = Prefixed(prefix) // A key follows, which may start with 0xff.
		}
	}
	p.ByKey = p.Fixed == len(x.Fields) && len(prefixes) <= 1
	return p, p.Bounded > 0 || p.Sorted || x.Sparse || x.when != nil
}

// Contains reports whether an entry's value is in the Plan.
func (p Plan) Contains(value []byte) bool {
	// Find the first range that ends after the value. End is excluded, so an End equal to the value counts as below it.
	i, _ := slices.BinarySearchFunc(p.Ranges, value, func(r Range, value []byte) int { return cmp.Or(bytes.Compare(r.End, value), -1) })
	return i < len(p.Ranges) && p.Ranges[i].Contains(value)
}

// withPrefixes returns each range prefixed with each of prefixes.
func (b bounds) withPrefixes(prefixes [][]byte) (ranges []Range) {
	for _, prefix := range prefixes {
		for _, r := range b.ranges {
			ranges = append(ranges, Range{slices.Concat(prefix, r.Start), slices.Concat(prefix, r.End)})
		}
	}
	return ranges
}

// bounds returns the values of one field that satisfy the terms. If a record can have several values in the field,
// a different value may satisfy each term, so only one of the terms is used.
func (q Query) bounds(field string, several bool) (b bounds, ok bool) {
	for _, t := range q {
		switch {
		case t.Path != field || t.bounds == nil:
		case !ok, several && t.bounds.points && !b.points:
			b, ok = *t.bounds, true
		case !several:
			b = b.intersect(*t.bounds)
		}
	}
	return b, ok
}

// covers reports whether the index certainly lists every record that matches.
func (x *Index) covers(q Query) bool {
	if x.Sparse && !slices.ContainsFunc(q, func(t term) bool { return slices.Contains(x.Fields, t.Path) && t.needsValue() }) {
		return false
	}
	for _, needed := range NewQuery(x.when) {
		if !slices.ContainsFunc(q, func(t term) bool { return t.implies(needed) }) {
			return false
		}
	}
	return true
}

// needsValue reports whether only a document that has the field satisfies the term.
func (t term) needsValue() bool {
	if t.bounds != nil {
		return !slices.ContainsFunc(t.bounds.ranges, func(r Range) bool { return r.Contains(null) })
	}
	return t.demandsExistence()
}

func (t term) demandsExistence() bool {
	wanted, _ := t.Argument.BooleanOK()
	n, _, _ := document.Integer(t.Argument)
	return t.Operator == "$exists" && (wanted || n != 0)
}

func (t term) implies(other term) bool {
	switch {
	case t.Path != other.Path:
		return false
	case other.demandsExistence():
		return t.needsValue()
	case t.bounds != nil && other.bounds != nil:
		return t.bounds.within(*other.bounds)
	}
	return t.Operator == other.Operator && t.Argument.Equal(other.Argument)
}
