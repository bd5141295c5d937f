//go:build clients

package redis_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/testkit/testredis"
)

var seeds = flag.Int("seeds", 8, "how many random sequences to compare with Redis")

// forms has the shapes of the commands that are compared. A word in angle brackets is replaced by one of its choices. One with a
// question mark is left out half of the time, and a | separates alternatives.
var forms = strings.Split(strings.TrimSpace(`
get <key>; mget <key> <key> <key>?; strlen <key>; getrange <key> <index> <index>; substr <key> <index> <index>
set <key> <text>; set <key> <text> nx|xx? get? <deadline>? nx|keepttl|bad?; setnx <key> <text>; getset <key> <text>; getdel <key>
setex <key> <seconds> <text>; psetex <key> <millis> <text>; getex <key> <deadline>? persist?; mset <key> <text> <key> <text>?
msetnx <key> <text> <key> <text>; append <key> <text>; setrange <key> <index> <text>
incr <key>; decr <key>; incrby <key> <number>; decrby <key> <number>; incrbyfloat <key> <fraction>
exists <key> <key>?; touch <key>; type <key>; del <key> <key>?; unlink <key>; rename <key> <key>; renamenx <key> <key>
copy <key> <key> replace?; copy <key> <key> db <db>; move <key> <db>; select <db>; keys <pattern>; dbsize
scan 0 count 1000 match <pattern>; scan 0 count 1000 type string|hash|list|set|zset
expire <key> <seconds> <when>? <when>?; pexpire <key> <millis> <when>?; expireat <key> <atSeconds> <when>?; pexpireat <key> <atMillis> <when>?
persist <key>; ttl <key>; pttl <key>; expiretime <key>; pexpiretime <key>
hget <hash> <text>; hmget <hash> <text> <text>; hgetall <hash>; hkeys <hash>; hvals <hash>; hlen <hash>; hexists <hash> <text>
hstrlen <hash> <text>; hscan <hash> 0 match <pattern>; hset <hash> <text> <text>; hset <hash> <text> <text> <text> <text>?
hmset <hash> <text> <text>; hsetnx <hash> <text> <text>; hdel <hash> <text> <text>?; hincrby <hash> <text> <number>
hincrbyfloat <hash> <text> <fraction>
smembers <set>; scard <set>; sismember <set> <text>; smismember <set> <text> <text>; sscan <set> 0 count 1000 match <pattern>
srandmember <set> 100|0|x; spop <set> 100|0|0|0|-1; sunion <set> <set>; sinter <set> <set> <set>?; sdiff <set> <set> <set>?
sadd <set> <text> <text>? <text>?; sadd <set> <text> <text>; srem <set> <text> <text>?; smove <set> <set> <text>
sunionstore <set> <set> <set>; sinterstore <set> <set> <set>; sdiffstore <set> <set> <set>
zcard <zset>; zscore <zset> <text>; zmscore <zset> <text> <text>; zrank <zset> <text>; zrevrank <zset> <text>
zcount <zset> <scoreBound> <scoreBound>; zrange <zset> <index> <index> rev? withscores? <limit>?; zrevrange <zset> <index> <index> withscores?
zrange <zset> <scoreBound> <scoreBound> byscore rev? withscores? <limit>?; zrangebyscore <zset> <scoreBound> <scoreBound> withscores? <limit>?
zrevrangebyscore <zset> <scoreBound> <scoreBound> withscores? <limit>?; zscan <zset> 0 match <pattern>
zadd <zset> <score> <text> <score> <text>; zadd <zset> nx|xx? gt|lt? ch? incr? <score> <text>; zadd <zset> <when> <when> <score> <text>?
zincrby <zset> <score> <text>; zrem <zset> <text> <text>?; zremrangebyrank <zset> <index> <index>
zremrangebyscore <zset> <scoreBound> <scoreBound>; zpopmin <zset> <index>?; zpopmax <zset> <index>?
zadd lex 0 <text> 0 <text>; zlexcount lex <lexBound> <lexBound>; zrangebylex lex <lexBound> <lexBound> <limit>?
zrevrangebylex lex <lexBound> <lexBound> <limit>?; zrange lex <lexBound> <lexBound> bylex rev? withscores?; zremrangebylex lex <lexBound> <lexBound>
llen <list>; lindex <list> <index>; lrange <list> <index> <index>; lpos <list> <text> <position>? <position>?
lpush <list> <text> <text>?; rpush <list> <text> <text> <text>?; lpushx <list> <text>; rpushx <list> <text>; lpop <list> <index>?; rpop <list> <index>?
lset <list> <index> <text>; linsert <list> before|after|bad <text> <text>; lrem <list> <index> <text>; ltrim <list> <index> <index>
lmove <list> <list> left|right left|right|bad; rpoplpush <list> <list>
ping <text>?; echo <text>; publish channel <text>; get; get <key> <key>
`), "\n")

// formsThatBlock are used only in a transaction, where they do not wait.
var formsThatBlock = []string{
	"blpop <list> <list>? <timeout>", "brpop <list> <list>? <timeout>", "blmove <list> <list> left|right left|right <timeout>",
	"brpoplpush <list> <list> <timeout>", "bzpopmin <zset> <zset>? <timeout>", "bzpopmax <zset> <timeout>",
}

// notCompared has the commands that Redis 7.0 lacks, or whose replies differ by nature. Scripts are compared in package script.
const notCompared = "hexpire hpexpire hexpireat hpexpireat hpersist httl hpttl hexpiretime hpexpiretime eval evalsha eval_ro evalsha_ro time"

var choices = map[string][]string{
	"text":       {"a", "b", "c", "ab", "", "1", "-5", "007", "9223372036854775807", "1.5", "\xff\x00", "a.b", "$set", "%", "%2E", "_id", "é\r\n"},
	"index":      {"0", "0", "1", "2", "3", "-1", "-1", "-2", "-3", "50", "-50", "x"},
	"number":     {"1", "2", "-3", "0", "9223372036854775807", "-9223372036854775808", "1.5", "+1", " 1", ""},
	"fraction":   {"0.1", "0.2", "-0.3", "1e3", "5.0e-3", "3", "inf", "nan", "x", " 1"},
	"score":      {"1", "2", "3", "1.5", "-2.25", "0", "1e3", "1700000000000", "inf", "-inf", "+inf", "nan", "x"},
	"scoreBound": {"-inf", "-inf", "+inf", "+inf", "1", "(1", "2", "(3", "1.5", "(", "x"},
	"lexBound":   {"-", "-", "+", "+", "[a", "(a", "[b", "(c", "[", "a"},
	"pattern":    {"*", "*1", "[a-h]*", "?", "[^s]?*", "a\\.b", "s*t?", "[ab", "l?*t*"},
	"when":       {"nx", "xx", "gt", "lt", "GT"},
	"db":         {"0", "0", "0", "1", "16"},
	"timeout":    {"0", "1.5", "0", "-1", "x"},
}

// generator draws commands.
type generator struct {
	*rand.Rand
	// now is in seconds. ttls counts the TTLs drawn.
	now, ttls int64
}

// timeUnit is what TTLs are multiples of, in seconds. No two are equal, so that it does not matter that Lapse's clock stands still.
const timeUnit = 10_000

func (g *generator) pick(from []string) string { return from[g.IntN(len(from))] }

// time returns a TTL or a deadline. Now and then it is not valid, or has passed.
func (g *generator) time(perSecond, origin int64) string {
	if g.IntN(8) == 0 {
		return g.pick([]string{"0", "-1", "x", "-9223372036854775808"})
	}
	g.ttls++
	return strconv.FormatInt((origin+timeUnit*(g.Int64N(100)*10_000+g.ttls))*perSecond, 10)
}

func (g *generator) expand(form string) (args []string) {
	for _, word := range strings.Fields(form) {
		word, optional := strings.CutSuffix(word, "?")
		if optional && g.IntN(2) == 0 {
			continue
		}
		switch kind := strings.Trim(word, "<>"); {
		case kind == word:
			args = append(args, g.pick(strings.Split(word, "|")))
		case choices[kind] != nil:
			args = append(args, g.pick(choices[kind]))
		default:
			args = append(args, g.special(kind)...)
		}
	}
	return args
}

func (g *generator) special(kind string) []string {
	switch kind {
	case "deadline":
		return g.expand(g.pick([]string{"ex <seconds>", "px <millis>", "exat <atSeconds>", "PXAT <atMillis>"}))
	case "limit":
		return g.expand("limit <index> <index>")
	case "position":
		return g.expand("rank|count|maxlen <index>")
	case "seconds":
		return []string{g.time(1, 0)}
	case "millis":
		return []string{g.time(1000, 0)}
	case "atSeconds":
		return []string{g.time(1, g.now)}
	case "atMillis":
		return []string{g.time(1000, g.now)}
	}
	// A command mostly gets a key that is meant for its type.
	if g.IntN(8) == 0 || kind == "key" && g.IntN(3) == 0 {
		kind = g.pick([]string{"key", "hash", "set", "zset", "list"})
	}
	return []string{kind + g.pick([]string{"1", "2"})}
}

// pipeline returns some commands, of which a few may be a transaction.
func (g *generator) pipeline(all []string) (commands [][]string) {
	for range 1 + g.IntN(2)*g.IntN(40) {
		if g.IntN(12) > 0 {
			commands = append(commands, g.expand(g.pick(all)))
			continue
		}
		commands = append(commands, []string{"multi"})
		for range g.IntN(5) {
			commands = append(commands, g.expand(g.pick([]string{g.pick(all), g.pick(all), g.pick(formsThatBlock)})))
		}
		commands = append(commands, g.expand("exec|exec|exec|exec|discard"))
	}
	return commands
}

// normalize takes out of a reply what may differ: the order of a set, and the exact time.
func normalize(name string, r reply) reply {
	perSecond := int64(1)
	switch name {
	case "scan", "sscan":
		if len(r.items) == 2 {
			normalize("keys", r.items[1])
		}
	case "keys", "smembers", "sunion", "sinter", "sdiff", "spop", "srandmember":
		slices.SortFunc(r.items, func(a, b reply) int { return strings.Compare(a.text, b.text) })
	case "pttl", "pexpiretime":
		perSecond = 1000
		fallthrough
	case "ttl", "expiretime":
		if n, _ := strconv.ParseInt(r.text, 10, 64); n > 0 {
			r.text = fmt.Sprint((n/perSecond + timeUnit/2) / timeUnit)
		}
	}
	return r
}

// replies sends a pipeline, and returns its replies in normal form.
func replies(c *conn, commands [][]string) (all []string) {
	c.send(commands...)
	var queued []string
	for _, args := range commands {
		r := normalize(args[0], c.read())
		switch {
		case r.text == "QUEUED":
			queued = append(queued, args[0])
		case args[0] == "multi":
			queued = nil
		case args[0] == "exec" && len(r.items) == len(queued):
			for i, name := range queued {
				r.items[i] = normalize(name, r.items[i])
			}
		}
		all = append(all, r.String())
	}
	return all
}

// notifications reads a subscriber's notifications up to that of the key "end", and returns each key's in order.
func notifications(subscriber *conn) map[string][]string {
	byKey := map[string][]string{}
	for {
		m := subscriber.read()
		if len(m.items) != 4 || strings.HasSuffix(m.items[2].text, ":end") {
			return byKey
		}
		byKey[m.items[2].text] = append(byKey[m.items[2].text], m.items[3].text)
	}
}

func TestClientsGetTheRepliesOfRedis(t *testing.T) {
	all := strings.Split(strings.Join(forms, "; "), "; ")
	named := strings.Fields(strings.Join(slices.Concat(all, formsThatBlock), " ") + " " + notCompared)
	for spec := range command.All() {
		if !slices.Contains(named, spec.Name) {
			t.Errorf("%s is not compared", spec.Name)
		}
	}
	f, redis := start(t), testredis.Start(t)
	for seed := range uint64(*seeds) {
		var got [2][]string
		var notified [2]map[string][]string
		var sent [][]string
		for i, address := range []string{redis, f.RedisAddress} {
			c, subscriber := dial(t, address), dial(t, address)
			c.check("flushall => +OK\nconfig set notify-keyspace-events KA => +OK")
			c.do("hello", fmt.Sprint(2+seed%2))
			subscriber.do("psubscribe", "__keyspace@*")
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), now: f.clock.Read().Wall.Unix() / timeUnit * timeUnit}
			for sent = nil; len(sent) < 4000; {
				commands := g.pipeline(all)
				sent, got[i] = append(sent, commands...), append(got[i], replies(c, commands)...)
			}
			c.do("set", "end", "")
			notified[i] = notifications(subscriber)
			_ = subscriber.Close()
		}
		for i, args := range sent {
			if got[0][i] != got[1][i] {
				t.Errorf("seed %d, command %d, %q:\nRedis gives %s\nLapse gives %s\nbefore it: %q", seed, i, args, got[0][i], got[1][i], sent[max(0, i-6):i])
				break
			}
		}
		for _, key := range slices.Sorted(maps.Keys(notified[0])) {
			want, have := notified[0][key], notified[1][key]
			if same := commonPrefix(want, have); same < max(len(want), len(have)) {
				from := max(same-3, 0)
				t.Errorf("seed %d, %s:\nRedis notifies %.100s\nLapse notifies %.100s", seed, key, fmt.Sprint(want[from:]), fmt.Sprint(have[from:]))
				break
			}
		}
	}
}

func commonPrefix(a, b []string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
