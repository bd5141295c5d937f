package fsm

import (
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/estimate"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// smallFS claims to be a disk of 64 MiB, with as much free as the test says.
type smallFS struct {
	vfs.FS
	free atomic.Uint64
}

func (fs *smallFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: fs.free.Load(), TotalBytes: 64 << 20}, nil
}

var smallPlan = diskspace.PlanFor(64 << 20)

func onSmallDisk(t *testing.T) (*replica, *smallFS) {
	fs := &smallFS{FS: vfs.NewMem()}
	fs.free.Store(64 << 20)
	return openReplica(t, fs), fs
}

// scatter writes incompressible records of 16 KiB, whose keys are spread over the whole collection.
func (r *replica) scatter(from, count int, deadline ttl.Time) {
	for i := from; i < from+count; i++ {
		body := make([]byte, 16<<10)
		_, _ = rand.Read(body) // It never fails.
		r.apply(origin, writeOf(putOp(fmt.Sprintf("%04d", i*7919%10_000), body, deadline)))
	}
}

func (r *replica) usage() diskspace.Usage {
	u, err := r.Usage()
	check(r.t, err)
	return u
}

func TestScatteredWritesNeedNoLargeCompaction(t *testing.T) {
	r, _ := onSmallDisk(t)
	for round := range 24 {
		r.scatter(round*50, 50, ttl.Never)
		check(t, r.Sync())
		partitions, err := r.store.Partitions()
		check(t, err)
		for _, p := range partitions {
			if maxRecords := smallPlan.Compaction + smallPlan.MemTable; p.Bytes > maxRecords {
				t.Fatalf("after round %d a partition takes %d bytes, want at most %d", round, p.Bytes, maxRecords)
			}
		}
		check(t, r.store.CompactDue(t.Context()))
	}
	same(t, "the records", r.verify().Records, 1200)
}

func TestCompactionWithoutRoomIsTriedAgain(t *testing.T) {
	r, fs := onSmallDisk(t)
	r.scatter(0, 200, origin+1)
	r.scatter(200, 200, ttl.Never)
	check(t, r.Sync())
	check(t, r.store.CompactDue(t.Context())) // So that the background compactor has nothing in progress below.
	r.sweepAll(1, origin+1)
	hash := r.hash()
	fs.free.Store(smallPlan.CompactionReserve - 1)
	if err := r.Reclaim(t.Context(), 16); !diskspace.IsFull(err) || r.Err() != nil {
		t.Fatalf("the compaction ended with %v, and the machine with %v", err, r.Err())
	}
	fs.free.Store(64 << 20)
	check(t, r.Reclaim(t.Context(), 16))
	if u := r.usage(); u.Reclaimable > u.Records/10 || u.Records < 200*16<<10 {
		t.Errorf("the usage is %+v", u)
	}
	same(t, "the state", r.hash(), hash)
}

func TestFlushWithoutRoomLosesNothing(t *testing.T) {
	r, fs := onSmallDisk(t)
	fs.free.Store(0)
	r.scatter(0, 100, ttl.Never)
	if err := r.Sync(); !diskspace.IsFull(err) || r.Err() != nil || !r.Pressure().Blocked {
		t.Fatalf("the flush ended with %v, and the machine with %v", err, r.Err())
	}
	fs.free.Store(64 << 20)
	check(t, r.store.DB.Flush())
	r.restart()
	same(t, "the records", r.verify().Records, 100)
}

// waitingForRoom is onSmallDisk for a machine whose Sync waits for room, where the other's fails.
func waitingForRoom(t *testing.T) (*replica, *smallFS) {
	fs := &smallFS{FS: vfs.NewMem()}
	fs.free.Store(64 << 20)
	m, err := Open(Options{Dir: testDir, FS: fs, Version: testVersion, Stopping: t.Context().Done()})
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return &replica{t: t, fs: fs, Machine: m}, fs
}

func TestFlushAmidRemovalsLeavesRoomForThoseThatFollow(t *testing.T) {
	t.Parallel()
	r, fs := waitingForRoom(t)
	r.scatter(0, 200, origin+1)
	check(t, r.Sync())
	fs.free.Store(0)
	began := time.Now()
	r.sweepAll(1, origin+1)
	r.scatter(200, 80, ttl.Never)
	// That is above LogReserve, but less than the flush writes. So it has to wait until nothing has been removed for a while.
	fs.free.Store(400 << 10)
	check(t, r.Sync())
	if time.Since(began) < 2*time.Second {
		t.Errorf("the flush took the room after only %v", time.Since(began))
	}
}

func TestSyncThatHasWaitedForRoomDoesNotFlushLaterEntries(t *testing.T) {
	r, fs := waitingForRoom(t)
	fs.free.Store(0)
	r.scatter(0, 20, ttl.Never) // This is too little for Pebble to start a flush by itself.
	synced := make(chan error)
	go func() { synced <- r.Sync() }()
	for deadline := time.Now().Add(time.Minute); !r.Pressure().Blocked; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the flush was never blocked")
		}
	}
	r.scatter(20, 2, ttl.Never)
	fs.free.Store(64 << 20)
	check(t, <-synced)
	if unflushed := r.Pressure().Unflushed; unflushed < 16<<10 || unflushed > 64<<10 {
		t.Errorf("%d bytes are unflushed, want those of the last two records", unflushed)
	}
}

func TestWhatAViewHasKeptIsReclaimedAfterIt(t *testing.T) {
	r, _ := onSmallDisk(t)
	r.scatter(0, 200, origin+1)
	v, err := r.View()
	check(t, err)
	r.sweepAll(1, origin+1)
	hash := r.hash()
	check(t, r.Reclaim(t.Context(), 16))
	kept := r.usage().Reclaimable
	v.Release()
	check(t, r.Reclaim(t.Context(), 16))
	if left := r.usage().Reclaimable; kept < 200*16<<10 || left > kept/50 {
		t.Errorf("%d bytes were kept for the view, and %d after it", kept, left)
	}
	same(t, "the state", r.hash(), hash)
}

func TestCostOfACommand(t *testing.T) {
	const size = 100_000
	r := newestReplica(t)
	r.apply(origin, writeOf(putOp("ada", make([]byte, size), ttl.Never)))
	on := func(key string, condition *pb.Condition, change func(*pb.Operation)) *pb.Command {
		op := &pb.Operation{Collection: "c", Key: []byte(key), Condition: condition}
		change(op)
		return writeOf(op)
	}
	touch := func(op *pb.Operation) { op.Kind = &pb.Operation_Touch{Touch: &pb.Touch{}} }
	remove := func(op *pb.Operation) { op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{}} }
	cases := map[string]struct {
		command *pb.Command
		class   diskspace.Class
		// bodies is how many it writes without values in the feed, and with them.
		bodies [2]uint64
	}{
		"an overwrite":         {writeOf(putOp("ada", make([]byte, size), ttl.Never)), diskspace.NewData, [2]uint64{1, 3}},
		"a touch":              {on("ada", nil, touch), diskspace.Update, [2]uint64{1, 3}},
		"a delete":             {on("ada", nil, remove), diskspace.Removal, [2]uint64{0, 1}},
		"a delete that fails":  {on("ada", &pb.Condition{Revision: new(uint64(99))}, remove), diskspace.Update, [2]uint64{0, 1}},
		"a delete of nothing":  {on("bob", nil, remove), diskspace.Update, [2]uint64{0, 0}},
		"a sweep":              {sweepOf(1, ttl.Candidate{Key: []byte("ada")}), diskspace.Removal, [2]uint64{0, 1}},
		"a drop":               {dropOf("c"), diskspace.Removal, [2]uint64{0, 0}},
		"a drop of a stranger": {dropOf("d"), diskspace.Update, [2]uint64{0, 0}},
	}
	for i, feed := range []pb.Feed{pb.Feed_FEED_KEYS, pb.Feed_FEED_VALUES} {
		r.apply(origin, setOf(&pb.SetCollection{Name: "c", Feed: &feed}))
		r.read(func(v *state.View) {
			for name, c := range cases {
				if cost := (estimate.Estimator{View: v, ReadsRecords: true}).Cost(c.command); cost.Class != c.class || cost.State/size != c.bodies[i] {
					t.Errorf("with %v, %s costs %+v, want class %d and %d bodies", feed, name, cost, c.class, c.bodies[i])
				}
			}
		})
	}
}

func TestRangeDeletionIsReclaimedThoughNoGarbageWasCounted(t *testing.T) {
	r, _ := onSmallDisk(t)
	r.scatter(0, 100, ttl.Never)
	check(t, r.Sync())
	check(t, r.store.CompactPartitions(t.Context(), keys.All()))
	r.apply(origin, dropOf("c"))
	r.garbage = apply.Garbage{}
	check(t, r.Sync())
	// Pebble works out what a range deletion covers in the background.
	for deadline := time.Now().Add(time.Minute); r.usage().Reclaimable > 16<<10; time.Sleep(time.Millisecond) {
		if check(t, r.Reclaim(t.Context(), 2)); time.Now().After(deadline) {
			t.Fatalf("the usage is still %+v", r.usage())
		}
	}
}
