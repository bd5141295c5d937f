package redis_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
)

func TestAKeyIsARecord(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.dial().check(`
		set text hello ex 10     => +OK
		hset hash a 1 b.c "\xff" => :2
		rpush list a b           => :2
		sadd set a               => :1
		zadd sorted 1.5 a        => :1
		select 3                 => +OK
		set text three           => +OK`)
	for key, want := range map[string]string{
		"hash": `{"a":"1","b%2Ec":{"$binary":{"base64":"/w==","subType":"00"}}}`,
		"list": `{"$list":["a","b"]}`, "set": `{"$set":["a"]}`, "sorted": `{"$sortedSet":[["a",1.5]]}`,
	} {
		var got json.RawMessage
		if need(f.db0.Get(f.ctx, key, &got))(t); string(got) != want {
			t.Errorf("%s is stored as %s, want %s", key, got, want)
		}
	}
	var text, other []byte
	record := need(f.db0.Get(f.ctx, "text", &text))(t)
	need(f.lapse.Collection("redis.3").Get(f.ctx, "text", &other))(t)
	if left := record.ExpiresAt.Sub(f.clock.Read().Wall); string(text) != "hello" || string(other) != "three" || left != 10*time.Second {
		t.Errorf("got %q for %v, and %q", text, left, other)
	}
	f.advance(5 * time.Second)
	need(f.db0.Touch(f.ctx, "text", client.Renew()))(t)
	f.dial().check("ttl text => :10")
}

func TestADocumentFromAnotherDoorIsAHashThatKeepsItsTypes(t *testing.T) {
	t.Parallel()
	f := start(t)
	need(f.db0.Put(f.ctx, "user", json.RawMessage(`{"name":"Ada","visits":2,"tags":["a"],"50%":true}`)))(t)
	f.dial().check(`
		hgetall user          => ["name" "Ada" "visits" "2" "tags" "[\"a\"]" "50%" "true"]
		hset user name Grace  => :0`)
	var got json.RawMessage
	if need(f.db0.Get(f.ctx, "user", &got))(t); string(got) != `{"name":"Grace","visits":2,"tags":["a"],"50%":true}` {
		t.Errorf("got %s", got)
	}
}

func TestAHeldKeyNeitherExpiresNorChanges(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		f.dial().check("set held 1 ex 1 => +OK")
		need(f.db0.Hold(f.ctx, "held"))(t)
		f.advance(time.Hour)
	}, `
		incr free      => :1
		incr held      => -ERR redis.0/held: …
		incr free      => :2
		set held 5     => -ERR redis.0/held: …
		del held free  => -ERR redis.0/held: …
		rename held x  => -ERR redis.0/held: …
		copy held x    => -ERR redis.0/held: it is under a legal hold, so a copy…
		mget held free => ["1" "2"]
		ttl held       => :-1
		flushdb        => -ERR a legal hold or a minimum retention keeps 1 of the keys…
		keys *         => ["held"]`)
}

func TestTheDeadlineOfAHeldKeyCanBeChangedForAfterItsRelease(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, names := f.dial(), []string{"persisted", "getex", "longer", "kept"}
	for _, name := range names {
		c.check("set " + name + " 1 ex 100 => +OK")
		need(f.db0.Hold(f.ctx, name))(t)
	}
	c.check(`
		persist persisted     => :1
		getex getex persist   => "1"
		expire longer 5000 gt => :1
		expire kept 3 nx      => :0
		ttl longer            => :-1`)
	for _, name := range names {
		need(f.db0.Release(f.ctx, name))(t)
	}
	c.check("ttl persisted => :-1\nttl getex => :-1\nttl longer => :5000\nttl kept => :100")
}

func TestPersistRemovesOnlyAKeysOwnDeadline(t *testing.T) {
	t.Parallel()
	f := start(t)
	need(f.db0.SetRule(f.ctx, client.Rule{Lifetime: 100 * time.Second}))(t)
	f.dial().check("set k 1 ex 10 => +OK\npersist k => :1\nttl k => :100\npersist k => :0")
}

func TestAParentOrAChildIsNotRenamed(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		f.dial().check("set parent 1 => +OK\nset other 1 => +OK")
		need(f.lapse.Collection("redis.1").Put(f.ctx, "child", []byte("x"), client.Parent("redis.0", "parent")))(t)
	}, `
		set parent 2            => +OK
		rename parent x         => -ERR redis.0/parent: it has children…
		move parent 2           => -ERR redis.0/parent: it has children…
		rename other parent     => -ERR redis.0/parent: it has a parent or children…
		copy other child db 1 replace => -ERR redis.1/child: it has a parent or children…
		copy parent copy        => :1
		select 1                => +OK
		rename child x          => -ERR redis.1/child: it has a parent…
		copy child x            => -ERR redis.1/child: it has a parent…
		del child               => :1
		select 0                => +OK
		rename parent x         => +OK`)
}

func TestAParentAndItsChildrenInOneRequest(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		for _, parent := range []string{"a", "b", "c", "d"} {
			need(f.db0.Put(f.ctx, parent, []byte("1")))(t)
			need(f.db0.Put(f.ctx, parent+"-child", []byte("1"), client.Parent("redis.0", parent)))(t)
		}
	}, `
		del a a-child  => :2
		exists a-child => :0
		del b          => :1
		getdel b-child => nil
		multi          => +OK
		get c-child    => +QUEUED
		del c          => +QUEUED
		exec           => ["1" :1]
		get c-child    => nil
		multi          => +OK
		del d          => +QUEUED
		incr d-child   => +QUEUED
		exec           => -EXECABORT Transaction discarded because of: redis.0/d-child: an earlier operation of the same request has ended its ancestor…
		mget d d-child => ["1" "1"]`)
}

func TestAHashIsNotRenamedIfThatWouldKeepAFieldLongerThanARuleAllows(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		need(f.db0.SetRule(f.ctx, client.Rule{Name: "ip", Unset: "ip", Lifetime: time.Minute}))(t)
		need(f.db0.SetRule(f.ctx, client.Rule{Name: "cart", Unset: "cart", Idle: time.Minute}))(t)
		f.dial().check("hset visit ip ::1 user ada => :2\nhset shop cart 7 user ada => :2")
		f.advance(time.Second)
	}, `
		rename visit x   => -ERR redis.0/visit: a rule will unset…
		hdel visit ip    => :1
		rename visit x   => +OK
		rename shop y    => +OK
		move y 1         => -ERR redis.0/y: a rule will unset…
		hset new ip ::1  => :1
		move new 1       => -ERR redis.0/new: a rule will unset…`)
}

func TestAMovedKeyWithoutADeadlineGetsTheDefaultTTL(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) { f.must(f.lapse.Collection("redis.1").Configure(f.ctx, client.DefaultTTL(time.Hour))) }, `
		set a 1       => +OK
		set b 1 ex 10 => +OK
		move a 1      => :1
		move b 1      => :1
		select 1      => +OK
		ttl a         => :3600
		ttl b         => :10`)
}

func TestEveryVersionIsRetainedEvenInOnePipeline(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) { f.must(f.db0.Configure(f.ctx, client.MinRetention(time.Hour))) }, `
		set a first   => +OK
		set a second  => -ERR redis.0/a: …
		del a         => -ERR redis.0/a: …
		get a         => "first"`)
}

func TestAFeedWithValuesGetsEveryVersion(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.db0.Configure(f.ctx, client.Feed(client.FeedValues)))
	f.dial().checkPipeline("incr n => :1\nincr n => :2\ndel n => :1\nincr n => :1")
	var causes []string
	for event, err := range f.db0.Watch(f.ctx, client.AfterRevision(0), client.NoFollow()) {
		f.must(err)
		causes = append(causes, fmt.Sprint(event.Cause))
	}
	if !slices.Equal(causes, []string{"put", "put", "deleted", "put"}) {
		t.Errorf("got %v", causes)
	}
}

func TestAKeyThatIsDeletedAndSetAgainIsANewRecord(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.dial()
	c.check("set parent 1 => +OK")
	need(f.db0.Put(f.ctx, "child", []byte("x"), client.Parent("redis.0", "parent")))(t)
	c.check("set parent 2 => +OK\nexists child => :1")
	c.checkPipeline("del parent => :1\nset parent 3 => +OK")
	c.check("exists child => :0")
}

func TestErasureReachesAKey(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.dial()
	c.check("hset ada mail ada@example.com => :1\nhset bob mail bob@example.com => :1")
	if receipt := need(f.db0.EraseWhere(f.ctx, map[string]string{"mail": "ada@example.com"}))(t); receipt.Erased != 1 {
		t.Errorf("got %+v", receipt)
	}
	c.check(`keys * => ["bob"]`)
}

func TestLimitsRefuseAndChangeNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, mebibyte := f.dial(), strings.Repeat("x", 1<<20)
	manyKeys := []string{"mset"}
	for i := range 1001 {
		manyKeys = append(manyKeys, fmt.Sprint("k", i), "v")
	}
	c.send(
		[]string{"rpush", "list", mebibyte, mebibyte, mebibyte}, []string{"rpush", "list", "small", mebibyte}, []string{"llen", "list"},
		[]string{"set", "large", strings.Repeat(mebibyte, 4)}, []string{"append", "large", "x"}, []string{"setrange", "new", "9999999999", "x"},
		[]string{"set", "", "x"}, []string{"get", ""},
		[]string{"set", mebibyte[:4097], "x"}, manyKeys, []string{"keys", "*" + mebibyte[:600]}, []string{"keys", "*"},
	)
	c.expect(
		":3", "-ERR redis.0/list: a key's whole value is one record, of up to 4 MiB…", ":3",
		"+OK", "-ERR redis.0/large: a key's whole value…", "-ERR redis.0/new: a key's whole value…",
		"-ERR redis.0: the key is empty", "nil",
		"-ERR redis.0/xxx…", "-ERR a command, a transaction or a script that writes may use up to 1000 keys…", "-ERR a pattern has up to 511 bytes…", `["large" "list"]`,
	)
	// Nothing runs after a command that could not be read, since that may have been a WATCH.
	c.send(manyKeys[:2001], []string{"watch", "k0", strings.Repeat(mebibyte, 9)}, []string{"del", "k0"})
	c.expect("+OK", "-ERR the command comes to more than 8 MiB…", "(closed)")
	f.dial().check("exists k0 => :1")
}

func TestAFullCollectionIsOutOfMemory(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.db0.Configure(f.ctx, client.MaxBytes(1<<20)))
	c := f.dial()
	c.send([]string{"set", "a", "1"}, []string{"set", "b", strings.Repeat("x", 2<<20)}, []string{"incr", "a"})
	c.expect("+OK", "-OOM …", ":2")
}

func TestAFlushKeepsTheCollectionsSettings(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.db0.Configure(f.ctx, client.DefaultTTL(time.Minute)))
	c := f.dial()
	fill(c, 2500)
	c.check("select 1 => +OK\nset other 1 => +OK\nselect 0 => +OK\nflushdb async => +OK\ndbsize => :0\nset a 1 => +OK\nttl a => :60")
	c.check("select 1 => +OK\ndbsize => :1\nflushall => +OK\ndbsize => :0\nflushdb now => -ERR syntax error")
	if _, err := f.db0.Get(f.ctx, "a", nil); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

// fill sets the keys k0000, k0001 and so on.
func fill(c *conn, keys int) {
	var commands [][]string
	for i := range keys {
		commands = append(commands, []string{"set", fmt.Sprintf("k%04d", i), "v"})
	}
	c.send(commands...)
	c.expect(slices.Repeat([]string{"+OK"}, keys)...)
}

func TestAScanReturnsEveryKeyThatStays(t *testing.T) {
	t.Parallel()
	c := start(t).dial()
	fill(c, 250)
	var seen []string
	for cursor := "0"; ; {
		page := c.do("scan", cursor, "match", "k01*", "count", "30")
		for _, key := range page.items[1].items {
			seen = append(seen, key.text)
			c.do("del", key.text)
		}
		if cursor = page.items[0].text; cursor == "0" {
			break
		}
	}
	if len(seen) != 100 || seen[0] != "k0100" || !slices.IsSorted(seen) {
		t.Errorf("got %d keys: %v", len(seen), seen)
	}
	c.check(`
		scan 12345 count 1   => ["…
		scan x               => -ERR invalid cursor
		multi                => +OK
		del k0000            => +QUEUED
		set k000 v           => +QUEUED
		keys k000*           => +QUEUED
		dbsize               => +QUEUED
		exec                 => [:1 +OK ["k0001" "k0002" "k0003" "k0004" "k0005" "k0006" "k0007" "k0008" "k0009" "k000"] :150]`)
}

func TestAScanGoesOnFromACursorThatTheMemberHasForgotten(t *testing.T) {
	t.Parallel()
	c := start(t).dial()
	fill(c, 3)
	// A cursor fits into 53 bits, and counts the number of its database. So this one is for k0002 in the database 5, although no
	// scan has returned it.
	cursor := need(strconv.ParseUint(c.do("scan", "0", "count", "2").items[0].text, 10, 53))(t) + 5
	c.check("select 5 => +OK")
	fill(c, 3)
	c.check(fmt.Sprintf(`scan %d => ["0" ["k0002"]]`+"\ndel k0002 => :1\n"+`scan %[1]d => ["0" ["k0000" "k0001"]]`, cursor))
}

func TestTheDoorWorksAtFormat1(t *testing.T) {
	t.Parallel()
	start(t, func(config *server.Config) { config.KeepFormat = true }).dial().check(`
		set a 1 ex 10             => +OK
		set a 2                   => +OK
		hset h f 1                => :1
		hexpire h 1 fields 1 f    => -ERR …
		del a h                   => :2`)
}

func TestAProtectedKeyThatIsPastItsRuleStaysAfterAChangeOfItsDeadline(t *testing.T) {
	t.Parallel()
	for _, protect := range []func(*fixture){
		func(f *fixture) { need(f.db0.Hold(f.ctx, "k"))(t) },
		func(f *fixture) { f.must(f.db0.Configure(f.ctx, client.MinRetention(time.Hour))) },
	} {
		eachWay(t, func(f *fixture) {
			need(f.db0.SetRule(f.ctx, client.Rule{Lifetime: time.Second}))(t)
			f.dial().check("set k 1 => +OK")
			protect(f)
			f.advance(time.Minute)
		}, `
			expire k 5000 => :1
			get k         => "1"
			exists k      => :1`)
	}
}

func TestAKeyThatIsWrittenAndMovedAtOnceKeepsTheDeadlineOfItsRule(t *testing.T) {
	t.Parallel()
	f := start(t)
	need(f.db0.SetRule(f.ctx, client.Rule{Lifetime: time.Minute}))(t)
	f.dial().check(`
		multi    => +OK
		set k 2  => +QUEUED
		move k 3 => +QUEUED
		exec     => [+OK :1]
		select 3 => +OK
		ttl k    => :60`)
}

func TestTheTTLOfAChildIsBoundedByItsParentsAfterAChange(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		need(f.db0.Put(f.ctx, "parent", []byte("1"), client.TTL(100*time.Second)))(t)
		need(f.db0.Put(f.ctx, "child", []byte("1"), client.TTL(50*time.Second), client.Parent("redis.0", "parent")))(t)
	}, `
		persist child     => :1
		ttl child         => :100
		expire child 5000 => :1
		ttl child         => :100`)
}

func TestAChangeOfADeadlineStartsNoMinimumRetention(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		f.must(f.db0.Configure(f.ctx, client.MinRetention(time.Hour)))
		need(f.db0.SetRule(f.ctx, client.Rule{Lifetime: 24 * time.Hour}))(t)
		f.dial().check("set k 1 => +OK")
		f.advance(2 * time.Hour)
	}, `
		expire k 5 => :1
		ttl k      => :5`)
}
