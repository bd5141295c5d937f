package value

import (
	"math/big"
	"strconv"

	"github.com/cockroachdb/apd/v3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Operation is one of arithmetic.
type Operation int

// The result of each has the wider type of its two numbers. That of Divide is at least a double.
const (
	Add Operation = iota
	Subtract
	Multiply
	Divide
)

// Apply takes two numbers. If integers overflow 64 bits, it says so and returns a double.
func (op Operation) Apply(a, b bson.RawValue) (result bson.RawValue, overflowed bool) {
	switch {
	case a.Type == bson.TypeDecimal128 || b.Type == bson.TypeDecimal128:
		return op.decimals(a, b), false
	case a.Type == bson.TypeDouble || b.Type == bson.TypeDouble || op == Divide:
		return Double(op.floats(Float(a), Float(b))), false
	}
	switch n := op.integers(big.NewInt(a.AsInt64()), big.NewInt(b.AsInt64())); {
	case !n.IsInt64():
		return Double(op.floats(Float(a), Float(b))), true
	case a.Type == bson.TypeInt64 || b.Type == bson.TypeInt64:
		return Long(n.Int64()), false
	default:
		return Int(n.Int64()), false
	}
}

// Float returns the double that is nearest to a number.
func Float(v bson.RawValue) float64 {
	if d, ok := v.Decimal128OK(); ok {
		f, _ := strconv.ParseFloat(d.String(), 64) // Out of range is infinite.
		return f
	}
	return v.AsFloat64()
}

func (op Operation) floats(x, y float64) float64 {
	return [...]float64{Add: x + y, Subtract: x - y, Multiply: x * y, Divide: x / y}[op]
}

// integers does not divide.
func (op Operation) integers(x, y *big.Int) *big.Int {
	return [...]func(z, x, y *big.Int) *big.Int{Add: (*big.Int).Add, Subtract: (*big.Int).Sub, Multiply: (*big.Int).Mul}[op](new(big.Int), x, y)
}

// decimal128 has the precision, the range and the rounding of a BSON decimal. It traps
// nothing, so an overflow gives an infinity, and an invalid operation gives NaN.
var decimal128 = apd.Context{Precision: 34, MaxExponent: 6144, MinExponent: -6143, Rounding: apd.RoundHalfEven}

// decimalOf converts a number of any type. Like MongoDB, it takes 15 digits of a double.
func decimalOf(v bson.RawValue) *apd.Decimal {
	var text string
	switch v.Type {
	case bson.TypeDecimal128:
		text = v.Decimal128().String()
	case bson.TypeDouble:
		text = strconv.FormatFloat(v.Double(), 'e', 14, 64)
	default:
		return apd.New(v.AsInt64(), 0)
	}
	d, _, _ := apd.NewFromString(text) // It reads all that those print, infinities and NaN too.
	return d
}

func (op Operation) decimals(a, b bson.RawValue) bson.RawValue {
	x, y, result := decimalOf(a), decimalOf(b), new(apd.Decimal)
	operations := [...]func(result, x, y *apd.Decimal) (apd.Condition, error){
		Add: decimal128.Add, Subtract: decimal128.Sub, Multiply: decimal128.Mul, Divide: decimal128.Quo,
	}
	condition, _ := operations[op](result, x, y) // Nothing is trapped, and no exponent is beyond apd's range.
	if op == Divide && result.Form == apd.Finite && !result.IsZero() && !condition.Inexact() {
		// apd pads an exact quotient with zeros to the full precision. IEEE 754 keeps only those that the operands call for.
		reduced, _ := new(apd.Decimal).Reduce(result)
		if exponent := min(reduced.Exponent, x.Exponent-y.Exponent); exponent > result.Exponent {
			_, _ = decimal128.Quantize(result, result, exponent) // It only drops zeros.
		}
	}
	result.Negative = result.Negative && result.Form != apd.NaN && !result.IsZero()
	d, _ := bson.ParseDecimal128(result.String()) // The context has kept it in range.
	high, low := d.GetBytes()
	return bson.RawValue{Type: bson.TypeDecimal128, Value: bsoncore.AppendDecimal128(nil, high, low)}
}
