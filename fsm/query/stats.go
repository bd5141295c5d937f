package query

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const (
	// backlogBudget bounds the due entries that one census counts, beyond the
	// minBacklogEntries that every collection has to itself.
	backlogBudget     = 250_000
	minBacklogEntries = 100
)

// CollectionStats is a collection as a Census finds it.
type CollectionStats struct {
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

// StatsCollector describes collections again and again, at a cost that does not grow
// with their records. Unlike a Summary it reads no record, and so knows only
// what the tallies and the expiry index say. The zero value is ready for use.
type StatsCollector struct {
	mu sync.Mutex
	// floors has, by collection id, a slot before which the index is empty and
	// stays so in this epoch, since no entry is listed behind the clock. Reading
	// from there skips the deleted entries that an earlier census has passed.
	floors map[uint64]ttl.Time
	epoch  uint64
}

// Collect counts every collection of the latest state as it stands at now, oldest first.
func (c *StatsCollector) Collect(ctx context.Context, m ViewSource, now ttl.Time) ([]CollectionStats, error) {
	return c.collect(ctx, m, now, backlogBudget)
}

func (c *StatsCollector) collect(ctx context.Context, m ViewSource, now ttl.Time, budget uint64) ([]CollectionStats, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, err := m.View()
	if err != nil {
		return nil, err
	}
	defer v.Release()
	if v.Meta.ClockEpoch != c.epoch {
		c.epoch, c.floors = v.Meta.ClockEpoch, nil
	}
	counts, floors := make([]CollectionStats, 0, len(v.Catalog.ByID)), make(map[uint64]ttl.Time, len(v.Catalog.ByID))
	for _, id := range slices.Sorted(maps.Keys(v.Catalog.ByID)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		count, err := collectOne(v, v.Catalog.ByID[id], c.floors[id], max(now, v.Clock()), minBacklogEntries+budget)
		if err != nil {
			return nil, err
		}
		budget -= max(count.Backlog, minBacklogEntries) - minBacklogEntries
		counts, floors[id] = append(counts, count), min(count.BacklogSince, v.Clock())
	}
	c.floors = floors
	return counts, nil
}

func collectOne(v *state.View, c *pb.Collection, floor, now ttl.Time, atMost uint64) (CollectionStats, error) {
	stats, err := v.LoadStats(c.Name)
	if err != nil {
		return CollectionStats{}, err
	}
	count := CollectionStats{
		Settings: c, Records: stats.Records, Bytes: stats.Bytes, Held: stats.Held, Invalid: stats.Invalid, FeedBytes: state.FeedBytes(stats),
		BacklogSince: ttl.Never, Paced: state.SweepIsPaced(c), Cascades: stats.Cascades.GetEnd() - stats.Cascades.GetFirst(), Used: uint64(stats.Usage.GetBytes()),
	}
	err = storage.Walk(v.Snapshot, keys.Between(keys.Expiry(c.Id, floor, nil), keys.Expiry(c.Id, now+1, nil)), func(key, _ []byte) error {
		if count.Backlog == 0 {
			_, count.BacklogSince, _ = keys.ParseExpiry(key)
		}
		if count.Truncated = count.Backlog == atMost; count.Truncated {
			return storage.ErrStop
		}
		count.Backlog++
		return nil
	})
	return count, err
}

// ViewSource gives out the latest state. fsm.Machine implements it.
type ViewSource interface {
	View() (*state.View, error)
}
