//go:build clients

package migrate_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/testkit/testredis"
)

// These tests need Debian's redis-server.

func fromRedis(t *testing.T, flags ...string) *redisFixture {
	t.Parallel()
	return newRedisFixture(t, testredis.Start(t, flags...), startSkewed(t, 0))
}

// asReader makes the migration log in as a user with the rights that the manual lists, none of which can write.
func (f *redisFixture) asReader() {
	f.do(f.from, "ACL", "SETUSER", "reader", "on", ">s3cret", "~*", "&*", "+@read", "+@connection", "+@transaction", "+info", "+time",
		"+subscribe", "+psubscribe", "+config|get")
	f.at("redis://reader:s3cret@" + f.from.Options().Addr)
}

func TestClientsRedisIsCopiedWithExactDeadlinesByAUserWhoOnlyReads(t *testing.T) {
	f := fromRedis(t)
	f.writeEveryType()
	f.do(f.from, "SET", "distant", "1", "PXAT", int64(1)<<62)
	f.at("redis://reader:s3cret@" + f.from.Options().Addr)
	if r := f.start().ends(errOther, "WRONGPASS"); strings.Contains(r.err.Error(), "s3cret") {
		t.Errorf("the password is in %v", r.err)
	}
	f.asReader()
	f.start(func(o *migrate.Options) { o.Door.Address = f.from.Options().Addr }).ends(errOther, "does not belong to the cluster")
	r := f.start(follow).following()
	f.hasEveryType()
	equal(t, "the deadline", f.do(f.to, "PEXPIRETIME", "hash"), f.do(f.from, "PEXPIRETIME", "hash"))
	f.followsChanges(r)
	equal(t, "remarks", r.cutOver().remarks, "")

	// A resumed run corrects a deadline that is within the tolerance of the comparison.
	deadline := time.Now().Add(time.Hour).UnixMilli()
	f.do(f.from, "SET", "shortened", "1", "PXAT", deadline)
	f.do(f.to, "SET", "shortened", "1", "PXAT", deadline+900)
	f.start(follow).cutOver()
	equal(t, "the shortened deadline", f.do(f.to, "PEXPIRETIME", "shortened"), f.do(f.from, "PEXPIRETIME", "shortened"))
}

// A Redis 7 without these two commands stands in for Redis 5.
func TestClientsOldRedisIsCopiedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newRedisFixture(t, testredis.Start(t, "--rename-command", "PEXPIRETIME", "", "--rename-command", "CLIENT", ""), startSkewed(t, -time.Hour))
	f.writeEveryType()
	f.start(follow).ends(errOther, "CONFIG SET notify-keyspace-events EA")
	f.do(f.from, "CONFIG", "SET", "notify-keyspace-events", "EA")
	r := f.start(follow).following()
	f.hasEveryType()
	f.followsChanges(r)
	f.do(f.from, "FLUSHALL")
	f.awaits(r, "0", "DBSIZE")
	f.do(f.from, "CONFIG", "SET", "notify-keyspace-events", "Ex")
	r.ends(errOther, "notify-keyspace-events")
}

func TestClientsRedisKeysBeyondLapseAreNamed(t *testing.T) {
	f := fromRedis(t, "--databases", "20")
	f.do(f.from, "XADD", "stream", "*", "a", "b")
	f.do(f.from, "SET", "", "v")
	f.do(f.from, "SET", strings.Repeat("k", 100_000), "v")
	f.do(f.from, "SETRANGE", "huge", limit.Body, "x")
	f.do(f.from, "EVAL", "for i = 1, 12 do redis.call('RPUSH', 'long', string.rep('x', 2^20)) end", 0)
	f.do(dialRedis(t, f.from.Options().Addr, 17), "SET", "a", "b")
	// Each of these fits exactly, and together they need several pages.
	f.do(f.from, "SETRANGE", "string", limit.Body-1, "x")
	f.do(f.from, "HSET", "hash", "a.b", strings.Repeat("x", limit.Body-32-7-len("a%2Eb")))
	f.do(f.from, "ZADD", "zset", 1, strings.Repeat("x", limit.Body-32-36))
	f.do(f.from, "EVAL", "for i = 1, ARGV[1] do redis.call('RPUSH', 'list', '') end", 0, (limit.Body-32)/16)

	plans := f.start().ends(migrate.ErrRefused).plans
	contains(t, strings.Join(plans["redis.0"].Refused.Samples, "\n"), `"stream": it is of the type stream`, `"": the key is empty`,
		"kkk…: the key is over 4 KiB", `"huge": its value is over`, `"long": its value is over`)
	contains(t, plans["redis.17"].RefusedParts[0].Reason, "0 to 15")
	f.has("0", "DBSIZE")
	c := f.start(skipRefused).ends(nil).comparisons["redis.0"]
	equal(t, "same and refused", [2]int64{c.Same, c.Refused.Count}, [2]int64{4, 5})
}

func TestClientsRedisLosesNoChangeToABrokenSubscriptionOrABulkChange(t *testing.T) {
	f := fromRedis(t)
	f.writeEveryType()
	r := f.start(follow).following()
	must(f.from.TxPipelined(t.Context(), func(p goredis.Pipeliner) error {
		p.ClientKillByFilter(t.Context(), "TYPE", "pubsub")
		return p.Del(t.Context(), "list").Err()
	}))
	f.awaits(r, "0", "EXISTS", "list")
	f.do(f.from, "SWAPDB", 0, 1)
	f.awaits(r, "0", "DBSIZE")
	equal(t, "the keys of the new database", r.cutOver().comparisons["redis.1"].Same, 5)
}

func TestClientsRedisIsCopiedWhileWrittenAndAfterAnInterruption(t *testing.T) {
	const keys = 3000
	f := fromRedis(t)
	f.do(f.from, "EVAL", "for i = 1, ARGV[1] do redis.call('SET', i, i, 'EX', 3600) end", 0, keys)
	first := f.start(follow)
	first.await("some keys were copied", func() bool { return f.do(f.to, "DBSIZE") != "0" }).stop()
	await(t, "the first run to end", first.ended)

	r := f.start(follow)
	for i := range keys / 3 {
		f.do(f.from, "DEL", 3*i+1)
		f.do(f.from, "SET", fmt.Sprint("brief", i), "1", "PX", i+1)
		f.do(f.from, "HINCRBY", "counters", "n", 1)
	}
	r.cutOver()
	f.has(fmt.Sprint(keys/3), "HGET", "counters", "n")
	f.has("2", "EXISTS", 1, 2, 3)
}

func TestClientsRedisScanStartsAgainWithTheCursorOfAnotherProcess(t *testing.T) {
	f := fromRedis(t)
	f.do(f.from, "EVAL", "for i = 1, 1000 do redis.call('SET', i, i) end", 0)
	from := must(f.options.Source.Collection(migrate.Definition{Name: "0"}))
	scan := func(start []byte) (keys int, firstCursor []byte) {
		check(from.ScanFrom(t.Context(), start, func(page []migrate.Record, cursor []byte) error {
			if keys += len(page); firstCursor == nil {
				firstCursor = cursor
			}
			return nil
		}))
		return keys, firstCursor
	}
	_, cursor := scan(nil)
	if rest, _ := scan(cursor); rest >= 1000 {
		t.Errorf("a resumed scan read %d keys", rest)
	}
	if all, _ := scan(append([]byte("other"), cursor...)); all < 1000 {
		t.Errorf("a scan with the cursor of another process read %d keys", all)
	}
}

func TestClientsRedisClusterReplicaAndSentinelAreRefused(t *testing.T) {
	ports := must(testcluster.ClaimPorts())
	_, busPort, _ := strings.Cut(ports.Next(), ":")
	f := fromRedis(t, "--cluster-enabled", "yes", "--cluster-port", busPort)
	f.start().ends(errOther, "Redis Cluster")

	host, port, _ := strings.Cut(ports.Next(), ":")
	f.at("redis://"+testredis.Start(t, "--replicaof", host, port)).start().ends(errOther, "it is a replica")

	// A Sentinel needs a file as its first argument, which testredis.Start cannot give.
	address, file := ports.Next(), filepath.Join(t.TempDir(), "sentinel.conf")
	check(os.WriteFile(file, []byte("bind "+strings.Replace(address, ":", "\nport ", 1)+"\n"), 0o600))
	sentinel := exec.CommandContext(t.Context(), "redis-server", file, "--sentinel")
	sentinel.SysProcAttr = testcluster.ChildAttributes()
	check(sentinel.Start())
	t.Cleanup(func() {
		_ = sentinel.Wait() // It reports the kill.
		check(ports.Release())
	})
	f.at("redis://"+address).start().ends(errOther, "it is a Sentinel")
}
