package client_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func TestLockIsRenewedUntilItsWorkReturns(t *testing.T) {
	ctx, n, c := start(t)
	outer, cancel := context.WithCancel(ctx)
	defer cancel()
	err := c.WithLock(outer, "k", 4*time.Second, func(held context.Context, lock client.Lock) error {
		cancel()
		<-held.Done()
		n.Advance(3 * time.Second)
		for event, err := range c.Watch(ctx, client.AfterRevision(lock.Token)) {
			if check(err); event.ExpiresAt.Equal(epoch.Add(7 * time.Second)) {
				break
			}
		}
		n.Advance(3 * time.Second)
		is(t, c.WithLock(ctx, "k", time.Minute, nil, client.NoWait()), client.ErrLockHeld)
		must(n.DB.Batch().CheckLock(lock).Commit(ctx))
		return io.EOF
	})
	equal(t, err, io.EOF)
	is(t, errOf(c.Get(ctx, "k", nil)), client.ErrNotFound)
}

func TestLostLockEndsItsWorkAndLeavesTheNextHolderAlone(t *testing.T) {
	ctx, n, c := start(t)
	err := c.WithLock(ctx, "k", 4*time.Second, func(held context.Context, lock client.Lock) error {
		must(n.DB.Batch().Delete("c", "k").Put("c", "k", doc{"holder": "another"}).Commit(ctx))
		is(t, errOf(n.DB.Batch().CheckLock(lock).Put("c", "guarded", "v").Commit(ctx)), client.ErrConditionFailed)
		<-held.Done()
		is(t, context.Cause(held), client.ErrLockLost)
		return held.Err()
	})
	is(t, err, client.ErrLockLost, context.Canceled)
	equal(t, must(c.Count(ctx, client.Where(doc{"holder": "another"}))), 1)

	// Work that ends before a renewal has noticed is told too.
	is(t, c.WithLock(ctx, "short", time.Hour, func(context.Context, client.Lock) error {
		n.Advance(time.Hour)
		return nil
	}), client.ErrLockLost)
}

func TestLockEndsWithARuleThatCapsItsLife(t *testing.T) {
	ctx, n, c := start(t)
	must(c.SetRule(ctx, client.Rule{Lifetime: 4 * time.Second}))
	is(t, c.WithLock(ctx, "k", time.Hour, func(held context.Context, lock client.Lock) error {
		n.Advance(3500 * time.Millisecond)
		<-held.Done()
		return errOf(n.DB.Batch().CheckLock(lock).Commit(ctx)) // It was told in time.
	}), client.ErrLockLost)
}

func TestLockOutlastsARenewalWhoseOutcomeStaysUnknown(t *testing.T) {
	ctx, n, _ := start(t)
	renewed := make(chan struct{})
	db := dial(t, n.Address(), around(func(attempt int32, send func() error) error {
		switch attempt {
		case 2:
			check(send())
			return errLost
		case 3:
			return refused(codes.Aborted, lapsev1.Reason_REASON_REQUEST_ID_EXPIRED)
		case 4:
			defer close(renewed)
		}
		return send()
	}))
	is(t, db.Collection("c").WithLock(ctx, "k", 6*time.Second, func(held context.Context, _ client.Lock) error {
		select {
		case <-renewed:
		case <-held.Done():
		}
		return held.Err()
	}), nil)
}

func TestLockIsReleasedThroughASlowElection(t *testing.T) {
	ctx, n, c := start(t)
	var elected time.Time
	db := dial(t, n.Address(), around(func(_ int32, send func() error) error {
		if time.Now().Before(elected) {
			return refused(codes.Unavailable, lapsev1.Reason_REASON_UNAVAILABLE)
		}
		return send()
	}))
	check(db.Collection("c").WithLock(ctx, "k", time.Hour, func(context.Context, client.Lock) error {
		elected = time.Now().Add(1500 * time.Millisecond)
		return nil
	}))
	is(t, errOf(c.Get(ctx, "k", nil)), client.ErrNotFound)
}

func TestLockIsReleasedAfterAPanic(t *testing.T) {
	ctx, _, c := start(t)
	defer func() {
		equal(t, recover(), any("broken"))
		is(t, errOf(c.Get(ctx, "k", nil)), client.ErrNotFound)
	}()
	check(c.WithLock(ctx, "k", time.Minute, func(context.Context, client.Lock) error { panic("broken") }))
}

func TestLockRefusesWhatItCannotKeep(t *testing.T) {
	ctx, n, c := start(t)
	is(t, c.WithLock(ctx, "k", time.Second, nil), client.ErrInvalid)
	is(t, c.WithLock(ctx, "k", time.Minute, nil, client.Stale()), client.ErrInvalid)
	is(t, errOf(n.DB.Batch().CheckLock(client.Lock{}).Commit(ctx)), client.ErrInvalid)

	must(c.Put(ctx, "taken", "v"))
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if err := c.WithLock(brief, "taken", time.Minute, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a wait ends with %v", err)
	}

	users := n.DB.Collection("users")
	must(users.Put(ctx, "ada", doc{"name": "Ada"}))
	must(users.AwaitIndex(ctx, must(users.CreateIndex(ctx, client.Index{Fields: []string{"email"}, Unique: true}))))
	is(t, users.WithLock(ctx, "k", time.Minute, nil), client.ErrInvalid)

	must(c.SetRule(ctx, client.Rule{Idle: time.Second}))
	is(t, c.WithLock(ctx, "k", time.Minute, nil), client.ErrInvalid)
	is(t, errOf(c.Get(ctx, "k", nil)), client.ErrNotFound)
}
