package node

import (
	"fmt"
	"syscall"
	"testing"
)

func TestBlockedFlushIsGivenThePagesThatTheLogHasCut(t *testing.T) {
	t.Parallel()
	const roomy, mebibyte = 3 << 29, 1 << 20
	r := newTestCluster(t, 1)
	s := r.members[0]
	free := s.fakeDiskUsage(roomy)
	r.start(s)
	logBytes := func() int64 {
		var stat syscall.Stat_t
		must(t, syscall.Stat(s.dir.LogPath(), &stat))
		return stat.Blocks * 512
	}
	// Each entry is small enough to be stored in raft.db itself.
	for i := range 100 {
		s.fill(fmt.Sprint(i), 1, 128<<10, nil)
	}
	s.snapshot()
	s.halt()
	s.config.TrailingLog = mebibyte
	r.start(s)
	s.awaitCutPast(s.lastIndex() - 20)
	// After a restart with a longer trailing log, the pages are still unused, and nothing more is cut.
	s.halt()
	s.config.TrailingLog = 4 * mebibyte
	r.start(s)
	for i := range 4 {
		s.fill(fmt.Sprint(i), 1, 128<<10, nil)
	}
	if kept := logBytes(); kept < 12*mebibyte {
		t.Fatalf("on a disk with room, the log takes only %d bytes", kept)
	}

	free.Store(0)
	synced := make(chan error, 1)
	go func() { synced <- s.machine.Sync() }()
	eventually(t, "the log has given up its unused pages", func() bool { return logBytes() < 4*mebibyte })
	free.Store(roomy)
	must(t, <-synced)
	r.verify()
}
