package query

import (
	"fmt"
	"testing"
	"time"

	"github.com/lapse/lapse/ttl"
)

func TestForecastOfAllDeadlinesLeavesNoneOut(t *testing.T) {
	r := newReplica(t)
	const year = 365 * 86400e3
	for i, deadline := range []ttl.Time{origin + year, origin + 7*year, origin + 100*year, ttl.At(time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC))} {
		r.fill(fmt.Sprint(i), 1, 0, deadline)
		view, err := r.View()
		check(t, err)
		f, err := At(view, origin).Forecast(t.Context(), "c", 0)
		view.Release()
		check(t, err)
		var total uint64
		for _, count := range f.Counts {
			total += count
		}
		same(t, "the deadlines counted", total, uint64(i+1))
	}
}

func TestForecastCountsEachDeadlineInItsBucket(t *testing.T) {
	r := newReplica(t)
	for prefix, at := range map[string]ttl.Time{"due": 10, "first": 11, "edge": 1010, "second": 1011, "last": 60_010, "beyond": 60_011} {
		r.fill(prefix, 2, 0, origin+at)
	}
	view, err := r.View()
	check(t, err)
	defer view.Release()
	forecast := func(millis ttl.Time, budget int) Forecast {
		f, err := At(view, origin+10).forecast(t.Context(), "c", millis, budget)
		check(t, err)
		return f
	}

	counts := make([]uint64, forecastBuckets)
	counts[0], counts[1], counts[59] = 4, 2, 2
	same(t, "a minute", forecast(60_000, 8), Forecast{BucketMillis: 1000, Counts: counts})
	same(t, "too many", forecast(60_000, 5), Forecast{BucketMillis: 1000, Counts: []uint64{4, 1}, Truncated: true})
	counts = make([]uint64, forecastBuckets)
	counts[0], counts[5], counts[6] = 6, 2, 2
	same(t, "up to the last", forecast(0, 100), Forecast{BucketMillis: 10_000, Counts: counts})
}
