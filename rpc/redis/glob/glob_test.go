package glob

import (
	"strings"
	"testing"
)

func TestMatch(t *testing.T) {
	long := strings.Repeat("a", 200)
	for _, c := range []struct{ pattern, matches, differs string }{
		{"", "", "a"},
		{"h?llo", "h\xffllo", "hllo"},
		{"h*llo", "hllllo", "hllol"},
		{"h[ae]llo", "hello", "hillo"},
		{"h[^e]llo", "hallo", "hello"},
		{"[c-a]", "b", "d"},
		{`a\*[\]]`, "a*]", "ab]"},
		{"[ab", "b", "[ab"},
		{`a\`, `a\`, "a"},
		{"*" + long + "*?b", "x" + long + "ab", long + "b"},
		{strings.Repeat("*a", 250) + "b", long + long + "b", strings.Repeat("a", 1<<16)},
		{strings.Repeat(long, 20) + "*", strings.Repeat(long, 21), long},
	} {
		p, err := Compile(c.pattern)
		if err != nil || !p.Match(c.matches) || p.Match(c.differs) {
			t.Errorf("%.40q, with %.40q and %.40q: %v", c.pattern, c.matches, c.differs, err)
		}
	}
	if _, err := Compile(strings.Repeat("?", MaxLength+1)); err == nil {
		t.Error("a pattern beyond the limit was compiled")
	}
}

// backtrack is the plain way to match.
func backtrack(pattern, text string) bool {
	switch {
	case pattern == "":
		return text == ""
	case pattern[0] == '*':
		return backtrack(pattern[1:], text) || text != "" && backtrack(pattern, text[1:])
	}
	class, rest := cutElement(pattern)
	return text != "" && class[text[0]] && backtrack(rest, text[1:])
}

func FuzzMatch(f *testing.F) {
	f.Add(`a*[^b-d]?\*`, "axe1*")
	f.Add(strings.Repeat("?", 63)+"*??", strings.Repeat("x", 70))
	f.Fuzz(func(t *testing.T, pattern, text string) {
		p, err := Compile(pattern)
		if err != nil || strings.Count(pattern, "*") > 3 || len(text) > 150 {
			return
		}
		if got := p.Match(text); got != backtrack(pattern, text) {
			t.Errorf("%q on %q gives %v", pattern, text, got)
		}
	})
}
