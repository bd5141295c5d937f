package document

import "testing"

func TestUnset(t *testing.T) {
	for _, test := range []struct{ doc, path, want string }{
		{`{"a":1,"b":null,"c":3}`, "b", `{"a":1,"c":3}`},
		{`{"a":{"b":1},"b":2}`, "a.b", `{"a":{},"b":2}`},
		{`{"a":[{"b":1,"c":2},3,[{"b":4}]]}`, "a.b", `{"a":[{"c":2},3,[{}]]}`},
		{`{"a":{"0":1}}`, "a.0", `{"a":{}}`},
		{`{"a":[1,2]}`, "a.0", `{"a":[1,2]}`},
		{`{"a":"text","ab":1}`, "a.b", `{"a":"text","ab":1}`},
		{`{"a.b":1}`, "a.b", `{"a.b":1}`},
	} {
		doc, err := FromJSON([]byte(test.doc))
		if err != nil {
			t.Fatal(err)
		}
		unset := Unset(doc, []string{"other", test.path})
		if got := string(ToJSON(unset)); got != test.want || Validate(unset) != nil {
			t.Errorf("%s without %s is %s, want %s", test.doc, test.path, got, test.want)
		}
		if Has(doc, test.path) != (test.doc != test.want) || Has(unset, test.path) {
			t.Errorf("Has is wrong about %s in %s", test.path, test.doc)
		}
		if HasAll(doc, []string{"a", test.path}) != Has(doc, test.path) || HasAll(doc, []string{test.path, "other"}) {
			t.Errorf("HasAll is wrong about %s in %s", test.path, test.doc)
		}
	}
}
