package document

import (
	"cmp"
	"fmt"
	"math/big"
	"runtime"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

func TestCompareIsOneOrderOverAllTypes(t *testing.T) {
	ascending := [][]string{
		{`{"$minKey":1}`},
		{`{"$undefined":true}`},
		{`null`},
		{`{"$numberDouble":"NaN"}`, `{"$numberDecimal":"NaN"}`},
		{`{"$numberDouble":"-Infinity"}`, `{"$numberDecimal":"-Infinity"}`},
		{`-1e6000`}, {`-1e308`}, {`-9223372036854775808`}, {`-1`, `{"$numberDecimal":"-1.00"}`}, {`-1e-6000`},
		{`0`, `-0`, `{"$numberDecimal":"-0E+6000"}`, `{"$numberDecimal":"0E-6000"}`},
		{`1e-6000`}, {`5e-324`}, {`{"$numberDecimal":"0.1"}`}, {`0.1`},
		{`1`, `1.0`, `{"$numberLong":"1"}`, `{"$numberDecimal":"1.000"}`},
		{`9007199254740992`, `9007199254740992.0`}, {`9007199254740993`, `9007199254740993.0`},
		{`9223372036854775807`}, {`9223372036854775808`, `{"$numberDouble":"9223372036854775808"}`},
		{`1e6000`, `10e5999`}, {`1.1e6000`},
		{`{"$numberDouble":"Infinity"}`, `{"$numberDecimal":"Infinity"}`},
		{`""`}, {`"Z"`}, {`"a"`, `{"$symbol":"a"}`}, {`"aa"`}, {`"b"`}, {`"é"`},
		{`{}`}, {`{"a":1}`, `{"a":1.0}`}, {`{"a":1,"b":1}`}, {`{"b":0}`}, {`{"a":"x"}`},
		{`[]`}, {`[1]`}, {`[1,1]`}, {`[2]`},
		{`{"$binary":{"base64":"/w==","subType":"00"}}`}, {`{"$binary":{"base64":"AA==","subType":"01"}}`},
		{`{"$binary":{"base64":"AAA=","subType":"00"}}`},
		{`{"$oid":"000000000000000000000001"}`},
		{`false`}, {`true`},
		{`{"$date":-1}`}, {`{"$date":1}`}, {`{"$date":256}`},
		{`{"$timestamp":{"t":1,"i":9}}`}, {`{"$timestamp":{"t":2,"i":0}}`},
		{`{"$regularExpression":{"pattern":"a","options":""}}`},
		{`{"$code":"a"}`},
		{`{"$maxKey":1}`},
	}
	type ranked struct {
		text  string
		value bson.RawValue
		rank  int
	}
	var all []ranked
	for rank, equals := range ascending {
		for _, text := range equals {
			all = append(all, ranked{text, valueOf(t, text), rank})
		}
	}
	for _, a := range all {
		for _, b := range all {
			if got, want := Compare(a.value, b.value), cmp.Compare(a.rank, b.rank); got != want {
				t.Errorf("Compare(%s, %s) = %d, want %d", a.text, b.text, got, want)
			}
		}
	}
}

func TestNumbersCompareAsFractionsDo(t *testing.T) {
	draw := func(t *rapid.T, near int) (bson.RawValue, *big.Rat) {
		digits := rapid.Int64().Draw(t, "digits")
		text := fmt.Sprintf("%de%d", digits, near+rapid.IntRange(-2, 2).Draw(t, "exponent"))
		switch rapid.IntRange(0, 2).Draw(t, "type") {
		case 0:
			return integerValue(digits), new(big.Rat).SetInt64(digits)
		case 1:
			v, _ := readDouble(text)
			return v, new(big.Rat).SetFloat64(v.Double())
		}
		v, _ := readDecimal(text)
		exact, _ := new(big.Rat).SetString(text)
		return v, exact
	}
	rapid.Check(t, func(t *rapid.T) {
		near := rapid.IntRange(-330, 280).Draw(t, "near")
		for range 20 {
			a, x := draw(t, near)
			b, y := draw(t, near)
			if got := Compare(a, b); got != x.Cmp(y) {
				t.Fatalf("Compare(%v, %v) = %d", a, b, got)
			}
		}
	})
}

func TestInteger(t *testing.T) {
	for text, want := range map[string]string{
		`7`: "7 true true", `7.0`: "7 true true", `-7.9`: "-7 false true", `1e-6000`: "0 false true",
		`{"$numberDecimal":"12E+2"}`:   "1200 true true",
		`{"$numberDecimal":"0E+6000"}`: "0 true true",
		`-9223372036854775808.0`:       "-9223372036854775808 true true",
		`18446744073709551618`:         "0 false false",
		`{"$numberDouble":"NaN"}`:      "0 false false",
		`1e6000`:                       "0 false false", `"7"`: "0 false false",
	} {
		if got := fmt.Sprint(Integer(valueOf(t, text))); got != want {
			t.Errorf("Integer(%s) = %s, want %s", text, got, want)
		}
	}
}

func allocated(f func()) uint64 {
	const runs = 100
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range runs {
		f()
	}
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) / runs
}

// Work is charged by size, and 1e6000 is as small as any other decimal. Writing
// its digits out takes 2.5 KB, and time to match.
func TestAHugeExponentIsNotWrittenOut(t *testing.T) {
	huge, other, tiny, one := valueOf(t, `1e6000`), valueOf(t, `11e5999`), valueOf(t, `1e-6000`), valueOf(t, `1`)
	zero := valueOf(t, `{"$numberDecimal":"0E-6000"}`)
	for name, f := range map[string]func(){
		"compare with 1":      func() { Compare(huge, one) },
		"compare with a peer": func() { Compare(huge, other) },
		"Integer of a huge":   func() { Integer(huge) },
		"Integer of a tiny":   func() { Integer(tiny) },
		"add 0":               func() { _, _ = add(huge, 0) },
		"add to 0":            func() { _, _ = add(zero, 1) },
	} {
		if n := allocated(f); n > 2000 {
			t.Errorf("%s: allocates %d bytes", name, n)
		}
	}
}
