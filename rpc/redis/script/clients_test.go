//go:build clients

package script

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// startRedis starts a redis-server that ends with the test, and returns its socket.
func startRedis(t *testing.T) string {
	dir := t.TempDir()
	socket := filepath.Join(dir, "s")
	server := exec.CommandContext(t.Context(), "redis-server", "--port", "0", "--unixsocket", "s", "--save", "")
	server.Dir = dir
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for wait.For(ctx, 10*time.Millisecond) {
		if conn, err := net.Dial("unix", socket); err == nil {
			_ = conn.Close()
			return socket
		}
	}
	t.Fatal("redis-server did not start")
	return ""
}

// redisHost sends commands to one database of a redis-server.
type redisHost struct {
	fakeHost
	t      *testing.T
	client *redis.Client
}

func newRedisHost(t *testing.T, socket string, db int) *redisHost {
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: socket, DB: db, Protocol: 2})
	t.Cleanup(func() { _ = client.Close() })
	return &redisHost{t: t, client: client}
}

func (h *redisHost) Call(args []string) (resp.Value, error) { return h.do(args...), nil }

func (h *redisHost) do(args ...string) resp.Value {
	command := make([]any, len(args))
	for i, arg := range args {
		command[i] = arg
	}
	raw, err := h.client.DoRaw(h.t.Context(), command...).Result()
	if err != nil {
		h.t.Fatal(err)
	}
	reply, _ := parseReply(string(raw))
	return reply
}

func (h *redisHost) eval(source string, keys, args []string) resp.Value {
	return h.do(append(append([]string{"EVAL", source, strconv.Itoa(len(keys))}, keys...), args...)...)
}

// parseReply reads valid RESP2. The decoded replies of go-redis do not tell a status from a string.
func parseReply(raw string) (reply resp.Value, rest string) {
	line, rest, _ := strings.Cut(raw[1:], "\r\n")
	n, _ := strconv.Atoi(line)
	switch {
	case raw[0] == '+':
		return resp.Status(line), rest
	case raw[0] == '-':
		return resp.Errorf("%s", line), rest
	case raw[0] == ':':
		return resp.Int(n), rest
	case n < 0:
		return resp.Null, rest
	case raw[0] == '$':
		return resp.Bulk(rest[:n]), rest[n+2:]
	}
	items := make([]resp.Value, n)
	for i := range items {
		items[i], rest = parseReply(rest)
	}
	return resp.Array(items...), rest
}

// With -rewrite, this test records the replies of redis-server in testdata/same.
func TestClientsRedisGivesTheSameReplies(t *testing.T) {
	server := newRedisHost(t, startRedis(t), 0)
	server.do("RPUSH", "list", "item")
	walkScripts(t, "testdata/same", func(t *testing.T, source string) string {
		want := render(server.eval(source, testKeys, testArgs))
		if got := mustEval(t, source); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", source, got, want)
		}
		return want
	})
}

// Each script runs in redis-server on one database, and in the sandbox on another.
func TestClientsLibraryScripts(t *testing.T) {
	const packages = "/usr/lib/python3/dist-packages/"
	read := func(path string) string {
		text, err := os.ReadFile(packages + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	limits := func(name string) string { return read("limits/resources/redis/lua_scripts/" + name + ".lua") }
	lock := func(name string) string {
		return regexp.MustCompile(`(?s)LUA_` + name + `_SCRIPT = """(.*?)"""`).FindStringSubmatch(read("redis/lock.py"))[1]
	}
	// The two runs are at different times, so a script that reads the clock is given a fixed one.
	fixClock := strings.NewReplacer(`redis.call("TIME")`, `{"1800000000", "123456"}`).Replace
	const (
		acquire = `return redis.call("SET", KEYS[1], ARGV[1], "NX", "PX", 600000)`
		// release is how redsync unlocks.
		release = `local v = redis.call("GET", KEYS[1])
			if v == ARGV[1] then return redis.call("DEL", KEYS[1]) elseif v == false then return -1 else return 0 end`
	)

	socket := startRedis(t)
	server, host := newRedisHost(t, socket, 0), newRedisHost(t, socket, 1)
	for _, step := range []struct{ source, key, args string }{
		{limits("incr_expire"), "counter", "600 2"},
		{limits("acquire_moving_window"), "window", "1800000000.123456 5 600 2"},
		{limits("moving_window"), "window", "1799999400.5 5"},
		{fixClock(limits("gcra_consume")), "gcra", "2 3 7000000 1"},
		{fixClock(limiterSource(t)), "limiter", "2 3 7000 1"},
		{`return {redis.call("MGET", "gcra", "limiter"), redis.call("LRANGE", "window", 0, -1)}`, "none", ""},
		{limits("incr_expire"), "window", "600 2"},
		{acquire, "lock", "mine"},
		{lock("EXTEND"), "lock", "mine 5000 0"},
		{lock("EXTEND"), "lock", "mine 500000 1"},
		{lock("REACQUIRE"), "lock", "mine 500000"},
		{lock("RELEASE"), "lock", "theirs"},
		{lock("RELEASE"), "lock", "mine"},
		{acquire, "lock", "mine"},
		{release, "lock", "theirs"},
		{release, "lock", "mine"},
		{limits("clear_keys"), "*", ""},
	} {
		for range 4 {
			keys, args := []string{step.key}, strings.Fields(step.args)
			got, err := eval(host, step.source, keys, args)
			if want := server.eval(step.source, keys, args); err != nil || render(got) != render(want) {
				t.Errorf("%s\n got: %s, %v\nwant: %s", step.source, render(got), err, render(want))
			}
		}
	}
}
