package node

import (
	"maps"
	"slices"
	"sync"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/ttl"
)

// LagBounds are the upper bounds of the buckets of Lags, in milliseconds.
var LagBounds = [...]int64{1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000, 3_600_000}

// Lags is a histogram of the times from deadline to removal.
type Lags struct {
	// Buckets are not cumulative. The last is for what is beyond every bound.
	Buckets   [len(LagBounds) + 1]uint64
	SumMillis float64
}

// Removed counts a collection's records.
type Removed struct{ Expired, Cascaded uint64 }

// Removals is what this member has removed as the leader, since it started.
// Only entries of its own terms count. So no two members count one removal,
// and a log that is replayed, or caught up with, adds no false lag.
type Removals struct {
	// ByCollection is by id, and may include dropped ones.
	ByCollection map[uint64]Removed
	// Paced is of the collections that were paused or had a sweep rate, and Prompt of the others.
	Prompt, Paced Lags
}

type removals struct {
	mu sync.Mutex
	Removals
}

// add counts those of one entry, which has applied at now.
func (r *removals) add(entry []fsm.Removal, now ttl.Time, index ttl.Index) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ByCollection == nil || len(r.ByCollection) > 2*limit.Collections {
		r.keepOnly(index.CollectionIDs())
	}
	for len(entry) > 0 {
		id := entry[0].Collection
		removed := r.ByCollection[id]
		for ; len(entry) > 0 && entry[0].Collection == id; entry = entry[1:] {
			r.count(entry[0], now, &removed)
		}
		r.ByCollection[id] = removed
	}
}

func (r *removals) count(removal fsm.Removal, now ttl.Time, removed *Removed) {
	if removal.Cascade {
		removed.Cascaded++
		return
	}
	removed.Expired++
	lags, lag := &r.Prompt, int64(max(now-removal.Since, 0))
	if removal.Paced {
		lags = &r.Paced
	}
	bucket, _ := slices.BinarySearch(LagBounds[:], lag)
	lags.Buckets[bucket]++
	lags.SumMillis += float64(lag)
}

func (r *removals) keepOnly(ids []uint64) {
	kept := map[uint64]Removed{}
	for _, id := range ids {
		if removed, ok := r.ByCollection[id]; ok {
			kept[id] = removed
		}
	}
	r.ByCollection = kept
}

func (r *removals) read() Removals {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Removals{ByCollection: maps.Clone(r.ByCollection), Prompt: r.Prompt, Paced: r.Paced}
}
