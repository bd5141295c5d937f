package fsm

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/sstable/block"

	"github.com/lapse/lapse/ttl"
)

func TestReclaimFreesTheDisk(t *testing.T) {
	for name, remove := range map[string]func(*replica){
		"expired": func(r *replica) { r.sweepAll(1, origin+1) },
		"dropped": func(r *replica) { r.apply(origin, dropOf("c")) },
		"expired before a restart": func(r *replica) {
			r.sweepAll(1, origin+1)
			r.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t)
			r.fill("k", 500, 8<<10, origin+1)
			r.restart()
			tables := func() int64 { return r.store.DB.Metrics().Total().TablesSize }
			full := tables()
			check(t, r.Reclaim(t.Context(), 2))
			same(t, "compactions without garbage", r.store.DB.Metrics().Compact.Count, 0)
			remove(r)
			check(t, r.Reclaim(t.Context(), 2))
			if left := tables(); left > full/50 {
				t.Errorf("%d of %d bytes are left", left, full)
			}
			r.hash()
		})
	}
}

func TestUsageChargesLargeRecordsToNoOtherPart(t *testing.T) {
	const size = 512 << 10
	r := newReplica(t)
	r.fill("k", 3, size, origin+1)
	r.restart()
	u, err := r.Usage()
	check(t, err)
	if u.Records < 2*size || u.Indexes+u.Replies+u.Reclaimable > size/2 {
		t.Errorf("three records of %d bytes give %+v", size, u)
	}
}

func TestStateIsWorthReclaimingOnlyOnceMuchHasGone(t *testing.T) {
	r := newReplica(t)
	const size = 64 << 10
	r.fill("early", 10, size, origin+1)
	r.fill("late", busyGarbageBytes/size, size, origin+2)
	r.sweepAll(1, origin+1)
	same(t, "wasteful after a few removals", r.WorthReclaiming(), false)
	r.sweepAll(1, origin+2)
	same(t, "wasteful after many", r.WorthReclaiming(), true)
	check(t, r.Reclaim(t.Context(), 2))
	same(t, "wasteful once reclaimed", r.WorthReclaiming(), false)
}

// expired returns a replica with n records swept and one yet to fall due, and
// the query that a sweeper would make next.
func expired(t tester, n int) (*replica, ttl.Query) {
	r := newReplica(t)
	r.fill("k", n, 0, origin+1)
	r.fill("next", 1, 0, origin+100)
	// This view keeps any compaction from taking the tombstones away.
	v, err := r.View()
	check(t, err)
	t.Cleanup(v.Release)
	mark := r.sweepAll(1, origin+1)
	check(t, r.Sync())
	return r, ttl.Query{Collection: 1, From: mark, Horizon: origin + 350, Now: origin + 100, Records: 512, Bytes: 1 << 20}
}

func TestFindingTheNextDueRecordSkipsTheTombstones(t *testing.T) {
	r, query := expired(t, 10_000)
	loaded := func() uint64 {
		for _, c := range r.store.DB.Metrics().CategoryStats {
			if c.Category == block.CategoryUnknown {
				return c.CategoryStats.BlockBytes
			}
		}
		return 0
	}
	cost := func(q ttl.Query) uint64 {
		before := loaded()
		head, err := r.Head(q)
		check(t, err)
		same(t, "the candidates", head.Candidates, []ttl.Candidate{{Key: []byte("next0000000"), Revision: 10_001}})
		return loaded() - before
	}
	fromMark := cost(query)
	query.From = ttl.Position{}
	if fromStart := cost(query); fromMark*10 >= fromStart {
		t.Errorf("it loads %d bytes from the mark, and %d through the tombstones", fromMark, fromStart)
	}
}

func BenchmarkHeadAfterExpiry(b *testing.B) {
	for _, n := range []int{1, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			r, query := expired(b, n)
			for b.Loop() {
				_, err := r.Head(query)
				check(b, err)
			}
		})
	}
}
