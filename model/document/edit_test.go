package document

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestMerge(t *testing.T) {
	for _, c := range [][3]string{
		// RFC 7386, appendix A. A document is always an object, so each case is
		// set inside one.
		{`{"a":"b"}`, `{"a":"c"}`, `{"a":"c"}`},
		{`{"a":"b"}`, `{"b":"c"}`, `{"a":"b","b":"c"}`},
		{`{"a":"b"}`, `{"a":null}`, `{}`},
		{`{"a":"b","b":"c"}`, `{"a":null}`, `{"b":"c"}`},
		{`{"a":["b"]}`, `{"a":"c"}`, `{"a":"c"}`},
		{`{"a":"c"}`, `{"a":["b"]}`, `{"a":["b"]}`},
		{`{"a":{"b":"c"}}`, `{"a":{"b":"d","c":null}}`, `{"a":{"b":"d"}}`},
		{`{"a":[{"b":"c"}]}`, `{"a":[1]}`, `{"a":[1]}`},
		{`["a","b"]`, `["c","d"]`, `["c","d"]`},
		{`{"a":"b"}`, `["c"]`, `["c"]`},
		{`{"a":"foo"}`, `null`, ``},
		{`{"a":"foo"}`, `"bar"`, `"bar"`},
		{`{"e":null}`, `{"a":1}`, `{"e":null,"a":1}`},
		{`[1,2]`, `{"a":"b","c":null}`, `{"a":"b"}`},
		{`{}`, `{"a":{"bb":{"ccc":null}}}`, `{"a":{"bb":{}}}`},

		{`{"a":1,"b":2}`, `{"c":3,"b":4,"a":5}`, `{"a":5,"b":4,"c":3}`},
		{`{"a":1}`, `{"a":[null,{"b":null}]}`, `{"a":[null,{"b":null}]}`},
		{`{"a":{"b":1}}`, `{"a.b":2}`, `{"a":{"b":1},"a.b":2}`},
		{`{"a":1}`, `{"$date":0}`, `{"$date":"1970-01-01T00:00:00.000Z"}`},
	} {
		want := `{"v":` + c[2] + `}`
		if c[2] == "" {
			want = `{}`
		}
		if got := string(ToJSON(Merge(parse(t, `{"v":`+c[0]+`}`), parse(t, `{"v":`+c[1]+`}`)))); got != want {
			t.Errorf("%s patched with %s: got %s, want %s", c[0], c[1], got, want)
		}
	}
}

func TestIncrement(t *testing.T) {
	for _, c := range []struct {
		doc, path string
		by        int64
		want      string
	}{
		{`{}`, "a.b", 2, `{"a":{"b":2}}`},
		{`{"x":1,"n":1,"y":1}`, "n", -3, `{"x":1,"n":-2,"y":1}`},
		{`{"n":2147483647}`, "n", 1, `{"n":2147483648}`},
		{`{"n":{"$numberLong":"1"}}`, "n", 1, `{"n":{"$numberLong":"2"}}`},
		{`{"n":0.5}`, "n", 1, `{"n":1.5}`},
		{`{"n":9223372036854775808}`, "n", 1, `{"n":9223372036854775809}`},
		{`{"n":{"$numberDecimal":"1.50"}}`, "n", 1, `{"n":{"$numberDecimal":"2.50"}}`},
		{`{"n":{"$numberDecimal":"0E+6000"}}`, "n", 1, `{"n":{"$numberDecimal":"1"}}`},
		{`{"n":{"$numberDecimal":"0E-6000"}}`, "n", 1, `{"n":{"$numberDecimal":"1.` + strings.Repeat("0", 33) + `"}}`},
		{`{"n":{"$numberDecimal":"NaN"}}`, "n", 1, `{"n":{"$numberDecimal":"NaN"}}`},
		{`{"n":1e6000}`, "n", 0, `{"n":1e6000}`},
		{`{"a":[1,{"n":1}]}`, "a.1.n", 1, `{"a":[1,{"n":2}]}`},
	} {
		got, err := Increment(parse(t, c.doc), c.path, c.by, nil)
		if err != nil || string(got) != string(parse(t, c.want)) {
			t.Errorf("%s, %s by %d: got %v (%v), want %s", c.doc, c.path, c.by, got, err, c.want)
		}
	}
}

func TestIncrementRefuses(t *testing.T) {
	for _, c := range []struct {
		doc, path string
		by        int64
		want      string
	}{
		{`{"n":9223372036854775807}`, "n", 1, "overflow"},
		{`{"n":-9223372036854775808}`, "n", -1, "overflow"},
		{`{"n":1e400}`, "n", 1, "more than 34 digits"},
		{`{"n":1e-400}`, "n", 1, "more than 34 digits"},
		{`{"n":"1"}`, "n", 1, "only a number"},
		{`{"n":null}`, "n", 1, "only a number"},
		{`{"n":1}`, "n.m", 1, "has no fields"},
		{`{"n":[1]}`, "n.1", 1, "no element"},
	} {
		_, err := Increment(parse(t, c.doc), c.path, c.by, nil)
		wantError(t, c.doc, err, c.want)
	}
}

func TestTheCeilingStopsOnlyARise(t *testing.T) {
	for _, c := range []struct {
		doc     bson.Raw
		by      int64
		refused bool
	}{
		{nil, 3, false}, {nil, 4, true},
		{parse(t, `{"n":2}`), 1, false}, {parse(t, `{"n":2.5}`), 1, true}, {parse(t, `{"n":9}`), -1, false},
	} {
		if _, err := Increment(c.doc, "n", c.by, new(int64(3))); errors.Is(err, ErrAboveMax) != c.refused {
			t.Errorf("%v by %d up to 3: got %v", c.doc, c.by, err)
		}
	}
}

func TestAValidPathBuildsAValidDocument(t *testing.T) {
	longest := strings.Repeat("a.", 99) + "a"
	doc, err := Increment(nil, longest, 1, nil)
	if err := errors.Join(ValidatePath(longest), err, Validate(doc)); err != nil {
		t.Error(err)
	}
	for _, path := range []string{"", ".a", "a.", "a..b", "a\x00", "\xff", longest + ".a"} {
		if ValidatePath(path) == nil {
			t.Errorf("%q passed as a path", path)
		}
	}
}
