package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

const holdCollection, holdName = "holds", "chaos"

// holdRecords writes a record and holds it at about its deadline or well before. It reads it and tries to delete it
// for long enough to span a fault, releases it, and reads it again.
func (c *Clients) holdRecords(ctx context.Context, _ int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 0, 50)) {
		record := c.newPut(holdCollection, randomMillis(rng, 100, 600))
		written := c.do(c.Any, longTimeout, record)
		if written.Outcome != history.OK {
			continue
		}
		if rng.IntN(3) == 0 {
			wait.For(ctx, time.Until(localDeadline(written))-randomMillis(rng, 0, 12))
		}
		if c.do(c.Any, longTimeout, request(history.Hold, record)).Outcome == history.OK {
			for range 1 + rng.IntN(6) {
				wait.For(ctx, randomMillis(rng, 50, 400))
				c.read(rng, record)
			}
			c.do(c.Any, longTimeout, request(history.Delete, record))
			c.do(c.Any, longTimeout, request(history.Release, record))
		}
		c.read(rng, record)
		wait.For(ctx, randomMillis(rng, 0, 300))
		c.read(rng, record)
	}
}
