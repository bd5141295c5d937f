package erasure

import (
	"testing"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/markers"
)

func TestJudgeFailsOnlyForAMarkerThatHadToBeGone(t *testing.T) {
	at := func(seconds int) time.Time { return time.Unix(int64(1000+seconds), 0) }
	for name, tc := range map[string]struct {
		release              release
		calm, through, began time.Time
		want                 history.Result
	}{
		"within the bound":                 {release{"a delete", at(1)}, at(0), at(0), at(5), history.Passed},
		"beyond the bound":                 {release{"a delete", at(1)}, at(0), at(0), at(7), history.Failed},
		"beyond the bound, during a fault": {release{"a delete", at(1)}, time.Time{}, at(0), at(60), history.Passed},
		"released before the calm":         {release{"a delete", at(1)}, at(2), at(0), at(60), history.Passed},
		"before erased_through":            {release{"a delete", at(1)}, time.Time{}, at(2), at(3), history.Failed},
		"after a receipt":                  {release{how: byErase}, time.Time{}, time.Time{}, at(0), history.Failed},
	} {
		released := map[string]release{"marker": tc.release}
		c := &Check{Within: 5 * time.Second, recoveredAt: tc.calm}
		if c.checkSearch("n1", markers.Found{}, released, tc.through, tc.began); c.verdict.Result != history.Passed {
			t.Errorf("%s: it fails for a marker that is gone", name)
		}
		if c.checkSearch("n1", markers.Found{"marker": {"raft.db"}}, released, tc.through, tc.began); c.verdict.Result != tc.want {
			t.Errorf("%s: got %v, want %v", name, c.verdict.Result, tc.want)
		}
	}
}
