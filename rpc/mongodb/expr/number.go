package expr

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/apd/v3"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// decimalWork is the work of an operator that is given a decimal. A logarithm, a power, $exp, $sqrt or $mod of decimals
// takes seriesWork more.
const decimalWork, seriesWork = 4 << 10, 1 << 20

const notANumber code.Code = 28765

func isDecimal(v bson.RawValue) bool { return v.Type == bson.TypeDecimal128 }
func isInteger(v bson.RawValue) bool { return v.Type == bson.TypeInt32 || v.Type == bson.TypeInt64 }

func numberOperators() map[string]operator {
	d := &value.Decimal128
	binary := func(apply func(*call) bson.RawValue) operator {
		return operator{min: 2, max: 2, nullable: true, apply: apply}
	}
	return map[string]operator{
		"$add":      {max: many, nullable: true, apply: fold(value.Add, 0)},
		"$multiply": {max: many, nullable: true, apply: fold(value.Multiply, 1)},
		"$subtract": binary(func(c *call) bson.RawValue { return c.calculate(value.Subtract, c.args[0], c.args[1]) }),
		"$divide":   binary(func(c *call) bson.RawValue { return c.calculate(value.Divide, c.args[0], c.args[1]) }),
		"$mod":      binary(remainder),
		"$pow":      binary(power),
		"$log":      binary(logarithm),
		"$abs":      unary(absolute),
		"$ceil":     unary(func(c *call) bson.RawValue { return roundTo(c.number(0, notANumber), 0, apd.RoundCeiling) }),
		"$floor":    unary(func(c *call) bson.RawValue { return roundTo(c.number(0, notANumber), 0, apd.RoundFloor) }),
		"$round":    rounding(apd.RoundHalfEven),
		"$trunc":    rounding(apd.RoundDown),
		"$exp":      realFunction(math.Exp, d.Exp, nil),
		"$sqrt":     realFunction(math.Sqrt, d.Sqrt, func(sign int) bool { return sign >= 0 }),
		"$ln":       realFunction(math.Log, d.Ln, func(sign int) bool { return sign > 0 }),
		"$log10":    realFunction(math.Log10, d.Log10, func(sign int) bool { return sign > 0 }),
		"$bitAnd":   bitwise(-1, func(a, b int64) int64 { return a & b }),
		"$bitOr":    bitwise(0, func(a, b int64) int64 { return a | b }),
		"$bitXor":   bitwise(0, func(a, b int64) int64 { return a ^ b }),
		"$bitNot":   unary(bitwise(-1, func(a, b int64) int64 { return a ^ b }).apply),
		"$rand":     {names: []string{}, apply: func(*call) bson.RawValue { return value.Double(rand.Float64()) }},
	}
}

// fold returns a function that combines all the arguments, beginning with the operation's identity.
func fold(op value.Operation, identity int64) func(*call) bson.RawValue {
	return func(c *call) bson.RawValue {
		result := value.Int(identity)
		for i := 0; i < len(c.args) && c.Spend(stepWork); i++ {
			result = c.calculate(op, result, c.args[i])
		}
		return result
	}
}

// calculate applies arithmetic to numbers and to dates, which count as their milliseconds.
func (c *call) calculate(op value.Operation, a, b bson.RawValue) bson.RawValue {
	if op == value.Add && b.Type == bson.TypeDateTime {
		a, b = b, a
	}
	switch dated := a.Type == bson.TypeDateTime; {
	case op == value.Divide && b.IsNumber() && !value.Truthy(b):
		return c.Fail(code.BadValue.Errorf("can't $divide by zero"))
	case a.IsNumber() && b.IsNumber():
		result, _ := op.Apply(a, b)
		return result
	case dated && op == value.Subtract && b.Type == bson.TypeDateTime:
		result, _ := op.Apply(value.Long(a.DateTime()), value.Long(b.DateTime()))
		return result
	case dated && (op == value.Add || op == value.Subtract) && b.IsNumber():
		if _, whole := value.Whole(b); !whole {
			b = value.Double(math.Round(value.Float(b)))
		}
		n, whole := value.Whole(b)
		if result, overflowed := op.Apply(value.Long(a.DateTime()), value.Long(n)); whole && !overflowed {
			return value.Date(result.Int64())
		}
		return c.Fail(code.BadValue.Errorf("a date has overflowed"))
	}
	return c.refuse(code.TypeMismatch, "cannot take the types %s and %s", filter.TypeName(a.Type), filter.TypeName(b.Type))
}

// integerLike returns n as a long if any of the operands is a long, and otherwise as the smallest type of integer
// that holds n.
func integerLike(n int64, operands ...bson.RawValue) bson.RawValue {
	if slices.ContainsFunc(operands, func(v bson.RawValue) bool { return v.Type == bson.TypeInt64 }) {
		return value.Long(n)
	}
	return value.Int(n)
}

func sign(v bson.RawValue) int { return document.Compare(v, value.Int(0)) }

func absolute(c *call) bson.RawValue {
	switch v := c.number(0, notANumber); {
	case isDecimal(v):
		return value.Decimal(new(apd.Decimal).Abs(value.DecimalOf(v)))
	case !isInteger(v):
		return value.Double(math.Abs(v.Double()))
	case v.AsInt64() == math.MinInt64:
		return c.refuse(28680, "cannot take the lowest long")
	default:
		return integerLike(max(v.AsInt64(), -v.AsInt64()), v)
	}
}

func remainder(c *call) bson.RawValue {
	switch a, b := c.number(0, 16611), c.number(1, 16611); {
	case sign(b) == 0:
		return c.refuse(16610, "cannot divide by zero")
	case isDecimal(a) || isDecimal(b):
		c.Spend(seriesWork)
		return value.DecimalRemainder(a, b)
	case isInteger(a) && isInteger(b):
		return integerLike(a.AsInt64()%b.AsInt64(), a, b)
	default:
		return value.Double(math.Mod(value.Float(a), value.Float(b)))
	}
}

func power(c *call) bson.RawValue {
	base, exponent := c.number(0, 28762), c.number(1, 28763)
	approximate := math.Pow(value.Float(base), value.Float(exponent))
	switch {
	case sign(base) == 0 && value.Float(exponent) < 0:
		return c.refuse(28764, "cannot raise 0 to a negative power")
	case isDecimal(base) || isDecimal(exponent):
		return c.series(func(result *apd.Decimal) (apd.Condition, error) {
			return value.Decimal128.Pow(result, value.DecimalOf(base), value.DecimalOf(exponent))
		})
	// The result is a double, unless both numbers are integers and their power is an integer that fits in a long.
	case !isInteger(base) || !isInteger(exponent) || math.Abs(approximate) > math.MaxInt64:
	case base.AsInt64() == 1, base.AsInt64() == -1 && exponent.AsInt64()%2 == 0:
		return integerLike(1, base, exponent)
	case base.AsInt64() == -1:
		return integerLike(-1, base, exponent)
	case exponent.AsInt64() >= 0:
		if exact := new(big.Int).Exp(big.NewInt(base.AsInt64()), big.NewInt(exponent.AsInt64()), nil); exact.IsInt64() {
			return integerLike(exact.Int64(), base, exponent)
		}
	}
	return value.Double(approximate)
}

// series runs a slow decimal computation, such as a logarithm or a power, and counts seriesWork for it.
func (c *call) series(compute func(result *apd.Decimal) (apd.Condition, error)) bson.RawValue {
	result := new(apd.Decimal)
	if !c.Spend(seriesWork) {
		return bson.RawValue{}
	}
	if _, err := compute(result); err != nil {
		return c.refuse(code.BadValue, "has no result for these decimals: %v", err)
	}
	return value.Decimal(result)
}

// realFunction returns an operator whose result is a double, or a decimal for a decimal. accepts, if it is not nil,
// says which signs the argument may have.
func realFunction(ofDouble func(float64) float64, ofDecimal func(result, x *apd.Decimal) (apd.Condition, error), accepts func(sign int) bool) operator {
	return unary(func(c *call) bson.RawValue {
		switch v := c.number(0, notANumber); {
		case accepts != nil && !document.IsNaN(v) && !accepts(sign(v)):
			return c.refuse(28766, "is not defined for %s", describe(v))
		case isDecimal(v):
			return c.series(func(result *apd.Decimal) (apd.Condition, error) { return ofDecimal(result, value.DecimalOf(v)) })
		default:
			return value.Double(ofDouble(value.Float(v)))
		}
	})
}

func logarithm(c *call) bson.RawValue {
	ln := operators["$ln"].apply
	top, bottom := ln(c.with(c.args[:1])), ln(c.with(c.args[1:]))
	if c.err != nil || sign(bottom) == 0 {
		return c.refuse(28759, "takes a base other than 1")
	}
	return c.calculate(value.Divide, top, bottom)
}

func rounding(mode apd.Rounder) operator {
	return operator{min: 1, max: 2, nullable: true, apply: func(c *call) bson.RawValue {
		v, places := c.number(0, 51081), 0
		if c.has(1) {
			places = c.int(1, 51082)
		}
		if places < -20 || places > 100 {
			return c.refuse(51083, "takes a place from -20 to 100")
		}
		rounded := roundTo(v, places, mode)
		if rounded.Type == 0 {
			return c.refuse(51080, "has a result that does not fit in a long")
		}
		return rounded
	}}
}

// roundTo rounds a number to the given number of decimal places, and keeps its type. The result is missing if an
// integer overflows.
func roundTo(v bson.RawValue, places int, mode apd.Rounder) bson.RawValue {
	if isInteger(v) && places >= 0 {
		return v
	}
	x := value.ExactDecimalOf(v)
	if x.Form != apd.Finite || x.IsZero() && !isDecimal(v) || x.NumDigits()+int64(x.Exponent)+int64(places) > int64(value.Decimal128.Precision) {
		return v // The number has no digits to round off.
	}
	// Quantize gives 0 for a number that lies wholly below the last place, whatever the mode. So such a number is
	// replaced by one with the same sign and a 1 just after the last place. That should round to the same result, and
	// Quantize handles it correctly.
	if !x.IsZero() && x.NumDigits()+int64(x.Exponent)+int64(places) < 0 {
		x.SetFinite(int64(x.Sign()), -int32(places)-1)
	}
	context, rounded := value.Decimal128, new(apd.Decimal)
	context.Rounding, context.Precision = mode, context.Precision+1
	_, _ = context.Quantize(rounded, x, -int32(places)) // This cannot fail: the context treats no condition as an error, and the result has few enough digits.
	switch n, err := rounded.Int64(); {
	case isDecimal(v):
		return value.Decimal(rounded)
	case !isInteger(v):
		f, _ := rounded.Float64() // This cannot fail, since the result is close to the double that it came from.
		return value.Double(f)
	case err == nil:
		return integerLike(n, v)
	}
	return bson.RawValue{}
}

func bitwise(identity int64, combine func(a, b int64) int64) operator {
	return operator{max: many, nullable: true, apply: func(c *call) bson.RawValue {
		result := identity
		for _, v := range c.args {
			if !isInteger(v) {
				return c.wrongType(code.TypeMismatch, "ints and longs", v)
			}
			result = combine(result, v.AsInt64())
		}
		return integerLike(result, c.args...)
	}}
}
