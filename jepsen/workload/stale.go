package workload

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// One client overwrites two records of staleCollection with ever higher values: one that never expires, and one with a
// short TTL. A client on each member reads that member's copy.
const staleCollection, lastingKey, expiringKey = "stale", "lasting", "expiring"

func (c *Clients) raiseValue(ctx context.Context, _ int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 20, 120)) {
		put := c.newPut(staleCollection, 0)
		if put.Key = lastingKey; rng.IntN(2) == 0 {
			put.Key, put.TTL = expiringKey, randomMillis(rng, 50, 250)
		}
		c.do(c.Any, longTimeout, put)
	}
}

func (c *Clients) readStale(ctx context.Context, worker int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 10, 60)) {
		key := []string{lastingKey, expiringKey}[rng.IntN(2)]
		c.do(c.Pinned[worker], shortTimeout/2, history.Request{Kind: history.Get, Collection: staleCollection, Key: key, Stale: true})
	}
}

// checkStale checks that a stale read shows only what was written, with its deadline, and not after that deadline by
// its member's clock. A member must never show an older revision than it has shown before, even after a restart.
func checkStale(ops []history.Op, timeline *history.Timeline) history.Verdict {
	v := history.Verdict{Checker: "stale reads"}
	groups, found, hidden := history.ByKey(ops, staleCollection), 0, 0
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		writes, newest := map[int64]history.Op{}, map[string]history.Op{}
		for _, op := range groups[key] {
			if op.Kind == history.Put {
				writes[op.Value] = op
			}
		}
		for _, read := range groups[key] {
			if read.Stale && read.Outcome == history.NotFound {
				if hidden++; key == lastingKey && newest[read.Via].Outcome == history.OK {
					history.Fail(&v, []history.Op{newest[read.Via], read}, "%s has lost a record that it has shown before", read.Via)
				}
			}
			if !read.Stale || read.Outcome != history.OK {
				continue
			}
			found++
			a, before := read.Answer, newest[read.Via]
			write, written := writes[a.Value]
			switch trace := []history.Op{write, before, read}; {
			case !written || write.Outcome == history.NotApplied || write.Call.After(read.Return):
				history.Fail(&v, trace, "a stale read shows a value that had not been written")
			case write.Outcome == history.OK && (a.Revision != write.Answer.Revision || a.Deadline != write.Answer.Deadline):
				history.Fail(&v, trace, "a stale read shows another revision or deadline than the write had")
			case a.Deadline != 0 && max(a.AsOf, earliestOnAnyMember(read.Call, timeline)) >= a.Deadline:
				history.Fail(&v, trace, "a stale read shows a record after its deadline")
			case a.Revision < before.Answer.Revision:
				history.Fail(&v, trace, "%s shows an older revision than it has shown before", read.Via)
			default:
				newest[read.Via] = read
			}
		}
	}
	return v.Conclude(min(found, hidden) >= minEvidence, "%d reads that found a record, and %d that did not", found, hidden)
}

// earliestOnAnyMember returns the earliest time that a member's own clock can show at a true time. That is 0 if a clock
// has been set back.
func earliestOnAnyMember(t time.Time, timeline *history.Timeline) int64 {
	if timeline.AnySetBackAround(t, shortTimeout) {
		return 0
	}
	earliest, _ := timeline.Bounds(t, t.Add(shortTimeout))
	return earliest
}
