package value

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

func TestDecimalsRoundAndKeepTheirZerosAsIEEE754Does(t *testing.T) {
	decimal := func(text string) bson.RawValue {
		d, err := bson.ParseDecimal128(text)
		if err != nil {
			t.Fatal(err)
		}
		high, low := d.GetBytes()
		return bson.RawValue{Type: bson.TypeDecimal128, Value: bsoncore.AppendDecimal128(nil, high, low)}
	}
	for _, c := range []struct {
		a    string
		op   Operation
		b    bson.RawValue
		want string
	}{
		{"1.10", Add, decimal("2.2"), "3.30"},
		{"1", Add, Double(0.1), "1.100000000000000"},
		{"1000000000000000000000000000000002", Add, decimal("0.5"), "1000000000000000000000000000000002"},
		{"1000000000000000000000000000000003", Add, decimal("0.5"), "1000000000000000000000000000000004"},
		{"1", Divide, Long(4), "0.25"},
		{"2.400", Divide, Long(2), "1.200"},
		{"2", Divide, Long(3), "0.6666666666666666666666666666666667"},
		{"-1", Divide, Long(0), "-Infinity"},
		{"9E+6144", Multiply, Long(10), "Infinity"},
		{"1E-6176", Multiply, decimal("0.1"), "0E-6176"},
		{"Infinity", Subtract, decimal("Infinity"), "NaN"},
	} {
		if got, _ := c.op.Apply(decimal(c.a), c.b); got.Decimal128().String() != c.want {
			t.Errorf("operation %d of %s and %v gives %v, not %s", c.op, c.a, c.b, got.Decimal128(), c.want)
		}
	}
}
