package workload

import (
	"context"
	"math/rand/v2"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// rescueCollection is paused for the whole run, so that every due record can still be rescued.
const rescueCollection = "rescues"

// rescueRecords writes a record, reads it until it is absent, and rescues it by a filter. Sometimes it tries that too
// early. It then reads the record until it is absent again, and later once more, when others have been rescued.
func (c *Clients) rescueRecords(ctx context.Context, _ int, rng *rand.Rand) {
	var earlier history.Request
	for wait.For(ctx, randomMillis(rng, 0, 50)) {
		record := c.newPut(rescueCollection, randomMillis(rng, 100, 400))
		if c.do(c.Any, longTimeout, record).Outcome != history.OK {
			continue
		}
		rescue := record
		rescue.Kind, rescue.TTL = history.Rescue, randomMillis(rng, 200, 800)
		if rng.IntN(3) == 0 {
			c.do(c.Any, longTimeout, rescue)
		}
		c.readUntilAbsent(ctx, rng, record)
		c.do(c.route(rng.Int()), longTimeout, rescue)
		if earlier.Key != "" {
			c.read(rng, earlier)
		}
		c.readUntilAbsent(ctx, rng, record)
		earlier = record
	}
}

func (c *Clients) readUntilAbsent(ctx context.Context, rng *rand.Rand, record history.Request) {
	for c.read(rng, record).Outcome != history.NotFound && wait.For(ctx, randomMillis(rng, 50, 150)) {
		continue
	}
}
