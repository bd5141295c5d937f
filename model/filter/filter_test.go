package filter

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
)

func doc(t testing.TB, text string) bson.Raw {
	t.Helper()
	d, err := document.FromJSON([]byte(text))
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return d
}

func compile(t testing.TB, text string) *Filter {
	t.Helper()
	f, err := Parse(doc(t, text))
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return f
}

// semantics are filters, with documents that match and documents that do not,
// apart by spaces.
var semantics = []struct{ filter, yes, no string }{
	{`{}`, `{} {"a":1}`, ``},
	{`{"a":1,"b":2,"$comment":"x"}`, `{"b":2,"a":1}`, `{"a":1} {"b":2}`},
	{`{"a":1}`, `{"a":1.0} {"a":{"$numberDecimal":"1.0"}} {"a":[0,1]}`, `{} {"a":"1"} {"a":true} {"a":[[1]]}`},
	{`{"a":9007199254740993}`, `{"a":9007199254740993}`, `{"a":9007199254740992.0}`},
	{`{"a":[1,2]}`, `{"a":[1,2]} {"a":[[1,2],3]}`, `{"a":[2,1]} {"a":[1,2,3]}`},
	{`{"a":{"x":1,"y":2}}`, `{"a":{"x":1,"y":2}} {"a":[{"x":1,"y":2}]}`, `{"a":{"y":2,"x":1}} {"a":{"x":1}}`},
	{`{"a":{"$eq":{"$ref":1}}}`, `{"a":{"$ref":1}}`, `{"a":1}`},
	{`{"a":{"$ref":"u","$id":1}}`, `{"a":{"$ref":"u","$id":1}} {"a":[{"$ref":"u","$id":1}]}`, `{"a":{"$ref":"u","$id":2}}`},
	{`{"a":{"$in":[{"$ref":"u","$id":1,"$db":"d"}]}}`, `{"a":{"$ref":"u","$id":1,"$db":"d"}}`, `{"a":{"$ref":"u","$id":1}}`},
	{`{"a":{"$elemMatch":{"$id":1}}}`, `{"a":[{"$ref":"u","$id":1}]}`, `{"a":[{"$ref":"u","$id":2}]}`},

	{`{"a":null}`, `{} {"a":null} {"a":[1,null]}`, `{"a":0} {"a":[]}`},
	{`{"a":{"$ne":null}}`, `{"a":0} {"a":[]}`, `{} {"a":null} {"a":[1,null]}`},
	{`{"a.b":null}`, `{} {"a":4} {"a":{}} {"a":[{"b":1},{}]}`, `{"a":[]} {"a":[4]} {"a":[{"b":1}]}`},
	{`{"a":{"$gte":null}}`, `{} {"a":null}`, `{"a":1}`},
	{`{"a":{"$exists":true}}`, `{"a":null} {"a":[]}`, `{}`},
	{`{"a.b":{"$exists":0}}`, `{} {"a":[]} {"a":[{}]}`, `{"a":[{},{"b":null}]}`},

	{`{"a.b":1}`, `{"a":{"b":1}} {"a":[{"b":0},{"b":[1]}]}`, `{"a.b":1} {"a":[[{"b":1}]]} {"a":1}`},
	{`{"a.1":5}`, `{"a":[0,5]} {"a":{"1":5}} {"a":[{"1":5}]}`, `{"a":[5]} {"a":[5,0]}`},
	{`{"a.0.b":5}`, `{"a":[{"b":5}]}`, `{"a":[{},{"b":5}]}`},

	{`{"a":{"$gt":1}}`, `{"a":1.5} {"a":[0,2]}`, `{} {"a":1} {"a":"2"} {"a":{"$date":2}}`},
	{`{"a":{"$lt":1}}`, `{"a":-1e400}`, `{} {"a":null} {"a":{"$numberDouble":"NaN"}}`},
	{`{"a":{"$lte":{"$numberDouble":"NaN"}}}`, `{"a":{"$numberDecimal":"NaN"}}`, `{"a":1}`},
	{`{"a":{"$lte":"b"}}`, `{"a":"b"} {"a":"Z"}`, `{"a":"ba"} {"a":1}`},
	{`{"a":{"$lt":{"$date":"2030-01-01T00:00:00Z"}}}`, `{"a":{"$date":0}}`, `{"a":0} {"a":"2020-01-01T00:00:00Z"}`},
	{`{"a":{"$lt":{"$maxKey":1}}}`, `{"a":1} {"a":"x"}`, `{"a":{"$maxKey":1}}`},
	{`{"a":{"$gt":1,"$lt":3}}`, `{"a":2} {"a":[0,4]}`, `{"a":3}`},
	{`{"a":{"$ne":1}}`, `{} {"a":[2]}`, `{"a":1} {"a":[1,2]}`},
	{`{"a":{"$in":[1,null]}}`, `{} {"a":[3,1]}`, `{"a":2}`},
	{`{"a":{"$in":[]}}`, ``, `{} {"a":[]}`},
	{`{"a":{"$nin":[1,2]}}`, `{} {"a":[3]}`, `{"a":[3,2]}`},

	{`{"$and":[{"a":1},{"a":2}]}`, `{"a":[1,2]}`, `{"a":1}`},
	{`{"$or":[{"a":1},{"b":1}]}`, `{"a":1} {"b":1}`, `{}`},
	{`{"$nor":[{"a":1},{"b":1}]}`, `{} {"a":2}`, `{"b":1}`},
	{`{"a":{"$not":{"$gt":1}}}`, `{} {"a":1} {"a":"x"}`, `{"a":2} {"a":[0,2]}`},

	{`{"a":{"$type":"number"}}`, `{"a":1} {"a":1e400} {"a":["x",0.5]}`, `{} {"a":"1"}`},
	{`{"a":{"$type":"array"}}`, `{"a":[]}`, `{"a":{}}`},
	{`{"a":{"$type":["null",2,-1]}}`, `{"a":null} {"a":"x"} {"a":{"$minKey":1}}`, `{} {"a":1}`},
	{`{"a":{"$mod":[4,-1]}}`, `{"a":-5} {"a":-5.9}`, `{"a":3} {"a":"x"} {}`},
	{`{"a":{"$mod":[-1,0]}}`, `{"a":-9223372036854775808}`, `{"a":{"$numberDouble":"NaN"}}`},
	{`{"a":{"$size":2}}`, `{"a":[1,[2,3,4]]}`, `{"a":[[1,2]]} {"a":[1,2,3]} {"a":"xy"} {}`},
	{`{"a":{"$all":[1,2]}}`, `{"a":[2,3,1]}`, `{"a":[1]} {"a":1}`},
	{`{"a":{"$all":[1]}}`, `{"a":1}`, `{}`},
	{`{"a":{"$all":[]}}`, ``, `{"a":[]} {}`},
	{`{"a":{"$all":[{"$elemMatch":{"x":1}},{"$elemMatch":{"x":2}}]}}`, `{"a":[{"x":2},{"x":1}]}`, `{"a":[{"x":1}]}`},
	{`{"a":{"$elemMatch":{"$gt":1,"$lt":3}}}`, `{"a":[0,2]}`, `{"a":[0,4]} {"a":2} {"a":[[2]]}`},
	{`{"a":{"$elemMatch":{"x":1,"y":2}}}`, `{"a":[{"y":2,"x":1}]}`, `{"a":[{"x":1},{"y":2}]} {"a":{"x":1,"y":2}}`},
	{`{"a":{"$elemMatch":{"$or":[{"x":1},{"y":1}]}}}`, `{"a":[1,{"y":1}]}`, `{"a":[1]}`},
	{`{"a":{"$elemMatch":{"$ne":1}}}`, `{"a":[1,2]}`, `{"a":[1]} {"a":[]}`},

	{`{"a":{"$regex":"^ab"}}`, `{"a":"abc"} {"a":["x","ab"]}`, `{"a":"Abc"} {"a":"x\nab"} {"a":1} {}`},
	{`{"a":{"$options":"imu","$regex":"^ab"}}`, `{"a":"x\nAB"}`, `{"a":"xab"}`},
	{`{"a":{"$regularExpression":{"pattern":"a.b","options":"s"}}}`, `{"a":"a\nb"}`, `{"a":"ab"}`},
	{`{"a":{"$in":[{"$regularExpression":{"pattern":"^x","options":""}}]}}`, `{"a":"xy"}`, `{"a":"yx"}`},
	{`{"a":{"$not":{"$regex":"x"}}}`, `{} {"a":"y"}`, `{"a":"x"}`},
}

func TestMatchFollowsMongoDB(t *testing.T) {
	for _, c := range semantics {
		f := compile(t, c.filter)
		for want, texts := range map[bool]string{true: c.yes, false: c.no} {
			for text := range strings.FieldsSeq(texts) {
				if got, err := f.Match(doc(t, text), new(Work)); got != want || err != nil {
					t.Errorf("%s on %s: got %v (%v), want %v", c.filter, text, got, err, want)
				}
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"$where":"x"}`:                        "in place of a field",
		`{"$or":[]}`:                            "one or more filters",
		`{"$and":[1]}`:                          "one or more filters",
		`{"a":{"$near":1}}`:                     `"a": "$near" is not an operator`,
		`{"a":{"$gt":1,"b":2}}`:                 `"b" is not an operator`,
		`{"a":{"$in":1}}`:                       "takes an array",
		`{"a":{"$nin":[{"$gt":1}]}}`:            "inside a list",
		`{"a":{"$all":[{"$gt":1}]}}`:            "inside a list",
		`{"a":{"$exists":"yes"}}`:               "true or false",
		`{"a":{"$type":"text"}}`:                "$type takes",
		`{"a":{"$type":18446744073709551618}}`:  "$type takes",
		`{"a":{"$mod":[0,1]}}`:                  "$mod takes",
		`{"a":{"$mod":[2]}}`:                    "$mod takes",
		`{"a":{"$size":-1}}`:                    "$size takes",
		`{"a":{"$size":1.5}}`:                   "$size takes",
		`{"a":{"$not":1}}`:                      "use $ne",
		`{"a":{"$elemMatch":1}}`:                "takes an object",
		`{"a":{"$options":"i"}}`:                "needs a $regex",
		`{"a":{"$regex":1}}`:                    "takes text",
		`{"a":{"$regex":"a","$options":"ixm"}}`: "the letters",
		`{"a":{"$regex":"(?=a)"}}`:              "RE2",

		`{"a":{"$regex":"` + strings.Repeat("a{1000}", 11) + `"}}`: "too large",
	} {
		if _, err := Parse(doc(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestClassesThatAreSlowToParseCountAsLarge(t *testing.T) {
	for pattern, tooMany := range map[string]int{`[B-\\x{1E942}]`: 11, `[B-𞥂]`: 11, `[\\p{Lu}]`: 101} {
		filter := func(n int) string { return `{"a":{"$options":"i","$regex":"` + strings.Repeat(pattern, n) + `"}}` }
		compile(t, filter(5))
		if _, err := Parse(doc(t, filter(tooMany))); !errors.Is(err, errTooLarge) {
			t.Errorf("%d of %s: got %v", tooMany, pattern, err)
		}
	}
}

func TestCostlyMatchesAreRefusedNotGuessed(t *testing.T) {
	repeat := func(text string, n int) string { return strings.Repeat(text+",", n-1) + text }
	long := `{"a":"` + strings.Repeat("a", 100_000) + `"}`
	for name, c := range map[string]struct{ filter, doc string }{
		"a pattern":         {`{"a":{"$regex":"a{999}b"}}`, long},
		"a negated pattern": {`{"a":{"$not":{"$regex":"a{999}b"}}}`, long},
		"terms by elements": {`{"a":{"$nin":[` + repeat("1.5", 1000) + `]}}`, `{"a":[` + repeat("2", 1000) + `]}`},
		"decimals":          {`{"a":{"$in":[` + repeat("1e400", 100) + `]}}`, `{"a":[` + repeat("2e400", 100) + `]}`},
		"a forking path": {
			`{"a` + strings.Repeat(".0", 60) + `":1}`, `{"a":` + strings.Repeat(`[{"0":`, 45) + `0` + strings.Repeat(`}]`, 45) + `}`,
		},
	} {
		// The conditions of one write share the limit; earlier ones have left a little.
		work := Work(limit.FilterWork - 1<<20)
		if matched, err := compile(t, c.filter).Match(doc(t, c.doc), &work); matched || !errors.Is(err, errTooCostly) {
			t.Errorf("%s: got %v, %v", name, matched, err)
		}
		if work > 5*limit.FilterWork {
			t.Errorf("%s: went on until %d", name, work)
		}
	}
}

func TestASimpleFilterCanReadTheLargestDocument(t *testing.T) {
	largest, err := bson.Marshal(bson.M{"a": strings.Repeat("a", limit.Body-20)})
	if err != nil {
		t.Fatal(err)
	}
	if matched, err := compile(t, `{"a":{"$regex":"^aaa","$gt":"a"}}`).Match(largest, new(Work)); !matched || err != nil {
		t.Errorf("got %v, %v", matched, err)
	}
}

func FuzzMatch(f *testing.F) {
	for _, c := range semantics {
		f.Add(c.filter, strings.Fields(c.yes + " " + c.no)[0])
	}
	f.Fuzz(func(t *testing.T, filterText, docText string) {
		query, queryErr := document.FromJSON([]byte(filterText))
		subject, subjectErr := document.FromJSON([]byte(docText))
		if queryErr != nil || subjectErr != nil {
			return
		}
		parsed, err := Parse(query)
		if err != nil {
			return
		}
		var work, workAgain Work
		matched, err := parsed.Match(subject, &work)
		if again, _ := parsed.Match(subject, &workAgain); again != matched || work != workAgain {
			t.Fatalf("%v for %d work, and then %v for %d", matched, work, again, workAgain)
		}
		negation, marshalErr := bson.Marshal(bson.M{"$nor": bson.A{query}})
		negated, parseErr := Parse(negation)
		if marshalErr != nil || parseErr != nil {
			t.Fatal(marshalErr, parseErr)
		}
		if opposite, oppositeErr := negated.Match(subject, new(Work)); err == nil && oppositeErr == nil && opposite == matched {
			t.Fatalf("the filter and its negation both give %v", matched)
		}
	})
}

func TestAListOfIDsCostsLittleAndMatchesAsItsValuesDo(t *testing.T) {
	values := []string{
		`7`, `7.0`, `7.5`, `{"$numberLong":"7"}`, `{"$numberDecimal":"7.00"}`, `9007199254740993`, `9007199254740992.0`, `null`, `[7]`,
		`"7"`, `""`, `"longer than any number"`, `{"$symbol":"7"}`, `{"$oid":"5f0000000000000000000001"}`, `{"$binary":{"base64":"Nw==","subType":"00"}}`,
	}
	for _, listed := range values {
		for _, stored := range values {
			d := doc(t, `{"a":`+stored+`}`)
			want, _ := compile(t, `{"a":`+listed+`}`).Match(d, new(Work))
			if got, err := compile(t, `{"a":{"$in":[`+listed+`]}}`).Match(d, new(Work)); got != want || err != nil {
				t.Errorf("%s among [%s]: got %v, %v", stored, listed, got, err)
			}
		}
	}
	var work Work
	if matched, _ := compile(t, `{"a":{"$in":[`+strings.Repeat("1,", 5000)+`2]}}`).Match(doc(t, `{"a":2}`), &work); !matched || work > 200 {
		t.Errorf("got %v for the work of %d", matched, work)
	}
}
