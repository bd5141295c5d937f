package policy

import (
	"strings"
	"testing"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestValidate(t *testing.T) {
	for rule, want := range map[*pb.Rule]string{
		lifetime(strings.Repeat("r", limit.RuleName), 1):   "",
		{Name: "r", Path: "a.b"}:                           "",
		lifetime(strings.Repeat("r", limit.RuleName+1), 1): "cannot name",
		lifetime("", 1):                                 "cannot name",
		lifetime("r\n", 1):                              "cannot name",
		lifetime("r", 0):                                "above zero",
		{Name: "r", Basis: 9}:                           "does not know",
		{Name: "r", Path: "a", Format: 9}:               "does not know",
		{Name: "r", Path: "a", After: -1}:               "zero or more",
		{Name: "r", Path: "a", After: int64(ttl.Never)}: "under 8,000 years",
		{Name: "r", Path: "a\x00"}:                      "control characters",
		{Name: "r", Path: "a..b"}:                       "not a path",
	} {
		if err := Validate(rule); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", rule, err, want)
		}
	}
}

func TestWithReplacesByNameInACopy(t *testing.T) {
	old := []*pb.Rule{lifetime("a", 1), lifetime("b", 1)}
	rules, err := With(old, lifetime("a", 2))
	if err != nil || len(rules) != 2 || rules[0].After != 2 || rules[1] != old[1] || old[0].After != 1 {
		t.Errorf("got %v, %v, and left %v", rules, err, old)
	}
	if _, err := With(old, &pb.Rule{Name: "c", When: make([]byte, limit.PolicyBytes)}); err == nil {
		t.Error("a policy over the limit was accepted")
	}
}
