package workload

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

const counterCollection = "counters"

// count increments a counter that all workers share. They move to a new one every few seconds, so that each has
// only a few increments with an unknown outcome.
func (c *Clients) count(ctx context.Context, worker int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 10, 50)) {
		c.do(c.route(worker), longTimeout, history.Request{Kind: history.Increment, Collection: counterCollection, Key: counterKey()})
	}
}

func counterKey() string { return strconv.FormatInt(time.Now().Unix()/3, 10) }

// checkSums checks that the sums returned by increments run 1, 2, 3 in order of time, with a gap only for an
// increment whose outcome is unknown.
func checkSums(checker string, ops []history.Op, collection string) history.Verdict {
	v := history.Verdict{Checker: checker}
	groups, counted, uncertain := history.ByKey(ops, collection), 0, 0
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		var acknowledged []history.Op
		var unknowns []time.Time
		for _, op := range groups[key] {
			switch op.Outcome {
			case history.OK:
				acknowledged = append(acknowledged, op)
			case history.Unknown:
				unknowns = append(unknowns, op.Call)
			}
		}
		slices.SortStableFunc(acknowledged, func(a, b history.Op) int { return cmp.Compare(a.Answer.Value, b.Answer.Value) })
		var lastCall time.Time
		for i, op := range acknowledged {
			unknown, _ := slices.BinarySearchFunc(unknowns, op.Return, time.Time.Compare)
			switch sum := op.Answer.Value; {
			case sum <= int64(i) || i > 0 && sum == acknowledged[i-1].Answer.Value || op.Return.Before(lastCall):
				history.Fail(&v, acknowledged[:i+1], "the counter has gone back to %d, so an increment was lost", sum)
			case sum > int64(i+1+unknown):
				history.Fail(&v, acknowledged[:i+1], "%d increments, and %d of unknown outcome, came to %d", i+1, unknown, sum)
			default:
				if op.Call.After(lastCall) {
					lastCall = op.Call
				}
				continue
			}
			break
		}
		counted, uncertain = counted+len(acknowledged), uncertain+len(unknowns)
	}
	return v.Conclude(counted >= 5*minEvidence, "%d increments of %d counters, and %d more of unknown outcome", counted, len(groups), uncertain)
}
