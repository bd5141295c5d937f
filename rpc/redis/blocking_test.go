package redis_test

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/lapse/lapse/client"
)

// block sends a command that will block, and returns once the member has found it without an element.
func (c *conn) block(line string) {
	c.t.Helper()
	// The replies before a blocked command are sent when it begins to wait.
	c.send([]string{"ping"}, words(c.t, line))
	c.expect("+PONG")
}

func TestABlockedClientGetsAnElementPushedThroughAnotherMember(t *testing.T) {
	t.Parallel()
	members := startThree(t)
	popper, mover, scorer, pusher := members[1].dial(), members[2].dial(), members[0].dial(), members[2].dial()
	popper.block("blpop empty jobs 0")
	mover.block("blmove new jobs left right 0")
	scorer.block("bzpopmin due 0")
	pusher.check("set empty text => +OK\ndel empty => :1\nrpush new a => :1\nzadd due 5 b => :1")
	mover.expect(`"a"`)
	popper.expect(`["jobs" "a"]`)
	scorer.expect(`["due" "b" "5"]`)
	pusher.check("keys * => []\nbrpop jobs 0.01 => nil*\nbrpoplpush jobs other 0.01 => nil*")
}

func TestEachElementGoesToOneBlockedClient(t *testing.T) {
	t.Parallel()
	for name, feed := range map[string]client.FeedMode{"with a feed": client.FeedKeys, "without": client.FeedOff} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t)
			f.must(f.db0.Configure(f.ctx, client.Feed(feed)))
			var workers []*conn
			for range 3 {
				workers = append(workers, f.dial())
				workers[len(workers)-1].block("blpop jobs 0")
			}
			f.dial().check("rpush jobs 0 1 2 3 => :4")
			var got []string
			for _, worker := range workers {
				got = append(got, worker.read().String())
			}
			if slices.Sort(got); fmt.Sprint(got) != `[["jobs" "0"] ["jobs" "1"] ["jobs" "2"]]` {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestAClientThatGoesWhileBlockedTakesNoElement(t *testing.T) {
	t.Parallel()
	f := start(t)
	gone := f.dial()
	gone.block("blpop jobs 0")
	f.must(gone.Conn.(*net.TCPConn).CloseWrite())
	gone.expect("(closed)")
	f.dial().check("rpush jobs a => :1\n" + `blpop jobs 0 => ["jobs" "a"]`)
}

func TestCommandsBehindABlockedOneWaitForIt(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.dial()
	c.block("blpop jobs 0.1")
	c.send([]string{"rpush", "jobs", "a"})
	c.expect("nil*", ":1")
}

func TestAShutdownEndsABlockedCommand(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.dial()
	c.block("blpop jobs 0")
	f.closed = true
	f.must(f.Shutdown(f.ctx))
	c.expect("-MASTERDOWN this member is stopping…", "(closed)")
}
