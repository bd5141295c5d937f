package node

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/node/removals"
)

func TestReplayedRemovalsAreNotCounted(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1, func(c *Config) { c.StateFS = vfs.NewCrashableMem() })
	s := r.members[0]
	s.put("ada", lasting(time.Millisecond))
	eventually(t, "the removal is counted", func() bool { return s.removals.Totals().ByCollection[1].Expired == 1 })
	s.halt()
	// The log has the sweep, and this state has nothing.
	s.config.StateFS = vfs.NewCrashableMem()
	r.start(s)
	s.awaitExpiry("ada")
	if got := s.removals.Totals(); len(got.ByCollection) > 0 || got.Prompt != (removals.Lags{}) {
		t.Fatalf("a replay has counted %+v", got)
	}
}
