package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/jepsen/history"
)

const (
	// shortTimeout is shorter than most faults, so it produces unknown outcomes. longTimeout is longer than most.
	shortTimeout, longTimeout = 700 * time.Millisecond, 8 * time.Second
	// minEvidence is how many cases a checker must have seen to pass.
	minEvidence = 10
)

// Prepare connects to the DynamoDB and MongoDB doors, and sets the collections of Run up.
func (c *Clients) Prepare(ctx context.Context) error {
	if err := c.connectDoors(); err != nil {
		return err
	}
	unswept := c.Any.DB.Collection(unsweptCollection)
	return errors.Join(unswept.Configure(ctx), unswept.Pause(ctx), c.Any.DB.Collection(childCollection).Configure(ctx),
		padPolicies(ctx, c.Any.DB), prepareUnique(ctx, c.Any.DB), c.prepareTables(ctx), c.driver.prepare(ctx))
}

// workerGroup starts workers, and gives each a source of random numbers that the seed fixes.
type workerGroup struct {
	sync.WaitGroup
	ctx           context.Context
	seed, started uint64
}

// workerFunc is the work of one client, which has a number among those that do the same. It returns when ctx ends.
type workerFunc func(ctx context.Context, worker int, rng *rand.Rand)

func (g *workerGroup) spawn(count int, work workerFunc) {
	for worker := range count {
		g.started++
		rng := rand.New(rand.NewPCG(g.seed, g.started))
		g.Go(func() { work(g.ctx, worker, rng) })
	}
}

// Run runs every workload but Early, Extras and Redis until ctx ends. The seed fixes each client's choices.
func (c *Clients) Run(ctx context.Context, seed uint64) {
	workers := workerGroup{ctx: ctx, seed: seed}
	workers.spawn(8, (&registers{Clients: c}).work)
	workers.spawn(12, c.followDeadlines(func(rng *rand.Rand) time.Duration { return randomMillis(rng, 150, 1200) }))
	workers.spawn(2, c.raceForCodes)
	workers.spawn(4, c.count)
	workers.spawn(4, c.contendForLock)
	workers.spawn(1, c.changePolicies)
	workers.spawn(3, c.writeFamilies)
	workers.spawn(2, c.pauseAndResume)
	workers.spawn(3, c.contendForValues)
	workers.spawn(1, c.churnIndexes)
	for _, d := range []door{c.dynamoDB(), c.mongoDB()} {
		workers.spawn(3, d.count)
		workers.spawn(4, d.followItems)
	}
	workers.Wait()
}

// Check judges the history of Run.
func Check(ops []history.Op, timeline *history.Timeline) []history.Verdict {
	return slices.Concat(
		[]history.Verdict{checkAnswers(ops, timeline), checkRegisters(ops, timeline, time.Minute)},
		checkDeadlines(ops, timeline),
		[]history.Verdict{checkCodes(ops, timeline), checkSums("counters", ops, counterCollection), checkLocks(ops, timeline)},
		[]history.Verdict{checkPolicies(ops, timeline), checkFamilies(ops, timeline)},
		[]history.Verdict{checkWritten("DynamoDB TTL", ops, itemTable, timeline), checkSums("DynamoDB counters", ops, itemCounterTable)},
		[]history.Verdict{checkWritten("MongoDB TTL", ops, documentCollection, timeline), checkSums("MongoDB counters", ops, documentCounters)},
	)
}

// checkAnswers checks that most operations were answered, and that none failed with an unexpected error.
func checkAnswers(ops []history.Op, timeline *history.Timeline) history.Verdict {
	v := history.Verdict{Checker: "answers"}
	outcomes := map[history.Outcome]int{}
	for i, op := range ops {
		if outcomes[op.Outcome]++; op.Outcome == history.Unexpected {
			history.Fail(&v, ops[i:i+1], "an operation failed with: %s", op.Error)
		}
		if op.Outcome != history.ClockAhead {
			continue
		}
		_, latestTime := timeline.Bounds(op.Call, op.Return)
		// A record's TTL counts from when its write applies. That of a field counts from the door's read before the write,
		// so a slow write can outlast it.
		passed := op.At != 0 && op.At <= latestTime || op.Collection == redisFields && op.TTL != 0 && op.Return.Sub(op.Call) >= op.TTL
		if !passed || !timeline.MayRefuseDeadlines(op.Call, op.Return) {
			history.Fail(&v, ops[i:i+1], "a deadline was refused for the cluster's clock, though that had not passed it, or no fault had put it ahead")
		}
	}
	answered := outcomes[history.OK] + outcomes[history.NotFound] + outcomes[history.Refused]
	return v.Conclude(answered >= 50*minEvidence && 2*answered > len(ops), "%d operations: %d answered, %d not applied, %d refused for the clock, %d of unknown outcome",
		len(ops), answered, outcomes[history.NotApplied], outcomes[history.ClockAhead], outcomes[history.Unknown])
}
