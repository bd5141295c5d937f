package workload

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

const resetCollection = "resets"

// RunThroughResets writes records whose TTLs are long enough to span a reset of the cluster's clock, and reads each
// until it is absent, and again later. It holds some for a while, and uses tokens likewise. It returns when ctx ends.
func (c *Clients) RunThroughResets(ctx context.Context, seed uint64) {
	workers := workerGroup{ctx: ctx, seed: seed}
	workers.spawn(16, func(ctx context.Context, _ int, rng *rand.Rand) {
		var earlier history.Request
		for wait.For(ctx, randomMillis(rng, 0, 100)) {
			record := c.newPut(resetCollection, randomMillis(rng, 500, 4000))
			if c.do(c.Any, longTimeout, record).Outcome != history.OK {
				continue
			}
			if rng.IntN(3) == 0 {
				c.do(c.Any, longTimeout, request(history.Hold, record))
				wait.For(ctx, randomMillis(rng, 0, 2000))
				c.do(c.Any, longTimeout, request(history.Release, record))
			}
			// A record whose deadline a reset has not moved may be there for a day.
			reading, stop := context.WithTimeout(ctx, record.TTL+time.Second)
			c.readUntilAbsent(reading, rng, record)
			stop()
			for _, r := range []history.Request{record, earlier} {
				if wait.For(ctx, 150*time.Millisecond) && r.Key != "" {
					c.read(rng, r)
				}
			}
			earlier = record
		}
	})
	workers.spawn(16, c.useTokens(func(rng *rand.Rand) time.Duration { return randomMillis(rng, 500, 4000) }))
	workers.Wait()
}

// CheckThroughResets checks that each TTL has lasted as long as it was given for, in true time. A reset compares two
// clocks, and a new leader goes on from the last time in its log, so the tolerance is that of a skew.
func CheckThroughResets(ops []history.Op) []history.Verdict {
	// The cluster's own times say nothing about true time here. Resets lower them, and in a soak the faults of earlier
	// trials have raised them.
	ops = slices.Clone(ops)
	for i := range ops {
		ops[i].Answer.AsOf = 0
	}
	elapsed := history.AlwaysSkewed()
	return []history.Verdict{
		checkAnswers(ops, elapsed), checkLifetimes("clock reset", ops, resetCollection, elapsed), checkLifetimes("tokens", ops, tokenCollection, elapsed),
	}
}
