package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

const (
	// feedAge is the default of --feed-age. feedAgeMargin is how much longer an event may stay: the
	// sixteenth that a feed may run over, and some time for faults.
	feedAge, feedAgeMargin = 24 * time.Hour, 95 * time.Minute
	// trimmedBy is how long a run has to last for a trim by age to show.
	trimmedBy = feedAge + feedAgeMargin + time.Hour
)

// Days is a light workload for a cluster with security and default settings. Its records and tokens live for hours, and
// its feed is trimmed by age. It is for virtual time.
type Days struct {
	clients *Clients
	// length is how long the run lasts.
	length time.Duration
	feed   trimming
}

// StartDays sets the collections up, for a run of a length.
func (c *Clients) StartDays(ctx context.Context, length time.Duration) (*Days, error) {
	unswept := c.Any.DB.Collection(unsweptCollection)
	return &Days{clients: c, length: length, feed: trimming{clients: c}}, errors.Join(unswept.Configure(ctx), unswept.Pause(ctx))
}

// Run runs the workers until ctx ends.
func (d *Days) Run(ctx context.Context, seed uint64) {
	workers := workerGroup{ctx: ctx, seed: seed}
	// The short TTLs give the checkers enough cases, and the others last up to four fifths of the run.
	for _, longest := range []time.Duration{d.length / 20, d.length * 4 / 5} {
		ttl := func(rng *rand.Rand) time.Duration {
			return randomMillis(rng, int(longest.Milliseconds()/2), int(longest.Milliseconds()))
		}
		workers.spawn(8, d.clients.followDeadlines(ttl))
		workers.spawn(4, d.clients.useTokens(ttl))
	}
	workers.spawn(1, d.ageFeed)
	workers.Wait()
}

// ageFeed writes an event every few minutes, and then watches from an event that is up to a few hours older than feedAge,
// and from one of any age.
func (d *Days) ageFeed(ctx context.Context, _ int, rng *rand.Rand) {
	c, feed := d.clients, &d.feed
	for wait.For(ctx, randomMillis(rng, 60_000, 240_000)) {
		c.do(c.Any, longTimeout, c.newPut(trimmedCollection, 0))
		read := transcript{events: feed.consumed}
		reading, cancel := context.WithTimeout(ctx, longTimeout)
		_ = read.follow(reading, c.Any.DB.Collection(trimmedCollection), client.NoFollow()) // The next round goes on from there.
		if cancel(); len(read.events) < 2 {
			continue
		}
		feed.consumed = read.events
		earlier := read.events[:len(read.events)-1]
		oldestKept := max(slices.IndexFunc(earlier, func(e event) bool { return time.Since(e.Time) < feedAge }), 0)
		for _, i := range []int{rng.IntN(len(earlier)), max(oldestKept-rng.IntN(60), 0)} {
			feed.watchAfter(c.route(rng.Int()), earlier[i])
		}
	}
}

// Check judges the run. A run that is too short for a trim by age has a verdict on the feed's age only if an event was
// trimmed early.
func (d *Days) Check(ops []history.Op, timeline *history.Timeline) []history.Verdict {
	verdicts := append(checkDeadlines(ops, timeline), checkAnswers(ops, timeline), checkLifetimes("tokens", ops, tokenCollection, timeline))
	if age := checkFeedAge(d.feed.consumed, d.feed.watches); d.length >= trimmedBy || age.Result == history.Failed {
		return append(verdicts, age)
	}
	return verdicts
}

// checkFeedAge is checkTrimming, and also demands that an event is kept for feedAge, and not much longer.
func checkFeedAge(feed []event, watches []pastWatch) history.Verdict {
	v := checkTrimming(feed, watches, nil)
	for _, w := range watches {
		next := feed[slices.Index(feed, w.after)+1]
		if age := w.ended.Sub(next.Time); w.trimmed && age < feedAge || !w.trimmed && age > feedAge+feedAgeMargin {
			history.Fail(&v, []event{next}, "when this event was %v old, it had been trimmed: %v", age, w.trimmed)
		}
	}
	v.Checker = "feed age"
	return v
}
