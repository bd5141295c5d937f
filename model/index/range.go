package index

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
)

// Range is the entries from Start, which is included, to End, which is not.
type Range struct{ Start, End []byte }

// Prefixed returns the Range of all values that start with a prefix. The prefix must have a byte below 0xff.
func Prefixed(prefix []byte) Range {
	end := slices.Clone(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return Range{prefix, end}
}

// Contains reports whether a value is in the Range.
func (r Range) Contains(value []byte) bool {
	return bytes.Compare(r.Start, value) <= 0 && bytes.Compare(value, r.End) < 0
}

// bounds is the values of one field that satisfy some terms.
type bounds struct {
	// ranges is in order, and they do not overlap.
	ranges []Range
	// points is set if each range holds one value, its Start.
	points bool
}

// boundsOf returns a set of values such that a document satisfies the term if and only if its field has one of
// them. ok is false if there is no such set.
func boundsOf(t filter.Term) (b bounds, ok bool) {
	v := t.Argument
	if t.Operator == "$in" {
		var values [][]byte
		for _, element := range document.Fields(v.Value) {
			if !isIndexable(element) {
				return b, false
			}
			values = append(values, document.AppendOrdered(nil, element))
		}
		slices.SortFunc(values, bytes.Compare)
		for _, value := range slices.CompactFunc(values, bytes.Equal) {
			b.ranges = append(b.ranges, Prefixed(value))
		}
		return bounds{b.ranges, true}, true
	}
	if !isIndexable(v) || t.Operator != "$eq" && document.IsNaN(v) {
		return b, false
	}
	at := Prefixed(document.AppendOrdered(nil, v))
	first, end := document.OrderedRange(document.ComparedAs(v))
	r, ok := map[string]Range{
		"$eq": at, "$gt": {at.End, end}, "$gte": {at.Start, end}, "$lt": {first, at.Start}, "$lte": {first, at.End},
	}[t.Operator]
	return bounds{[]Range{r}, t.Operator == "$eq"}, ok
}

// isIndexable reports whether the index's entries can decide a comparison with v. They cannot for an array, which has
// no entry as a whole, or for the types that match values of other types.
func isIndexable(v bson.RawValue) bool {
	return !slices.Contains([]bson.Type{bson.TypeArray, bson.TypeRegex, bson.TypeUndefined, bson.TypeMinKey, bson.TypeMaxKey}, v.Type)
}

func (b bounds) intersect(other bounds) bounds {
	both := bounds{points: b.points || other.points}
	for x, y := b.ranges, other.ranges; len(x) > 0 && len(y) > 0; {
		if bytes.Compare(x[0].End, y[0].End) > 0 {
			x, y = y, x
		}
		if start := slices.MaxFunc([][]byte{x[0].Start, y[0].Start}, bytes.Compare); bytes.Compare(start, x[0].End) < 0 {
			both.ranges = append(both.ranges, Range{start, x[0].End})
		}
		x = x[1:]
	}
	return both
}

func (b bounds) within(other bounds) bool {
	return slices.EqualFunc(b.ranges, b.intersect(other).ranges, func(x, y Range) bool {
		return bytes.Equal(x.Start, y.Start) && bytes.Equal(x.End, y.End)
	})
}
