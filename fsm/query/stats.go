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
	// backlogBudget is the most due entries that one call of Collect counts in all, beyond the minBacklogEntries
	// that it counts for each collection.
	backlogBudget     = 250_000
	minBacklogEntries = 100
)

// CollectionStats is what a StatsCollector reports of one collection.
type CollectionStats struct {
	Settings *pb.Collection
	// These count the stored records, due or not.
	Records, Bytes, Held, Invalid uint64
	FeedBytes                     uint64
	// Used is what counts towards the maximum size; 0 if there is none.
	Used uint64
	// Backlog counts the records that the expiry index lists as due. If Truncated is set, there may be more.
	Backlog   uint64
	Truncated bool
	// BacklogSince is when the first of those entries fell due, or ttl.Never if there is none.
	BacklogSince ttl.Time
	// Paced is set if the collection is paused or has a sweep rate.
	Paced bool
	// Cascades counts the removed parents whose children in this collection are still to be removed.
	Cascades uint64
}

// StatsCollector gathers the statistics of all collections for monitoring, at a cost that does not grow with their
// records. Unlike Reader.Collection it reads no record, so it reports only what the stored statistics and the
// expiry index say. The one exception to that cost is that it steps over every due early entry that comes before
// the first due record in the expiry index. The zero value is ready for use.
type StatsCollector struct {
	mu sync.Mutex
	// floors has, by collection id, a slot before which the expiry index lists no deadline. A floor stays valid until
	// the clock is lowered, because no entry is added at a slot earlier than the clock. Reading from the floor skips
	// the tombstones that an earlier call has passed.
	floors map[uint64]ttl.Time
	epoch  uint64
}

// Collect returns the statistics of every collection in the latest state at the time now, oldest collection first.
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
	var early uint64
	err = storage.Walk(v.Snapshot, keys.Between(keys.Expiry(c.Id, floor, nil), keys.Expiry(c.Id, now+1, nil)), func(key, value []byte) error {
		// atMost applies only once a due record has been found. If the walk stopped among early entries before that,
		// the floor would move past due records, and later calls would miss them.
		if count.Truncated = count.Backlog > 0 && count.Backlog+early >= atMost; count.Truncated {
			return storage.ErrStop
		}
		if keys.IsEarlyExpiry(value) {
			early++
			return nil
		}
		if count.Backlog == 0 {
			_, count.BacklogSince, _ = keys.ParseExpiry(key)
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
