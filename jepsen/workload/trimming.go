package workload

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// SmallFeed is a --feed-size that trimmedCollection exceeds within a second or two. The other collections exceed it
// later. Each of those has a consumer that never reads, which must keep its whole feed for the checkers.
const SmallFeed = 128 << 10

const trimmedCollection, trimmingConsumer, idleConsumer = "trimmed", "reader", "idle"

// trimming is the workload of a feed that is trimmed. A consumer reads it, at times with a long lag. A watcher starts
// from revisions that the consumer has passed.
type trimming struct {
	clients *Clients

	mu          sync.Mutex
	consumed    []event
	consumerErr error
	watches     []pastWatch
}

// pastWatch is a watch that started after an earlier event.
type pastWatch struct {
	after event
	ended time.Time
	// first is the first event that it received, unless it was refused because the feed has been trimmed.
	first   event
	trimmed bool
}

func (t *trimming) prepare(ctx context.Context) error {
	db := t.clients.Any.DB
	for _, name := range slices.Concat(collections, extraCollections, []string{earlyCollection, redisDatabase, redisPrefix + "config", redisPrefix + "scripts"}) {
		if err := createConsumer(ctx, db.Collection(name), idleConsumer); err != nil {
			return err
		}
	}
	trimmed := db.Collection(trimmedCollection)
	return errors.Join(trimmed.Configure(ctx, client.Feed(client.FeedValues)), createConsumer(ctx, trimmed, trimmingConsumer))
}

// createConsumer creates a consumer that has acknowledged nothing.
func createConsumer(ctx context.Context, c *client.Collection, name string) error {
	errUnread := errors.New("unread")
	err := c.Consume(ctx, name, func(context.Context, client.Event) error { return errUnread }, client.NoFollow())
	if errors.Is(err, errUnread) {
		return nil
	}
	return err
}

func (t *trimming) write(ctx context.Context, _ int, rng *mathrand.Rand) {
	for wait.For(ctx, randomMillis(rng, 30, 90)) {
		value := make([]byte, 4<<10)
		_, _ = rand.Read(value) // It never fails.
		// The consumer's events say which writes have applied.
		t.clients.record(history.Op{Request: history.Request{Kind: history.Put, Collection: trimmedCollection}}, longTimeout,
			func(ctx context.Context) (client.Record, error) {
				return t.clients.Any.DB.Collection(trimmedCollection).Put(ctx, "key", value)
			})
	}
}

// consume reads the feed for a while, and then stops for long enough to fall behind by more than SmallFeed.
func (t *trimming) consume(ctx context.Context, _ int, rng *mathrand.Rand) {
	for ok := true; ok; ok = wait.For(ctx, randomMillis(rng, 0, 3000)) {
		reading, stop := context.WithTimeout(ctx, randomMillis(rng, 1000, 5000))
		err := t.clients.Any.DB.Collection(trimmedCollection).Consume(reading, trimmingConsumer, t.note, client.KeysOnly())
		if stop(); errors.Is(err, client.ErrTrimmed) {
			t.mu.Lock()
			t.consumerErr = err
			t.mu.Unlock()
		}
	}
}

// note adds an event to consumed, unless it is a repeat.
func (t *trimming) note(_ context.Context, e client.Event) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.consumed) == 0 || e.Revision > t.consumed[len(t.consumed)-1].Revision {
		t.consumed = append(t.consumed, newEvent(e))
	}
	return nil
}

// consumeTheRest reads the feed to its end. It then waits for a trim, in case the run was too short to have one.
func (t *trimming) consumeTheRest(ctx context.Context) error {
	err := t.clients.Any.DB.Collection(trimmedCollection).Consume(ctx, trimmingConsumer, t.note, client.KeysOnly(), client.NoFollow())
	if errors.Is(err, client.ErrTrimmed) {
		t.consumerErr, err = err, nil
	}
	giveUp := time.Now().Add(10 * time.Second)
	for len(t.consumed) > 0 && !slices.ContainsFunc(t.watches, pastWatch.wasTrimmed) && time.Now().Before(giveUp) && wait.For(ctx, time.Second) {
		t.watchAfter(t.clients.Any, t.consumed[0])
	}
	return err
}

func (w pastWatch) wasTrimmed() bool { return w.trimmed }

func (t *trimming) watchFromThePast(ctx context.Context, _ int, rng *mathrand.Rand) {
	for wait.For(ctx, randomMillis(rng, 50, 200)) {
		t.mu.Lock()
		recent := t.consumed[max(len(t.consumed)-100, 0):]
		t.mu.Unlock()
		if len(recent) > 1 {
			t.watchAfter(t.clients.route(rng.Int()), recent[rng.IntN(len(recent)-1)])
		}
	}
}

// watchAfter records the start of a watch after an event, unless a fault prevents that.
func (t *trimming) watchAfter(via Route, after event) {
	ctx, cancel := context.WithTimeout(context.Background(), shortTimeout)
	defer cancel()
	for e, err := range via.DB.Collection(trimmedCollection).Watch(ctx, client.AfterRevision(after.Revision), client.KeysOnly()) {
		if trimmed := errors.Is(err, client.ErrTrimmed); err == nil || trimmed {
			t.mu.Lock()
			t.watches = append(t.watches, pastWatch{after: after, ended: time.Now(), first: newEvent(e), trimmed: trimmed})
			t.mu.Unlock()
		}
		break
	}
}

// checkTrimming demands that a watch either fails as trimmed or begins with the very next event, and that the consumer
// loses nothing. checkFeed checks that the consumer's events are complete.
func checkTrimming(consumed []event, watches []pastWatch, consumerErr error) history.Verdict {
	v, refused := history.Verdict{Checker: "trimming"}, 0
	if consumerErr != nil {
		history.Fail(&v, []event(nil), "a consumer has lost events: %v", consumerErr)
	}
	for _, w := range watches {
		next, _ := slices.BinarySearchFunc(consumed, w.after.Revision+1, func(e event, revision uint64) int { return cmp.Compare(e.Revision, revision) })
		if w.trimmed {
			refused++
		} else if next == len(consumed) || w.first != consumed[next] {
			history.Fail(&v, []event{w.after, w.first}, "a watch after revision %d did not begin with the next event", w.after.Revision)
		}
	}
	return v.Conclude(refused > 0 && len(watches)-refused >= minEvidence,
		"%d watches from the past were served, and %d refused as trimmed; a consumer that lags read %d events", len(watches)-refused, refused, len(consumed))
}
