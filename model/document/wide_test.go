package document

import (
	"bytes"
	"cmp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

func TestWideNumbersSortAmongTheOthers(t *testing.T) {
	wide := func(literal string) bson.RawValue {
		return bson.RawValue{Type: bson.TypeBinary, Value: bsoncore.AppendBinary(nil, WideNumber, []byte(literal))}
	}
	almost := "1" + strings.Repeat("0", 36)
	decimal, _ := Number("1." + strings.Repeat("0", 32) + "1")
	ascending := []bson.RawValue{
		wide("-" + almost + "2E-37"), wide("-" + almost + "1E-37"), integerValue(-1), doubleValue(1), wide(almost + "1E-37"), wide(almost + "2E-37"),
		decimal, integerValue(2), wide(almost + "1E0"), doubleValue(1e38),
		{Type: bson.TypeString, Value: bsoncore.AppendString(nil, "")}, wide("just bytes"),
	}
	for i, a := range ascending {
		for j, b := range ascending {
			if want := cmp.Compare(i, j); Compare(a, b) != want || bytes.Compare(AppendOrdered(nil, a), AppendOrdered(nil, b)) != want {
				t.Errorf("the values at %d and %d are out of order", i, j)
			}
		}
	}
}
