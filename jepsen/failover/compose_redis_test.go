//go:build compose

package failover

import (
	"crypto/tls"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/testkit/testcluster"
)

// redisThroughSentinel returns a client that asks the members for the master, so it works only if they advertise
// addresses that the host can reach. token and trust are for the secured cluster.
func redisThroughSentinel(s *scene, compose *testcluster.Compose, token string, trust *tls.Config) *redis.Client {
	c := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: "lapse", SentinelAddrs: compose.RedisAddresses(), SentinelPassword: token, Password: token, TLSConfig: trust,
	})
	s.t.Cleanup(func() { _ = c.Close() }) // Its member may have been killed.
	return c
}

// wantRedisSum increments a counter through the Redis door, once the client has found a master that answers.
func wantRedisSum(s *scene, c *redis.Client, want int64) {
	s.await("the Redis client has a master", func() bool { return c.Exists(s.ctx, "visits").Err() == nil })
	if sum := need(c.Incr(s.ctx, "visits").Result())(s.t); sum != want {
		s.t.Fatalf("the Redis client has counted to %d, want %d", sum, want)
	}
}
