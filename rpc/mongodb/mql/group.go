package mql

import (
	"bytes"
	"context"
	"math"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// accumulation is the running state of an accumulator. It copies what it keeps, so it holds no reference to any
// document.
type accumulation struct {
	value bson.RawValue
	count int64
	// roundingError is what rounding has lost from a sum of doubles.
	roundingError float64
	list          value.List
	seen          map[string]bool
}

func (f *accumulation) size() int {
	return len(f.value.Value) + 2*f.list.Size() + rowOverhead*len(f.seen)
}

func (f *accumulation) keep(v bson.RawValue) {
	f.value, f.count = bson.RawValue{Type: v.Type, Value: bytes.Clone(v.Value)}, f.count+1
}

type accumulator struct {
	add    func(*accumulation, bson.RawValue)
	result func(*accumulation) bson.RawValue
}

var accumulators = map[string]accumulator{
	"$sum": {sum, func(f *accumulation) bson.RawValue {
		if f.count == 0 {
			return value.Int(0)
		}
		return f.total()
	}},
	"$avg": {sum, func(f *accumulation) bson.RawValue {
		if f.count == 0 {
			return value.Null
		}
		mean, _ := value.Divide.Apply(f.total(), value.Int(f.count))
		return mean
	}},
	"$min": {extreme(-1), kept}, "$max": {extreme(1), kept}, "$last": {(*accumulation).keep, kept},
	"$first": {func(f *accumulation, v bson.RawValue) {
		if f.count == 0 {
			f.keep(v)
		}
	}, kept},
	"$push": {push, listed},
	"$addToSet": {func(f *accumulation, v bson.RawValue) {
		if f.seen == nil {
			f.seen = map[string]bool{}
		}
		if v.Type != 0 && !f.seen[value.Identity(v)] {
			f.seen[value.Identity(v)] = true
			push(f, v)
		}
	}, listed},
}

func kept(f *accumulation) bson.RawValue   { return value.OrNull(f.value) }
func listed(f *accumulation) bson.RawValue { return f.list.Value() }

func push(f *accumulation, v bson.RawValue) {
	if v.Type != 0 {
		f.list.Add(v)
	}
}

func sum(f *accumulation, v bson.RawValue) {
	if !v.IsNumber() {
		return
	}
	if f.count == 0 {
		f.keep(v)
		return
	}
	next, _ := value.Add.Apply(f.value, v)
	if rounded, isDouble := next.DoubleOK(); isDouble {
		before, added := value.Float(f.value), value.Float(v)
		kept := rounded - before
		f.roundingError += before - (rounded - kept) + (added - kept)
	}
	f.keep(next)
}

// total returns the sum, corrected for rounding. As in MongoDB, ten times 0.1 is 1.
func (f *accumulation) total() bson.RawValue {
	if rounded, isDouble := f.value.DoubleOK(); isDouble && !math.IsNaN(f.roundingError) {
		return value.Double(rounded + f.roundingError)
	}
	return f.value
}

func extreme(side int) func(*accumulation, bson.RawValue) {
	return func(f *accumulation, v bson.RawValue) {
		if !value.Nullish(v) && (f.count == 0 || document.Compare(v, f.value) == side) {
			f.keep(v)
		}
	}
}

// grouping is a $group.
type grouping struct {
	by      expression
	outputs []output
}

type output struct {
	name string
	accumulator
	of expression
}

func (p *Parser) grouping(v bson.RawValue) (g grouping, err error) {
	spec, _ := v.DocumentOK()
	for name, field := range document.Fields(spec) {
		if string(name) == "_id" {
			g.by, err = p.expression(field)
		} else {
			var o output
			o, err = p.output(string(name), field)
			g.outputs = append(g.outputs, o)
		}
		if err != nil {
			return g, err
		}
	}
	if g.by == nil {
		err = code.Code(15955).Errorf("$group takes an object with an _id")
	}
	return g, err
}

func (p *Parser) output(name string, field bson.RawValue) (o output, err error) {
	operator, argument := value.First(field)
	if operator == "$count" {
		operator, argument = "$sum", value.Int(1)
	}
	switch o = (output{name: name, accumulator: accumulators[operator]}); {
	case name == "" || name[0] == '$' || strings.Contains(name, "."):
		err = code.Code(40235).Errorf("%.80q cannot name a field of $group", name)
	case operator == "" || value.Count(field.Value) > 1 || argument.Type == bson.TypeArray:
		err = code.Code(40234).Errorf("the field %.80q of $group takes one accumulator of one argument", name)
	case o.add == nil:
		err = code.Unsupported("the accumulator %.40s", operator)
	default:
		o.of, err = p.expression(argument)
	}
	return o, err
}

type group struct {
	id    accumulation
	folds []accumulation
}

func (g grouping) open(in Stream, run Run) Stream {
	return deferred(func(ctx context.Context) (Stream, error) {
		groups, err := g.gather(ctx, in, run.Memory)
		return func(context.Context) (*Row, error) {
			if len(groups) == 0 {
				return nil, nil
			}
			doc := value.With("_id", groups[0].id.value)
			for i, o := range g.outputs {
				doc.Add(o.name, o.result(&groups[0].folds[i]))
			}
			if groups = groups[1:]; doc.Size() > value.Largest {
				return nil, value.ErrTooLarge
			}
			return &Row{Doc: doc.Raw()}, nil
		}, err
	})
}

func (g grouping) gather(ctx context.Context, in Stream, memory *Account) (groups []*group, _ error) {
	byID := map[string]*group{}
	err := in.Each(ctx, func(row *Row) error {
		id, err := g.by(row.Doc)
		if err != nil {
			return err
		}
		identity := value.Identity(value.OrNull(id))
		one := byID[identity]
		if one == nil {
			if err := memory.Take(2*len(identity) + rowOverhead*(1+len(g.outputs))); err != nil {
				return err
			}
			one = &group{folds: make([]accumulation, len(g.outputs))}
			one.id.keep(value.OrNull(id))
			byID[identity], groups = one, append(groups, one)
		}
		for i, o := range g.outputs {
			v, err := o.of(row.Doc)
			if err != nil {
				return err
			}
			before := one.folds[i].size()
			o.add(&one.folds[i], v)
			if err := memory.Take(one.folds[i].size() - before); err != nil {
				return err
			}
		}
		return nil
	})
	return groups, err
}
