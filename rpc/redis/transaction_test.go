package redis_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node"
)

func TestWatchAbortsATransaction(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, other := f.dial(), f.dial()
	aborted := "multi => +OK\nset result 1 => +QUEUED\nexec => nil*\nexists result => :0"
	for name, change := range map[string]func(){
		"the same value": func() { other.check("set k 1 keepttl => +OK") },
		"a new deadline": func() { other.check("expire k 100 => :1") },
		"a delete":       func() { other.check("del k => :1") },
		"an expiry":      func() { f.advance(10 * time.Second) },
		"its own write":  func() { c.check("incr k => :2") },
		"a new key":      func() { other.check("set absent 1 => +OK") },
		"a key that has come and gone": func() {
			other.check("set absent 1 => +OK")
			c.check(`get absent => "1"`)
			other.check("del absent => :1")
		},
		"a key that has come and expired": func() {
			other.check("set absent 1 ex 1 => +OK")
			f.advance(time.Second)
		},
	} {
		t.Log(name)
		c.check("del absent => :…\nset k 1 ex 10 => +OK\nwatch k absent => +OK")
		change()
		c.check("watch k => +OK\n" + aborted)
	}
	c.checkPipeline("watch k => +OK\nset k 2 => +OK\n" + aborted)
	c.check("watch k => +OK\nunwatch => +OK\nset k 3 => +OK\nmulti => +OK\nincr k => +QUEUED\nexec => [:4]")
	c.check("watch k => +OK\nget k => \"4\"\nmulti => +OK\nwatch k => -ERR WATCH inside MULTI…\nincr k => +QUEUED\nexec => [:5]")
}

func TestWatchOfAnAbsentKeyIgnoresItsPastAndOtherKeys(t *testing.T) {
	t.Parallel()
	eachWay(t, func(*fixture) {}, `
		watch absent        => +OK
		set other 1         => +OK
		multi               => +OK
		set absent 1        => +QUEUED
		exec                => [+OK]
		del absent          => :1
		watch absent        => +OK
		del other           => :1
		multi               => +OK
		set absent 2        => +QUEUED
		exec                => [+OK]`)
}

func TestATransactionWithCommandsOfTheConnection(t *testing.T) {
	t.Parallel()
	eachWay(t, func(*fixture) {}, `
		multi               => +OK
		set a 0             => +QUEUED
		client setname me   => +QUEUED
		select 1            => +QUEUED
		set a 1             => +QUEUED
		ping                => +QUEUED
		exec                => [+OK +OK +OK +OK +PONG]
		get a               => "1"
		multi               => +OK
		set a 2             => +QUEUED
		flushdb             => -ERR Lapse does not support 'flushdb' inside MULTI
		exec                => -EXECABORT Transaction discarded because of previous errors.
		exec                => -ERR EXEC without MULTI
		multi               => +OK
		exec                => []
		get a               => "1"`)
}

func TestATransactionIsBounded(t *testing.T) {
	t.Parallel()
	c, large := start(t).dial(), strings.Repeat("x", 3<<20)
	c.check("multi => +OK")
	for i := range 6 {
		c.send([]string{"set", fmt.Sprint(i), large})
	}
	c.expect("+QUEUED", "+QUEUED", "+QUEUED", "+QUEUED", "+QUEUED", "-ERR a transaction's commands and watched keys come to more than 16 MiB…")
	c.check("exec => -EXECABORT…\ndbsize => :0")
	c.send([]string{"set", "large", large}, []string{"multi"})
	c.send(slices.Repeat([][]string{{"get", "large"}}, 30)...)
	c.expect(append([]string{"+OK", "+OK"}, slices.Repeat([]string{"+QUEUED"}, 30)...)...)
	c.check("exec => -EXECABORT Transaction discarded because of: a command, a transaction or a script may write and return up to 64 MiB…")
}

// entries returns how many log entries the member has applied.
func (f *fixture) entries() (applied uint64) {
	need(f.Node.Read(f.ctx, node.Stale, access.Need{}, func(r *query.Reader) error {
		applied = r.Index()
		return nil
	}))(f.t)
	return applied
}

func TestAPipelineSharesLogEntries(t *testing.T) {
	t.Parallel()
	f := start(t)
	before := f.entries()
	fill(f.dial(), 2000)
	// One entry would take 500 of them. How many arrive together is up to the network.
	if used := f.entries() - before; used > 200 {
		t.Errorf("2,000 writes took %d entries", used)
	}
}

func TestAHotKeyLosesNoIncrementThroughAnyMember(t *testing.T) {
	t.Parallel()
	const clients, each = 12, 25
	members := startThree(t)
	ways := []func(*conn) reply{
		func(c *conn) reply { return c.do("incr", "n") },
		func(c *conn) reply {
			return c.do("eval", "local n = (redis.call('get', KEYS[1]) or 0) + 1; redis.call('set', KEYS[1], n); return n", "1", "n")
		},
		func(c *conn) reply {
			c.send([]string{"multi"}, []string{"incr", "other"}, []string{"incr", "n"}, []string{"exec"})
			c.expect("+OK", "+QUEUED", "+QUEUED")
			return append(c.read().items, closed, closed)[1]
		},
	}
	var mu sync.Mutex
	var seen []int
	var running sync.WaitGroup
	for i := range clients {
		c := members[i%3].dial()
		running.Go(func() {
			for j := range each {
				got := ways[(i+j)%len(ways)](c)
				n, err := strconv.Atoi(got.text)
				if err != nil {
					t.Errorf("got %v", got)
				}
				mu.Lock()
				seen = append(seen, n)
				mu.Unlock()
			}
		})
	}
	running.Wait()
	slices.Sort(seen)
	if seen = slices.Compact(seen); len(seen) != clients*each || seen[len(seen)-1] != clients*each {
		t.Errorf("the replies were %v", seen)
	}
}
