package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// serveArgs keeps a server to its own directory and ports. A later flag overrides an earlier one.
func serveArgs(dir string, more ...string) []string {
	const port = "=127.0.0.1:0"
	return append([]string{"serve", "--data", dir, "--listen" + port, "--http" + port, "--peer" + port, "--gossip" + port}, more...)
}

func TestServeRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for flag, message := range map[string]string{
		"--data=":                      "--data is empty",
		"--name=a/b":                   "cannot name a member",
		"--listen=7400":                "--listen takes HOST:PORT",
		"--peer=7500":                  "--peer",
		"--peer=":                      "--peer takes HOST:PORT",
		"--gossip=7600":                "--gossip",
		"--join=localhost":             "--join takes HOST:PORT",
		"--election-timeout=1ms":       "--election-timeout must be between",
		"--max-clock-offset=1d":        "--max-clock-offset must be between",
		"--feed-age=0":                 "--feed-age must be at least",
		"--feed-size=lots":             "give a size",
		"--reply-size=1KiB":            "--reply-size must be between",
		"--trailing-log=1":             "--trailing-log must be between",
		"--listen=0.0.0.0:0":           "--listen 0.0.0.0:0 is beyond loopback",
		"--http=:0":                    "--http :0 is beyond loopback",
		"--peer=[::]:0":                "--peer [::]:0 is beyond loopback",
		"--gossip=0.0.0.0:0":           "--gossip 0.0.0.0:0 is beyond loopback",
		"--certs=" + t.TempDir():       "lapse cert makes a working set",
		"--cluster-key=key":            "--cluster-key needs --certs",
		"--log-level=loud":             "--log-level is",
		"--log-format=xml":             "--log-format is",
		"--json":                       "unknown flag",
		"extra":                        "takes no arguments",
		"--http=" + silentAddress(t):   "give another --http",
		"--listen=" + silentAddress(t): "give another --listen",
	} {
		execute(t.Context(), t, nil, serveArgs(t.TempDir(), flag)...).fails(exitUsage, message)
	}
	dir := t.TempDir()
	execute(t.Context(), t, nil, "cert", dir+"/certs").shows()
	execute(t.Context(), t, nil, serveArgs(dir, "--certs", dir+"/certs")...).fails(exitUsage, "is inside the data directory")
	execute(t.Context(), t, nil, serveArgs(t.TempDir(), "--certs", dir+"/certs", "--insecure")...).fails(exitUsage, "exclude each other")
}

func TestServeRunsUntilItIsInterrupted(t *testing.T) {
	t.Setenv("LAPSE_NAME", "solo")
	t.Setenv("LAPSE_LOG_FORMAT", "json")
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	dir, status := t.TempDir(), make(chan int, 1)
	log, stderr := io.Pipe()
	go func() {
		status <- run(ctx, serveArgs(dir), nil, io.Discard, stderr)
		must(0, stderr.Close())
	}()
	var entry struct{ Msg, GRPC, HTTP string }
	for entries := json.NewDecoder(log); entry.Msg != "listening"; {
		must(0, entries.Decode(&entry))
	}
	go func() { must(io.Copy(io.Discard, log)) }()

	sh := shell{t: t, address: entry.GRPC}
	sh.run("put c k v").shows()
	sh.run("status --json").shows(`{"leader":"solo",`)
	t.Setenv("LAPSE_HTTP", entry.HTTP)
	execute(ctx, t, nil, "health", "--timeout=1m").prints("ready")
	execute(ctx, t, nil, serveArgs(dir)...).fails(exitUsage, dir)

	interrupt()
	if got := <-status; got != exitDone {
		t.Errorf("it exited %d", got)
	}
}

func TestHealthExits1UnlessTheMemberIsReady(t *testing.T) {
	t.Parallel()
	member := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer member.Close()
	address := strings.TrimPrefix(member.URL, "http://")
	execute(t.Context(), t, nil, "health", "--http", address, "--timeout=1m").fails(exitNo, "is not ready")
	execute(t.Context(), t, nil, "health", "--http", silentAddress(t), "--timeout=10ms").fails(exitNo, "does not answer")
	execute(t.Context(), t, nil, "health", "--http", address, "--timeout=0").fails(exitUsage, "--timeout must be above zero")
	execute(t.Context(), t, nil, "health", "--http=7480").fails(exitUsage, "HOST:PORT")
}
