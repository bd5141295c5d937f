package command

import (
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/value"
)

var (
	noKeys   = KeyPositions{}
	oneKey   = KeyPositions{1, 1, 1}
	twoKeys  = KeyPositions{1, 2, 1}
	allKeys  = KeyPositions{1, -1, 1}
	keyPairs = KeyPositions{1, -1, 2}
	// keysAndTimeout is for a command whose last argument is not a key.
	keysAndTimeout = KeyPositions{1, -2, 1}
)

// byName is filled by init, because EVAL looks commands up in this map, which
// would be an initialization cycle.
var byName = map[string]*Spec{}

func init() {
	for _, spec := range []*Spec{
		// Strings.
		{"get", 2, Reads, oneKey, get},
		{"mget", -2, Reads, allKeys, mget},
		{"strlen", 2, Reads, oneKey, strlen},
		{"getrange", 4, Reads, oneKey, getRange},
		{"substr", 4, Reads, oneKey, getRange},
		{"set", -3, Writes, oneKey, set},
		{"setnx", 3, Writes, oneKey, msetNX},
		{"setex", 4, Writes, oneKey, setFor(inSeconds)},
		{"psetex", 4, Writes, oneKey, setFor(inMillis)},
		{"getset", 3, Writes, oneKey, getSet},
		{"getdel", 2, Writes, oneKey, getDel},
		{"getex", -2, Writes | Linearizable, oneKey, getEx},
		{"mset", -3, Writes, keyPairs, mset},
		{"msetnx", -3, Writes, keyPairs, msetNX},
		{"append", 3, Writes, oneKey, appendString},
		{"setrange", 4, Writes, oneKey, setRange},
		{"incr", 2, Writes, oneKey, increment(1)},
		{"decr", 2, Writes, oneKey, increment(-1)},
		{"incrby", 3, Writes, oneKey, increment(1)},
		{"decrby", 3, Writes, oneKey, increment(-1)},
		{"incrbyfloat", 3, Writes, oneKey, incrementByFloat},

		// Keys of any type.
		{"exists", -2, Reads, allKeys, exists},
		{"touch", -2, Reads, allKeys, exists},
		{"type", 2, Reads, oneKey, typeOf},
		{"del", -2, Writes, allKeys, del},
		{"unlink", -2, Writes, allKeys, del},
		{"rename", 3, Writes | Linearizable, twoKeys, rename},
		{"renamenx", 3, Writes | Linearizable, twoKeys, renameNX},
		{"copy", -3, Writes | Linearizable, twoKeys, copyKey},
		{"move", 3, Writes | Linearizable, oneKey, move},
		{"keys", 2, Reads | Linearizable, noKeys, listKeys},
		{"scan", -2, Reads | Linearizable, noKeys, scan},
		{"dbsize", 1, Reads | Linearizable, noKeys, dbSize},
		{"expire", -3, Writes | Linearizable, oneKey, expire(inSeconds)},
		{"pexpire", -3, Writes | Linearizable, oneKey, expire(inMillis)},
		{"expireat", -3, Writes | Linearizable, oneKey, expire(atSeconds)},
		{"pexpireat", -3, Writes | Linearizable, oneKey, expire(atMillis)},
		{"persist", 2, Writes | Linearizable, oneKey, persist},
		{"ttl", 2, Reads | Linearizable, oneKey, deadline(inSeconds)},
		{"pttl", 2, Reads | Linearizable, oneKey, deadline(inMillis)},
		{"expiretime", 2, Reads | Linearizable, oneKey, deadline(atSeconds)},
		{"pexpiretime", 2, Reads | Linearizable, oneKey, deadline(atMillis)},

		// Hashes.
		{"hget", 3, Reads, oneKey, hget},
		{"hmget", -3, Reads, oneKey, hmget},
		{"hgetall", 2, Reads, oneKey, hgetAll},
		{"hkeys", 2, Reads, oneKey, hkeys},
		{"hvals", 2, Reads, oneKey, hvals},
		{"hlen", 2, Reads, oneKey, length[value.Hash]},
		{"hexists", 3, Reads, oneKey, hexists},
		{"hstrlen", 3, Reads, oneKey, hstrlen},
		{"hscan", -3, Reads, oneKey, hscan},
		{"hset", -4, Writes, oneKey, hset},
		{"hmset", -4, Writes, oneKey, hmset},
		{"hsetnx", 4, Writes, oneKey, hsetNX},
		{"hdel", -3, Writes, oneKey, hdel},
		{"hincrby", 4, Writes, oneKey, hincrement},
		{"hincrbyfloat", 4, Writes, oneKey, hincrementByFloat},
		{"hexpire", -6, Writes | Linearizable, oneKey, hexpire(inSeconds)},
		{"hpexpire", -6, Writes | Linearizable, oneKey, hexpire(inMillis)},
		{"hexpireat", -6, Writes | Linearizable, oneKey, hexpire(atSeconds)},
		{"hpexpireat", -6, Writes | Linearizable, oneKey, hexpire(atMillis)},
		{"hpersist", -5, Writes | Linearizable, oneKey, hpersist},
		{"httl", -5, Reads | Linearizable, oneKey, fieldDeadlines(inSeconds)},
		{"hpttl", -5, Reads | Linearizable, oneKey, fieldDeadlines(inMillis)},
		{"hexpiretime", -5, Reads | Linearizable, oneKey, fieldDeadlines(atSeconds)},
		{"hpexpiretime", -5, Reads | Linearizable, oneKey, fieldDeadlines(atMillis)},

		// Sets.
		{"smembers", 2, Reads, oneKey, combine(union)},
		{"scard", 2, Reads, oneKey, length[value.Set]},
		{"sismember", 3, Reads, oneKey, sisMember},
		{"smismember", -3, Reads, oneKey, smisMember},
		{"srandmember", -2, Reads, oneKey, srandMember},
		{"sscan", -3, Reads, oneKey, sscan},
		{"sunion", -2, Reads, allKeys, combine(union)},
		{"sinter", -2, Reads, allKeys, combine(intersection)},
		{"sdiff", -2, Reads, allKeys, combine(difference)},
		{"sadd", -3, Writes, oneKey, sadd},
		{"srem", -3, Writes, oneKey, srem},
		{"spop", -2, Writes, oneKey, spop},
		{"smove", 4, Writes, twoKeys, smove},
		{"sunionstore", -3, Writes, allKeys, combineAndStore(union, keyspace.SUnionStore)},
		{"sinterstore", -3, Writes, allKeys, combineAndStore(intersection, keyspace.SInterStore)},
		{"sdiffstore", -3, Writes, allKeys, combineAndStore(difference, keyspace.SDiffStore)},

		// Sorted sets.
		{"zcard", 2, Reads, oneKey, length[value.SortedSet]},
		{"zscore", 3, Reads, oneKey, zscore},
		{"zmscore", -3, Reads, oneKey, zmscore},
		{"zrank", -3, Reads, oneKey, zrank(ascending)},
		{"zrevrank", -3, Reads, oneKey, zrank(descending)},
		{"zcount", 4, Reads, oneKey, zcount(byScore)},
		{"zlexcount", 4, Reads, oneKey, zcount(byLex)},
		{"zrange", -4, Reads, oneKey, zrange(byOption, ascending)},
		{"zrevrange", -4, Reads, oneKey, zrange(byRank, descending)},
		{"zrangebyscore", -4, Reads, oneKey, zrange(byScore, ascending)},
		{"zrevrangebyscore", -4, Reads, oneKey, zrange(byScore, descending)},
		{"zrangebylex", -4, Reads, oneKey, zrange(byLex, ascending)},
		{"zrevrangebylex", -4, Reads, oneKey, zrange(byLex, descending)},
		{"zscan", -3, Reads, oneKey, zscan},
		{"zadd", -4, Writes, oneKey, zadd},
		{"zincrby", 4, Writes, oneKey, zincrement},
		{"zrem", -3, Writes, oneKey, zrem},
		{"zremrangebyrank", 4, Writes, oneKey, zremRange(byRank, keyspace.ZRemRangeByRank)},
		{"zremrangebyscore", 4, Writes, oneKey, zremRange(byScore, keyspace.ZRemRangeByScore)},
		{"zremrangebylex", 4, Writes, oneKey, zremRange(byLex, keyspace.ZRemRangeByLex)},
		{"zpopmin", -2, Writes, oneKey, zpop(ascending)},
		{"zpopmax", -2, Writes, oneKey, zpop(descending)},
		{"bzpopmin", -3, Writes | Blocks, keysAndTimeout, zpopFromFirst(ascending)},
		{"bzpopmax", -3, Writes | Blocks, keysAndTimeout, zpopFromFirst(descending)},

		// Lists.
		{"llen", 2, Reads, oneKey, length[value.List]},
		{"lindex", 3, Reads, oneKey, lindex},
		{"lrange", 4, Reads, oneKey, lrange},
		{"lpos", -3, Reads, oneKey, lpos},
		{"lpush", -3, Writes, oneKey, push(value.Left)},
		{"rpush", -3, Writes, oneKey, push(value.Right)},
		{"lpushx", -3, Writes, oneKey, pushIfExists(value.Left)},
		{"rpushx", -3, Writes, oneKey, pushIfExists(value.Right)},
		{"lpop", -2, Writes, oneKey, pop(value.Left)},
		{"rpop", -2, Writes, oneKey, pop(value.Right)},
		{"lset", 4, Writes, oneKey, lset},
		{"linsert", 5, Writes, oneKey, linsert},
		{"lrem", 4, Writes, oneKey, lrem},
		{"ltrim", 4, Writes, oneKey, ltrim},
		{"lmove", 5, Writes, twoKeys, lmove},
		{"rpoplpush", 3, Writes, twoKeys, rpopLpush},
		{"blpop", -3, Writes | Blocks, keysAndTimeout, popFromFirst(value.Left)},
		{"brpop", -3, Writes | Blocks, keysAndTimeout, popFromFirst(value.Right)},
		{"blmove", 6, Writes | Blocks, twoKeys, lmove},
		{"brpoplpush", 4, Writes | Blocks, twoKeys, rpopLpush},

		// Scripts, and the commands without keys that scripts may use.
		{"eval", -3, Writes | Linearizable | RunsScript, noKeys, eval},
		{"evalsha", -3, Writes | Linearizable | RunsScript | ByHash, noKeys, eval},
		{"eval_ro", -3, Reads | Linearizable | RunsScript, noKeys, eval},
		{"evalsha_ro", -3, Reads | Linearizable | RunsScript | ByHash, noKeys, eval},
		{"time", 1, Linearizable, noKeys, now},
		{"publish", 3, 0, noKeys, publish},
		{"echo", 2, 0, noKeys, echo},
		{"ping", -1, 0, noKeys, ping},
	} {
		byName[spec.Name] = spec
	}
}
