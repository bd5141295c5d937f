package redis_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/redis/pubsub"
)

func TestMessagesCrossMembersInOrder(t *testing.T) {
	t.Parallel()
	members := startThree(t)
	byName, byPattern, publisher := members[0].dial(), members[1].dial(), members[2].dial()
	byName.check(`subscribe a b => ["subscribe" "a" :1]`)
	byName.expect(`["subscribe" "b" :2]`)
	byPattern.check("hello 3 => %[…\n" + `psubscribe [ab] => >["psubscribe" "[ab]" :1]`)
	publisher.checkPipeline("publish a 1 => :2\npublish c 2 => :0\nmulti => +OK\npublish b 3 => +QUEUED\nexec => [:0]\npublish a 4 => :2")
	byName.expect(`["message" "a" "1"]`, `["message" "b" "3"]`, `["message" "a" "4"]`)
	byPattern.expect(`>["pmessage" "[ab]" "a" "1"]`, `>["pmessage" "[ab]" "b" "3"]`, `>["pmessage" "[ab]" "a" "4"]`)
	byPattern.check("get k => _\nping => +PONG")
	members[0].dial().check(`pubsub channels a* => ["a"]` + "\n" + `pubsub numsub a c => ["a" :1 "c" :0]` + "\npubsub numpat => :0")
	byName.check(`
		get k          => -ERR Can't execute 'get'…
		ping           => ["pong" ""]
		unsubscribe    => ["unsubscribe" "a" :1]`)
	byName.expect(`["unsubscribe" "b" :0]`)
	byName.check(`unsubscribe => ["unsubscribe" nil :0]` + "\nget k => nil")
	publisher.check("publish a 5 => :1\npublish +switch-master x => -ERR only the members…")
}

func TestASubscriberThatFallsBehindIsDisconnected(t *testing.T) {
	t.Parallel()
	f := start(t)
	slow, publisher, payload := f.dial(), f.dial(), strings.Repeat("x", 1<<20)
	f.must(slow.Conn.(*net.TCPConn).SetReadBuffer(64 << 10))
	slow.check(`subscribe c => ["subscribe" "c" :1]`)
	sent := 0
	for ; publisher.do("publish", "c", payload).text == "1"; sent++ {
		if sent > 4*pubsub.MaxQueueBytes/len(payload) {
			t.Fatalf("it is still subscribed after %d MiB", sent)
		}
	}
}

func TestNotificationsComeFromTheFeed(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, subscriber := f.dial(), f.dial()
	c.check(`
		config get notify*                       => ["notify-keyspace-events" ""]
		config set notify-keyspace-events Q      => -ERR CONFIG SET failed…
		config set maxmemory 1                   => -ERR Unknown option…
		config set notify-keyspace-events EAn    => +OK
		config get notify-keyspace-events        => ["notify-keyspace-events" "AnE"]
		config set notify-keyspace-events Eghx$  => +OK`)
	subscriber.check(`psubscribe __key*__:* => ["psubscribe" "__key*__:*" :1]`)
	expect := func(events ...string) {
		t.Helper()
		for _, event := range events {
			name, key, _ := strings.Cut(event, " ")
			subscriber.expect(fmt.Sprintf(`["pmessage" "__key*__:*" "__keyevent@0__:%s" %q]`, name, key))
		}
	}
	c.checkPipeline("set code 1 ex 5 => +OK\nincr code => :2\nrpush list a => :1")
	expect("set code", "expire code", "incrby code")
	c.check("hset h a 1 b 2 => :2\nhexpire h 1 fields 1 a => [:1]")
	f.advance(time.Second)
	f.advance(4 * time.Second)
	expect("hset h", "hexpire h", "hexpired h", "expired code")

	need(f.db0.Put(f.ctx, "other", []byte("door")))(t)
	need(f.db0.Touch(f.ctx, "other", client.TTL(time.Hour)))(t)
	need(f.db0.Delete(f.ctx, "other"))(t)
	expect("set other", "expire other", "del other")
}

func TestEveryChangeOfAHotKeyIsNotified(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, subscriber := f.dial(), f.dial()
	c.check("config set notify-keyspace-events K$g => +OK")
	subscriber.check(`subscribe __keyspace@0__:n => ["subscribe"…`)
	c.check(`eval "for i = 1, 8192 do redis.call('incr', 'n') end return redis.call('del', 'n')" 0 => :1`)
	subscriber.expect(append(slices.Repeat([]string{`["message" "__keyspace@0__:n" "incrby"]`}, 8192), `["message" "__keyspace@0__:n" "del"]`)...)
}

func TestEachExpiryIsNotifiedOnceThroughAFailover(t *testing.T) {
	t.Parallel()
	const keys = 200
	members := startThree(t)
	subscriber, sentinel, c := members[1].dial(), members[2].dial(), members[0].dial()
	c.check("config set notify-keyspace-events Ex => +OK")
	subscriber.check(`subscribe __keyevent@0__:expired => ["subscribe"…`)
	sentinel.check(`subscribe +switch-master => ["subscribe"…`)
	var commands [][]string
	for i := range keys {
		commands = append(commands, []string{"set", fmt.Sprint(i), "v", "px", fmt.Sprint(1 + 10*i)})
	}
	c.send(commands...)
	for range keys {
		c.expect("+OK")
	}
	seen := map[string]bool{}
	for len(seen) < keys {
		m := subscriber.read()
		if len(m.items) != 3 || seen[m.items[2].text] {
			t.Fatalf("after %d notifications, got %v", len(seen), m)
		}
		if seen[m.items[2].text] = true; len(seen) == 10 {
			members[0].kill()
		}
	}
	members[1].dial().check("set last v px 1 => +OK")
	subscriber.expect(`["message" "__keyevent@0__:expired" "last"]`)

	address := members[2].dial().do("sentinel", "get-master-addr-by-name", "lapse")
	master := address.items[0].text + " " + address.items[1].text
	if strings.Replace(master, " ", ":", 1) == members[0].RedisAddress {
		t.Errorf("the master is still %s", master)
	}
	for m := sentinel.read(); !strings.HasSuffix(m.String(), master+`"]`); m = sentinel.read() {
		if m.items == nil {
			t.Fatal("the new master was not announced")
		}
	}
}

func TestAMemberWithoutALeaderSendsItsClientsAway(t *testing.T) {
	t.Parallel()
	members := startThreeWith(t, server.Defaults().ElectionTimeout) // A request waits for a leader for eight times that.
	subscriber, blocked, c := members[1].dial(), members[1].dial(), members[1].dial()
	subscriber.check(`subscribe c => ["subscribe"…`)
	blocked.send([]string{"blpop", "list", "0"})
	members[0].kill()
	members[2].kill()
	members[1].await("the leader to be missed", func() bool { return members[1].Node.Leader() == "" })
	c.check("sentinel get-master-addr-by-name lapse => nil*\nsentinel masters => []\nping => +PONG")
	c.checkPipeline("set a 1 => -MASTERDOWN there is no leader…\nget a => -MASTERDOWN…\nping => (closed)")
	subscriber.expect("(closed)")
	// Its first attempt may have been under way.
	if got := blocked.read().String(); got != "(closed)" && !strings.HasPrefix(got, "-MASTERDOWN") {
		t.Errorf("got %s", got)
	}
}
