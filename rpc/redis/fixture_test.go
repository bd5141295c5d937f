package redis_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/ttl"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

// patience bounds every wait of a test.
const patience = 2 * time.Minute

// fixture is one member. The clock of a lone one stands still until it is advanced.
type fixture struct {
	*server.Server
	t     testing.TB
	ctx   context.Context
	clock *ttl.Manual
	keys  *testcluster.Keys
	lapse *client.DB
	// db0 is the collection of the database 0.
	db0    *client.Collection
	closed bool
}

func start(t testing.TB, changes ...func(*server.Config)) *fixture {
	return startWith(t, nil, changes...)
}

func startSecure(t testing.TB) *fixture {
	return startWith(t, need(testcluster.MakeKeys(filepath.Join(t.TempDir(), "certs")))(t))
}

func startWith(t testing.TB, keys *testcluster.Keys, changes ...func(*server.Config)) *fixture {
	t.Helper()
	clock := ttl.NewManual(time.Now().Truncate(time.Second))
	f := launch(t, keys, append(changes, func(config *server.Config) { config.Time = clock })...)
	f.clock = clock
	f.connect()
	return f
}

// startThree returns the members of a cluster with real clocks, its leader first.
func startThree(t testing.TB) []*fixture {
	return startThreeWith(t, time.Second) // A busy machine must cause no election.
}

func startThreeWith(t testing.TB, electionTimeout time.Duration) (members []*fixture) {
	ports := need(testcluster.ClaimPorts())(t)
	t.Cleanup(func() { _ = ports.Release() })
	names, gossip := []string{"n1", "n2", "n3"}, []string{ports.Next(), ports.Next(), ports.Next()}
	for i, name := range names {
		members = append(members, launch(t, nil, func(config *server.Config) {
			config.Name, config.Cluster.Voters, config.Cluster.Gossip, config.Cluster.Join = name, names, gossip[i], gossip
			config.ElectionTimeout = electionTimeout
		}))
	}
	for i, f := range members {
		f.connect()
		f.await("the newest format", func() bool { return f.Node.Format() == pb.MaxFormat })
		if f.Node.Leader() == f.Node.Name() {
			members[0], members[i] = f, members[0]
		}
	}
	return members
}

func launch(t testing.TB, keys *testcluster.Keys, changes ...func(*server.Config)) *fixture {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, keys: keys}
	config := server.Ephemeral(t.TempDir())
	if config.Redis = "127.0.0.1:0"; keys != nil {
		config.Certs = keys.Dir
	}
	for _, change := range changes {
		change(&config)
	}
	f.Server = need(server.Start(config))(t)
	t.Cleanup(f.kill)
	return f
}

func (f *fixture) kill() {
	if !f.closed {
		f.closed = true
		f.must(f.Close())
	}
}

func (f *fixture) connect() {
	f.await("the member to be ready", f.Node.Ready)
	f.lapse = need(client.Dial(f.ctx, []string{f.Address}, f.keys.Options()...))(f.t)
	f.t.Cleanup(func() { f.must(f.lapse.Close()) })
	f.db0 = f.lapse.Collection("redis.0")
}

// advance moves the clock on, and waits for the sweeper.
func (f *fixture) advance(d time.Duration) {
	f.t.Helper()
	f.clock.Advance(d)
	need(f.Node.AwaitSweep(f.ctx))(f.t)
}

func (f *fixture) await(what string, holds func() bool) {
	f.t.Helper()
	for !holds() {
		select {
		case <-f.ctx.Done():
			f.t.Fatalf("gave up waiting for %s", what)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func need[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// conn is a client that shows replies as they are.
type conn struct {
	net.Conn
	t  testing.TB
	in *bufio.Reader
}

func (f *fixture) dial() *conn {
	c := dial(f.t, f.RedisAddress)
	if f.keys != nil {
		config := f.keys.TLS.Clone()
		config.ServerName = "127.0.0.1"
		c.Conn = tls.Client(c.Conn, config)
		c.in.Reset(c.Conn)
	}
	return c
}

func dial(t testing.TB, address string) *conn {
	socket := need(net.Dial("tcp", address))(t)
	t.Cleanup(func() { _ = socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(patience))
	return &conn{socket, t, bufio.NewReader(socket)}
}

// words splits a command as redis-cli does.
func words(t testing.TB, line string) []string {
	return need(resp.Read(bufio.NewReader(strings.NewReader(line+"\n")), func(int) error { return nil }))(t).Args
}

// send sends commands as one pipeline.
func (c *conn) send(commands ...[]string) {
	c.t.Helper()
	var pipeline strings.Builder
	out := bufio.NewWriter(&pipeline)
	for _, args := range commands {
		resp.Version(2).Write(out, resp.Array(resp.Bulks(args...)...))
	}
	_ = out.Flush()
	if _, err := io.WriteString(c, pipeline.String()); err != nil {
		c.t.Error(err)
	}
}

// reply is a reply of either version. mark is its first byte.
type reply struct {
	mark  byte
	text  string
	items []reply
}

// closed stands for the end of the connection.
var closed = reply{mark: '(', text: "closed)"}

// String shows a bulk string in quotes, an aggregate in brackets, and anything else as it was sent.
func (r reply) String() string {
	switch {
	case r.items != nil:
		return strings.TrimPrefix(string(r.mark), "*") + fmt.Sprint(r.items)
	case r.mark == '$':
		return strconv.Quote(r.text)
	}
	return string(r.mark) + r.text
}

func (c *conn) read() reply {
	line, err := c.in.ReadString('\n')
	if err != nil {
		return closed
	}
	r := reply{mark: line[0], text: strings.TrimSuffix(line[1:], "\r\n")}
	switch length, _ := strconv.Atoi(r.text); {
	case !strings.ContainsAny(line[:1], "$=*%~>"):
	case length < 0:
		r.mark, r.text = 'n', "il"+strings.TrimPrefix(line[:1], "$")
	case r.mark == '$' || r.mark == '=':
		text := make([]byte, length+2)
		if _, err := io.ReadFull(c.in, text); err != nil {
			return closed
		}
		r.text = string(text[:length])
	default:
		if r.mark == '%' {
			length *= 2
		}
		r.items = make([]reply, length)
		for i := range r.items {
			r.items[i] = c.read()
		}
	}
	return r
}

func (c *conn) do(args ...string) reply {
	c.t.Helper()
	c.send(args)
	return c.read()
}

// expect reads replies. A wanted one that ends with … is a prefix.
func (c *conn) expect(wanted ...string) {
	c.t.Helper()
	for _, want := range wanted {
		c.expectFor("the next reply", want)
	}
}

func (c *conn) expectFor(what, want string) {
	c.t.Helper()
	got := c.read().String()
	if prefix, isPrefix := strings.CutSuffix(want, "…"); got != want && (!isPrefix || !strings.HasPrefix(got, prefix)) {
		c.t.Errorf("%.200s: got %.300s, want %.300s", what, got, want)
	}
}

// check sends each line of a transcript, "COMMAND => REPLY", and waits for its reply.
func (c *conn) check(transcript string) {
	c.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		c.checkPipeline(line)
	}
}

// checkPipeline sends all the commands of a transcript before it reads any reply.
func (c *conn) checkPipeline(transcript string) {
	c.t.Helper()
	var commands [][]string
	var wanted []string
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		command, want, _ := strings.Cut(line, "=>")
		commands, wanted = append(commands, words(c.t, command)), append(wanted, strings.TrimSpace(want))
	}
	c.send(commands...)
	for i, want := range wanted {
		c.expectFor(strings.Join(commands[i], " "), want)
	}
}

// eachWay checks a transcript on a new member command by command, and on another as one pipeline. The replies must not
// depend on which commands share a write.
func eachWay(t *testing.T, prepare func(*fixture), transcript string) {
	for name, check := range map[string]func(*conn, string){"one by one": (*conn).check, "as a pipeline": (*conn).checkPipeline} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t)
			prepare(f)
			check(f.dial(), transcript)
		})
	}
}
