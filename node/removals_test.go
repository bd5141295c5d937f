package node

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm"
)

func TestReplayedRemovalsAreNotCounted(t *testing.T) {
	r := startTestCluster(t, 1, func(c *Config) { c.StateFS = vfs.NewCrashableMem() })
	s := r.members[0]
	s.put("ada", lasting(time.Millisecond))
	eventually(t, "the removal is counted", func() bool { return s.removals.read().ByCollection[1].Expired == 1 })
	s.halt()
	// The log has the sweep, and this state has nothing.
	s.config.StateFS = vfs.NewCrashableMem()
	r.start(s)
	s.awaitExpiry("ada")
	if got := s.removals.read(); len(got.ByCollection) > 0 || got.Prompt != (Lags{}) {
		t.Fatalf("a replay has counted %+v", got)
	}
}

func TestCountingRemovalsAllocatesNothing(t *testing.T) {
	entry := []fsm.Removal{{Collection: 1}, {Collection: 1, Paced: true}, {Collection: 2, Cascade: true}}
	r := removals{Removals: Removals{ByCollection: map[uint64]Removed{}}}
	if n := testing.AllocsPerRun(1000, func() { r.add(entry, 5, nil) }); n != 0 {
		t.Fatalf("an entry takes %v allocations", n)
	}
}
