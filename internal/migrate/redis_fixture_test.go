package migrate_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/internal/migrate/redis"
	"github.com/lapse/lapse/ttl"
)

// skewedClock is the machine's clock, set ahead or back.
type skewedClock struct {
	ttl.Source
	skew time.Duration
}

func (c skewedClock) Read() ttl.Reading {
	r := c.Source.Read()
	r.Wall = r.Wall.Add(c.skew)
	return r
}

func startSkewed(t *testing.T, skew time.Duration) *node {
	return startNodeWith(t, skewedClock{ttl.System(), skew})
}

// redisFixture is a migration from a server of Redis's protocol. from and to are clients of database 0 of each side.
type redisFixture struct {
	*fixture
	from, to *goredis.Client
}

func newRedisFixture(t *testing.T, sourceAddress string, target *node) *redisFixture {
	f := &redisFixture{fixture: newFixtureInto(t, target, func(n *node) string { return n.RedisAddress })}
	f.from, f.to = dialRedis(t, sourceAddress, 0), dialRedis(t, target.RedisAddress, 0)
	return f.at("redis://" + sourceAddress)
}

// at sets the source's URL.
func (f *redisFixture) at(url string) *redisFixture {
	source := must(redis.Open(url, "", poll))
	f.t.Cleanup(source.Close)
	f.options.Source, f.options.Into = source, source.Name()
	return f
}

func dialRedis(t *testing.T, address string, db int) *goredis.Client {
	c := goredis.NewClient(&goredis.Options{Addr: address, DB: db, ReadTimeout: time.Minute})
	t.Cleanup(func() { check(c.Close()) })
	return c
}

// do runs a command, and returns its reply as text.
func (f *redisFixture) do(c *goredis.Client, args ...any) string {
	f.t.Helper()
	reply, err := c.Do(f.t.Context(), args...).Result()
	if err != nil && !errors.Is(err, goredis.Nil) {
		f.t.Fatalf("%.80v: %v", args, err)
	}
	return fmt.Sprint(reply)
}

// has checks the target's reply to a command.
func (f *redisFixture) has(want string, args ...any) {
	f.t.Helper()
	equal(f.t, fmt.Sprintf("%q", args), f.do(f.to, args...), want)
}

// awaits waits for the target to give a reply to a command.
func (f *redisFixture) awaits(r *run, want string, args ...any) {
	f.t.Helper()
	r.await(fmt.Sprintf("%q gave %q", args, want), func() bool { return f.do(f.to, args...) == want })
}

// hasTTL checks that a key of the target has a TTL that was set during this test.
func (f *redisFixture) hasTTL(key string, want time.Duration) {
	f.t.Helper()
	if got := must(f.to.PTTL(f.t.Context(), key).Result()); got > want+migrate.DeadlineTolerance || got < want-time.Minute {
		f.t.Errorf("%q has the TTL %v, want %v", key, got, want)
	}
}

const binaryText = "\x00\xff\r\n$.%"

// writeEveryType writes six keys to the source.
func (f *redisFixture) writeEveryType() {
	f.do(f.from, "SET", binaryText, binaryText, "EX", 3600)
	f.do(f.from, "SET", "forever", "")
	f.do(f.from, "HSET", "hash", "_id", "1", binaryText, binaryText, "", "empty")
	f.do(f.from, "RPUSH", "list", "b", "a", "b", binaryText)
	f.do(f.from, "SADD", "set", 3, 1, binaryText)
	f.do(f.from, "ZADD", "zset", 0.1, "a", math.Inf(1), "top", math.Inf(-1), "bottom", 1e300, binaryText)
	for _, key := range []string{"hash", "list", "set", "zset"} {
		f.do(f.from, "EXPIRE", key, 7200)
	}
}

// hasEveryType checks the copies of writeEveryType's keys.
func (f *redisFixture) hasEveryType() {
	f.t.Helper()
	f.has(binaryText, "GET", binaryText)
	f.hasTTL(binaryText, time.Hour)
	f.has("", "GET", "forever")
	f.has("-1", "TTL", "forever")
	f.has("[1 "+binaryText+" empty]", "HMGET", "hash", "_id", binaryText, "")
	f.has("[b a b "+binaryText+"]", "LRANGE", "list", 0, -1)
	f.has("[1 1 1 0]", "SMISMEMBER", "set", 1, 3, binaryText, 2)
	f.has("[[bottom -Inf] [a 0.1] ["+binaryText+" 1e+300] [top +Inf]]", "ZRANGE", "zset", 0, -1, "WITHSCORES")
	for _, key := range []string{"hash", "list", "set", "zset"} {
		f.hasTTL(key, 2*time.Hour)
	}
}

// followsChanges changes writeEveryType's keys in the source, and waits for the target to have the changes.
func (f *redisFixture) followsChanges(r *run) {
	f.t.Helper()
	f.do(f.from, "RENAME", "set", "renamed")
	f.do(f.from, "PERSIST", binaryText)
	f.do(f.from, "EXPIRE", "forever", 600)
	f.do(f.from, "SET", "zset", "now a string")
	f.do(f.from, "LPOP", "list", 3)
	f.awaits(r, "1", "LLEN", "list")
	f.awaits(r, "string", "TYPE", "zset")
	f.awaits(r, "-1", "TTL", binaryText)
	f.awaits(r, "3", "SCARD", "renamed")
	f.awaits(r, "0", "EXISTS", "set")
}
