package pattern

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// shared matches the patterns that mean the same to package regexp, once each "-" is written as "*?".
var shared = regexp.MustCompile(`^\^?(([a-c.]|\[\^?[a-c]+\])[*+?-]?)*\$?$`)

func FuzzFind(f *testing.F) {
	f.Add("^a-[^b]+c?.*$", "aacb")
	f.Add("b*[ac]+", "xbbca")
	f.Add("(%a+)()%s%1%f[%W]%b()", "ab ab(c)")
	f.Add("[]a-z%d-]", "-")
	f.Fuzz(func(t *testing.T, text, subject string) {
		steps := 0
		m, err := Compile(text, func(n int) {
			if steps += n; steps > 1e5 {
				t.SkipNow()
			}
		})
		if err != nil {
			return
		}
		var got []int
		if m.Find(subject, 0) {
			got = []int{m.Start, m.End}
			for _, c := range m.Captures {
				if c.Start < m.Start || c.End < c.Start || c.End > m.End || m.End > len(subject) {
					t.Fatalf("capture %v of the match %v", c, got)
				}
			}
		}
		if !shared.MatchString(text) || strings.ContainsFunc(subject, func(r rune) bool { return r > 127 }) {
			return
		}
		want := regexp.MustCompile("(?s)" + strings.ReplaceAll(text, "-", "*?")).FindStringIndex(subject)
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
