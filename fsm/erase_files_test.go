package fsm

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/markers"
	"github.com/lapse/lapse/ttl"
)

// planted is a replica that knows which markers it has stored, and which of them it has since removed.
type planted struct {
	*replica
	random *rand.Rand
	// bodies has the marker in the body of each live record, by its key, which is a marker too.
	bodies map[string]string
	gone   []string
}

func plant(r *replica, seed uint64) *planted {
	p := &planted{replica: r, random: rand.New(rand.NewPCG(seed, 0)), bodies: map[string]string{}}
	p.create()
	return p
}

func (p *planted) create() {
	p.apply(origin, setOf(&pb.SetCollection{Name: "c", Feed: new(pb.Feed_FEED_OFF)}),
		&pb.Command{Kind: &pb.Command_CreateIndex{CreateIndex: &pb.CreateIndex{Collection: "c", Index: &pb.IndexDefinition{Name: "v", Fields: []string{"v"}}}}})
}

func (p *planted) put(key string) {
	if old, ok := p.bodies[key]; ok {
		p.gone = append(p.gone, old)
	}
	p.bodies[key] = markers.New()
	doc, err := document.FromJSON(fmt.Appendf(nil, `{"v": %q, "pad": %q}`, p.bodies[key], strings.Repeat(p.bodies[key], 10)))
	check(p.t, err)
	op := putOp(key, doc, origin+ttl.Time(1000+p.random.IntN(1000)))
	op.GetPut().Document = true
	p.apply(origin, writeOf(op))
}

func (p *planted) remove(key string) {
	p.gone = append(p.gone, key, p.bodies[key])
	delete(p.bodies, key)
	p.apply(origin, writeOf(&pb.Operation{Collection: "c", Key: []byte(key), Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}}))
}

// churn writes, overwrites and deletes records. In between it flushes and compacts, at times under a view, which
// leaves removed data in every kind of table.
func (p *planted) churn(steps int) {
	var views []*state.View
	for range steps {
		live := slices.Sorted(maps.Keys(p.bodies))
		switch choice := p.random.IntN(100); {
		case choice < 40 || len(live) == 0:
			p.put(markers.New())
		case choice < 55:
			p.put(live[p.random.IntN(len(live))])
		case choice < 70:
			p.remove(live[p.random.IntN(len(live))])
		case choice < 80:
			p.remove(live[p.random.IntN(2)*(len(live)-1)]) // The first or the last key bounds a table.
		case choice < 89:
			check(p.t, p.Sync())
		case choice < 95:
			check(p.t, p.store.CompactSpans(context.Background(), []keys.Span{keys.All()}, 0))
		case choice < 99:
			v, err := p.View()
			check(p.t, err)
			views = append(views, v)
		default:
			for key, body := range p.bodies {
				p.gone = append(p.gone, key, body)
			}
			clear(p.bodies)
			p.apply(origin, dropOf("c"))
			p.create()
		}
	}
	for _, v := range views {
		v.Release()
	}
}

func (p *planted) erase() {
	p.t.Helper()
	hash := p.hash()
	check(p.t, p.EraseFiles(context.Background(), func(bool) {}))
	same(p.t, "the state", p.hash(), hash)
}

// leftOn returns the removed markers that a disk still has. It fails unless it finds every live one there.
func (p *planted) leftOn(disk vfs.FS) (left []string) {
	p.t.Helper()
	found, err := markers.Search(disk, testDir)
	check(p.t, err)
	for key, body := range p.bodies {
		if !found.In(key, ".sst") || !found.In(body, ".sst") {
			p.t.Fatalf("the search did not find the live record %s", key)
		}
	}
	for _, marker := range p.gone {
		if found[marker] != nil {
			left = append(left, fmt.Sprint(marker, found[marker]))
		}
	}
	return left
}

func (p *planted) requireErased(disk vfs.FS) {
	p.t.Helper()
	if left := p.leftOn(disk); len(left) > 0 {
		p.t.Fatalf("%d of %d removed markers are left, such as %s", len(left), len(p.gone), left[0])
	}
}

func TestEraseFilesLeavesNothingThatWasRemoved(t *testing.T) {
	t.Parallel()
	hadSomethingToErase := 0
	for seed := range uint64(16) {
		disk := vfs.NewCrashableMem()
		var files vfs.FS = disk
		if small := (&smallFS{FS: disk}); seed%2 == 1 {
			small.free.Store(64 << 20)
			files = small
		}
		// Compactions may go on, so the search reads a copy of the disk. The first lacks nothing.
		const whole, afterPowerLoss = 2, 0
		p := plant(openReplica(t, files), seed)
		for range 2 {
			p.churn(60)
			check(t, p.Sync())
			hadSomethingToErase += min(len(p.leftOn(powerLoss(disk, whole))), 1)
			p.erase()
			p.requireErased(powerLoss(disk, whole))
			p.requireErased(powerLoss(disk, afterPowerLoss))
		}
	}
	if hadSomethingToErase < 24 {
		t.Errorf("only %d of 32 rounds left removed data on the disk by themselves", hadSomethingToErase)
	}
}

func TestEraseFilesRewritesNoTableTwice(t *testing.T) {
	p := plant(newestReplica(t), 1)
	p.churn(100)
	p.erase()
	before := p.store.DB.Metrics().Total().TableBytesCompacted
	p.erase()
	same(t, "the bytes that have been compacted", p.store.DB.Metrics().Total().TableBytesCompacted, before)
}

func TestEraseFilesWaitsForAnOlderViewAndNotForANewerOne(t *testing.T) {
	p := plant(newestReplica(t), 1)
	key := markers.New()
	p.put(key)
	older, err := p.View()
	check(t, err)
	p.remove(key)
	var newer *state.View
	check(t, p.EraseFiles(t.Context(), func(waiting bool) {
		if waiting && newer == nil {
			if r, err := state.LoadRecord(older.Snapshot, 1, []byte(key)); r == nil {
				t.Errorf("the older view has lost its record: %v", err)
			}
			newer, _ = p.View()
			older.Release()
		}
	}))
	if newer == nil {
		t.Fatal("it did not wait for the older view")
	}
	p.requireErased(p.fs)
	newer.Release()
}

// The power fails before each of the changes that a pass makes to the disk.
func TestCrashDuringEraseFilesLosesNothingAndTheNextPassFinishes(t *testing.T) {
	t.Parallel()
	disk := vfs.NewCrashableMem()
	var mu sync.Mutex
	var crashed []*vfs.MemFS
	recording := false
	p := plant(openReplica(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if recording && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileWrite {
			crashed = append(crashed, powerLoss(disk, uint64(len(crashed))))
		}
		return nil
	}))), 3)
	record := func(on bool) {
		mu.Lock()
		defer mu.Unlock()
		recording = on
	}
	p.churn(80)
	hash := p.hash()
	record(true)
	p.erase()
	if record(false); len(crashed) < 20 {
		t.Fatalf("a pass made only %d changes", len(crashed))
	}
	for i, image := range crashed {
		after := &planted{replica: openReplica(t, image), bodies: p.bodies, gone: p.gone}
		after.replay(p.log)
		same(t, fmt.Sprint("the state after crash ", i), after.hash(), hash)
		after.erase()
		after.requireErased(image)
	}
}

func TestEraseFilesOnAFullDiskSaysSoAndFinishesOnceThereIsRoom(t *testing.T) {
	r, disk := onSmallDisk(t)
	p := plant(r, 1)
	key := markers.New()
	p.put(key)
	p.erase()
	p.remove(key)
	p.fill("unflushed", 30, 16<<10, ttl.Never)
	disk.free.Store(0)
	if err := p.EraseFiles(t.Context(), func(bool) {}); !diskspace.IsFull(err) || p.Err() != nil {
		t.Fatalf("on a full disk the pass ended with %v, and the machine with %v", err, p.Err())
	}
	// A nearly full disk, which takes no new data, has enough room.
	disk.free.Store(smallPlan.UpdateReserve)
	check(t, r.store.DB.Flush())
	p.erase()
	p.requireErased(disk)
}

func TestEraseFilesWaitsUntilAReplacedStateIsGone(t *testing.T) {
	p := plant(newestReplica(t), 1)
	key := markers.New()
	p.put(key)
	follower := p.successor()
	reader, err := follower.View()
	check(t, err)
	p.remove(key)
	check(t, follower.Install(bytes.NewReader(p.export())))
	wantError(t, follower.EraseFiles(t.Context(), func(bool) {}), ErrOtherState.Error())
	reader.Release()
	follower.retiring.Wait()
	check(t, follower.EraseFiles(t.Context(), func(bool) {}))
	p.requireErased(follower.fs)
}
