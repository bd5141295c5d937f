package node

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm"
)

func TestWhatTookLongToApplyIsNotReplayed(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1, func(c *Config) { c.StateFS = vfs.NewCrashableMem() }).members[0]
	s.put("ada", nil)
	applied := s.machine.Applied()
	s.diskTimers.Apply.Total.Add(int64(time.Minute)) // This is far beyond the budget.
	eventually(t, "the write is in the state on disk", func() bool {
		s.put("busy", nil) // An idle member would flush for that reason.
		crashed, err := fsm.Open(fsm.Options{Dir: s.dir.StatePath(), FS: s.config.StateFS.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { must(t, crashed.Close()) }()
		return crashed.Applied() >= applied
	})
}
