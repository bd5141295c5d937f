package storage

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/keys"
)

// queue is a store whose keys are numbers, and the set of those that are live.
type queue struct {
	t     *testing.T
	store *Store
	live  map[string]bool
}

func newQueue(t *testing.T) *queue {
	dir, store, err := OpenDirectory(Options{Path: "state", FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = store.Close(), dir.Close() })
	return &queue{t, store, map[string]bool{}}
}

func numbered(n int) []byte { return fmt.Appendf(nil, "r%08d", n) }

// write sets the keys with some numbers to a value, or deletes them if that is nil.
func (q *queue) write(from, to int, value []byte) {
	b := &Batch{Batch: q.store.DB.NewBatch()}
	for n := from; n < to; n++ {
		if b.PutBytes(numbered(n), value); value == nil {
			delete(q.live, string(numbered(n)))
		} else {
			q.live[string(numbered(n))] = true
		}
	}
	if err := q.store.Commit(b); err != nil {
		q.t.Fatal(err)
	}
}

func firstKey(t *testing.T, r pebble.Reader, span keys.Span) (first string) {
	if err := Walk(r, span, func(key, _ []byte) error {
		first = string(key)
		return ErrStop
	}); err != nil {
		t.Fatal(err)
	}
	return first
}

func TestAWalkSkipsTheDeletedHeadOfAQueue(t *testing.T) {
	q, span := newQueue(t), keys.Between(numbered(0), numbered(1_000_000))
	q.write(0, 10_000, []byte("job"))
	for taken := 100; taken < 10_000; taken += 100 {
		q.write(taken-100, taken, nil)
		s := q.store.NewSnapshot()
		q.write(10_000+taken, 10_001+taken, []byte("job"))
		from := string(s.skipDeleted(span.Start))
		if first := firstKey(t, s, span); first != string(numbered(taken)) || taken > 200 && from != string(numbered(taken-100)) {
			t.Fatalf("with %d taken, a walk from %s finds %s", taken, from, first)
		}
		_ = s.Close()
	}
}

func TestNoWalkSkipsALiveKey(t *testing.T) {
	type view struct {
		*Snapshot
		live []string
	}
	for seed := range uint64(20) {
		q, random := newQueue(t), rand.New(rand.NewPCG(seed, 0))
		var views []view
		for range 300 {
			switch from := random.IntN(600); random.IntN(6) {
			case 0:
				q.write(0, from, nil)
			case 1:
				q.write(from, from+1, []byte("job"))
			case 2:
				// This is a run of ascending writes that is longer than a head keeps.
				for n := from; n < from+random.IntN(2*maxWrites); n++ {
					q.write(n, n+1, []byte("job"))
				}
			case 3:
				views = append(views, view{q.store.NewSnapshot(), slices.Sorted(maps.Keys(q.live))})
			}
			for _, v := range views[max(0, len(views)-3):] {
				span, want := keys.Between(numbered(random.IntN(2)*random.IntN(2*maxHeads)), numbered(random.IntN(1000))), ""
				if i := slices.IndexFunc(v.live, func(key string) bool { return span.Contains([]byte(key)) }); i >= 0 {
					want = v.live[i]
				}
				if random.IntN(3) > 0 {
					continue
				}
				if got := firstKey(t, v.Snapshot, span); got != want {
					t.Fatalf("seed %d: the first key from %s to %s is %q, want %q", seed, span.Start, span.End, got, want)
				}
			}
		}
		for _, v := range views {
			_ = v.Close()
		}
	}
}
