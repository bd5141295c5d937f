package migrate_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/migrate"
)

// betweenLapses returns a migration whose source is an hour behind this machine, and whose target is a day ahead.
func betweenLapses(t *testing.T) *redisFixture {
	t.Parallel()
	source := startSkewed(t, -time.Hour)
	f := newRedisFixture(t, source.RedisAddress, startSkewed(t, 24*time.Hour))
	f.source = source
	return f
}

func TestRedisKeysKeepTheirTimeLeftBetweenClocksThatDiffer(t *testing.T) {
	f := betweenLapses(t)
	f.writeEveryType()
	f.do(f.from, "HEXPIRE", "hash", 600, "FIELDS", 1, binaryText)

	equal(t, "planned", f.start(dryRun).ends(nil).plans["redis.0"].Records, 6)
	f.has("0", "DBSIZE")
	equal(t, "same", f.start().ends(nil).comparisons["redis.0"].Same, 6)
	f.hasEveryType()
	if left := must(f.to.HTTL(t.Context(), "hash", binaryText, "_id").Result()); left[0] < 540 || left[0] > 601 || left[1] != -1 {
		t.Errorf("the fields have the TTLs %v", left)
	}
}

func TestRedisComparisonFindsValuesAndDeadlines(t *testing.T) {
	f := betweenLapses(t)
	f.writeEveryType()
	f.start().ends(nil)
	f.do(f.to, "PERSIST", "list")
	f.do(f.to, "EXPIRE", "set", 7100)
	f.do(f.to, "HEXPIRE", "hash", 600, "FIELDS", 1, "_id")
	f.do(f.to, "ZINCRBY", "zset", 1, "a")
	f.do(f.to, "RENAME", "forever", "extra")

	c := f.start().ends(migrate.ErrDifferent).comparisons["redis.0"]
	equal(t, "same, different, missing, extra", [4]int64{c.Same, c.Different.Count, c.Missing.Count, c.Extra.Count}, [4]int64{1, 4, 1, 1})
	f.start(recopy).ends(nil)
	f.hasEveryType()
}

func TestRedisKeysGetNoDefaultTTLAndRespectAMaximum(t *testing.T) {
	f := betweenLapses(t)
	f.writeEveryType()
	copied := f.target.db.Collection("redis.0")
	check(copied.Configure(t.Context(), client.DefaultTTL(time.Minute), client.MaxTTL(90*time.Minute)))
	f.do(f.from, "EXPIRE", "hash", 5400)

	refused := f.start().ends(migrate.ErrRefused).plans["redis.0"].Refused
	equal(t, "refused", refused.Count, 4)
	contains(t, strings.Join(refused.Samples, "\n"), `"forever": it has no deadline`, `"list": its deadline is beyond`)
	equal(t, "same", f.start(skipRefused).ends(nil).comparisons["redis.0"].Same, 2)
	f.hasTTL("hash", 90*time.Minute)

	check(copied.Configure(t.Context(), client.NoMaxTTL()))
	f.do(f.from, "EXPIRE", "hash", 7200)
	f.start().ends(migrate.ErrDifferent)
	f.start(recopy).ends(nil)
	f.hasEveryType()
}

func TestRedisKeyThatIsRefusedOnlyWhenWrittenCanBeSkipped(t *testing.T) {
	f := betweenLapses(t)
	f.do(f.from, "HSET", "ada", "mail", "same")
	f.do(f.from, "HSET", "bob", "mail", "same")
	_, err := f.target.db.Collection("redis.0").CreateIndex(t.Context(), client.Index{Fields: []string{"mail"}, Unique: true})
	check(err)
	// The run reaches the comparison, which finds the key missing.
	compared := f.start(skipRefused).ends(migrate.ErrDifferent).comparisons["redis.0"]
	equal(t, "same", compared.Same, 1)
	equal(t, "missing", compared.Missing.Count, 1)
}

func TestRedisDatabasesAreAllCopiedUnlessOneIsNamed(t *testing.T) {
	f := betweenLapses(t)
	third := dialRedis(t, f.source.RedisAddress, 3)
	f.do(f.from, "SET", "a", "0")
	f.do(third, "SET", "a", "3")
	f.start(func(o *migrate.Options) { o.Into = "5" }).ends(errOther, "--into needs a source that names one database")
	equal(t, "databases", len(f.start().ends(nil).comparisons), 2)
	f.start(func(o *migrate.Options) { o.Checkpoint += "2" }).ends(migrate.ErrOccupied, "redis.0")

	f.at("redis://" + f.source.RedisAddress + "/3")
	f.start(func(o *migrate.Options) { o.Into, o.Checkpoint = "5", o.Checkpoint+"3" }).ends(nil)
	for _, db := range []int{3, 5} {
		equal(t, "the copy", f.do(dialRedis(t, f.target.RedisAddress, db), "GET", "a"), "3")
	}
}

func TestRedisSourceIsNeverTheTarget(t *testing.T) {
	f := betweenLapses(t)
	f.do(f.to, "SET", "a", "b")
	f.start(func(o *migrate.Options) { o.Door.Address = f.source.RedisAddress }).ends(errOther, "does not belong to the cluster")
	f.start(func(o *migrate.Options) { o.Door.Address, o.RetryFor = f.target.MongoDBAddress, 0 }).ends(errOther, "port for the source's protocol")
	f.at("redis://"+f.target.RedisAddress).start().ends(errOther, "both the source and the target")
}

func TestRedisIsFollowedByNotificationsAndReconciledOnResuming(t *testing.T) {
	f := betweenLapses(t)
	f.writeEveryType()
	f.start(follow).ends(errOther, "CONFIG SET notify-keyspace-events EA")
	f.do(f.from, "CONFIG", "SET", "notify-keyspace-events", "KA")
	r := f.start(follow).following()
	f.followsChanges(r)
	equal(t, "remarks", r.cutOver().remarks, "")

	f.do(f.from, "DEL", "hash")
	f.do(f.from, "SET", "meanwhile", "1")
	decline := func(o *migrate.Options) { o.Confirm = errors.New }
	f.start(follow, decline).ends(errOther, "can discard what was written to Lapse")
	f.has("1", "EXISTS", "hash")
	contains(t, f.start(follow).cutOver().remarks, "reading both sides again")
	f.has("0", "EXISTS", "hash")
	f.has("1", "GET", "meanwhile")
}
