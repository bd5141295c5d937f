package mongoid

import (
	"bytes"
	"testing"

	"github.com/lapse/lapse/model/document"
)

// keys has, for each key, values that MongoDB takes for one _id.
var keys = map[string][]string{
	`ada`: {`"ada"`, `{"$symbol":"ada"}`}, `007`: {`"007"`}, `2.5`: {`"2.5"`}, `=""`: {`""`}, `="=a"`: {`"=a"`},
	`7`: {`7`, `7.0`, `{"$numberLong":"7"}`, `{"$numberDecimal":"7.00"}`}, `="7"`: {`"7"`}, `0`: {`0`, `-0.0`},
	`5f0000000000000000000001`: {`{"$oid":"5f0000000000000000000001"}`}, `="5f0000000000000000000001"`: {`"5f0000000000000000000001"`},
	`=2.5`: {`2.5`, `{"$numberDecimal":"2.50"}`}, `=0.1`: {`0.1`}, `={"$numberDecimal":"0.1"}`: {`{"$numberDecimal":"0.100"}`},
	`={"$numberDouble":"NaN"}`: {`{"$numberDouble":"NaN"}`, `{"$numberDecimal":"NaN"}`}, `=null`: {`null`}, `=true`: {`true`},
	`={"a":[1],"b":"x"}`:                            {`{"a":[1.0],"b":"x"}`, `{"a":[{"$numberLong":"1"}],"b":"x"}`},
	`={"$date":"2030-01-01T00:00:00.000Z"}`:         {`{"$date":"2030-01-01T00:00:00Z"}`},
	`={"$binary":{"base64":"YQ==","subType":"8c"}}`: {`{"$binary":{"base64":"YQ==","subType":"8c"}}`},
	"\xff": {`{"$binary":{"base64":"/w==","subType":"8c"}}`}, `=a`: {`{"$binary":{"base64":"PWE=","subType":"8c"}}`},
}

func TestKeysAreFixed(t *testing.T) {
	for want, spellings := range keys {
		for _, spelling := range spellings {
			doc, err := document.FromJSON([]byte(`{"_id":` + spelling + `}`))
			if err != nil {
				t.Fatal(err)
			}
			id := document.Field(doc, "_id")
			if key, err := Key(id); string(key) != want || err != nil || document.Compare(ID(key), id) != 0 {
				t.Errorf("%s has the key %q, %v, which gives %s", spelling, key, err, ID(key))
			}
		}
	}
}

func FuzzEveryKeyHasAnID(f *testing.F) {
	for key := range keys {
		f.Add([]byte(key))
	}
	f.Fuzz(func(t *testing.T, key []byte) {
		if again, err := Key(ID(key)); len(key) > 0 && (err != nil || !bytes.Equal(again, key)) {
			t.Errorf("%q gives %s, and that %q, %v", key, ID(key), again, err)
		}
	})
}
