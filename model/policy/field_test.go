package policy

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const year2030 ttl.Time = 1_893_456_000_000

func doc(t testing.TB, json string) []byte {
	t.Helper()
	body, err := document.FromJSON([]byte(json))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func history(t testing.TB, policies ...*pb.Policy) History {
	t.Helper()
	h, err := Compile(policies)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func judgeBody(t testing.TB, rule *pb.Rule, body []byte) Evaluation {
	rule.Name = "r"
	return history(t, &pb.Policy{Rules: []*pb.Rule{rule}}).Evaluate(&pb.StoredRecord{OwnDeadline: int64(ttl.Never), Document: true, Body: body})
}

func TestAFormatReadsItsOwnValuesAlone(t *testing.T) {
	for value, own := range map[string]pb.Rule_Format{
		`{"$date": "2030-01-01T00:00:00Z"}`: pb.Rule_FORMAT_DATE,
		`1893456000`:                        pb.Rule_FORMAT_SECONDS,
		`1893456000.0`:                      pb.Rule_FORMAT_SECONDS,
		`{"$numberDecimal": "1893456000"}`:  pb.Rule_FORMAT_SECONDS,
		`1893456000000`:                     pb.Rule_FORMAT_MILLIS,
		`"2030-01-01T00:00:00Z"`:            pb.Rule_FORMAT_RFC3339,
	} {
		for format := range formatErrors {
			want := ttl.Never
			if format == own || format == pb.Rule_FORMAT_AUTO || format == pb.Rule_FORMAT_DYNAMODB && own == pb.Rule_FORMAT_SECONDS {
				want = year2030 + 5
			}
			f := judgeBody(t, &pb.Rule{Path: "at", Format: format, After: 5}, doc(t, `{"at": `+value+`}`))
			if f.Deadline != want || f.Refused != (want == ttl.Never) {
				t.Errorf("%s as %v: got %+v", value, format, f)
			}
		}
	}
}

func TestTheDynamoDBFormatKeepsWhatDynamoDBKeeps(t *testing.T) {
	const year = 366 * 24 * 60 * 60 * 1000
	for _, c := range []struct {
		body           string
		since, written ttl.Time
		want           ttl.Time
		problem        string
	}{
		{body: `{"a.b": 1893456000}`, want: year2030},
		{body: `{"a.b": {"$binary": {"base64": "MTg5MzQ1NjAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDFFLTI4", "subType": "80"}}}`, want: year2030},
		{body: `{"a": {"b": 1893456000}}`, want: ttl.Never},
		{body: `{"a.b": null}`, want: ttl.Never},
		{body: `{"a.b": [1893456000]}`, want: ttl.Never, problem: "a number of Unix seconds"},
		{body: `{"a.b": 1893456000000}`, want: ttl.Never, problem: "looks like milliseconds"},
		{body: `{"a.b": 0}`, written: year2030, want: ttl.Never, problem: "five years back"},
		{body: `{"a.b": 1893456000}`, since: year2030 + 4*year, written: year2030 + 4*year, want: year2030},
		{body: `{"a.b": 1893456000}`, written: year2030 + 5*year, want: ttl.Never, problem: "five years back"},
		{body: `{"a.b": 1893456000}`, since: year2030 + 5*year, written: year2030, want: ttl.Never, problem: "five years back"},
	} {
		rule := &pb.Rule{Name: "r", Path: "a.b", Format: pb.Rule_FORMAT_DYNAMODB}
		f := history(t, &pb.Policy{Since: int64(c.since), Rules: []*pb.Rule{rule}}).Evaluate(&pb.StoredRecord{
			OwnDeadline: int64(ttl.Never), UpdatedAt: int64(c.written), Document: true, Body: doc(t, c.body),
		})
		if f.Deadline != c.want || f.Invalid != (c.problem != "") || !strings.Contains(f.Problem, c.problem) {
			t.Errorf("%+v: got %+v", c, f)
		}
	}
}

func TestPathsAndArrays(t *testing.T) {
	times := strings.NewReplacer("EARLY", "1893456000", "LATE", "1893456001")
	const early, late = year2030, year2030 + 1000
	for _, c := range []struct {
		path, json string
		want       ttl.Time
		invalid    bool
	}{
		{"a", `{}`, ttl.Never, false},
		{"a", `{"a": null}`, ttl.Never, false},
		{"a", `{"a": []}`, ttl.Never, false},
		{"a", `{"a": [LATE, null, EARLY]}`, early, false},
		{"a", `{"a": [LATE, [EARLY]]}`, early, false},
		{"a", `{"a": ["soon", LATE]}`, late, true},
		{"a.b", `{"b": EARLY, "a": {"b": LATE}}`, late, false},
		{"a.b", `{"a": EARLY}`, ttl.Never, false},
		{"a.b", `{"a": [{"b": LATE}, {}, 7, {"b": [EARLY]}]}`, early, false},
		{"a.1", `{"a": [EARLY, LATE]}`, late, false},
		{"a.1.b", `{"a": [{"b": EARLY}, {"b": LATE}]}`, late, false},
		{"a.0", `{"a": [[LATE], [EARLY]]}`, late, false},
		{"a.7", `{"a": [{"7": LATE}]}`, late, false},
	} {
		if f := judgeBody(t, &pb.Rule{Path: c.path}, doc(t, times.Replace(c.json))); f.Deadline != c.want || f.Invalid != c.invalid {
			t.Errorf("%s in %s: got %+v", c.path, c.json, f)
		}
	}
}

func TestAProblemNamesFieldValueAndRemedy(t *testing.T) {
	for _, c := range []struct{ json, value, remedy string }{
		{`"soon"`, `the text "soon"`, "RFC 3339"},
		{`"2030-01-01T00:00:00"`, `the text "2030-01-01T00:00:00"`, "with a zone"},
		{`"` + strings.Repeat("x", 999) + `"`, `the text "` + strings.Repeat("x", 60) + `"`, "RFC 3339"},
		{`"0001-01-01T00:00:00Z"`, `the text "0001-01-01T00:00:00Z"`, "has been set"},
		{`{"$date": "0001-01-01T00:00:00Z"}`, "the date 0001-01-01T00:00:00.000Z", "has been set"},
		{`"9999-12-31T23:59:59Z"`, `the text "9999-12-31T23:59:59Z"`, "within the year 9999"},
		{`0`, "the number 0", "between the years 1990 and 2300"},
		{`1893456000000000001`, "the number 1893456000000000001", "seconds or milliseconds"},
		{`1e300`, "the number 1e+300", "seconds or milliseconds"},
		{`true`, "true", "a date"},
		{`{"seconds": 1893456000}`, "an object", "a date"},
	} {
		f := judgeBody(t, &pb.Rule{Path: "a.b", After: 1000}, doc(t, `{"a": {"b": `+c.json+`}}`))
		remedy, named := strings.CutPrefix(f.Problem, "a.b is "+c.value+`; the rule "r" needs `)
		if !named || !strings.Contains(remedy, c.remedy) || !f.Refused || f.Deadline != ttl.Never {
			t.Errorf("%.40s: got %+v", c.json, f)
		}
	}
}

// A value at the path gives a deadline or a problem, and is never passed over.
func FuzzField(f *testing.F) {
	for _, value := range []string{`1893456000.5`, `"2030-01-01 00:00:00Z"`, `[{"b": 0}, [null]]`, `{"$date": "2030-01-01T00:00:00Z"}`} {
		f.Add(doc(f, `{"a": `+value+`}`), "a", uint8(0), int64(1))
		f.Add(doc(f, `{"a": `+value+`}`), "a.b", uint8(2), int64(0))
	}
	f.Fuzz(func(t *testing.T, body []byte, path string, format uint8, after int64) {
		rule := &pb.Rule{Name: "r", Path: path, Format: pb.Rule_Format(format), After: after}
		if document.Validate(body) != nil || Validate(rule) != nil {
			return
		}
		found := judgeBody(t, rule, body)
		if found.Invalid != (found.Problem != "") || found.Deadline != ttl.Never && ttl.CheckDeadline(found.Deadline) != nil {
			t.Fatalf("got %+v", found)
		}
		v := bson.Raw(body).Lookup(path)
		present := !strings.Contains(path, ".") && v.Type != 0 && v.Type != bson.TypeNull && v.Type != bson.TypeArray
		if present && found.Invalid != (found.Deadline == ttl.Never) {
			t.Fatalf("for %v: got %+v", v, found)
		}
	})
}
