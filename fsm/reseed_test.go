package fsm

import (
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/state"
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

func TestGapsAreBoundedAndNoneIsForgotten(t *testing.T) {
	m, err := Open(Options{Dir: "state", FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = m.Close() }()
	const jumps = maxGaps + 3
	for i := range int64(jumps) {
		if err := m.Reseed(Reseed{Now: time.UnixMicro(10 * (i + 1))}); err != nil {
			t.Fatal(err)
		}
	}
	meta := m.view.Meta
	for revision := range uint64(10*jumps + 2) {
		inGap := revision%10 != 0 && revision < 10*jumps
		merged := revision > 0 && revision < 10*(jumps-maxGaps+1)
		if err := state.CheckPosition(meta, revision); (err != nil) != (inGap || merged) || len(meta.Gaps) != maxGaps {
			t.Fatalf("with %d gaps, revision %d gives %v", len(meta.Gaps), revision, err)
		}
	}
	if err := m.Reseed(Reseed{Now: time.Date(2260, 1, 1, 0, 0, 0, 0, time.UTC)}); err == nil || !strings.Contains(err.Error(), "check this machine's clock") {
		t.Fatalf("a jump beyond 2^53 gave %v", err)
	}
}
