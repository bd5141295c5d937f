package document

import (
	"encoding/json"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

type Inner struct{ A, B int }

// shout is spelt in capitals, by methods of its own.
type shout string

func (s shout) MarshalJSON() ([]byte, error) {
	return json.Marshal([]string{strings.ToUpper(string(s))})
}

func (s *shout) UnmarshalJSON(text []byte) error {
	var words [1]string
	err := json.Unmarshal(text, &words)
	*s = shout(strings.ToLower(words[0]))
	return err
}

type tagged struct {
	Renamed int             `json:"name"`
	Skipped int             `json:"-"`
	Empty   []int           `json:"empty,omitempty"`
	Zero    Inner           `json:"zero,omitzero"`
	Never   time.Time       `json:"never,omitzero"`
	Quoted  int64           `json:"quoted,string"`
	Pointer *int            `json:"pointer"`
	Raw     json.RawMessage `json:"raw,omitempty"`
}

var moment = time.Date(2030, 1, 2, 3, 4, 5, 250e6, time.UTC)

func TestGoValuesAreTreatedAsEncodingJSONDoes(t *testing.T) {
	for name, value := range map[string]any{
		"zero fields": tagged{},
		"set fields":  tagged{1, 2, []int{3}, Inner{4, 5}, time.Time{}, 6, new(7), json.RawMessage(`{"a":[1]}`)},
		"embedded": struct {
			Inner
			B string
		}{Inner{1, 2}, "outer"},
		"embedded nil": struct{ *Inner }{},
		"nil and empty": struct {
			A, B []int
			C, D map[string]int
		}{B: []int{}, D: map[string]int{}},
		"bytes": struct {
			A []byte
			B [2]byte
		}{[]byte{0, 255}, [2]byte{1, 2}},
		"sorted keys":    map[string]int{"b": 1, "a": 2, "$c": 3},
		"integer keys":   map[int]bool{10: true, 9: false},
		"time keys":      map[time.Time]int{moment: 1, moment.Add(time.Hour): 2},
		"number keys":    map[json.Number]int{"1": 1},
		"extremes":       map[string]uint64{"a": math.MaxUint64, "b": 1<<53 + 1},
		"floats":         map[string]float64{"a": 0.1, "b": 3, "c": 1e20, "d": 1e300},
		"duration":       map[string]time.Duration{"a": time.Second},
		"json.Number":    map[string]json.Number{"a": "12345678901234567890", "b": "0.5"},
		"JSON marshaler": map[string]shout{"a": "hey"},
		"text marshaler": map[string]netip.Addr{"a": netip.IPv6Loopback()},
		"interfaces":     map[string]any{"a": []any{1.5, "x", nil, true, map[string]any{"b": 2.0}}},
	} {
		text, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		doc, err := Marshal(value)
		if err != nil || string(doc) != string(parse(t, string(text))) {
			t.Errorf("%s: got %s (%v), want %s", name, ToJSON(doc), err, text)
			continue
		}
		got, want := reflect.New(reflect.TypeOf(value)).Interface(), reflect.New(reflect.TypeOf(value)).Interface()
		if err := json.Unmarshal(text, want); err != nil {
			t.Fatal(err)
		}
		if err := Unmarshal(doc, got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: read back %v (%v), want %v", name, got, err, want)
		}
	}
}

func TestATimeIsADateWhereverItStands(t *testing.T) {
	type times struct {
		Field   time.Time
		Pointer *time.Time
		List    []time.Time
		Map     map[string]time.Time
		Any     any
		Text    string
		Forged  map[string]any
	}
	in := times{
		moment, &moment, []time.Time{moment}, map[string]time.Time{"<b>": moment, "a": moment}, moment,
		"2030-01-02T03:04:05.25Z", map[string]any{"$date": "2030-01-02T03:04:05.25Z"},
	}
	doc, err := Marshal(in)
	want := strings.ReplaceAll(`{"Field":@,"Pointer":@,"List":[@],"Map":{"<b>":@,"a":@},"Any":@,`+
		`"Text":"2030-01-02T03:04:05.25Z","Forged":{"$plainObject":{"$date":"2030-01-02T03:04:05.25Z"}}}`,
		"@", `{"$date":"2030-01-02T03:04:05.250Z"}`)
	if got := string(ToJSON(doc)); err != nil || got != want {
		t.Fatalf("got %s (%v), want %s", got, err, want)
	}
	var out times
	if err := Unmarshal(doc, &out); err != nil || !reflect.DeepEqual(in, out) {
		t.Errorf("read back %v (%v), want %v", out, err, in)
	}
}

// Keys are written once to be sorted and then again, so a value can end where a
// key once did.
func TestATimeAsAKeyTurnsNoTextIntoADate(t *testing.T) {
	for length := range 12 {
		early := moment.Truncate(time.Second)
		doc, err := Marshal(map[time.Time]string{early: strings.Repeat("x", length), early.Add(time.Hour + 1): "y"})
		if err != nil {
			t.Fatal(err)
		}
		for name, v := range Fields(doc) {
			if v.Type != bson.TypeString {
				t.Errorf("%d letters under %s became %v", length, name, v)
			}
		}
	}
}

func TestAnInterfaceGetsTheExactValue(t *testing.T) {
	for text, want := range map[string]any{
		`7`:                                            7.0,
		`9007199254740993`:                             int64(9007199254740993),
		`18446744073709551615`:                         json.Number("18446744073709551615"),
		`{"$date":"2030-01-02T03:04:05.25Z"}`:          moment,
		`"2030-01-02T03:04:05.250Z"`:                   "2030-01-02T03:04:05.250Z",
		`[{"$date":"2030-01-02T03:04:05.25Z"}]`:        []any{moment},
		`{"$oid":"0123456789abcdef01234567"}`:          "0123456789abcdef01234567",
		`{"$binary":{"base64":"AAH/","subType":"00"}}`: "AAH/",
	} {
		for _, before := range []any{nil, "left from the last read"} {
			into := struct{ V any }{before}
			if err := Unmarshal(parse(t, `{"v":`+text+`}`), &into); err != nil || !reflect.DeepEqual(into.V, want) {
				t.Errorf("%s over %v: got %#v (%v), want %#v", text, before, into.V, err, want)
			}
		}
	}
}

func TestUnmarshalFillsWhatItIsGiven(t *testing.T) {
	var pointedTo int
	into := struct {
		Whole, Kept int
		Through     any
	}{Kept: 5, Through: &pointedTo}
	if err := Unmarshal(parse(t, `{"whole":3.0,"Through":4,"unknown":1}`), &into); err != nil {
		t.Fatal(err)
	}
	if into.Whole != 3 || into.Kept != 5 || pointedTo != 4 {
		t.Errorf("got %+v, and %d through the pointer", into, pointedTo)
	}
	for _, text := range []string{`{"Whole":"3"}`, `{"Whole":3.5}`, `{"Whole":1e30}`} {
		if Unmarshal(parse(t, text), &into) == nil {
			t.Errorf("%s was read into an int", text)
		}
	}
}

func TestMarshalRefuses(t *testing.T) {
	deep := map[string]any{}
	for range 100 {
		deep = map[string]any{"a": deep}
	}
	for name, value := range map[string]any{
		"nil": nil, "a list": []int{1}, "a bare time": moment, "too deep": deep,
		"NaN":          map[string]float64{"a": math.NaN()},
		"not UTF-8":    map[string]string{"a": "\xff"},
		"a channel":    map[string]any{"a": make(chan int)},
		"a bad number": map[string]json.Number{"a": "x"},
		"a name twice": json.RawMessage(`{"a":1,"a":2}`),
	} {
		if doc, err := Marshal(value); err == nil {
			t.Errorf("%s: got %s", name, ToJSON(doc))
		}
	}
}
