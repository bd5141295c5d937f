//go:build clients

package failover

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

// dialRedisDoors returns a client of each member's Redis door.
func (s *scene) dialRedisDoors() (members []*redis.Client) {
	for _, address := range s.RedisAddresses() {
		c := redis.NewClient(&redis.Options{Addr: address, ReadTimeout: time.Minute})
		s.t.Cleanup(func() { s.must(c.Close()) })
		members = append(members, c)
	}
	return members
}

func TestClientsRedsyncHasOneHolderAcrossMembers(t *testing.T) {
	s := start(t)
	members := s.dialRedisDoors()
	// Each mutex has one pool, since the members are one store and not the independent servers of Redlock.
	mutex := func(member *redis.Client) *redsync.Mutex {
		return redsync.New(goredis.NewPool(member)).NewMutex("lock",
			redsync.WithExpiry(10*time.Minute), redsync.WithTries(10_000), redsync.WithRetryDelay(5*time.Millisecond))
	}
	first, second := mutex(members[0]), mutex(members[1])
	s.must(first.LockContext(s.ctx))
	if second.TryLockContext(s.ctx) == nil {
		t.Fatal("two have the lock")
	}
	if !need(first.ExtendContext(s.ctx))(t) {
		t.Error("the holder cannot extend the lock")
	}

	s.must(members[2].PExpire(s.ctx, "lock", 20*time.Millisecond).Err())
	s.must(second.LockContext(s.ctx))
	if released, err := first.UnlockContext(s.ctx); released || err == nil {
		t.Error("a lock was released after it had expired")
	}
	if !need(second.UnlockContext(s.ctx))(t) {
		t.Error("the holder cannot release the lock")
	}

	// An increment would be lost if two held the lock at once.
	const each = 10
	s.must(members[0].Set(s.ctx, "sum", 0, 0).Err())
	var workers sync.WaitGroup
	for _, member := range members {
		workers.Go(func() {
			for range each {
				m := mutex(member)
				lockErr := m.LockContext(s.ctx)
				sum, getErr := member.Get(s.ctx, "sum").Int()
				setErr := member.Set(s.ctx, "sum", sum+1, 0).Err()
				if err := errors.Join(lockErr, getErr, setErr, errOf(m.UnlockContext(s.ctx))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	if sum := need(members[0].Get(s.ctx, "sum").Int())(t); sum != each*len(members) {
		t.Errorf("the increments came to %d", sum)
	}
}

func TestClientsRedisRateSharesALimitAcrossMembers(t *testing.T) {
	s := start(t)
	members := s.dialRedisDoors()
	allow := func(member int) *redis_rate.Result {
		return need(redis_rate.NewLimiter(members[member]).Allow(s.ctx, "ada", redis_rate.PerHour(3)))(t)
	}
	for member := range members {
		if r := allow(member); r.Allowed != 1 || r.Remaining != 2-member {
			t.Errorf("request %d: %+v", member, r)
		}
	}
	if r := allow(0); r.Allowed != 0 || r.RetryAfter < 18*time.Minute || r.RetryAfter > 20*time.Minute {
		t.Errorf("beyond the limit: %+v", r)
	}
	s.must(redis_rate.NewLimiter(members[1]).Reset(s.ctx, "ada"))
	if r := allow(2); r.Allowed != 1 || r.Remaining != 2 {
		t.Errorf("after a reset: %+v", r)
	}
}
