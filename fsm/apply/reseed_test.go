package apply

import (
	"testing"
	"time"
)

func TestRevisionAfterRestoreReusesNoRevision(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	const perSecond, year = 500_000, 365 * 24 * 3600
	first := revisionAfterRestore(1000, start)
	for name, c := range map[string]struct{ next, reached uint64 }{
		"the original ran for a year":     {first, 1000 + year*perSecond},
		"restored again a second later":   {revisionAfterRestore(1000, start.Add(time.Second)), first + perSecond},
		"the restored one ran for a year": {revisionAfterRestore(first+1000, start.Add(year*time.Second)), first + year*perSecond},
		"the clock is behind":             {revisionAfterRestore(first, time.Unix(0, 0)), first + 24*3600*perSecond},
		"twice by a clock that is behind": {revisionAfterRestore(first, time.Unix(61, 0)), revisionAfterRestore(first, time.Unix(60, 0)) + perSecond},
	} {
		if c.next <= c.reached || c.next > maxFirstRevision {
			t.Errorf("%s and reached %d, and the jump is to %d", name, c.reached, c.next)
		}
	}
}
