package node

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestPowerLossOnEveryMemberLosesNothing(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, shortLog, func(c *Config) { c.StateFS = vfs.NewCrashableMem() })
	for round := range 3 {
		leader := r.leader()
		before := leader.lastIndex()
		leader.fill(fmt.Sprint(round), 500, 200, lasting(time.Hour))
		leader.awaitCutPast(before)
		last := leader.put(fmt.Sprint("last", round), nil)
		alone := r.members[0]
		shown := alone.get(fmt.Sprint("last", round))
		for _, s := range r.members {
			s.losePower()
		}
		alone.launch()
		// It may serve only if a snapshot happened to sync all that it had shown.
		var stale *pb.Record
		_, err := alone.Read(t.Context(), Stale, access.Need{}, getting(fmt.Sprint("last", round), &stale))
		if !errcode.Is(err, errcode.Unavailable) && stale.GetRevision() != shown.Revision {
			t.Fatalf("a stale read has gone back from %v to %v, %v", shown, stale, err)
		}
		r.start(r.others(alone)...)
		if got := alone.get(fmt.Sprint("last", round)); got.GetRevision() != last.Revision || alone.summary().Records != uint64(501*(round+1)) {
			t.Fatalf("after round %d the last write is %v, among %+v", round, got, alone.summary())
		}
		r.verify()
	}
}

// losePower stops Raft, and keeps only what the state had synced by then.
func (s *testMember) losePower() {
	s.stop()
	s.tasks.Wait()
	s.config.StateFS = s.config.StateFS.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})
	s.halt()
}

func TestDiskErrorStopsThatMemberAlone(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3, shortLog)
	var broken atomic.Bool
	victim := r.members[0]
	victim.config.StateFS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && op.Kind == errorfs.OpCreate && filepath.Ext(op.Path) == ".sst" {
			return errorfs.ErrInjected
		}
		return nil
	}))
	r.start(r.members...)
	r.makeLeader(victim)
	broken.Store(true)
	r.members[1].fill("code", 500, 200, nil)
	victim.awaitFailure("injected error")
	r.leader(r.others(victim)...).put("ada", nil)
	if victim.Ready() {
		t.Fatal("the broken member is still ready")
	}
	victim.halt()
	broken.Store(false)
	r.start(victim)
	if records := victim.summary().Records; records != 501 {
		t.Fatalf("the mended member holds %d records, want 501", records)
	}
	r.verify()
}

func diskUse(t *testing.T, dir string) (total int64) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err == nil { // A compaction may have removed it.
			total += info.Size()
		}
		return nil
	}))
	return total
}

func TestDiskUsePlateausUnderChurn(t *testing.T) {
	t.Parallel()
	const periods, records, size = 30, 400, 8 << 10
	clock := ttl.NewManual(time.Now())
	s := startTestCluster(t, 1, func(c *Config) {
		c.Time, c.TrailingLog, c.Feed = clock, 1<<20, query.FeedRetention{Age: time.Second, Bytes: 1 << 20}
	}).members[0]
	var use []int64
	for period := range periods {
		s.fill(fmt.Sprint(period, "/"), records, size, lasting(time.Hour))
		clock.Advance(time.Hour)
		s.awaitDrained()
		eventually(t, "the log has been cut", func() bool { return s.store.Unsnapshotted() < s.config.TrailingLog })
		use = append(use, diskUse(t, s.config.Dir))
	}
	early, late := slices.Max(use[:periods/2]), slices.Max(use[periods/2:])
	if written := int64(periods / 2 * records * size); late-early > written/4 {
		t.Fatalf("the second %d bytes took disk use from %d to %d: %v", written, early, late, use)
	}
	clock.Advance(time.Hour)
	eventually(t, "the feed and the state have shrunk", func() bool {
		return s.summary().FeedBytes == 0 && diskUse(t, s.dir.StatePath()) < 2<<20
	})
}
