package client_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/rpc/lapsev1"
)

const crowd = 32

// dialBundling has each bundle go through around.
func dialBundling(t *testing.T, address string, around func(ctx context.Context, reply *lapsev1.BundleResponse, send func() error) error) *client.Collection {
	intercept := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		send := func() error { return invoke(ctx, method, req, reply, conn, options...) }
		if reply, bundled := reply.(*lapsev1.BundleResponse); bundled {
			return around(ctx, reply, send)
		}
		return send()
	}
	db := must(client.Dial(t.Context(), []string{address}, client.GRPCOptions(grpc.WithUnaryInterceptor(intercept)), client.Bundling(true)))
	t.Cleanup(func() { is(t, db.Close(), nil) })
	return db.Collection("c")
}

// together has a crowd do something, each under its own key, until enough holds.
func together(t *testing.T, enough func() bool, do func(key string)) {
	var callers sync.WaitGroup
	for caller := range crowd {
		callers.Go(func() {
			for round := 0; !enough() && !t.Failed(); round++ {
				do(fmt.Sprint(caller, "/", round))
			}
		})
	}
	callers.Wait()
}

func TestEachBundledCallGetsItsOwnAnswerOnceThoughBundlesAreLost(t *testing.T) {
	ctx, n, _ := start(t)
	var bundles atomic.Int32
	c := dialBundling(t, n.Address(), func(_ context.Context, _ *lapsev1.BundleResponse, send func() error) error {
		if err := send(); err != nil || bundles.Add(1)%3 > 0 {
			return err
		}
		return status.Error(codes.Unavailable, "the test has lost the answer")
	})
	together(t, func() bool { return bundles.Load() > 200 }, func(key string) {
		type counter struct {
			Key string `json:"key"`
			N   int    `json:"n"`
		}
		var got, taken counter
		equal(t, must(c.Put(ctx, key, counter{}, client.IfAbsent())).Key, key)
		is(t, errOf(c.Put(ctx, key, counter{}, client.IfAbsent())), client.ErrConditionFailed)
		must(c.Patch(ctx, key, doc{"key": key}))
		is(t, sumErr(c.Increment(ctx, key, "n", 1)), nil)
		equal(t, must(c.Touch(ctx, key, client.TTL(time.Hour))).ExpiresAt.UTC(), epoch.Add(time.Hour))
		must(c.Get(ctx, key, &got))
		must(c.Take(ctx, key, &taken))
		equal(t, []counter{got, taken}, []counter{{key, 1}, {key, 1}})
		is(t, errOf(c.Get(ctx, key, nil)), client.ErrNotFound)
		must(c.Delete(ctx, must(c.Add(ctx, "body")).Key))
	})
	equal(t, must(c.Count(ctx)), 0)
}

func TestAnswersThatABundleLeavesOutAreFetched(t *testing.T) {
	ctx, n, _ := start(t)
	var gets, writes atomic.Int64
	c := dialBundling(t, n.Address(), func(_ context.Context, reply *lapsev1.BundleResponse, send func() error) error {
		err := send()
		for _, answer := range append(reply.Gets, reply.Writes...) {
			answer.Kind = nil
		}
		gets.Add(int64(len(reply.Gets)))
		writes.Add(int64(len(reply.Writes)))
		return err
	})
	together(t, func() bool { return gets.Load() > 100 && writes.Load() > 100 }, func(key string) {
		var got, taken string
		must(c.Put(ctx, key, key))
		must(c.Get(ctx, key, &got))
		must(c.Take(ctx, key, &taken))
		equal(t, []string{got, taken}, []string{key, key})
	})
}

func TestCallerLeavesABundleThatHangsAndTheLastEndsIt(t *testing.T) {
	ctx, n, _ := start(t)
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var once sync.Once
	ended := make(chan struct{})
	c := dialBundling(t, n.Address(), func(ctx context.Context, _ *lapsev1.BundleResponse, _ func() error) error {
		giveUp()
		<-ctx.Done()
		once.Do(func() { close(ended) })
		return status.FromContextError(ctx.Err()).Err()
	})
	together(t, func() bool { return ctx.Err() != nil }, func(key string) {
		value := []byte("body")
		if _, err := c.Put(ctx, key, value); err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		clear(value)
	})
	<-ended
}

func TestCallWithMetadataIsNotBundled(t *testing.T) {
	ctx, n, _ := start(t)
	c := dialBundling(t, n.Address(), func(_ context.Context, _ *lapsev1.BundleResponse, send func() error) error {
		t.Error("a call has lost its metadata")
		return send()
	})
	var calls atomic.Int32
	together(t, func() bool { return calls.Add(1) > 500 }, func(key string) {
		must(c.Put(metadata.AppendToOutgoingContext(ctx, "trace", key), key, "body"))
	})
}
