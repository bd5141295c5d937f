package document

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

func TestOrderedBytesSortAsValuesCompare(t *testing.T) {
	var values []bson.RawValue
	for _, text := range strings.Fields(`
		{"$minKey":1} {"$undefined":true} null {"$maxKey":1} true false
		0 -0.0 1 1.0 -1 0.1 -0.1 1e308 5e-324 9007199254740992 9007199254740993 9007199254740994 -9007199254740993
		9223372036854775807 -9223372036854775808 9223372036854775808 1e6000 2e6000 -1e6000 -2e6000 1e-6000 -1e-6000 1.5e-6000
		{"$numberDecimal":"0.1"} {"$numberDecimal":"-0.1"} {"$numberDecimal":"0.10000000000000000001"} {"$numberDecimal":"1.00"}
		{"$numberDecimal":"-0E+20"} {"$numberDecimal":"9007199254740993.0"} {"$numberDecimal":"NaN"} {"$numberDecimal":"Infinity"}
		{"$numberDouble":"NaN"} {"$numberDouble":"Infinity"} {"$numberDouble":"-Infinity"}
		"" "a" "a\u0000" "a\u0000b" "a\u0001" "ab" {"$symbol":"a"} {"$code":"a"}
		{} {"a":1} {"a":1.0} {"a":1,"b":1} {"ab":0} {"b":null} {"a":"x"} [] [1] [1,2] [[]] [2]
		{"$date":-1} {"$date":0} {"$date":1} {"$timestamp":{"t":1,"i":2}} {"$timestamp":{"t":2,"i":1}}
		{"$oid":"000000000000000000000001"} {"$oid":"ff0000000000000000000000"}
		{"$binary":{"base64":"/w==","subType":"00"}} {"$binary":{"base64":"AAA=","subType":"00"}} {"$binary":{"base64":"AA==","subType":"04"}}
		{"$regularExpression":{"pattern":"a","options":"i"}} {"$regularExpression":{"pattern":"ab","options":""}}`) {
		doc, err := FromJSON([]byte(`{"v":` + text + "}"))
		if err != nil {
			t.Fatal(text, err)
		}
		values = append(values, Field(doc, "v"))
	}
	for _, a := range values {
		for _, b := range values {
			checkOrdered(t.Fatalf, a, b)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64().Draw(t, "n")
		near, _ := bson.ParseDecimal128(fmt.Sprintf("%d.%d", n, rapid.IntRange(0, 99).Draw(t, "fraction")))
		numbers := []bson.RawValue{int64Value(n), int64Value(n + 1), doubleValue(float64(n)), decimalValue(near), doubleValue(rapid.Float64().Draw(t, "f"))}
		for _, a := range numbers {
			for _, b := range numbers {
				checkOrdered(t.Fatalf, a, b)
			}
		}
	})
}

func checkOrdered(fail func(string, ...any), a, b bson.RawValue) {
	x, y := AppendOrdered(nil, a), AppendOrdered(nil, b)
	if order := Compare(a, b); bytes.Compare(x, y) != order || order != 0 && bytes.HasPrefix(y, x) {
		fail("%v and %v compare as %d, and give %x and %x", a, b, order, x, y)
	}
}
