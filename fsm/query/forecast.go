package query

import (
	"context"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/ttl"
)

const (
	// forecastBuckets is the number of equal intervals in a Forecast.
	forecastBuckets = 60
	// forecastEntries is the most entries of the expiry index that one Forecast counts.
	forecastEntries = 2_000_000
)

// forecastSpans are the lengths of time that Forecast chooses from. The longest reaches the latest possible
// deadline.
var forecastSpans = func() []ttl.Time {
	const minute, hour, day = 60e3, 3600e3, 86400e3
	return []ttl.Time{minute, 10 * minute, hour, 6 * hour, day, 7 * day, 30 * day, 360 * day, 1200 * day, 4200 * day, 42_000 * day, 3_000_000 * day}
}()

// Forecast is a histogram of the deadlines to come. It is made from the expiry index, so it ignores the deadlines
// of parents, and is out of date during a rebuild.
type Forecast struct {
	// BucketMillis is the length of each bucket, in milliseconds. The first bucket starts just after the Reader's
	// time.
	BucketMillis ttl.Time
	// Counts has the number of deadlines in each bucket. If there were too many to count, Truncated is set, later
	// buckets are left out, and the last count is incomplete.
	Counts    []uint64
	Truncated bool
}

// Forecast counts a collection's deadlines over the next millis milliseconds. If millis is 0, it chooses a round
// length of time that includes the last deadline.
func (r *Reader) Forecast(ctx context.Context, collection string, millis ttl.Time) (Forecast, error) {
	return r.forecast(ctx, collection, millis, forecastEntries)
}

func (r *Reader) forecast(ctx context.Context, collection string, millis ttl.Time, budget int) (f Forecast, err error) {
	c := r.catalog.ByName[collection]
	if c == nil {
		return f, state.CollectionNotFound(collection)
	}
	if longest := forecastSpans[len(forecastSpans)-1]; millis < 0 || millis > longest {
		return f, invalid("a forecast covers up to %d ms, not %d", longest, millis)
	}
	first := keys.Expiry(c.Id, r.now+1, nil)
	if millis == 0 {
		if millis, err = r.spanOfDeadlines(keys.Between(first, keys.Expiry(c.Id+1, 0, nil))); err != nil {
			return f, err
		}
	}
	f.BucketMillis, f.Counts = (millis+forecastBuckets-1)/forecastBuckets, make([]uint64, forecastBuckets)
	err = storage.Walk(r.view.Snapshot, keys.Between(first, keys.Expiry(c.Id, r.now+1+forecastBuckets*f.BucketMillis, nil)), func(key, value []byte) error {
		if keys.IsEarlyExpiry(value) {
			return ctx.Err()
		}
		_, slot, _ := keys.ParseExpiry(key)
		bucket := (slot - r.now - 1) / f.BucketMillis
		if f.Truncated = budget == 0; f.Truncated {
			f.Counts = f.Counts[:bucket+1]
			return storage.ErrStop
		}
		f.Counts[bucket]++
		budget--
		return ctx.Err()
	})
	return f, err
}

func (r *Reader) spanOfDeadlines(entries keys.Span) (millis ttl.Time, err error) {
	millis = forecastSpans[0]
	err = storage.WalkBack(r.view.Snapshot, entries, func(key, _ []byte) error {
		_, last, _ := keys.ParseExpiry(key)
		for _, millis = range forecastSpans {
			if last <= r.now+millis {
				break
			}
		}
		return storage.ErrStop
	})
	return millis, err
}
