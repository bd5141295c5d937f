package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/lapse/lapse/jepsen/history"
)

// Extras is the workloads that an upgrade leaves out: stale reads, batches, holds, rescues and the HTTP API. A cluster with security
// also gets that of tokens, and one with small feeds that of trimming.
type Extras struct {
	clients *Clients
	batches batches
	http    *httpClient
	// trimming is nil unless the members run with SmallFeed.
	trimming *trimming
	// events is the feeds of all their collections, read at the end.
	events []event
}

// extraCollections are those of Extras, except for the one whose feed is trimmed.
var extraCollections = []string{staleCollection, accountCollection, batchCollection, holdCollection, rescueCollection, httpItems, httpCounters}

// StartExtras sets the collections up. If smallFeed is set, the members must run with a --feed-size of SmallFeed. Call it
// after Prepare, and before any other workload starts.
func (c *Clients) StartExtras(ctx context.Context, smallFeed bool) (*Extras, error) {
	e, rescued := &Extras{clients: c, batches: batches{clients: c}, http: c.connectHTTP()}, c.Any.DB.Collection(rescueCollection)
	err := errors.Join(rescued.Configure(ctx), rescued.Pause(ctx))
	if smallFeed && err == nil {
		e.trimming = &trimming{clients: c}
		err = e.trimming.prepare(ctx)
	}
	return e, err
}

// Run runs the workers until ctx ends.
func (e *Extras) Run(ctx context.Context, seed uint64) {
	// The seed is changed so that these workers do not repeat the choices of those of Clients.Run.
	c, workers := e.clients, workerGroup{ctx: ctx, seed: seed + 2<<32}
	workers.spawn(1, c.raiseValue)
	workers.spawn(len(c.Pinned), c.readStale)
	workers.spawn(2, e.batches.transfer)
	workers.spawn(1, e.batches.audit)
	workers.spawn(3, c.holdRecords)
	workers.spawn(3, c.rescueRecords)
	workers.spawn(2, e.http.door().count)
	workers.spawn(4, e.http.door().followItems)
	if c.endpoints.Keys != nil {
		workers.spawn(6, c.useTokens(func(rng *rand.Rand) time.Duration { return randomMillis(rng, 300, 2000) }))
	}
	if e.trimming != nil {
		workers.spawn(1, e.trimming.write)
		workers.spawn(1, e.trimming.consume)
		workers.spawn(1, e.trimming.watchFromThePast)
	}
	workers.Wait()
	e.http.transport.CloseIdleConnections()
}

// finish reads the feeds, once nothing changes any more.
func (e *Extras) finish(ctx context.Context) error {
	for _, name := range extraCollections {
		events, err := readFeed(ctx, e.clients.Any.DB.Collection(name))
		if e.events = append(e.events, events...); err != nil {
			return err
		}
	}
	if e.trimming == nil {
		return nil
	}
	err := e.trimming.consumeTheRest(ctx)
	e.events = append(e.events, e.trimming.consumed...)
	return err
}

// check returns no verdicts for a nil Extras.
func (e *Extras) check(ops []history.Op, timeline *history.Timeline) []history.Verdict {
	if e == nil {
		return nil
	}
	verdicts := []history.Verdict{
		checkStale(ops, timeline), e.batches.check(ops),
		checkLifetimes("holds", ops, holdCollection, timeline), checkLifetimes("rescue", ops, rescueCollection, timeline),
		checkWritten("HTTP TTL", ops, httpItems, timeline), checkSums("HTTP counters", ops, httpCounters),
	}
	if e.clients.endpoints.Keys != nil {
		verdicts = append(verdicts, checkLifetimes("tokens", ops, tokenCollection, timeline))
	}
	if e.trimming != nil {
		verdicts = append(verdicts, checkTrimming(e.trimming.consumed, e.trimming.watches, e.trimming.consumerErr))
	}
	return verdicts
}
