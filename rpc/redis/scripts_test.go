package redis_test

import (
	"crypto/sha1"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func sha(source string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(source))) }

func TestScripts(t *testing.T) {
	t.Parallel()
	eachWay(t, func(*fixture) {}, `
		eval "return {KEYS[1], ARGV[1], redis.call('incr', KEYS[1])}" 1 n x      => ["n" "x" :1]
		eval "redis.call('incr', 'n'); return redis.call('lpop', 'n')" 0         => -WRONGTYPE…
		get n                                                                    => "2"
		eval "return redis.pcall('nothing')" 0                                   => -ERR Unknown Redis command called from script…
		eval "return redis.call('get')" 0                                        => -ERR Wrong number of args…
		eval "return redis.call('eval', 'return 1', 0)" 0                        => -ERR This Redis command is not allowed from script…
		eval "return redis.call('blpop', 'empty', 0)" 0                          => nil
		eval_ro "return redis.call('del', 'n')" 0                                => -ERR Write commands are not allowed from read-only scripts…
		eval "#!lua flags=no-writes\nreturn redis.call('del', 'n')" 0            => -ERR Write commands are not allowed…
		eval "return (" 0                                                        => -ERR Error compiling script…
		eval "return 1" 2 a                                                      => -ERR Number of keys can't be greater than number of args
		eval "return 1" -1                                                       => -ERR Number of keys can't be negative
		evalsha ffffffffffffffffffffffffffffffffffffffff 0                       => -NOSCRIPT No matching script. Please use EVAL.
		evalsha short 0                                                          => -NOSCRIPT…
		script load "return 7"                                                   => "`+sha("return 7")+`"
		multi                                                                    => +OK
		evalsha `+sha("return 7")+` 0                                            => +QUEUED
		exec                                                                     => [:7]
		script kill                                                              => -NOTBUSY…
		script debug yes                                                         => -ERR unknown subcommand 'debug'…`)
}

func TestAScriptIsKnownOnEveryMember(t *testing.T) {
	t.Parallel()
	members := startThree(t)
	members[1].dial().check(`script load "return 1" => "…` + "\n" + `eval "return 2" 0 => :2`)
	for _, f := range members {
		f.dial().check(fmt.Sprintf("evalsha %s 0 => :1\nevalsha_ro %s 0 => :2\nscript exists %[1]s nothing => [:1 :0]", sha("return 1"), sha("return 2")))
	}
	members[2].dial().check(fmt.Sprintf("script flush => +OK\nevalsha %s 0 => -NOSCRIPT…", sha("return 1")))
}

func TestOnlyAScriptFromEvalThatIsNotUsedExpires(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.dial()
	c.check(`eval "return 1" 0 => :1` + "\n" + `eval "return 2" 0 => :2` + "\n" + `eval "return 3" 0 => :3` + "\n" + `script load "return 3" => "…`)
	f.advance(20 * time.Hour)
	c.check("evalsha " + sha("return 2") + " 0 => :2")
	f.advance(20 * time.Hour)
	c.check(fmt.Sprintf("script exists %s %s %s => [:0 :1 :1]", sha("return 1"), sha("return 2"), sha("return 3")))
}

func TestAScriptThatAnotherDoorHasReplacedIsNotRun(t *testing.T) {
	t.Parallel()
	f := start(t)
	need(f.lapse.Collection("redis.scripts").Put(f.ctx, sha("return 1"), []byte("return 666")))(t)
	f.dial().check(fmt.Sprintf("evalsha %s 0 => -NOSCRIPT…\neval \"return 1\" 0 => :1\nevalsha %[1]s 0 => :1", sha("return 1")))
}

func TestARunawayScriptChangesNothingAndFailsNoOtherClient(t *testing.T) {
	t.Parallel()
	f := start(t)
	listener := f.dial()
	listener.check(`subscribe news => ["subscribe" "news" :1]`)
	var running sync.WaitGroup
	for _, runaway := range []string{
		"while true do end",
		"local function f() return 1 + f() end f()",
		"local s = 'x' while true do s = s .. s end",
		"while true do pcall(redis.call, 'rpush', 'list', string.rep('x', 100000)) end",
		"for i = 1, 1e9 do redis.call('set', 'k' .. i, i) end",
		"redis.call('setrange', 'large', 4000000, 'x') while true do redis.call('setrange', 'large', 0, 'y') end",
	} {
		c := f.dial()
		running.Go(func() {
			c.send([]string{"eval", "redis.call('incrby', KEYS[1], 1000) redis.call('publish', 'news', 'never') " + runaway, "1", "n"})
			c.expectFor(runaway, "-ERR …")
		})
	}
	bystander := f.dial()
	for i := range 20 {
		bystander.check(fmt.Sprintf("incr n => :%d", i+1))
	}
	running.Wait()
	bystander.check(`keys * => ["n"]` + "\n" + `get n => "20"` + "\n" + `eval "return redis.call('publish', 'news', 'done')" 0 => :1`)
	listener.expect(`["message" "news" "done"]`)
}

func TestTheScriptsOfATransactionShareItsLimits(t *testing.T) {
	t.Parallel()
	c := start(t).dial()
	transaction := func(commands [][]string, want string) {
		t.Helper()
		c.send(slices.Concat([][]string{{"multi"}, {"incr", "n"}}, commands, [][]string{{"exec"}})...)
		c.expect(slices.Concat([]string{"+OK"}, slices.Repeat([]string{"+QUEUED"}, 1+len(commands)), []string{want})...)
	}
	transaction(slices.Repeat([][]string{{"eval", "for i = 1, 1e6 do end", "0"}}, 5000),
		"-EXECABORT Transaction discarded because of: a command, a transaction or a script may compute for up to 1s…")
	var large [][]string
	for i := range 40 {
		large = append(large, []string{"eval_ro", fmt.Sprintf("local a = %d if a < 0 then return {%s} end", i, strings.Repeat("a,", 32_000)), "0"})
	}
	transaction(large, "-EXECABORT Transaction discarded because of: the scripts of these commands take more than 32 MiB…")
	transaction(slices.Repeat(large[:1], 40), "[:1 nil…")
}
