package failover

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestGoRedisSpeaksRESP3ToAFollowerAndFollowsTheLeaderBySentinel(t *testing.T) {
	t.Parallel()
	s := start(t)
	leader := s.leader()
	direct := redis.NewClient(&redis.Options{Addr: s.Others(leader)[0].RedisAddress, Protocol: 3, ReadTimeout: time.Minute})
	failover := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "lapse", SentinelAddrs: s.RedisAddresses(), ReadTimeout: time.Minute})
	t.Cleanup(func() {
		s.must(direct.Close())
		s.must(failover.Close())
	})

	need(failover.TxPipelined(s.ctx, func(p redis.Pipeliner) error {
		p.HSet(s.ctx, "session", "user", "ada")
		return p.Expire(s.ctx, "session", time.Hour).Err()
	}))(t)
	// Only RESP3 has a map.
	if fields, isMap := need(direct.Do(s.ctx, "HGETALL", "session").Result())(t).(map[any]any); !isMap || fields["user"] != "ada" {
		t.Errorf("the follower has %v", fields)
	}
	deadline := need(direct.PExpireTime(s.ctx, "session").Result())(t)
	servedBy := func() string { return failover.InfoMap(s.ctx, "server").Item("Server", "lapse_member") }
	if member := servedBy(); member != leader.Name {
		t.Errorf("the client uses %q, and the leader is %s", member, leader.Name)
	}

	leader.Kill()
	s.await("a write to succeed", func() bool { return failover.Set(s.ctx, "after", "1", time.Hour).Err() == nil })
	s.await("the client to use the new leader", func() bool { return servedBy() == s.leader().Name })
	if after := need(failover.PExpireTime(s.ctx, "session").Result())(t); after != deadline || deadline <= 0 {
		t.Errorf("the deadline has moved from %v to %v", deadline, after)
	}
	if text := need(direct.Get(s.ctx, "after").Result())(t); text != "1" {
		t.Errorf("the follower has %q", text)
	}
}
