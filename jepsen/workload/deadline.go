package workload

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// Each record here has one client, whose operations follow one another. The second collection is paused, so that its
// due records stay stored through every later election, restart, snapshot and step of a clock.
const deadlineCollection, unsweptCollection = "deadlines", "unswept"

// A read counts as a test of "never back" if it comes at least revisitAfter after the record was first seen
// expired. That is about the length of a fault.
const revisitAfter = time.Second

// followDeadlines returns a worker that calls followRecords.
func (c *Clients) followDeadlines(ttl func(*rand.Rand) time.Duration) workerFunc {
	return func(ctx context.Context, worker int, rng *rand.Rand) {
		c.followRecords(ctx, []string{deadlineCollection, unsweptCollection}[worker%2], rng, ttl)
	}
}

// followRecords writes one record after another. It perhaps renews each at the last moment, and reads it through every
// member and every kind of read as its deadline passes, and again some faults later.
func (c *Clients) followRecords(ctx context.Context, collection string, rng *rand.Rand, ttl func(*rand.Rand) time.Duration) {
	var past []history.Request
	for wait.For(ctx, randomMillis(rng, 0, 20)) {
		record := c.newPut(collection, ttl(rng))
		for written := c.do(c.Any, longTimeout, record); written.Outcome == history.OK; {
			due, renew := localDeadline(written), rng.IntN(2) == 0
			for _, offset := range []time.Duration{-time.Until(due) / 2, -20 * time.Millisecond, -2 * time.Millisecond, 0, 0, 20 * time.Millisecond, 150 * time.Millisecond} {
				if renew && offset > -10*time.Millisecond {
					break
				}
				if !wait.For(ctx, time.Until(due.Add(offset))) {
					return
				}
				c.read(rng, record)
			}
			if !renew || !wait.For(ctx, time.Until(due.Add(-randomMillis(rng, 0, 12)))) {
				break
			}
			renewal := request(history.Touch, record)
			renewal.TTL = record.TTL
			written = c.do(c.Any, longTimeout, renewal)
		}
		for _, earlier := range past {
			c.read(rng, earlier)
		}
		// Keep the last three records.
		past = append(past[max(len(past)-2, 0):], record)
	}
}

// localDeadline is a write's deadline by this machine's clock, assuming that the cluster's clock does not jump.
func localDeadline(written history.Op) time.Time {
	return written.Return.Add(time.Duration(written.Answer.Deadline-written.Answer.AsOf) * time.Millisecond)
}

// read reads a record through a random route, with a random kind of read.
func (c *Clients) read(rng *rand.Rand, record history.Request) history.Op {
	kinds := []history.Kind{history.Get, history.Get, history.Scan, history.Count, history.Check}
	return c.do(c.route(rng.Int()), shortTimeout/2, request(kinds[rng.IntN(len(kinds))], record))
}

// newPut returns a request to write a record under a key that has not been used before.
func (c *Clients) newPut(collection string, ttl time.Duration) history.Request {
	value := c.unique()
	return history.Request{Kind: history.Put, Collection: collection, Key: strconv.FormatInt(value, 10), Value: value, TTL: ttl}
}

// request returns a plain request for the same record as another.
func request(kind history.Kind, of history.Request) history.Request {
	return history.Request{Kind: kind, Collection: of.Collection, Key: of.Key, Family: of.Family}
}

// Renew writes a record and renews it, calls injectFault before the first deadline, and reads the record after that. It
// reports whether the renewal and the fault both came before the first deadline, and the read was answered.
func (c *Clients) Renew(ctx context.Context, injectFault func()) bool {
	record := c.newPut(deadlineCollection, 600*time.Millisecond)
	written := c.do(c.Any, longTimeout, record)
	renewal := request(history.Touch, record)
	renewal.TTL = time.Hour
	renewed := c.do(c.Any, longTimeout, renewal)
	injectFault()
	inTime := renewed.Outcome == history.OK && time.Since(written.Call) < record.TTL
	wait.For(ctx, time.Until(written.Return.Add(2*record.TTL)))
	return c.do(c.Any, longTimeout, request(history.Get, record)).Outcome.Answered() && inTime
}

// deadlineChecker holds the verdicts on the four promises about deadlines: never late, never early, never back, and
// deadlines stay (fixed). Its counters are the evidence. They count the operations after a deadline (overdue), before
// one (timely), after the record was seen expired (gone), more than revisitAfter after that (revisited), and those
// whose answer gave a deadline (shown).
type deadlineChecker struct {
	timeline                                *history.Timeline
	late, early, back, fixed                *history.Verdict
	overdue, timely, gone, revisited, shown int
}

func checkDeadlines(ops []history.Op, timeline *history.Timeline) []history.Verdict {
	c := deadlineChecker{
		timeline: timeline, late: &history.Verdict{Checker: "never late"}, early: &history.Verdict{Checker: "never early"},
		back: &history.Verdict{Checker: "never back"}, fixed: &history.Verdict{Checker: "deadlines stay"},
	}
	for _, collection := range []string{deadlineCollection, unsweptCollection} {
		groups := history.ByKey(ops, collection)
		for _, key := range slices.Sorted(maps.Keys(groups)) {
			c.follow(groups[key])
		}
	}
	return []history.Verdict{
		c.late.Conclude(c.overdue >= minEvidence, "%d reads and renewals after a deadline; tolerance %s", c.overdue, history.Tolerance),
		c.early.Conclude(c.timely >= minEvidence, "%d reads and renewals before a deadline; tolerance %s", c.timely, history.Tolerance),
		c.back.Conclude(c.revisited >= minEvidence, "%d reads of a record that had been seen expired, %d of them over %v later; no tolerance",
			c.gone, c.revisited, revisitAfter),
		c.fixed.Conclude(c.shown >= minEvidence, "%d answers that gave a deadline; no tolerance", c.shown),
	}
}

// follow checks the life of one record, up to any write of unknown outcome.
func (c *deadlineChecker) follow(ops []history.Op) {
	var deadline int64
	var goneAt time.Time
	for i, op := range ops {
		if op.Outcome == history.Unknown || op.Kind == history.Put && op.Outcome != history.OK {
			return
		}
		if !op.Outcome.Answered() {
			continue
		}
		present, trace := op.Outcome == history.OK, ops[:i+1]
		earliestTime, latestTime := c.timeline.Bounds(op.Call, op.Return)
		if op.Kind != history.Put {
			c.checkLastOp(trace, !goneAt.IsZero(), deadline)
		}
		if goneAt.IsZero() && !present {
			goneAt = op.Return
		} else if !goneAt.IsZero() && op.Call.Sub(goneAt) > revisitAfter {
			c.revisited++
		}
		switch a := op.Answer; {
		case a.Revision == 0:
			continue
		case op.Kind.Reads() && a.Deadline != deadline:
			history.Fail(c.fixed, trace, "a deadline of %s has become %s without a write", history.Clock(deadline), history.Clock(a.Deadline))
		case op.Kind.Reads():
		case a.Deadline != a.UpdatedAt+op.TTL.Milliseconds() || a.UpdatedAt < earliestTime || a.UpdatedAt > latestTime:
			history.Fail(c.fixed, trace, "a TTL of %v, written between %s and %s, gave the deadline %s",
				op.TTL, history.Clock(earliestTime), history.Clock(latestTime), history.Clock(a.Deadline))
			fallthrough
		default:
			deadline = a.Deadline
		}
		c.shown++
	}
}

// checkLastOp checks the last operation of a record's history: whether it was allowed to find the record present, or
// absent.
func (c *deadlineChecker) checkLastOp(trace []history.Op, seenGone bool, deadline int64) {
	op := trace[len(trace)-1]
	present := op.Outcome == history.OK
	earliestTime, latestTime := c.timeline.Bounds(op.Call, op.Return)
	// A retried check gets its stored reply, with the time of the retry, so that time is not exact.
	exact := op.Kind == history.Get || op.Kind == history.Scan
	if earliestTime >= deadline {
		c.overdue++
	}
	if present && (earliestTime >= deadline || exact && op.Answer.AsOf >= deadline || op.Kind == history.Touch && op.Answer.UpdatedAt >= deadline) {
		history.Fail(c.late, trace, "a record was there after its deadline of %s", history.Clock(deadline))
	}
	if latestTime < deadline {
		if c.timely++; !present {
			history.Fail(c.early, trace, "a record was gone by %s, before its deadline of %s", history.Clock(latestTime), history.Clock(deadline))
		}
	}
	if seenGone {
		if c.gone++; present {
			history.Fail(c.back, trace, "a record came back after it had been seen expired")
		}
	}
}
