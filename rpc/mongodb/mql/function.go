package mql

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// function is an operator in an expression, such as $add.
type function struct {
	// arity is 0 for any number of arguments.
	arity int
	apply func([]bson.RawValue) (bson.RawValue, error)
	// lazy replaces apply for an operator that does not evaluate all of its arguments.
	lazy func([]expression, bson.Raw) (bson.RawValue, error)
}

var functions = map[string]function{
	"$eq": comparison(0), "$ne": comparison(-1, 1), "$gt": comparison(1), "$gte": comparison(0, 1), "$lt": comparison(-1), "$lte": comparison(-1, 0),
	"$and": connective(false), "$or": connective(true), "$cond": {arity: 3, lazy: choose}, "$ifNull": {lazy: firstPresent},
	"$add": arithmetic(value.Add, 0), "$subtract": arithmetic(value.Subtract, 2),
	"$multiply": arithmetic(value.Multiply, 0), "$divide": arithmetic(value.Divide, 2),
	"$sum": accumulating("$sum"), "$avg": accumulating("$avg"), "$min": accumulating("$min"), "$max": accumulating("$max"),
	"$concat": {apply: concatenate}, "$size": {arity: 1, apply: length}, "$in": {arity: 2, apply: contained},
	"$not":  {arity: 1, apply: func(v []bson.RawValue) (bson.RawValue, error) { return value.Bool(!value.Truthy(v[0])), nil }},
	"$type": {arity: 1, apply: func(v []bson.RawValue) (bson.RawValue, error) { return value.Text(filter.TypeName(v[0].Type)), nil }},
}

// comparison returns an operator that is true if comparing its two arguments gives one of holds. Unlike a filter,
// it orders values of different types.
func comparison(holds ...int) function {
	return function{arity: 2, apply: func(v []bson.RawValue) (bson.RawValue, error) {
		for i := range v {
			v[i].Type = cmp.Or(v[i].Type, bson.TypeUndefined)
		}
		return value.Bool(slices.Contains(holds, document.Compare(v[0], v[1]))), nil
	}}
}

func connective(decisive bool) function {
	return function{lazy: func(arguments []expression, root bson.Raw) (bson.RawValue, error) {
		for _, e := range arguments {
			if v, err := e(root); err != nil || value.Truthy(v) == decisive {
				return value.Bool(decisive), err
			}
		}
		return value.Bool(!decisive), nil
	}}
}

func choose(arguments []expression, root bson.Raw) (bson.RawValue, error) {
	switch v, err := arguments[0](root); {
	case err != nil:
		return v, err
	case value.Truthy(v):
		return arguments[1](root)
	}
	return arguments[2](root)
}

func firstPresent(arguments []expression, root bson.Raw) (v bson.RawValue, err error) {
	for _, e := range arguments {
		if v, err = e(root); err != nil || !value.Nullish(v) {
			break
		}
	}
	return v, err
}

func arithmetic(op value.Operation, arity int) function {
	return function{arity: arity, apply: func(values []bson.RawValue) (result bson.RawValue, err error) {
		if slices.ContainsFunc(values, value.Nullish) {
			return value.Null, nil
		}
		if result = value.Int(0); op == value.Multiply {
			result = value.Int(1)
		} else if arity > 0 {
			result, values = values[0], values[1:]
		}
		for i := 0; i < len(values) && err == nil; i++ {
			result, err = calculate(op, result, values[i])
		}
		return result, err
	}}
}

// calculate applies arithmetic to numbers and to dates, which count as their milliseconds.
func calculate(op value.Operation, a, b bson.RawValue) (bson.RawValue, error) {
	if op == value.Add && b.Type == bson.TypeDateTime {
		a, b = b, a
	}
	switch dated := a.Type == bson.TypeDateTime; {
	case op == value.Divide && b.IsNumber() && !value.Truthy(b):
		return a, code.BadValue.Errorf("can't $divide by zero")
	case a.IsNumber() && b.IsNumber():
		result, _ := op.Apply(a, b)
		return result, nil
	case dated && op == value.Subtract && b.Type == bson.TypeDateTime:
		result, _ := op.Apply(value.Long(a.DateTime()), value.Long(b.DateTime()))
		return result, nil
	case dated && (op == value.Add || op == value.Subtract) && b.IsNumber():
		if _, whole := value.Whole(b); !whole {
			b = value.Double(math.Round(value.Float(b)))
		}
		n, whole := value.Whole(b)
		if result, overflowed := op.Apply(value.Long(a.DateTime()), value.Long(n)); whole && !overflowed {
			return value.Date(result.Int64()), nil
		}
		return a, code.BadValue.Errorf("a date has overflowed")
	}
	return a, code.TypeMismatch.Errorf("arithmetic cannot take the types %s and %s", filter.TypeName(a.Type), filter.TypeName(b.Type))
}

// accumulating returns an operator that applies an accumulator to its arguments or, if the only argument is an
// array, to its elements.
func accumulating(name string) function {
	return function{apply: func(values []bson.RawValue) (bson.RawValue, error) {
		if len(values) == 1 && values[0].Type == bson.TypeArray {
			values = value.Elements(values[0])
		}
		var f accumulation
		for _, v := range values {
			accumulators[name].add(&f, v)
		}
		return accumulators[name].result(&f), nil
	}}
}

func concatenate(values []bson.RawValue) (bson.RawValue, error) {
	var text bytes.Buffer
	for _, v := range values {
		if value.Nullish(v) {
			return value.Null, nil
		}
		if v.Type != bson.TypeString {
			return v, code.Code(16702).Errorf("$concat takes strings, not the type %s", filter.TypeName(v.Type))
		}
		text.Write(document.Text(v))
	}
	return value.Text(text.String()), nil
}

func length(v []bson.RawValue) (bson.RawValue, error) {
	if v[0].Type != bson.TypeArray {
		return v[0], code.Code(17124).Errorf("$size takes an array, not the type %s", filter.TypeName(v[0].Type))
	}
	return value.Int(int64(value.Count(v[0].Value))), nil
}

func contained(v []bson.RawValue) (bson.RawValue, error) {
	if v[1].Type != bson.TypeArray {
		return v[1], code.Code(40081).Errorf("the second argument of $in is an array, not the type %s", filter.TypeName(v[1].Type))
	}
	return value.Bool(v[0].Type != 0 && slices.ContainsFunc(value.Elements(v[1]), func(e bson.RawValue) bool { return value.Equal(e, v[0]) })), nil
}
