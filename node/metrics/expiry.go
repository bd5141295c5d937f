package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/removals"
	"github.com/lapse/lapse/ttl"
)

var (
	expiryLag = describe("lapse_expiry_lag_seconds",
		"Time from a deadline to the record's removal, counted by the leader. Paced collections are paused or have a sweep rate.", "paced")
	behind    = describe("lapse_expiry_behind_seconds", "The age of the oldest backlog among the collections that are not paced.")
	truncated = describe("lapse_expiry_backlog_truncated", "1 if the backlog is too large to count, so that lapse_expiry_backlog_records is a lower bound.")
)

func (s sink) expiry(v node.Stats) {
	oldest, cut := ttl.Never, false
	for _, c := range v.Collections {
		if cut = cut || c.Truncated; !c.Paced {
			oldest = min(oldest, c.BacklogSince)
		}
	}
	s.gauge(behind, age(oldest, v.Now))
	s.gauge(truncated, oneIf(cut))
	s.lags(v.Removals.Prompt, false)
	s.lags(v.Removals.Paced, true)
}

func (s sink) lags(lags removals.Lags, paced bool) {
	var count uint64
	buckets := make(map[float64]uint64, len(removals.LagBounds))
	for i, n := range lags.Buckets {
		if count += n; i < len(removals.LagBounds) {
			buckets[float64(removals.LagBounds[i])/1000] = count
		}
	}
	s <- prometheus.MustNewConstHistogram(expiryLag, count, lags.SumMillis/1000, buckets, strconv.FormatBool(paced))
}

// age returns the seconds from since to now. It returns 0 if since is later than now, as ttl.Never is.
func age(since, now ttl.Time) float64 { return float64(max(now-since, 0)) / 1000 }
