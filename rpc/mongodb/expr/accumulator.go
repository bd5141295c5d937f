package expr

import (
	"bytes"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Accumulation is the running state of an accumulator, such as $sum, for one group. It copies what it keeps, so it
// holds no reference to any document.
type Accumulation interface {
	// Add takes the value of the accumulator's argument for one document. The value may be missing.
	Add(bson.RawValue) error
	Result() bson.RawValue
	// Size estimates the accumulation's memory, in bytes.
	Size() int
}

// Accumulator is a parsed accumulator.
type Accumulator struct {
	Argument Expression
	// Start returns a new Accumulation for the group with the given _id.
	Start func(id bson.RawValue) (Accumulation, error)
}

// accumulators has the accumulators that take one expression.
var accumulators = map[string]func(*collation.Collation) Accumulation{
	"$sum":        func(*collation.Collation) Accumulation { return &sum{} },
	"$avg":        func(*collation.Collation) Accumulation { return &mean{} },
	"$stdDevPop":  func(*collation.Collation) Accumulation { return &deviation{} },
	"$stdDevSamp": func(*collation.Collation) Accumulation { return &deviation{ofSample: true} },
	"$min":        func(c *collation.Collation) Accumulation { return &choice{replaces: replacesIfMoreExtreme(c, -1)} },
	"$max":        func(c *collation.Collation) Accumulation { return &choice{replaces: replacesIfMoreExtreme(c, 1)} },
	"$first": func(*collation.Collation) Accumulation {
		return &choice{replaces: func(kept, _ bson.RawValue) bool { return kept.Type == 0 }}
	},
	"$last": func(*collation.Collation) Accumulation {
		return &choice{replaces: func(_, _ bson.RawValue) bool { return true }}
	},
	"$push":         func(*collation.Collation) Accumulation { return &list{} },
	"$addToSet":     func(c *collation.Collation) Accumulation { return &list{collation: c, seen: map[string]bool{}} },
	"$mergeObjects": func(*collation.Collation) Accumulation { return &merged{} },
}

// Accumulator parses the value of one output field of $group.
func (p *Parser) Accumulator(field bson.RawValue) (a Accumulator, err error) {
	name, argument := value.First(field)
	if name == "$count" && value.Equal(argument, new(value.Doc).Value()) {
		name, argument = "$sum", value.Int(1)
	}
	start, isPlain := accumulators[name]
	switch _, isSelection := selections[name]; {
	case name == "" || value.Count(field.Value) > 1 || argument.Type == bson.TypeArray || name == "$count":
		return a, code.Code(40234).Errorf("each output field of $group takes one accumulator of one argument")
	case isSelection:
		return p.selection(name, argument)
	case name == "$accumulator":
		return a, code.Unsupported("JavaScript ($accumulator)")
	case !isPlain:
		return a, code.Unsupported("the accumulator %.40s", name)
	}
	a.Start = func(bson.RawValue) (Accumulation, error) { return start(p.Collation), nil }
	a.Argument, err = p.Parse(argument)
	return a, err
}

// accumulatingOperators returns the accumulators that are also expressions.
func accumulatingOperators() map[string]operator {
	all := map[string]operator{}
	// These apply to their arguments or, if the only argument is an array, to its elements.
	for _, name := range []string{"$sum", "$avg", "$min", "$max", "$stdDevPop", "$stdDevSamp", "$mergeObjects"} {
		all[name] = operator{max: many, apply: func(c *call) bson.RawValue {
			if len(c.args) == 1 && c.args[0].Type == bson.TypeArray {
				c.args = c.array(0, code.TypeMismatch)
			}
			return c.accumulate(accumulators[name](c.collation), c.args)
		}}
	}
	for _, name := range []string{"$firstN", "$lastN", "$minN", "$maxN"} {
		all[name] = operator{names: []string{"input", "n"}, min: 2, apply: func(c *call) bson.RawValue {
			return c.accumulate(&selected{selection: selections[name].withCollation(c.collation), n: c.count(1)}, c.array(0, 5788200))
		}}
	}
	return all
}

func (c *call) accumulate(a Accumulation, values []bson.RawValue) bson.RawValue {
	for _, v := range values {
		if c.Fail(a.Add(v)); isDecimal(v) {
			c.Spend(decimalWork)
		}
		if !c.Spend(stepWork + c.collation.Work(len(v.Value))) {
			break
		}
	}
	return a.Result()
}

// elementOverhead is the approximate memory that a value takes in a map or a slice, in addition to its own bytes.
const elementOverhead = 64

func clone(v bson.RawValue) bson.RawValue {
	return bson.RawValue{Type: v.Type, Value: bytes.Clone(v.Value)}
}

// sum adds up numbers, and ignores other values.
type sum struct {
	total bson.RawValue
	count int64
	// roundingError is what rounding has lost from a sum of doubles.
	roundingError float64
}

func (s *sum) Add(v bson.RawValue) error {
	if !v.IsNumber() {
		return nil
	}
	if s.count++; s.count == 1 {
		s.total = clone(v)
		return nil
	}
	next, _ := value.Add.Apply(s.total, v)
	if rounded, isDouble := next.DoubleOK(); isDouble {
		before, added := value.Float(s.total), value.Float(v)
		// This is Knuth's two-sum, which gives the exact error of the addition before + added.
		kept := rounded - before
		s.roundingError += before - (rounded - kept) + (added - kept)
	}
	s.total = next
	return nil
}

// Result corrects the sum for rounding. As in MongoDB, ten times 0.1 is 1.
func (s *sum) Result() bson.RawValue {
	if s.count == 0 {
		return value.Int(0)
	}
	if rounded, isDouble := s.total.DoubleOK(); isDouble && !math.IsNaN(s.roundingError) {
		return value.Double(rounded + s.roundingError)
	}
	return s.total
}

func (*sum) Size() int { return elementOverhead }

type mean struct{ sum }

func (m *mean) Result() bson.RawValue {
	if m.count == 0 {
		return value.Null
	}
	result, _ := value.Divide.Apply(m.sum.Result(), value.Int(m.count))
	return result
}

// deviation computes a standard deviation by Welford's method.
type deviation struct {
	ofSample             bool
	count, mean, squares float64
}

func (d *deviation) Add(v bson.RawValue) error {
	if v.IsNumber() {
		x, before := value.Float(v), d.mean
		d.count++
		d.mean += (x - before) / d.count
		d.squares += (x - before) * (x - d.mean)
	}
	return nil
}

func (d *deviation) Result() bson.RawValue {
	divisor := d.count
	if d.ofSample {
		divisor--
	}
	if divisor <= 0 {
		return value.Null
	}
	return value.Double(math.Sqrt(d.squares / divisor))
}

func (*deviation) Size() int { return elementOverhead }

// choice is the accumulation of $min, $max, $first and $last, which keep one of their values. kept is missing
// until a value has been chosen. replaces reports whether next should replace kept.
type choice struct {
	kept     bson.RawValue
	replaces func(kept, next bson.RawValue) bool
}

// replacesIfMoreExtreme returns the choice.replaces function of $min (for a sign of -1) or $max (for 1). It reports
// whether the next value is lower, or higher, than the kept value.
func replacesIfMoreExtreme(c *collation.Collation, sign int) func(kept, next bson.RawValue) bool {
	return func(kept, next bson.RawValue) bool {
		return !value.Nullish(next) && (kept.Type == 0 || c.Compare(next, kept) == sign)
	}
}

func (c *choice) Add(v bson.RawValue) error {
	if c.replaces(c.kept, v) {
		c.kept = clone(value.OrNull(v))
	}
	return nil
}

func (c *choice) Result() bson.RawValue { return value.OrNull(c.kept) }
func (c *choice) Size() int             { return elementOverhead + len(c.kept.Value) }

// list collects the values that are not missing. If seen is not nil, it collects only the first of equal values.
type list struct {
	values    value.List
	seen      map[string]bool
	collation *collation.Collation
}

func (l *list) Add(v bson.RawValue) error {
	if v.Type == 0 {
		return nil
	}
	if l.seen != nil {
		identity := l.collation.Identity(v)
		if l.seen[identity] {
			return nil
		}
		l.seen[identity] = true
	}
	l.values.Add(v)
	return nil
}

func (l *list) Result() bson.RawValue { return l.values.Value() }
func (l *list) Size() int             { return elementOverhead*(1+2*len(l.seen)) + 2*l.values.Size() }

// merged merges objects. A later field replaces an earlier field with the same name.
type merged struct{ value.Merger }

func (m *merged) Add(v bson.RawValue) error {
	doc, isObject := v.DocumentOK()
	if !isObject && !value.Nullish(v) {
		return code.Code(40400).Errorf("$mergeObjects takes objects, not the type %s", filter.TypeName(v.Type))
	}
	m.Merge(doc)
	return nil
}

func (m *merged) Result() bson.RawValue { return m.Value() }
