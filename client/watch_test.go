package client_test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
)

// tapped is a stream whose every message passes through a function.
type tapped struct {
	grpc.ClientStream
	tap func(context.Context) error
}

func (s tapped) RecvMsg(m any) error {
	if err := s.ClientStream.RecvMsg(m); err != nil {
		return err
	}
	return s.tap(s.Context())
}

func onEachPage(tap func(context.Context) error) grpc.DialOption {
	return grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn,
		method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		return tapped{stream, tap}, err
	})
}

func TestWatchReplaysTheFeed(t *testing.T) {
	ctx, n, c := start(t)
	must(c.Put(ctx, "a", "v"))
	must(c.Touch(ctx, "a", client.TTL(time.Second)))
	must(n.DB.Collection("other").Put(ctx, "a", "v"))
	n.Advance(2 * time.Second)
	must(c.Put(ctx, "b", "v"))
	must(c.Take(ctx, "b", nil))
	equal(t, must(c.Drop(ctx)), 7)

	replay := func(options ...client.Option) string {
		var events []string
		for _, e := range must(collect(c.Watch(ctx, append(options, client.NoFollow())...))) {
			events = append(events, fmt.Sprintf("%d:%s:%s", e.Revision, e.Cause, e.Key))
		}
		return strings.Join(events, " ")
	}
	equal(t, replay(client.Oldest()), "1:put:a 2:touched:a 4:expired:a 5:put:b 6:deleted:b 7:dropped:")
	equal(t, replay(client.AfterRevision(5)), "6:deleted:b 7:dropped:")
	equal(t, replay(client.AfterRevision(0), client.Only(client.Put, client.Deleted)), "1:put:a 5:put:b 6:deleted:b")
	equal(t, replay(), "")
	equal(t, must(collect(c.Watch(ctx, client.Oldest(), client.Only(client.Expired), client.NoFollow()))), []client.Event{{
		Revision: 4, Collection: "c", Key: "a", Cause: client.Expired, Existed: true,
		Time: epoch.Add(2 * time.Second), ExpiresAt: epoch.Add(time.Second), CreatedRevision: 1,
	}})
	is(t, errOf(collect(c.Watch(ctx, client.AfterRevision(8)))), client.ErrInvalid)
}

func TestWatchFromThePresentMissesNothingWhenItsStreamBreaks(t *testing.T) {
	ctx, n, c := start(t)
	must(c.Put(ctx, "before", "v"))
	var pages atomic.Int32
	db := dial(t, n.Address(), onEachPage(func(context.Context) error {
		switch pages.Add(1) {
		case 1:
			return errOf(c.Put(ctx, "after", "v"))
		case 2:
			return status.Error(codes.Unavailable, "the page was lost")
		}
		return nil
	}))
	next, stop := iter.Pull2(db.Collection("c").Watch(ctx))
	defer stop()
	event, err, _ := next()
	equal(t, []any{event.Key, err}, []any{"after", nil})

	check(db.Close())
	_, err, _ = next()
	is(t, err, client.ErrClosed)
}

func TestWatchOfAFeedThatIsOffOrTrimmed(t *testing.T) {
	ctx, _, c := start(t)
	must(c.Put(ctx, "a", "v"))
	next, stop := iter.Pull2(c.Watch(ctx, client.Oldest()))
	defer stop()
	_, err, _ := next()
	is(t, err, nil)

	check(c.Configure(ctx, client.Feed(client.FeedOff)))
	_, err, _ = next()
	is(t, err, client.ErrInvalid)
	is(t, errOf(collect(c.Watch(ctx))), client.ErrInvalid)

	must(c.Put(ctx, "unrecorded", "v"))
	check(c.Configure(ctx, client.Feed(client.FeedKeys)))
	must(c.Put(ctx, "b", "v"))
	is(t, errOf(collect(c.Watch(ctx, client.AfterRevision(1)))), client.ErrTrimmed)
	kept := must(collect(c.Watch(ctx, client.Oldest(), client.NoFollow())))
	equal(t, []any{len(kept), kept[0].Key}, []any{1, "b"})
}

func TestSlowWatcherHoldsUpNobody(t *testing.T) {
	ctx, n, c := start(t)
	must(c.Put(ctx, "first", "v"))
	next, stop := iter.Pull2(c.Watch(ctx, client.Oldest()))
	defer stop()
	_, err, _ := next()
	is(t, err, nil)

	// Three times what its stream can buffer, over the same connection.
	const events = 750
	batch := n.DB.Batch()
	for range events {
		batch.Put("c", strings.Repeat("k", 4<<10), "v")
	}
	must(batch.Commit(ctx))
	equal(t, len(must(collect(c.Watch(ctx, client.AfterRevision(1), client.NoFollow())))), events)
	must(c.Put(ctx, "last", "v"))

	for revision := uint64(2); revision <= events+2; revision++ {
		if event, err, _ := next(); err != nil || event.Revision != revision {
			t.Fatalf("got revision %d and %v, want revision %d", event.Revision, err, revision)
		}
	}
}

func TestWatchResumesAcrossARestart(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	config := server.Ephemeral(t.TempDir())
	s := must(server.Start(config))
	defer func() { is(t, s.Close(), nil) }()
	// The dialer follows the node to its new port, as a name would.
	var address atomic.Pointer[string]
	address.Store(&s.Address)
	db := dial(t, s.Address, redirect(&address))

	const each = 50
	var watching sync.WaitGroup
	defer watching.Wait()
	fill(ctx, db, each)
	seen := make(chan struct{})
	watching.Go(func() {
		want := uint64(1)
		for event, err := range db.Collection("c").Watch(ctx, client.Oldest()) {
			if want == 1 {
				close(seen)
			}
			if err != nil || event.Revision != want {
				t.Errorf("got revision %d and %v, want revision %d", event.Revision, err, want)
				return
			}
			if want++; want > 3*each {
				return
			}
		}
	})
	<-seen
	fill(ctx, db, each)
	check(s.Close())
	s = must(server.Start(config))
	address.Store(&s.Address)
	fill(ctx, db, each)
}

func TestWatchThatNeverBeginsGivesUpAfterTheTimeout(t *testing.T) {
	ctx, n, _ := start(t)
	var attempts atomic.Int32
	db := must(client.Dial(ctx, []string{n.Address()}, client.Timeout(50*time.Millisecond), client.GRPCOptions(
		grpc.WithStreamInterceptor(func(ctx context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn,
			_ string, _ grpc.Streamer, _ ...grpc.CallOption) (grpc.ClientStream, error) {
			attempts.Add(1)
			<-ctx.Done()
			return nil, status.FromContextError(ctx.Err()).Err()
		}))))
	defer func() { is(t, db.Close(), nil) }()
	// This deadline comes before the silence that a watch otherwise allows a member.
	ctx, cancel := context.WithTimeout(ctx, 4900*time.Millisecond)
	defer cancel()
	err := errOf(collect(db.Collection("c").Watch(ctx)))
	is(t, err, client.ErrUnavailable)
	equal(t, strings.Contains(err.Error(), "no answer"), true)
	equal(t, attempts.Load(), 1)
}
