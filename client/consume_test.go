package client_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/lapse/lapse/client"
)

// drain returns the revisions that a consumer is given up to the present.
func drain(ctx context.Context, c *client.Collection, options ...client.Option) (revisions []uint64, _ error) {
	err := c.Consume(ctx, "x", func(_ context.Context, e client.Event) error {
		revisions = append(revisions, e.Revision)
		return nil
	}, append(options, client.NoFollow())...)
	return revisions, err
}

func TestConsumerResumesAtTheEventThatFailed(t *testing.T) {
	ctx, n, c := start(t)
	fill(ctx, n.DB, 3)
	broken := errors.New("broken")
	is(t, c.Consume(ctx, "x", func(_ context.Context, e client.Event) error { return map[uint64]error{2: broken}[e.Revision] }), broken)
	listed := must(n.DB.Consumers(ctx))[0]
	equal(t, listed, client.Consumer{Collection: "c", Name: "x", Position: 1, Lag: 2, LagBytes: listed.LagBytes})
	equal(t, must(drain(ctx, c)), []uint64{2, 3})
	equal(t, must(drain(ctx, c)), nil)

	// Events of other causes are passed too.
	must(c.Put(ctx, "k", ""))
	equal(t, must(drain(ctx, c, client.Only(client.Expired))), nil)
	equal(t, must(c.Consumers(ctx))[0].Lag, 0)
	equal(t, must(c.SeekConsumer(ctx, "x", 2)), 2)
	equal(t, must(drain(ctx, c)), []uint64{3, 4})
}

func TestAcknowledgedBatchAppliesOnce(t *testing.T) {
	ctx, n, c := start(t)
	fill(ctx, n.DB, 2)
	crash := errors.New("crash")
	count := func(ctx context.Context, e client.Event) error {
		batch := n.DB.Batch().Increment("sums", "k", "n", 1).Acknowledge(e)
		must(batch.Commit(ctx))
		is(t, errOf(batch.Commit(ctx)), client.ErrConditionFailed)
		return crash
	}
	for _, want := range []error{crash, crash, nil} {
		is(t, c.Consume(ctx, "x", count, client.NoFollow()), want)
	}
	equal(t, body(ctx, n.DB.Collection("sums"), "k"), `{"n":2}`)
	is(t, errOf(n.DB.Batch().Acknowledge(client.Event{Revision: 1}).Commit(ctx)), client.ErrInvalid)
}

func TestSecondHolderWaitsForTheFirst(t *testing.T) {
	ctx, _, c := start(t)
	type delivery struct{ holder, key string }
	deliveries, waiting, ended := make(chan delivery), make(chan bool, 1), make(chan error)
	hold := func(ctx context.Context, holder string) {
		ended <- c.Consume(ctx, "x", func(_ context.Context, e client.Event) error {
			deliveries <- delivery{holder, e.Key}
			return nil
		}, client.OnStandby(func() { waiting <- true }))
	}
	deliver := func(key, holder string) {
		must(c.Put(ctx, key, ""))
		equal(t, <-deliveries, delivery{holder, key})
	}
	first, stop := context.WithCancel(ctx)
	go hold(first, "first")
	deliver("a", "first")
	go hold(ctx, "second")
	<-waiting
	deliver("b", "first")
	stop()
	is(t, <-ended, context.Canceled)
	deliver("c", "second")
	check(c.RemoveConsumer(ctx, "x"))
	is(t, <-ended, client.ErrNotFound)
	equal(t, must(c.Consumers(ctx)), nil)
}

func TestHandlerIsStoppedWhenItsLeaseCannotBeRenewed(t *testing.T) {
	ctx, n, c := start(t)
	must(c.Put(ctx, "a", ""))
	var cut atomic.Bool
	db := dial(t, n.Address(), grpc.WithUnaryInterceptor(
		func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			if cut.Load() {
				return errors.New("cut off")
			}
			return invoke(ctx, method, req, reply, conn, options...)
		}))
	calls := 0
	is(t, db.Collection("c").Consume(ctx, "x", func(held context.Context, _ client.Event) error {
		if calls++; calls == 1 {
			cut.Store(true)
			<-held.Done()
			cut.Store(false)
		}
		return held.Err()
	}, client.NoFollow()), nil)
	equal(t, calls, 2)
}

func TestConsumerIsToldOfLostEvents(t *testing.T) {
	ctx, n, c := start(t)
	must(drain(ctx, c))
	fill(ctx, n.DB, 2)
	check(errors.Join(c.Configure(ctx, client.Feed(client.FeedOff)), c.Configure(ctx, client.Feed(client.FeedKeys))))
	must(c.Put(ctx, "k", ""))
	for range 2 {
		is(t, errOf(drain(ctx, c)), client.ErrTrimmed)
	}
	equal(t, must(c.Consumers(ctx))[0].Lost, true)
	must(c.SeekConsumer(ctx, "x", 0))
	equal(t, must(drain(ctx, c)), []uint64{3})
}

func TestEventsCarryBodiesOnlyIfTheFeedKeepsThem(t *testing.T) {
	ctx, n, c := start(t)
	check(c.Configure(ctx, client.Feed(client.FeedValues)))
	large := strings.Repeat("x", 300<<10)
	must(n.DB.Batch().Put("c", "a", large).Put("c", "a", "").Put("c", "a", doc{"n": 1}, client.TTL(time.Second)).Commit(ctx))
	n.Advance(time.Second)
	events := must(collect(c.Watch(ctx, client.Oldest(), client.NoFollow(), client.WithValues())))
	var bodies []string
	for _, e := range events {
		for _, b := range []client.Body{e.Old, e.New} {
			bodies = append(bodies, map[bool]string{true: string(b.Bytes()), false: "none"}[b.Exists()])
		}
	}
	equal(t, bodies, []string{"none", large, large, "", "", `{"n":1}`, `{"n":1}`, "none"})
	var old struct{ N int }
	check(must(c.Why(ctx, "a")).Removal.Old.Decode(&old))
	equal(t, old.N, 1)
	is(t, events[3].New.Decode(&old), client.ErrDecode)
	equal(t, must(collect(c.Watch(ctx, client.Oldest(), client.NoFollow(), client.KeysOnly())))[3].Old.Exists(), false)

	check(c.Configure(ctx, client.Feed(client.FeedKeys)))
	is(t, errOf(collect(c.Watch(ctx, client.WithValues()))), client.ErrInvalid)
	equal(t, must(c.Why(ctx, "a")).Removal.Old.Exists(), false)
}

func TestNoEventIsAcknowledgedBeforeItIsSynced(t *testing.T) {
	ctx, _, c := start(t)
	must(c.Put(ctx, "a", "v"))
	lost, calls := errors.New("the disk has failed"), 0
	failsOnce := client.SyncWith(func() error {
		if calls++; calls == 1 {
			return lost
		}
		return nil
	})
	handled := 0
	count := func(context.Context, client.Event) error {
		handled++
		return nil
	}
	// It fails while following, and is not asked again at the stop.
	is(t, c.Consume(ctx, "n", count, failsOnce), lost)
	is(t, c.Consume(ctx, "n", count, client.NoFollow(), client.SyncWith(func() error { return lost })), lost)
	for range 2 {
		check(c.Consume(ctx, "n", count, client.NoFollow(), failsOnce))
	}
	equal(t, []int{handled, calls}, []int{3, 2})
}
