package redis_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestAKeyIsGoneAtItsDeadlineBeforeItIsSwept(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.dial()
	c.check(`
		set code 481516 px 1000  => +OK
		hset cart items 2        => :1
		pexpire cart 1000        => :1
		set lock a nx px 1000    => +OK
		incr hits                => :1
		pexpire hits 1000        => :1
		set stays x              => +OK`)
	f.must(f.db0.Pause(f.ctx))
	f.advance(999 * time.Millisecond)
	c.check(`
		get code                 => "481516"
		pttl code                => :1
		set lock b nx px 1000    => nil`)
	f.advance(time.Millisecond)
	c.check(`
		get code                 => nil
		pttl code                => :-2
		expire code 10           => :0
		hgetall cart             => []
		keys *                   => ["stays"]
		scan 0                   => ["0" ["stays"]]
		dbsize                   => :1
		eval "return redis.call('exists', 'code')" 0 => :0
		set lock b nx px 1000    => +OK
		incr hits                => :1
		ttl hits                 => :-1`)
}

func TestFieldsOfAHashExpire(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, in := f.dial(), func(d time.Duration) int64 { return f.clock.Read().Wall.Add(d).UnixMilli() }
	c.check(fmt.Sprintf(`
		hset h a 1 b.c 2 _id 3 "" 4 kept 5               => :5
		hpexpire h 1500 fields 2 a missing               => [:1 :-2]
		hexpire h 2 nx fields 3 a b.c _id                => [:0 :1 :1]
		hpexpireat h %d fields 1 ""                      => [:1]
		hexpire h 1 gt fields 2 a kept                   => [:0 :0]
		hexpire h 100 lt fields 1 kept                   => [:1]
		hpersist h fields 3 kept kept missing            => [:1 :-1 :-2]
		httl h fields 3 a kept missing                   => [:2 :-1 :-2]
		hpexpiretime h fields 1 a                        => [:%d]
		hincrby h a 1                                    => :2
		hset h _id new                                   => :0
		hpttl h fields 2 a _id                           => [:1500 :-1]
		hexpire missing 1 fields 2 a b                   => [:-2 :-2]
		ttl h                                            => :-1`, in(3*time.Second), in(1500*time.Millisecond)))
	f.must(f.db0.Pause(f.ctx))
	f.advance(1500 * time.Millisecond)
	c.check(`
		hgetall h                   => ["b.c" "2" "_id" "new" "" "4" "kept" "5"]
		hsetnx h a again            => :1
		httl h fields 1 a           => [:-1]
		rename h g                  => +OK
		hexpire g 0 fields 2 a _id  => [:2 :2]
		hexpire g 5 fields 1 kept   => [:1]
		ttl g                       => :-1`)
	f.advance(1500 * time.Millisecond)
	c.check(`hkeys g => ["kept"]`)
	f.advance(3500 * time.Millisecond)
	c.check("exists g => :0")
}

func TestMalformedDeadlinesOfFieldsAreRefused(t *testing.T) {
	t.Parallel()
	start(t).dial().check(`
		hset h a 1                            => :1
		set s 1                               => +OK
		hexpire s 1 fields 1 a                => -WRONGTYPE…
		hexpire h -1 fields 1 a               => -ERR invalid expire time, must be >= 0
		hpexpire h 281474976710656 fields 1 a => -ERR invalid expire time in 'hpexpire' command
		hexpire h 1 nx xx fields 1 a          => -ERR Mandatory argument FIELDS…
		hexpire h 1 nx fields 1               => -ERR The ` + "`numfields`" + ` parameter must match…
		hexpire h 1 fields 0 a                => -ERR Parameter…
		hexpire h 1 fields 2 a                => -ERR The…
		httl h field 1 a                      => -ERR Mandatory argument FIELDS…
		httl h fields 1 a                     => [:-1]`)
}

func TestADeadlineBeyondLapsesRangeIsCut(t *testing.T) {
	t.Parallel()
	start(t).dial().check(`
		set a 1 ex 9000000000000             => +OK
		expiretime a                         => :253402214400
		set a 1 px 9223372036854775807       => -ERR invalid expire time in 'set' command
		expire a 9223372036854775807         => -ERR invalid expire time in 'expire' command`)
}

func TestTheDefaultTTLBindsTheDoor(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) { f.must(f.db0.Configure(f.ctx, client.DefaultTTL(time.Minute))) }, `
		set a 1          => +OK
		ttl a            => :60
		incr n           => :1
		ttl n            => :60
		expire n 5       => :1
		incr n           => :2
		ttl n            => :5
		del n            => :1
		sadd n x         => :1
		ttl n            => :60
		set a 2 ex 100   => +OK
		ttl a            => :100`)
}

func TestTheMaximumTTLBindsTheDoor(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) { f.must(f.db0.Configure(f.ctx, client.MaxTTL(time.Minute))) }, `
		set a 1 ex 60    => +OK
		set b 1          => -ERR redis.0/b: it would never expire…
		expire b 5       => :0
		set a 2 ex 61    => -ERR redis.0/a: it would outlive…
		persist a        => -ERR redis.0/a: it would never expire…
		incr a           => :2
		incr n           => -ERR redis.0/n: it would never expire…
		multi            => +OK
		incr n           => +QUEUED
		expire n 10      => +QUEUED
		exec             => [:1 :1]
		multi            => +OK
		incr n           => +QUEUED
		incr m           => +QUEUED
		exec             => -EXECABORT Transaction discarded because of: redis.0/m: it would never expire…
		mget a b n m     => ["2" nil "1" nil]`)
}

func TestRulesGiveKeysTheirDeadlines(t *testing.T) {
	t.Parallel()
	eachWay(t, func(f *fixture) {
		need(f.db0.SetRule(f.ctx, client.Rule{Name: "guests", Lifetime: time.Minute, When: map[string]string{"role": "guest"}}))(t)
		need(f.db0.SetRule(f.ctx, client.Rule{Name: "until", Field: "until", KeepInvalid: true}))(t)
	}, `
		hset a role guest                     => :1
		ttl a                                 => :60
		expire a 1000                         => :1
		ttl a                                 => :60
		hset a role member                    => :0
		ttl a                                 => :1000
		hset b until 2001-01-01T00:00:00Z     => :1
		exists b                              => :0
		hset b name new                       => :1
		hgetall b                             => ["name" "new"]`)
}
