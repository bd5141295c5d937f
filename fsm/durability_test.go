package fsm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// churn logs entries that write, renew and sweep, and returns the hash of each
// state, the empty one first.
func churn(r *replica, entries int) []string {
	hashes := []string{r.hash()}
	for i := range ttl.Time(entries) {
		write := writeOf(putOp(fmt.Sprint(i), []byte("body"), origin+i+2), putOp("hot", nil, origin+i+5))
		write.RequestId = &pb.RequestId{Id: fmt.Appendf(nil, "request-%d", i), IssuedAt: int64(origin)}
		head, err := r.Head(ttl.Query{Collection: 1, Horizon: ttl.Never, Now: origin + i, Records: 9, Bytes: 99})
		check(r.t, err)
		r.apply(origin+i, write, sweepOf(1, head.Candidates...))
		hashes = append(hashes, r.hash())
	}
	return hashes
}

// outage is a disk after a power loss, and the last entry that it must hold.
type outage struct {
	disk    *vfs.MemFS
	durable uint64
}

// outages notes what a power loss would leave before each write to a disk.
type outages struct {
	disk *vfs.MemFS

	mu      sync.Mutex
	on      bool
	durable uint64
	noted   []outage
}

func (o *outages) fs() vfs.FS {
	return errorfs.Wrap(lockedLinks{o.disk, &o.mu}, errorfs.InjectorFunc(func(op errorfs.Op) error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.on && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			o.note()
		}
		return nil
	}))
}

// lockedLinks holds a mutex during Link. MemFS.Link takes its read lock twice, so it deadlocks with a CrashClone that
// begins in between.
type lockedLinks struct {
	vfs.FS
	mu *sync.Mutex
}

func (fs lockedLinks) Link(oldName, newName string) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.FS.Link(oldName, newName)
}

func (o *outages) note() {
	o.noted = append(o.noted, outage{powerLoss(o.disk, uint64(len(o.noted))), o.durable})
}

func (o *outages) promise(durable uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.on, o.durable = true, durable
	o.note()
}

// recover starts from each outage, and returns the entries that they came back at.
func (o *outages) recover(t *testing.T, log [][]byte, hashes []string) map[uint64]bool {
	o.mu.Lock()
	o.on = false
	o.mu.Unlock()
	seen := map[uint64]bool{}
	for i, outage := range o.noted {
		r := openReplica(t, outage.disk)
		index := r.Applied()
		if seen[index] = true; index < outage.durable || r.hash() != hashes[index] {
			t.Fatalf("outage %d: at entry %d, with %d promised; whole: %v", i, index, outage.durable, r.hash() == hashes[index])
		}
		if r.replay(log); r.hash() != hashes[len(log)] {
			t.Fatalf("outage %d: replaying from entry %d gave another state", i, index)
		}
		same(t, "the stores left", len(stores(r)), 1)
		check(t, r.Close())
	}
	return seen
}

func stores(r *replica) (dirs []string) {
	names, err := r.fs.List(testDir)
	check(r.t, err)
	for _, name := range names {
		if strings.HasPrefix(name, storage.StorePrefix) {
			dirs = append(dirs, name)
		}
	}
	return dirs
}

func TestPowerLossLeavesAnEntryNoOlderThanTheLastSync(t *testing.T) {
	source := newReplica(t)
	hashes := churn(source, 12)
	o := &outages{disk: vfs.NewCrashableMem()}
	o.promise(0)
	r := openReplica(t, o.fs())
	for _, index := range []uint64{4, 9} {
		r.replay(source.log[:index])
		check(t, r.Sync())
		o.promise(index)
	}
	r.replay(source.log)
	o.promise(9)
	same(t, "the entries recovered", o.recover(t, source.log, hashes), map[uint64]bool{0: true, 4: true, 9: true})
}

func TestPowerLossDuringInstallLeavesTheOldStateOrTheNew(t *testing.T) {
	source := newReplica(t)
	hashes := churn(source, 12)
	o := &outages{disk: vfs.NewCrashableMem()}
	r := openReplica(t, o.fs())
	r.replay(source.log[:4])
	check(t, r.Sync())
	o.promise(4)
	check(t, r.Install(bytes.NewReader(source.export())))
	o.promise(12)
	r.retiring.Wait()
	same(t, "the entries recovered", o.recover(t, source.log, hashes), map[uint64]bool{4: true, 12: true})
}

// The marker is an empty file, which a careless copy leaves out.
func TestAStoreIsNotDiscardedForWantOfItsMarker(t *testing.T) {
	r := newReplica(t)
	churn(r, 3)
	check(t, r.Close())
	names, err := r.fs.List(testDir)
	check(t, err)
	for _, name := range names {
		if !strings.HasPrefix(name, storage.StorePrefix) {
			check(t, r.fs.Remove(r.fs.PathJoin(testDir, name)))
		}
	}
	_, err = Open(Options{Dir: testDir, FS: r.fs})
	wantError(t, err, "marker file")
	same(t, "the stores left", len(stores(r)), 1)
}

// failingTables opens a replica whose tables fail one kind of operation on demand.
func failingTables(t *testing.T, kind errorfs.OpKind) (*replica, *errorfs.Toggle) {
	failing := &errorfs.Toggle{Injector: errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, ".sst") {
			return errorfs.ErrInjected
		}
		return nil
	})}
	return openReplica(t, errorfs.Wrap(vfs.NewMem(), failing)), failing
}

func wantStopped(t *testing.T, r *replica, text string) {
	t.Helper()
	wantError(t, r.Err(), text)
	<-r.Failed()
	index := r.Applied()
	_, err := r.try(r.entry(origin, writeOf(putOp("after", nil, ttl.Never))))
	wantError(t, err, text)
	wantError(t, r.Skip(index+9), text)
	same(t, "the last entry applied", r.Applied(), index)
}

func TestAFailedFlushStopsTheMachine(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileSyncData} {
		r, failing := failingTables(t, kind)
		hashes := churn(r, 3)
		failing.On()
		wantError(t, r.Sync(), "injected error")
		wantStopped(t, r, "injected error")
		wantError(t, r.Close(), "injected error")

		failing.Off()
		r.open()
		r.replay(r.log[:3])
		same(t, "whole once the disk is mended", r.hash() == hashes[3], true)
	}
}

func TestAFailedReadIsNotTakenForAbsence(t *testing.T) {
	r, failing := failingTables(t, errorfs.OpFileReadAt)
	r.fill("k", 100, 1<<10, ttl.Never) // More than the blocks that a start reads.
	r.restart()
	failing.On()
	r.read(func(v *state.View) {
		_, err := query.At(v, 0).Get("c", []byte("k0000050"))
		wantError(t, err, "injected error")
		_, err = query.At(v, 0).Scan(context.Background(), query.Scan{Selection: query.Selection{Collection: "c"}})
		wantError(t, err, "injected error")
		wantError(t, v.Export(io.Discard), "injected error")
	})
	_, err := r.try(r.entry(origin, writeOf(putOp("k0000050", nil, ttl.Never))))
	wantError(t, err, "injected error")
	failing.Off()
	wantStopped(t, r, "injected error")
}

func TestAnInstallThatCannotWriteGivesUp(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite} {
		source := newReplica(t)
		source.fill("k", 100, 1<<10, ttl.Never)
		r, failing := failingTables(t, kind)
		failing.On()
		wantError(t, r.Install(bytes.NewReader(source.export())), "injected error")
		same(t, "the stores left", len(stores(r)), 1)
		same(t, "the applied index", r.Applied(), 0)
	}
}
