package fsm

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const (
	// censusEntries bounds the due entries that one census counts, beyond the
	// leastEntries that every collection has to itself.
	censusEntries = 250_000
	leastEntries  = 100
)

// Count is a collection as a Census finds it.
type Count struct {
	Settings *pb.Collection
	// These are of stored records, due or not.
	Records, Bytes, Held, Invalid uint64
	FeedBytes                     uint64
	// Used is what counts towards the maximum size; 0 if there is none.
	Used uint64
	// Backlog is the due entries of the expiry index; if Truncated, there are more.
	Backlog   uint64
	Truncated bool
	// BacklogSince is when the first of them fell due, or ttl.Never.
	BacklogSince ttl.Time
	// Paced is set if it is paused or has a sweep rate.
	Paced bool
	// Cascades is the removed parents whose children here are still to be removed.
	Cascades uint64
}

// Census describes collections again and again, at a cost that does not grow
// with their records. Unlike a Summary it reads no record, and so knows only
// what the tallies and the expiry index say. The zero value is ready for use.
type Census struct {
	mu sync.Mutex
	// floors has, by collection id, a slot before which the index is empty and
	// stays so in this epoch, since no entry is listed behind the clock. Reading
	// from there skips the deleted entries that an earlier census has passed.
	floors map[uint64]ttl.Time
	epoch  uint64
}

// Take counts every collection of the latest state as it stands at now, oldest first.
func (c *Census) Take(ctx context.Context, m *Machine, now ttl.Time) ([]Count, error) {
	return c.take(ctx, m, now, censusEntries)
}

func (c *Census) take(ctx context.Context, m *Machine, now ttl.Time, budget uint64) ([]Count, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, err := m.View()
	if err != nil {
		return nil, err
	}
	defer v.Release()
	if v.meta.ClockEpoch != c.epoch {
		c.epoch, c.floors = v.meta.ClockEpoch, nil
	}
	counts, floors := make([]Count, 0, len(v.catalog.byID)), make(map[uint64]ttl.Time, len(v.catalog.byID))
	for _, id := range slices.Sorted(maps.Keys(v.catalog.byID)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		count, err := v.count(v.catalog.byID[id], c.floors[id], max(now, v.Clock()), leastEntries+budget)
		if err != nil {
			return nil, err
		}
		budget -= max(count.Backlog, leastEntries) - leastEntries
		counts, floors[id] = append(counts, count), min(count.BacklogSince, v.Clock())
	}
	c.floors = floors
	return counts, nil
}

func (v *View) count(c *pb.Collection, floor, now ttl.Time, most uint64) (Count, error) {
	tally, err := loadTally(v.snapshot, v.meta, c.Name)
	if err != nil {
		return Count{}, err
	}
	count := Count{
		Settings: c, Records: tally.Records, Bytes: tally.Bytes, Held: tally.Held, Invalid: tally.Invalid, FeedBytes: feedBytes(tally),
		BacklogSince: ttl.Never, Paced: paced(c), Cascades: tally.Cascades.GetEnd() - tally.Cascades.GetFirst(), Used: uint64(tally.Usage.GetBytes()),
	}
	err = walk(v.snapshot, span{expiryKey(c.Id, floor, nil), expiryKey(c.Id, now+1, nil)}, func(key, _ []byte) error {
		if count.Backlog == 0 {
			_, count.BacklogSince, _ = parseExpiryKey(key)
		}
		if count.Truncated = count.Backlog == most; count.Truncated {
			return errEnough
		}
		count.Backlog++
		return nil
	})
	return count, err
}
