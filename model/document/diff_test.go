package document

import "testing"

func TestDiff(t *testing.T) {
	for _, c := range []struct{ old, next, want string }{
		{`{"a":1}`, `{"a":1}`, `{}`},
		{`{"a":1,"b":"secret"}`, `{"a":1.0,"c":null}`, `{"a":true,"c":true,"b":false}`},
		{`{"a":{"b":1,"c":2,"d":[1]}}`, `{"a":{"b":1,"d":[2]}}`, `{"a":{"d":true,"c":false}}`},
		{`{"a":{"p":1,"q":2},"b":{"q":2}}`, `{"a":{"q":2,"p":1},"b":{"p":1,"q":2}}`, `{"a":true,"b":true}`},
		{`{"a":{"b":1},"c":1}`, `{"a":1,"c":{"d":1}}`, `{"a":true,"c":true}`},
	} {
		old, oldErr := FromJSON([]byte(c.old))
		next, nextErr := FromJSON([]byte(c.next))
		if oldErr != nil || nextErr != nil {
			t.Fatal(oldErr, nextErr)
		}
		if got := string(ToJSON(Diff(old, next))); got != c.want {
			t.Errorf("from %s to %s: got %s, want %s", c.old, c.next, got, c.want)
		}
	}
}
