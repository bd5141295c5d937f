package value

import (
	"math/big"
	"strconv"

	"github.com/cockroachdb/apd/v3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Operation is one of the four arithmetic operations.
type Operation int

// The result of each operation has the wider of its two operands' types. The result of Divide is a
// double or a decimal.
const (
	Add Operation = iota
	Subtract
	Multiply
	Divide
)

// Apply applies the operation to two numbers. If the result for two integers overflows 64 bits, it
// returns a double, and sets overflowed.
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
		f, _ := strconv.ParseFloat(d.String(), 64) // A value out of range becomes an infinity.
		return f
	}
	return v.AsFloat64()
}

func (op Operation) floats(x, y float64) float64 {
	return [...]float64{Add: x + y, Subtract: x - y, Multiply: x * y, Divide: x / y}[op]
}

// integers applies Add, Subtract or Multiply. It must not be called for Divide.
func (op Operation) integers(x, y *big.Int) *big.Int {
	return [...]func(z, x, y *big.Int) *big.Int{Add: (*big.Int).Add, Subtract: (*big.Int).Sub, Multiply: (*big.Int).Mul}[op](new(big.Int), x, y)
}

// Decimal128 has the precision, the range and the rounding of a BSON decimal. It treats no condition
// as an error (it has no apd traps), so an overflow gives an infinity, and an invalid operation
// gives NaN.
var Decimal128 = apd.Context{Precision: 34, MaxExponent: 6144, MinExponent: -6143, Rounding: apd.RoundHalfEven}

// DecimalOf converts a number of any type. Like MongoDB, it takes 15 digits of a double.
func DecimalOf(v bson.RawValue) *apd.Decimal {
	var text string
	switch v.Type {
	case bson.TypeDecimal128:
		text = v.Decimal128().String()
	case bson.TypeDouble:
		text = strconv.FormatFloat(v.Double(), 'e', 14, 64)
	default:
		return apd.New(v.AsInt64(), 0)
	}
	d, _, _ := apd.NewFromString(text) // It cannot fail: it accepts every such text, including infinities and NaN.
	return d
}

func (op Operation) decimals(a, b bson.RawValue) bson.RawValue {
	x, y, result := DecimalOf(a), DecimalOf(b), new(apd.Decimal)
	operations := [...]func(result, x, y *apd.Decimal) (apd.Condition, error){
		Add: Decimal128.Add, Subtract: Decimal128.Sub, Multiply: Decimal128.Mul, Divide: Decimal128.Quo,
	}
	condition, _ := operations[op](result, x, y) // This cannot fail: Decimal128 has no traps, and no exponent is beyond apd's range.
	if op == Divide && result.Form == apd.Finite && !result.IsZero() && !condition.Inexact() {
		// apd pads an exact quotient with zeros to the full precision. IEEE 754 keeps trailing zeros
		// only down to the preferred exponent, which is the dividend's minus the divisor's.
		reduced, _ := new(apd.Decimal).Reduce(result)
		if exponent := min(reduced.Exponent, x.Exponent-y.Exponent); exponent > result.Exponent {
			_, _ = Decimal128.Quantize(result, result, exponent) // This cannot fail, since it only drops zeros.
		}
	}
	return Decimal(result)
}

// ExactDecimalOf is like DecimalOf, but takes as many digits of a double as a decimal holds.
func ExactDecimalOf(v bson.RawValue) *apd.Decimal {
	if v.Type != bson.TypeDouble {
		return DecimalOf(v)
	}
	d, _, _ := apd.NewFromString(strconv.FormatFloat(v.Double(), 'e', int(Decimal128.Precision)-1, 64)) // This cannot fail, as in DecimalOf.
	return d
}

// Decimal returns a decimal, rounded to the precision and the range of BSON's. A NaN loses its sign.
func Decimal(x *apd.Decimal) bson.RawValue {
	result := new(apd.Decimal)
	_, _ = Decimal128.Round(result, x) // This cannot fail, since Decimal128 has no traps.
	result.Negative = result.Negative && result.Form != apd.NaN
	d, _ := bson.ParseDecimal128(result.String()) // This cannot fail, since Round has brought the result into range.
	high, low := d.GetBytes()
	return bson.RawValue{Type: bson.TypeDecimal128, Value: bsoncore.AppendDecimal128(nil, high, low)}
}

// DecimalRemainder returns the remainder of dividing two numbers as decimals.
func DecimalRemainder(a, b bson.RawValue) bson.RawValue {
	// The quotient of two decimals can have over twelve thousand digits.
	wide, result := Decimal128.WithPrecision(13_000), new(apd.Decimal)
	_, _ = wide.Rem(result, DecimalOf(a), DecimalOf(b)) // This cannot fail, since the context has no traps.
	return Decimal(result)
}
