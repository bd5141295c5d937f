package redis_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
)

func TestCommandsOfTheConnection(t *testing.T) {
	t.Parallel()
	f := start(t)
	host, port, _ := strings.Cut(f.RedisAddress, ":")
	f.dial().check(`
		hello 4                        => -NOPROTO…
		hello 3 setname "a b"          => -ERR Client names cannot…
		get a                          => nil
		hello 3 setname me             => %["server" "redis" "version" "7.4.0" "proto" :3 "id" :…
		get a                          => _
		client getname                 => "me"
		client setinfo lib-name mine   => +OK
		client info                    => =txt:id=…
		client tracking on             => -ERR unknown subcommand 'tracking'. Lapse does not support it in CLIENT
		client id now                  => -ERR wrong number of arguments for 'client|id' command
		select 16                      => -ERR DB index is out of range
		select 2                       => +OK
		set a 1                        => +OK
		config get maxmemory* save     => %["maxmemory" "0" "maxmemory-policy" "noeviction" "save" ""]
		reset                          => +RESET
		get a                          => nil
		client getname                 => nil
		info keyspace cluster          => "# Cluster\r\ncluster_enabled:0\r\n\r\n# Keyspace\r\ndb2:keys=1\r\n"
		command info GET nothing       => [["get" :2 [+readonly] :1 :1 :1 [] [] [] []] nil]
		command count                  => :…
		time                           => ["` + fmt.Sprint(f.clock.Read().Wall.Unix()) + `" "0"]
		wait 1 0                       => :0
		role                           => ["master" :…
		auth secret                    => -ERR AUTH <password> called without any password configured…
		auth default secret            => +OK
		sentinel get-master-addr-by-name mymaster => ["` + host + `" "` + port + `"]
		sentinel master other          => -ERR No such master with that name…
		sentinel sentinels lapse       => []
		XADD s * a 1                   => -ERR unknown command 'XADD': Lapse does not support streams
		"no\r\nsuch"                   => -ERR unknown command 'no  such'
		quit                           => +OK`)
}

func TestInlineCommands(t *testing.T) {
	t.Parallel()
	c := start(t).dial()
	need(io.WriteString(c, "SET a \"b c\"\r\n\r\nget a\nget 'a\n"))(t)
	c.expect("+OK", `"b c"`, "-ERR Protocol error: unbalanced quotes in request", "(closed)")
}

func TestACommandIsAnsweredWhileTheNextIsHalfSent(t *testing.T) {
	t.Parallel()
	c := start(t).dial()
	need(io.WriteString(c, "incr n\r\n*2\r\n$4\r\nincr\r\n$1"))(t)
	c.expect(":1")
	need(io.WriteString(c, "\r\nn\r\n"))(t)
	c.expect(":2")
}

func TestAWebPageCannotSpeakToTheDoor(t *testing.T) {
	t.Parallel()
	f := start(t)
	for _, start := range []string{
		"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n", "GET /a HTTP/1.1\r\n", "OPTIONS * HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n\r\n",
		"POST /" + strings.Repeat("a", 70_000) + " HTTP/1.1\r\n", "\x16\x03\x01\x02\x00\x01\r\n", "\x00\x03\x00\x08\x21\x12\xa4\x42\r\n",
	} {
		c := f.dial()
		need(io.WriteString(c, start+"SET planted 1\r\n*3\r\n$3\r\nSET\r\n$7\r\nplanted\r\n$1\r\n1\r\n"))(t)
		// The error can be lost, since the connection is closed with input unread.
		if answer, _ := io.ReadAll(c); len(answer) > 0 && !strings.HasPrefix(string(answer), "-ERR Protocol error") {
			t.Errorf("%.30q: got %q", start, answer)
		}
	}
	f.dial().check("dbsize => :0")
}

func TestAClientMaySendAWholePipelineBeforeItReads(t *testing.T) {
	t.Parallel()
	// Both directions are far more than the sockets' buffers take.
	const commands = 300
	c, text := start(t).dial(), strings.Repeat("x", 100_000)
	c.send(slices.Repeat([][]string{{"echo", text}}, commands)...)
	for i := range commands {
		if got := c.read(); got.text != text {
			t.Fatalf("reply %d is %.40s", i, got)
		}
	}
	c.check("ping => +PONG")
}

func TestClientsGiveBackTheirMemory(t *testing.T) {
	t.Parallel()
	f := start(t, func(config *server.Config) { config.Memory = 512 << 20 })
	held := func() (bytes int64) {
		classes, _ := f.Node.Admission().Usage()
		for _, class := range classes {
			bytes += class.Bytes
		}
		return bytes
	}
	before, large := held(), strings.Repeat("x", 1<<20)
	queuing, subscriber, blocked, stalled, halfway := f.dial(), f.dial(), f.dial(), f.dial(), f.dial()
	queuing.send([]string{"set", "large", large}, []string{"watch", "a"}, []string{"multi"}, []string{"set", "a", large})
	queuing.expect("+OK", "+OK", "+OK", "+QUEUED")
	subscriber.check(`psubscribe * => ["psubscribe"…`)
	blocked.block("blpop list 0")
	blocked.send([]string{"echo", large})
	stalled.send(slices.Repeat([][]string{{"get", "large"}}, 100)...)
	need(io.WriteString(halfway, "*2\r\n$4\r\necho\r\n$1000000\r\nx"))(t)
	f.await("the memory to be counted", func() bool { return held() > before+6<<20 })
	for _, c := range []*conn{queuing, subscriber, blocked, stalled, halfway} {
		f.must(c.Close())
	}
	f.await("the memory to be given back", func() bool { return held() <= before })
}

func TestTokens(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	logIn := func(role client.Role, collections ...string) (c *conn, id string) {
		token, info, err := f.lapse.CreateToken(f.ctx, client.Grant{Role: role, Collections: collections})
		f.must(err)
		c = f.dial()
		c.check("auth " + strings.Replace(token, ":", " ", 1) + " => +OK")
		return c, info.ID
	}
	root := f.dial()
	root.check(`
		ping                       => -NOAUTH Authentication required.
		get a                      => -NOAUTH…
		sentinel masters           => -NOAUTH…
		hello 3                    => -NOAUTH HELLO must be called…
		auth root wrong            => -WRONGPASS…
		auth nobody:wrong          => -WRONGPASS…
		auth ` + strings.Repeat("x", 5000) + ` => -NOAUTH…`)
	root = f.dial()
	root.send([]string{"auth", f.keys.Root}, []string{"set", "a", strings.Repeat("x", 100_000)})
	root.expect("+OK", "+OK")
	root.check("config set notify-keyspace-events E$ => +OK\nhello 2 auth default " + f.keys.Root + " => [\"server\"…")

	reader, _ := logIn(client.RoleRead, "redis.0")
	reader.checkPipeline(`
		exists a                                   => :1
		del missing                                => -NOPERM…
		eval "return redis.call('exists', 'a')" 0  => :1
		eval "return redis.call('del', 'a')" 0     => -NOPERM…
		script load "return 1"                     => -NOPERM…
		flushdb                                    => -NOPERM…
		subscribe news                             => -NOPERM…
		psubscribe *                               => -NOPERM…
		subscribe __keyevent@1__:set               => -NOPERM…
		psubscribe __key*                          => ["psubscribe"…`)

	writer, writerID := logIn(client.RoleWrite, "redis.1")
	writer.checkPipeline(`
		get a                                            => -NOPERM…
		watch a                                          => -NOPERM…
		select 1                                         => +OK
		multi                                            => +OK
		set secret 1                                     => +QUEUED
		exec                                             => -EXECABORT…
		set secret 1                                     => +OK
		move secret 0                                    => -NOPERM…
		script load "return 1"                           => "…
		script flush                                     => -NOPERM…
		publish news x                                   => -NOPERM…
		eval "return redis.call('publish', 'a', 'b')" 0  => -NOPERM…
		config set notify-keyspace-events ""             => -NOPERM…
		flushall                                         => -NOPERM…
		info keyspace                                    => "# Keyspace\r\ndb1:keys=1\r\n"`)
	root.check("publish __keyevent@0__:set forged => -ERR only the members…\npublish __keys hidden => :1\nset public 1 => +OK")
	for m := reader.read(); len(m.items) < 4 || m.items[3].text != "public"; m = reader.read() {
		if len(m.items) < 4 || m.items[3].text != "a" { // The write of a may be announced or not.
			t.Fatalf("the reader of one database got %v", m)
		}
	}

	subscriber, subscriberID := logIn(client.RoleRead, "redis.*")
	subscriber.check(`subscribe news => ["subscribe"…`)
	f.must(f.lapse.RevokeToken(f.ctx, writerID))
	f.must(f.lapse.RevokeToken(f.ctx, subscriberID))
	writer.check("get secret => -NOAUTH…\nset secret 2 => -NOAUTH…\ninfo => -NOAUTH…")
	root.check("publish news x => :1\nreset => +RESET\nget a => -NOAUTH…")
	subscriber.expect("(closed)")
}
