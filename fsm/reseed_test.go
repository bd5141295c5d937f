package fsm

import (
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/state"
)

func TestGapsAreBoundedAndNoneIsForgotten(t *testing.T) {
	m, err := Open(Options{Dir: "state", FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = m.Close() }()
	const jumps = apply.MaxGaps + 3
	for i := range int64(jumps) {
		if err := m.Reseed(apply.Reseed{Now: time.UnixMicro(10 * (i + 1))}); err != nil {
			t.Fatal(err)
		}
	}
	meta := m.view.Meta
	for revision := range uint64(10*jumps + 2) {
		inGap := revision%10 != 0 && revision < 10*jumps
		merged := revision > 0 && revision < 10*(jumps-apply.MaxGaps+1)
		if err := state.CheckPosition(meta, revision); (err != nil) != (inGap || merged) || len(meta.Gaps) != apply.MaxGaps {
			t.Fatalf("with %d gaps, revision %d gives %v", len(meta.Gaps), revision, err)
		}
	}
	if err := m.Reseed(apply.Reseed{Now: time.Date(2260, 1, 1, 0, 0, 0, 0, time.UTC)}); err == nil || !strings.Contains(err.Error(), "check this machine's clock") {
		t.Fatalf("a jump beyond 2^53 gave %v", err)
	}
}
