package failover

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
)

func TestLockHasOneHolderThroughAFailover(t *testing.T) {
	t.Parallel()
	s := start(t)
	leader := s.leader()
	var inside, spells atomic.Int32
	var last atomic.Uint64
	var workers errgroup.Group
	for range 4 {
		locks := s.dial(s.Addresses()...).Collection("locks")
		workers.Go(func() (err error) {
			for i := 0; i < 10 && err == nil; i++ {
				err = locks.WithLock(s.ctx, "k", 8*time.Second, func(ctx context.Context, lock client.Lock) error {
					defer inside.Add(-1)
					if holders, before := inside.Add(1), last.Swap(lock.Token); holders != 1 || before >= lock.Token {
						t.Errorf("there are %d holders, and the token %d follows %d", holders, lock.Token, before)
					}
					if spells.Add(1) == 20 {
						leader.Kill()
					}
					_, err := s.db.Batch().CheckLock(lock).Increment("guarded", "k", "n", 1).Commit(ctx)
					return err
				})
			}
			return err
		})
	}
	s.must(workers.Wait())
	if n, _, err := s.db.Collection("guarded").Increment(s.ctx, "k", "n", 0); n != 40 {
		t.Fatalf("40 holders have counted %d, %v", n, err)
	}
}

func TestHolderThatIsCutOffStopsBeforeTheDeadline(t *testing.T) {
	t.Parallel()
	s := start(t)
	follower := s.Others(s.leader())[0]
	err := s.dial(follower.Address).Collection("locks").WithLock(s.ctx, "k", 4*time.Second, func(ctx context.Context, lock client.Lock) error {
		s.must(follower.Freeze())
		<-ctx.Done()
		stopped := time.Now()
		for event, err := range s.dial(s.Others(follower)[0].Address).Collection("locks").Watch(s.ctx, client.AfterRevision(lock.Token), client.Only(client.Expired)) {
			if s.must(err); !stopped.Before(event.ExpiresAt) {
				t.Errorf("the holder was told at %v, and the lock ran until %v", stopped, event.ExpiresAt)
			}
			break
		}
		return nil
	})
	if !errors.Is(err, client.ErrLockLost) {
		t.Fatalf("the lock has ended with %v", err)
	}
}
