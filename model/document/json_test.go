package document

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/limit"
)

func parse(t testing.TB, text string) bson.Raw {
	t.Helper()
	doc, err := FromJSON([]byte(text))
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return doc
}

func valueOf(t testing.TB, text string) bson.RawValue {
	t.Helper()
	return Field(parse(t, `{"v":`+text+`}`), "v")
}

func wantError(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%.200s: got error %v, want one with %q", what, err, text)
	}
}

// spellings are JSON values, the type that each is stored as, and how it is
// printed if that differs.
var spellings = []struct {
	in   string
	kind bson.Type
	out  string
}{
	{`null`, bson.TypeNull, ""},
	{`true`, bson.TypeBoolean, ""},
	{`"a\u0000\"é"`, bson.TypeString, ""},
	{`"\ud83d\ude00"`, bson.TypeString, `"😀"`},
	{`[1,[],{}]`, bson.TypeArray, ""},
	{`{"b":1,"a":2,"":3,"x.y":4}`, bson.TypeEmbeddedDocument, ""},

	{`-2147483648`, bson.TypeInt32, ""},
	{`2147483648`, bson.TypeInt64, ""},
	{`9007199254740993`, bson.TypeInt64, ""},
	{`-9223372036854775808`, bson.TypeInt64, ""},
	{`9223372036854775808`, bson.TypeDecimal128, ""},
	{`1234567890123456789012345678901234`, bson.TypeDecimal128, ""},
	{`0.1`, bson.TypeDouble, ""},
	{`1.0`, bson.TypeDouble, ""},
	{`1.50`, bson.TypeDouble, `1.5`},
	{`1e3`, bson.TypeDouble, `1000.0`},
	{`-0`, bson.TypeDouble, `-0.0`},
	{`0e99999999999`, bson.TypeDouble, `0.0`},
	{`5e-324`, bson.TypeDouble, ""},
	{`1e21`, bson.TypeDouble, `1e+21`},
	{`0.1234567890123456789`, bson.TypeDecimal128, ""},
	{`9007199254740993.0`, bson.TypeDecimal128, ""},
	{`1e400`, bson.TypeDecimal128, `1E+400`},
	{`1e-400`, bson.TypeDecimal128, `1E-400`},

	{`{"$date":"2030-01-01T00:00:00.250Z"}`, bson.TypeDateTime, ""},
	{`{"$date":"2030-01-01T02:00:00.2509+02:00"}`, bson.TypeDateTime, `{"$date":"2030-01-01T00:00:00.250Z"}`},
	{`{"$date":-1}`, bson.TypeDateTime, `{"$date":"1969-12-31T23:59:59.999Z"}`},
	{`{"$date":{"$numberLong":"253402300800000"}}`, bson.TypeDateTime, ""},
	{`{"\u0024date":0}`, bson.TypeDateTime, `{"$date":"1970-01-01T00:00:00.000Z"}`},
	{`{"$oid":"0123456789abcdef01234567"}`, bson.TypeObjectID, ""},
	{`{"$numberInt":"7"}`, bson.TypeInt32, `7`},
	{`{"$numberLong":"7"}`, bson.TypeInt64, `7`},
	{`{"$numberDouble":"7"}`, bson.TypeDouble, `7.0`},
	{`{"$numberDouble":"NaN"}`, bson.TypeDouble, ""},
	{`{"$numberDouble":"-Infinity"}`, bson.TypeDouble, ""},
	{`{"$numberDecimal":"1.50"}`, bson.TypeDecimal128, ""},
	{`{"$numberDecimal":"Infinity"}`, bson.TypeDecimal128, ""},
	{`{"$binary":{"base64":"AAH/","subType":"80"}}`, bson.TypeBinary, ""},
	{`{"$timestamp":{"i":2,"t":4294967295}}`, bson.TypeTimestamp, `{"$timestamp":{"t":4294967295,"i":2}}`},
	{`{"$regularExpression":{"pattern":"^\"a","options":"i"}}`, bson.TypeRegex, ""},
	{`{"$code":"f()"}`, bson.TypeJavaScript, ""},
	{`{"$symbol":"s"}`, bson.TypeSymbol, ""},
	{`{"$minKey":1}`, bson.TypeMinKey, ""},
	{`{"$maxKey":1}`, bson.TypeMaxKey, ""},
	{`{"$undefined":true}`, bson.TypeUndefined, ""},

	{`{"$ref":"users"}`, bson.TypeEmbeddedDocument, ""},
	{`{"$date":"soon","by":"ada"}`, bson.TypeEmbeddedDocument, ""},
	{`{"$plainObject":{"$date":"soon"}}`, bson.TypeEmbeddedDocument, ""},
	{`{"$plainObject":{"$plainObject":1}}`, bson.TypeEmbeddedDocument, ""},
	{`{"$plainObject":{"$date":{"$minKey":1}}}`, bson.TypeEmbeddedDocument, ""},
	{`{"$plainObject":{"a":1}}`, bson.TypeEmbeddedDocument, `{"a":1}`},
}

func TestJSONKeepsItsMeaning(t *testing.T) {
	for _, c := range spellings {
		doc, want := parse(t, `{"v":`+c.in+`}`), c.out
		if want == "" {
			want = c.in
		}
		if kind, got := Field(doc, "v").Type, string(ToJSON(doc)); kind != c.kind || got != `{"v":`+want+`}` {
			t.Errorf("%s: got %s as %v, want %s as %v", c.in, got, kind, want, c.kind)
		}
		if err := errors.Join(Validate(doc), doc.Validate()); err != nil {
			t.Errorf("%s: %v", c.in, err)
		}
	}
}

func TestTheDocumentItselfIsNeverATypedForm(t *testing.T) {
	for _, text := range []string{`{"$date":"soon"}`, `{"$plainObject":{"a":1}}`} {
		if got := string(ToJSON(parse(t, text))); got != text {
			t.Errorf("%s came back as %s", text, got)
		}
	}
}

func TestFromJSONRefuses(t *testing.T) {
	for text, want := range map[string]string{
		``:                      "must be a JSON object",
		`[1]`:                   "must be a JSON object",
		`{"a":1`:                "ends before",
		`{"a":1}{}`:             "goes on after",
		`{"a":01}`:              "not valid at byte 7",
		`{"a":[1}`:              "not valid",
		`{"a":"\ud800 alone"}`:  "not valid",
		"{\"a\":\"\xff\"}":      "not valid",
		`{"a":1,"\u0061":2}`:    `"a" twice`,
		`{"x":[{"a":1,"a":2}]}`: `"a" twice`,
		`{"a\u0000":1}`:         "zero byte",

		`{"a":12345678901234567890123456789012345}`: "cannot be kept exactly",
		`{"a":1e7000}`:            "cannot be kept exactly",
		`{"a":1e-99999999999999}`: "cannot be kept exactly",

		`{"a":{"$date":"soon"}}`:                `write {"$plainObject": {"$date": …}}`,
		`{"a":{"$date":"2030-01-01T00:00:00"}}`: "$date takes",
		`{"a":{"$date":1.5}}`:                   "$date takes",
		`{"a":{"$date":{}}}`:                    "$date takes",
		`{"a":{"$oid":"12"}}`:                   "$oid takes",
		`{"a":{"$numberInt":"2147483648"}}`:     "$numberInt takes",
		`{"a":{"$numberLong":7}}`:               "$numberLong takes",
		`{"a":{"$numberDouble":"1e999"}}`:       "$numberDouble takes",
		`{"a":{"$numberDecimal":""}}`:           "$numberDecimal takes",
		`{"a":{"$binary":{"base64":"AA=="}}}`:   "$binary takes",
		`{"a":{"$timestamp":{"t":-1,"i":0}}}`:   "$timestamp takes",
		`{"a":{"$minKey":2}}`:                   "$minKey takes",
		`{"a":{"$plainObject":1}}`:              "$plainObject takes an object",

		`{"a":{"$regularExpression":{"pattern":"\u0000","options":""}}}`: "$regularExpression takes",
	} {
		_, err := FromJSON([]byte(text))
		wantError(t, text, err, want)
	}
}

func TestDepthCountsStoredLevelsOnly(t *testing.T) {
	for name, c := range map[string]struct{ open, leaf, end string }{
		"objects":               {`{"a":`, `1`, `}`},
		"arrays":                {`[`, `1`, `]`},
		"a typed leaf":          {`{"a":`, `{"$timestamp":{"t":1,"i":1}}`, `}`},
		"escaped at each level": {`{"$plainObject":{"$date":`, `{"$timestamp":{"t":1,"i":1}}`, `}}`},
	} {
		nest := func(depth int) string {
			return `{"a":` + strings.Repeat(c.open, depth-1) + c.leaf + strings.Repeat(c.end, depth-1) + `}`
		}
		if got := string(ToJSON(parse(t, nest(limit.Depth)))); got != nest(limit.Depth) {
			t.Errorf("%s: the deepest document came back changed", name)
		}
		for _, depth := range []int{limit.Depth + 1, 50_000} {
			_, err := FromJSON([]byte(nest(depth)))
			wantError(t, name, err, "deeper than the limit of 100")
		}
	}
}

// checkRoundTrip requires a valid document to be read back from its JSON.
func checkRoundTrip(t *testing.T, doc bson.Raw) {
	t.Helper()
	text := ToJSON(doc)
	again := parse(t, string(text))
	if compareDocuments(doc, again) != 0 || !bytes.Equal(ToJSON(again), text) {
		t.Fatalf("%s came back as %s", text, ToJSON(again))
	}
}

func FuzzFromJSON(f *testing.F) {
	for _, c := range spellings {
		f.Add([]byte(`{"v":` + c.in + `}`))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		doc, err := FromJSON(text)
		if err != nil {
			return
		}
		if err := Validate(doc); err != nil {
			t.Fatal(err)
		}
		checkRoundTrip(t, doc)
	})
}
