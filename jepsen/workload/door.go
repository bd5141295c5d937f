package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// door runs workloads through the HTTP API, or the DynamoDB, MongoDB or Redis door. Its clients choose each deadline, and their
// answers have no revisions.
type door struct {
	*Clients
	// items and counters are the door's collections.
	items, counters string
	do              func(time.Duration, history.Request) history.Op
}

// count increments counters through the door, as Clients.count does.
func (d door) count(ctx context.Context, _ int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 10, 50)) {
		d.do(longTimeout, history.Request{Kind: history.Increment, Collection: d.counters, Key: counterKey()})
	}
}

// doorLife returns how long an item is to live. A few live for so long that a read can be early even during a drift.
func doorLife(rng *rand.Rand) time.Duration {
	if rng.IntN(8) == 0 {
		return 2*history.DriftOffset + 200*time.Millisecond
	}
	return randomMillis(rng, 150, 800)
}

// followItems writes an item, perhaps renews it at about its deadline, and reads it around the deadline and again
// later.
func (d door) followItems(ctx context.Context, _ int, rng *rand.Rand) {
	kinds := []history.Kind{history.Get, history.Scan, history.Check}
	read := func(item history.Request) { d.do(shortTimeout, request(kinds[rng.IntN(len(kinds))], item)) }
	var earlier history.Request
	for ctx.Err() == nil {
		item, life := d.newPut(d.items, 0), doorLife(rng)
		for again := true; again; item.Kind = history.Touch {
			due := time.Now().Add(life)
			if item.At = d.Timeline.Now() + life.Milliseconds(); d.do(longTimeout, item).Outcome != history.OK {
				break
			}
			again = rng.IntN(2) == 0
			for _, offset := range []time.Duration{-life / 2, -30 * time.Millisecond, -randomMillis(rng, 0, 6), 20 * time.Millisecond, 150 * time.Millisecond} {
				if !wait.For(ctx, time.Until(due.Add(offset))) {
					return
				}
				if again && offset > -10*time.Millisecond {
					break
				}
				read(item)
			}
		}
		if earlier.Key != "" {
			read(earlier)
		}
		earlier = item
	}
}

// checkWritten checks that a door's items expire neither late nor early, and never come back. Their deadlines are the
// ones that the client has written. A TTL counts from an unknown time during its write, so that deadline is a range.
func checkWritten(checker string, ops []history.Op, collection string, timeline *history.Timeline) history.Verdict {
	v := &history.Verdict{Checker: checker}
	c := deadlineChecker{timeline: timeline, late: v, early: v, back: v}
	for _, trace := range history.ByKey(ops, collection) {
		var earliestDeadline, latestDeadline int64
		seenGone := false
		for i, op := range trace {
			if op.Outcome == history.Unknown {
				break
			}
			switch {
			case op.Kind == history.Put:
			case op.Outcome == history.OK:
				c.checkLastOp(trace[:i+1], seenGone, latestDeadline)
			case op.Outcome.Answered():
				c.checkLastOp(trace[:i+1], seenGone, earliestDeadline)
			}
			if seenGone = seenGone || op.Outcome == history.NotFound; op.Outcome == history.OK && !op.Kind.Reads() {
				earliestDeadline, latestDeadline = deadlineRange(op, timeline)
			}
		}
	}
	return v.Conclude(min(c.timely, c.overdue, c.gone) >= minEvidence,
		"%d reads and renewals before a deadline, %d after one, and %d of an item that had been seen expired", c.timely, c.overdue, c.gone)
}

// deadlineRange returns the earliest and the latest deadline that a write can have set.
func deadlineRange(write history.Op, timeline *history.Timeline) (earliest, latest int64) {
	if write.TTL == 0 {
		return write.At, write.At
	}
	earliest, latest = timeline.Bounds(write.Call, write.Return)
	return earliest + write.TTL.Milliseconds(), latest + write.TTL.Milliseconds()
}
