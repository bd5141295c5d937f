package node

import (
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// startHanging returns a cluster, and its first member, whose state can flush
// nothing until mend. Pebble stops taking writes once its memtables are full.
func startHanging(t *testing.T) (r *testCluster, victim *testMember, mend func()) {
	r = newTestCluster(t, 3, func(c *Config) { c.ElectionTimeout = 500 * time.Millisecond })
	var blocked sync.RWMutex
	victim = r.members[0]
	victim.config.StateFS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate {
			blocked.RLock()
			defer blocked.RUnlock()
		}
		return nil
	}))
	r.start(r.members...)
	blocked.Lock()
	mend = sync.OnceFunc(blocked.Unlock)
	t.Cleanup(mend)
	return r, victim, mend
}

func (s *testMember) putMegabytes(count int) {
	body := make([]byte, 1<<20)
	for i := range count {
		s.write(putOp(fmt.Sprint(i), body, nil))
	}
}

func TestLeaderWhoseDiskHangsIsReplaced(t *testing.T) {
	t.Parallel()
	r, victim, mend := startHanging(t)
	r.makeLeader(victim)
	r.members[1].putMegabytes(80)
	if r.leader() == victim {
		t.Fatal("the member that hangs still leads")
	}
	// If it lost the lead before it hung, the writes have not waited for it to notice.
	eventually(t, "the member that hangs is not ready", func() bool { return !victim.Ready() })
	mend()
	r.awaitReady(victim)
}

func TestFollowerThatCannotApplyTakesNoMore(t *testing.T) {
	t.Parallel()
	r, victim, mend := startHanging(t)
	leader := r.members[1]
	r.makeLeader(leader)
	watched := make(chan error, 1)
	go func() {
		watched <- victim.Watch(t.Context(), Watch{FeedQuery: query.FeedQuery{Collection: collection}}, func(query.FeedPage) error { return nil })
	}()
	leader.putMegabytes(130)
	if err := <-watched; !errcode.Is(err, errcode.Unavailable) || victim.Ready() {
		t.Fatalf("its watch ended with %v", err)
	}
	if waiting := victim.store.Between(victim.machine.Applied(), victim.lastIndex()); waiting > consensus.MaxUnappliedBytes+8<<20 {
		t.Fatalf("%d bytes wait for its state machine", waiting)
	}
	mend()
	r.awaitReady(victim)
}

func TestLongEntryOnASlowDiskIsNoHang(t *testing.T) {
	t.Parallel()
	// Each record has a block to itself, and reading them all takes longer than a hang.
	const records, size, read = 700, 16 << 10, 5 * time.Millisecond
	var slow, stalled atomic.Bool
	var reads atomic.Int64
	var disk sync.Mutex
	r := newTestCluster(t, 1)
	s := r.members[0]
	s.config.StateFS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt && filepath.Ext(op.Path) == ".sst" && slow.Load() {
			disk.Lock()
			defer disk.Unlock()
			time.Sleep(read)
			if reads.Add(1); s.stalled() {
				stalled.Store(true)
			}
		}
		return nil
	}))
	r.start(s)
	s.fill("old", records, size, nil)
	must(t, s.machine.Sync())
	var rewrites []*pb.Operation
	for i := range records {
		rewrites = append(rewrites, putOp(fmt.Sprintf("old%06d", i), nil, nil))
	}
	slow.Store(true)
	s.write(rewrites...)
	slow.Store(false)
	if reads.Load() < records || stalled.Load() {
		t.Fatalf("after %d reads; taken for hung: %v", reads.Load(), stalled.Load())
	}
}
