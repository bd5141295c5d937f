package mql

import (
	"bytes"
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// grouping is a parsed $group stage.
type grouping struct {
	by        expr.Expression
	outputs   []output
	collation *collation.Collation
}

type output struct {
	name string
	expr.Accumulator
}

func (p *Parser) group(v bson.RawValue) (_ Pipeline, err error) {
	spec, _ := v.DocumentOK()
	if name, found := value.RepeatedField(spec); found {
		return nil, code.Code(16406).Errorf("$group has the field %.80q twice", name)
	}
	g := grouping{collation: p.Collation}
	for name, field := range document.Fields(spec) {
		switch o := (output{name: string(name)}); {
		case o.name == "_id":
			g.by, err = p.Parse(field)
		case !isFieldName(o.name):
			err = code.Code(40235).Errorf("%.80q cannot name a field of $group", name)
		default:
			o.Accumulator, err = p.Accumulator(field)
			g.outputs = append(g.outputs, o)
		}
		if err != nil {
			return nil, err
		}
	}
	if g.by == nil {
		err = code.Code(15955).Errorf("$group takes an object with an _id")
	}
	return g.open, err
}

// isFieldName reports whether name is valid for a field of a stage's results.
func isFieldName(name string) bool {
	return name != "" && name[0] != '$' && !strings.ContainsAny(name, ".\x00")
}

type group struct {
	id            bson.RawValue
	accumulations []expr.Accumulation
}

func (g grouping) open(in Stream, run Run) Stream {
	return Deferred(func(ctx context.Context) (Stream, error) {
		groups, err := g.gather(ctx, in, run.Memory)
		return func(context.Context) (*Row, error) {
			if len(groups) == 0 {
				return nil, nil
			}
			doc := value.With("_id", groups[0].id)
			for i, o := range g.outputs {
				if doc.Add(o.name, groups[0].accumulations[i].Result()).Size() > value.Largest {
					return nil, value.ErrTooLarge
				}
			}
			groups = groups[1:]
			return &Row{Doc: doc.Raw()}, nil
		}, err
	})
}

func (g grouping) gather(ctx context.Context, in Stream, memory *Account) (groups []*group, _ error) {
	byID := map[string]*group{}
	err := in.Each(ctx, func(row *Row) (err error) {
		s := expr.NewScope(row.Doc)
		id := value.OrNull(g.by(s))
		identity := g.collation.Identity(id)
		one := byID[identity]
		if one == nil && s.Err() == nil {
			if one, err = g.start(id, memory); err != nil {
				return err
			}
			byID[identity], groups = one, append(groups, one)
		}
		for i := 0; i < len(g.outputs) && s.Err() == nil; i++ {
			a, v := one.accumulations[i], g.outputs[i].Argument(s)
			before := a.Size()
			if s.Spend(len(v.Value) + g.collation.Work(len(v.Value))) {
				s.Fail(a.Add(v))
				s.Fail(memory.Take(a.Size() - before))
			}
		}
		return s.Err()
	})
	return groups, err
}

func (g grouping) start(id bson.RawValue, memory *Account) (one *group, err error) {
	if err := memory.Take(3*len(id.Value) + rowOverhead*(1+len(g.outputs))); err != nil {
		return nil, err
	}
	one = &group{id: bson.RawValue{Type: id.Type, Value: bytes.Clone(id.Value)}}
	one.accumulations, err = mapOrFail(g.outputs, func(o output) (expr.Accumulation, error) { return o.Start(id) })
	return one, err
}

// countingGroup returns a $group stage that groups by the expression id, and puts the number of each
// group's documents in the named field.
func countingGroup(id bson.RawValue, field string) Stage {
	return Stage{"$group", value.With("_id", id).Add(field, value.With("$sum", value.Int(1)).Value()).Value()}
}

func (p *Parser) count(v bson.RawValue) (Pipeline, error) {
	name, _ := v.StringValueOK()
	if !isFieldName(name) || name == "_id" {
		return nil, code.Code(40156).Errorf("$count takes the name of a field")
	}
	return p.Pipeline(Stages{countingGroup(value.Null, name), {"$unset", value.Text("_id")}})
}

// bucket parses a $bucket, which is a $group by the range that holds a value, in the order of those ranges.
func (p *Parser) bucket(v bson.RawValue) (Pipeline, error) {
	given, err := expr.Arguments("$bucket", v, 2, "groupBy", "boundaries", "default", "output")
	if err != nil {
		return nil, err
	}
	boundaries, other := value.Elements(given[1]), given[2]
	if err := checkBoundaries(value.Elements(p.Collation.Key(given[1])), p.Collation.Key(other)); err != nil {
		return nil, err
	}
	literal := func(v bson.RawValue) bson.RawValue { return value.With("$literal", v).Value() }
	compared := func(operator string, boundary bson.RawValue) bson.RawValue {
		return value.With(operator, value.Array(value.Text("$$value"), literal(boundary))).Value()
	}
	var branches value.List
	for i, lower := range boundaries[:len(boundaries)-1] {
		within := value.With("$and", value.Array(compared("$gte", lower), compared("$lt", boundaries[i+1])))
		branches.Add(value.With("case", within.Value()).Add("then", literal(lower)).Value())
	}
	choice := value.With("branches", branches.Value())
	if other.Type != 0 {
		choice.Add("default", literal(other))
	}
	id := value.With("$let", value.With("vars", value.With("value", given[0]).Value()).Add("in", value.With("$switch", choice.Value()).Value()).Value())
	group := countingGroup(id.Value(), "count")
	if outputs, isObject := given[3].DocumentOK(); isObject {
		group.Argument = value.With("_id", id.Value()).Extend(outputs).Value()
	} else if given[3].Type != 0 {
		return nil, code.Code(40196).Errorf("the output of $bucket is an object")
	}
	return p.Pipeline(Stages{group, {"$sort", value.With("_id", value.Int(1)).Value()}})
}

func checkBoundaries(boundaries []bson.RawValue, other bson.RawValue) error {
	if len(boundaries) < 2 {
		return code.Code(40192).Errorf("$bucket takes an array of at least two boundaries")
	}
	for i, upper := range boundaries[1:] {
		if lower := boundaries[i]; document.Rank(lower.Type) != document.Rank(upper.Type) || document.Compare(lower, upper) >= 0 {
			return code.Code(40194).Errorf("the boundaries of $bucket have one type, and are in ascending order")
		}
	}
	if other.Type != 0 && document.Compare(other, boundaries[0]) >= 0 && document.Compare(other, boundaries[len(boundaries)-1]) < 0 {
		return code.Code(40199).Errorf("the default of $bucket must lie outside its boundaries")
	}
	return nil
}
