package workload

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testcluster"
)

const (
	policyCollection = "policies"
	// policyPadding is the number of filler records, which no rule matches and whose keys sort first. They make each
	// rebuild take several entries, so that faults and further changes fall inside one.
	policyPadding = 1500
	// policyTimeout is longer than any fault. A change of the policy can still have an unknown outcome, as when its retry
	// meets a full disk. No deadline is known after that, so the client stops.
	policyTimeout = 90 * time.Second
)

// changePolicies is the one client of its collection. It shortens, lengthens and
// clears a lifetime rule, and reads records of every age after each change.
func (c *Clients) changePolicies(ctx context.Context, _ int, rng *rand.Rand) {
	var records []history.Request
	var lifetime time.Duration
	for wait.For(ctx, randomMillis(rng, 100, 500)) {
		record := c.newPut(policyCollection, 0)
		record.Key = "record/" + record.Key
		records = append(records[max(len(records)-7, 0):], record)
		c.do(c.Any, longTimeout, record)

		if lifetime == 0 || rng.IntN(4) > 0 {
			lifetime = randomMillis(rng, 100, 2500)
		} else {
			lifetime = 0
		}
		change := history.Request{Kind: history.SetRule, Collection: policyCollection, TTL: lifetime}
		// A second, longer lifetime may follow at once. A record that was due only in between must not come back.
		for range 1 + rng.IntN(2) {
			if c.do(c.Any, policyTimeout, change).Outcome == history.Unknown {
				return
			}
			c.read(rng, records[rng.IntN(len(records))])
			change.TTL *= 3
		}
		for _, record := range records {
			c.read(rng, record)
		}
	}
}

// pauseAndResume keeps records due and unswept through some of the faults.
func (c *Clients) pauseAndResume(ctx context.Context, worker int, rng *rand.Rand) {
	c.pauseRepeatedly(ctx, []string{policyCollection, childCollection}[worker], rng)
}

func (c *Clients) pauseRepeatedly(ctx context.Context, name string, rng *rand.Rand) {
	collection := c.Any.DB.Collection(name)
	// Pause and Resume change no client's results, so they are left out of the history and their errors are ignored.
	for wait.For(ctx, randomMillis(rng, 300, 2000)) {
		_ = collection.Pause(ctx)
		wait.For(ctx, randomMillis(rng, 300, 2000))
		_ = collection.Resume(ctx)
	}
}

func padPolicies(ctx context.Context, db *client.DB) error {
	return testcluster.Load(ctx, db, policyPadding, func(b *client.Batch, i int) { b.Put(policyCollection, paddingPrefix+strconv.Itoa(i), body{}) })
}

// recordUnderPolicies is what the checker knows of a record, given the policies so far.
type recordUnderPolicies struct {
	created int64
	// due is when it fell due under a policy that has since been replaced; 0 if it did not.
	due      int64
	seenGone bool
	trace    []history.Op
}

func checkPolicies(ops []history.Op, timeline *history.Timeline) history.Verdict {
	v := history.Verdict{Checker: "policies"}
	c := deadlineChecker{timeline: timeline, late: &v, early: &v, back: &v}
	// open holds the records that were not yet due at the last change of the rule.
	records, open := map[string]*recordUnderPolicies{}, map[string]*recordUnderPolicies{}
	var rule history.Op
	dueAt := func(r *recordUnderPolicies) int64 {
		switch {
		case r.due != 0:
			return r.due
		case rule.TTL == 0:
			return never
		}
		return max(r.created+rule.TTL.Milliseconds(), rule.Answer.UpdatedAt)
	}
	changes, stopped := 0, ""
	for _, op := range ops {
		switch r := records[op.Key]; {
		case op.Collection != policyCollection:
		case stopped != "":
			return v.Conclude(false, "the client went on after a change of unknown outcome")
		case op.Kind == history.SetRule && op.Outcome == history.Unknown:
			stopped = ", until one had an unknown outcome at " + op.Return.Format(time.TimeOnly) + " (" + op.Error + ")"
		case op.Kind == history.SetRule && op.Outcome == history.OK:
			for key, r := range open {
				if r.trace = append(r.trace, op); dueAt(r) <= op.Answer.UpdatedAt {
					r.due = dueAt(r)
					delete(open, key)
				}
			}
			rule, changes = op, changes+1
		case op.Kind == history.Put && op.Outcome == history.OK:
			r = &recordUnderPolicies{created: op.Answer.UpdatedAt, trace: []history.Op{rule, op}}
			records[op.Key], open[op.Key] = r, r
		case r != nil && op.Kind.Reads() && op.Outcome.Answered():
			r.trace = append(r.trace, op)
			c.checkLastOp(r.trace, r.seenGone, dueAt(r))
			r.seenGone = r.seenGone || op.Outcome != history.OK
			// The first factor is 0 if there is no rule, and otherwise 1. A deadline of 0 means none.
			if want := min(rule.TTL.Milliseconds(), 1) * (r.created + rule.TTL.Milliseconds()); op.Answer.Revision != 0 && op.Answer.Deadline != want {
				history.Fail(&v, r.trace, "a record does not have the deadline of the rule in force")
			}
		}
	}
	return v.Conclude(2*changes >= minEvidence && min(c.overdue, c.timely) >= minEvidence,
		"%d changes of a rule%s; %d reads before a record was due and %d after; tolerance %s", changes, stopped, c.timely, c.overdue, history.Tolerance)
}
