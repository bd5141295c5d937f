package fsm

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestAViewOutlivesWritesAndInstalls(t *testing.T) {
	source, r := newReplica(t), newReplica(t)
	churn(source, 9)
	r.replay(source.log[:1])
	r.read(func(v *state.View) {
		r.replay(source.log[:5])
		check(t, r.Install(bytes.NewReader(source.export())))
		record, err := query.At(v, 0).Get("c", []byte("0"))
		check(t, err)
		same(t, "the revision in the old view", record.Revision, 1)
	})
	r.retiring.Wait()
	same(t, "the stores left", len(stores(r)), 1)
}

func TestCollectionsAreListedByNameAndById(t *testing.T) {
	r := newReplica(t)
	r.apply(origin, setOf(&pb.SetCollection{Name: "z"}), setOf(&pb.SetCollection{Name: "gone"}), dropOf("gone"), writeOf(putOp("k", nil, origin)))
	r.restart()
	same(t, "the ids", slices.Sorted(slices.Values(r.CollectionIDs())), []uint64{1, 3})
	head, err := r.Head(ttl.Query{Collection: 2})
	check(t, err)
	same(t, "the head of a dropped collection", head, ttl.Head{Dropped: true})
	r.read(func(v *state.View) {
		all, err := query.At(v, 0).Collections(t.Context())
		check(t, err)
		same(t, "the list", []any{len(all), all[0].Settings.Name, all[0].Backlog, all[1].Settings.Name}, []any{2, "c", uint64(1), "z"})
	})
}

func TestAwaitEndsWithTheEntryItsContextOrTheMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		await := func(ctx context.Context, index uint64) chan error {
			done := make(chan error, 1)
			go func() {
				v, err := r.Await(ctx, index)
				if err == nil {
					v.Release()
				}
				done <- err
			}()
			return done
		}
		ctx, cancel := context.WithCancel(t.Context())
		second, cancelled, closed := await(t.Context(), 2), await(ctx, 9), await(t.Context(), 9)
		check(t, r.Skip(1))
		synctest.Wait()
		same(t, "early answers", len(second)+len(cancelled)+len(closed), 0)
		check(t, r.Skip(3))
		check(t, <-second)
		cancel()
		wantError(t, <-cancelled, "canceled")
		check(t, r.Close())
		wantError(t, <-closed, "stopping")
	})
}

func TestPinsAreFewAndBrief(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		for range maxPins + 1 {
			r.apply(origin, &pb.Command{Kind: &pb.Command_Pin{Pin: &pb.Pin{}}})
		}
		_, err := r.Pinned(1)
		same(t, "the oldest is gone", errcode.Is(err, errcode.Unavailable), true)
		v, err := r.Pinned(2)
		check(t, err)
		defer v.Release()
		same(t, "the index", v.Index(), 2)
		time.Sleep(usedPinTime)
		synctest.Wait()
		_, err = r.Pinned(2)
		same(t, "one that has been used is gone soon", errcode.Is(err, errcode.Unavailable), true)
		time.Sleep(pinTime)
		synctest.Wait()
		_, err = r.Pinned(maxPins + 1)
		same(t, "the newest has expired", errcode.Is(err, errcode.Unavailable), true)
	})
}

// A member that replays a Pin from its log is never asked for that view.
func TestEraseFilesDoesNotWaitOutAPinThatNobodyUses(t *testing.T) {
	t.Parallel()
	r := newestReplica(t)
	r.apply(origin, writeOf(putOp("a", nil, ttl.Never)), &pb.Command{Kind: &pb.Command_Pin{Pin: &pb.Pin{}}})
	r.apply(origin, writeOf(putOp("a", nil, ttl.Never)))
	ctx, cancel := context.WithTimeout(t.Context(), pinTime*2/3)
	defer cancel()
	check(t, r.EraseFiles(ctx, func(bool) {}))
}

func TestASubscriberIsWokenAndHoldsUpNobody(t *testing.T) {
	source, r := newReplica(t), newReplica(t)
	churn(source, 5)
	grown, cancel := r.Subscribe("c")
	defer cancel()
	other, cancelOther := r.Subscribe("other")
	r.replay(source.log[:3])
	same(t, "signals after writes", [2]int{len(grown), len(other)}, [2]int{1, 0})
	<-grown
	cancelOther()
	check(t, r.Install(bytes.NewReader(source.export())))
	same(t, "signals after an install", [2]int{len(grown), len(other)}, [2]int{1, 0})
}

func TestTheSweeperIsToldTheEarliestSlotOnceItCanBeRead(t *testing.T) {
	r := &replica{t: t}
	var told Applied
	var err error
	r.Machine, err = Open(Options{Dir: testDir, FS: vfs.NewMem(), OnApplied: func(a Applied) {
		if told = a; a.Index > 0 {
			same(t, "the entry that can be read", r.Applied(), a.Index)
		}
	}})
	check(t, err)
	r.apply(origin, writeOf(putOp("a", nil, origin+9), putOp("b", nil, origin+5), putOp("c", nil, ttl.Never)))
	same(t, "what was told", told, Applied{1, testTerm, ttl.Stamp{Time: origin}, map[uint64]ttl.Time{1: origin + 5}, nil, true, false, false})
	check(t, r.Close())
}
