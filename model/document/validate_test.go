package document

import (
	"encoding/binary"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/limit"
)

// frame puts a length and an end around the bytes of some fields.
func frame(fields string) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(fields)+emptySize))) + fields + "\x00"
}

func TestValidateRefuses(t *testing.T) {
	deep := frame("")
	for range limit.Depth {
		deep = frame("\x03a\x00" + deep)
	}
	overlong := decimalValue(bson.NewDecimal128(0x3041ffffffffffff, 1))
	for name, c := range map[string]struct{ doc, want string }{
		"nothing":                   {"", "well-formed"},
		"a byte after the end":      {frame("") + "\x00", "well-formed"},
		"an early end":              {frame("\x00"), "well-formed"},
		"a name without an end":     {frame("\x0aa"), "well-formed"},
		"an unknown type":           {frame("\x42a\x00"), "well-formed"},
		"a cut integer":             {frame("\x10a\x00\x01"), "well-formed"},
		"a third truth value":       {frame("\x08a\x00\x02"), "well-formed"},
		"text of length 0":          {frame("\x02a\x00\x00\x00\x00\x00"), "well-formed"},
		"text without an end":       {frame("\x02a\x00\x01\x00\x00\x00x"), "well-formed"},
		"bytes of length -1":        {frame("\x05a\x00\xff\xff\xff\xff"), "well-formed"},
		"an array that starts at 1": {frame("\x04a\x00" + frame("\x0a1\x00")), "well-formed"},
		"a decimal of 35 digits":    {frame("\x13a\x00" + string(overlong.Value)), "34 digits"},
		"a name that is not text":   {frame("\x0a\xff\x00"), "not UTF-8"},
		"text that is not text":     {frame("\x02a\x00\x02\x00\x00\x00\xff\x00"), "not UTF-8"},
		"a pattern that is not":     {frame("\x0ba\x00\xff\x00\x00"), "not UTF-8"},
		"a name twice":              {frame("\x0aa\x00\x0ab\x00\x0aa\x00"), `"a" twice`},
		"a deprecated type":         {frame("\x0ca\x00\x01\x00\x00\x00\x00123456789012"), "deprecated"},
		"one level too many":        {deep, "deeper"},
	} {
		wantError(t, name, Validate([]byte(c.doc)), c.want)
	}
}

// Whatever passes Validate reaches these functions on every member.
func FuzzValidate(f *testing.F) {
	for i, c := range spellings {
		f.Add([]byte(parse(f, `{"v":`+c.in+`}`)), []byte(parse(f, `{"v":`+spellings[(i+1)%len(spellings)].in+`}`)))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		if Validate(a) != nil {
			return
		}
		checkRoundTrip(t, a)
		if sum, err := Increment(a, "v", 3, nil); err == nil && Validate(sum) != nil {
			t.Fatalf("an increment made %s invalid", ToJSON(a))
		}
		if err := Unmarshal(a, new(any)); err != nil {
			t.Fatalf("%s: %v", ToJSON(a), err)
		}
		if Validate(b) != nil {
			return
		}
		if compareDocuments(a, b) != -compareDocuments(b, a) {
			t.Fatalf("the order of %s and %s depends on which comes first", ToJSON(a), ToJSON(b))
		}
		merged := Merge(a, b)
		if err := Validate(merged); err != nil {
			t.Fatal(err)
		}
		if twice := Merge(merged, b); string(twice) != string(merged) {
			t.Fatalf("merging again turned %s into %s", ToJSON(merged), ToJSON(twice))
		}
	})
}
