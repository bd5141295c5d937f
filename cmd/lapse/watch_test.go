package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"
	"time"
)

func TestWatchReplays(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c k v --ttl 1s").shows()
	n.Advance(1500 * time.Millisecond)
	sh.run("collection drop c").shows()
	sh.run("watch c --no-follow").prints()
	sh.run("watch c --no-follow --from 0").prints(
		"2030-01-01T00:00:00.000Z  revision 1      put      c/k  expires 2030-01-01T00:00:01.000Z",
		"2030-01-01T00:00:01.500Z  revision 2      expired  c/k  500ms after its deadline",
		"2030-01-01T00:00:01.500Z  revision 3      dropped  c")
	sh.run("watch c --no-follow --from 1 --only put,expired --json").prints(`{"revision":2,"collection":"c","key":"k","cause":"expired",` +
		`"existed":true,"time":"2030-01-01T00:00:01.500Z","expires_at":"2030-01-01T00:00:01.000Z","created_revision":1}`)

	sh.run("collection set c --feed off").shows()
	sh.run("watch c").fails(exitUsage, "--feed auto")
	sh.run("collection set c --feed keys").shows()
	sh.run("watch c --from 1").fails(exitNo, "(--from 0)")
}

func TestWatchPrintsEachEventAtOnceUntilItIsInterrupted(t *testing.T) {
	sh, _ := newShell(t)
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	output, stdout := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, []string{"watch", "c", "--from", "0", "--addr", sh.address}, nil, stdout, io.Discard)
		must(0, stdout.Close())
	}()
	lines := bufio.NewScanner(output)
	for _, key := range []string{"a", "b"} {
		sh.run("put c", key, "v").shows()
		if !lines.Scan() || !strings.HasSuffix(lines.Text(), "c/"+key) {
			t.Errorf("got %q after the put of %s", lines.Text(), key)
		}
	}
	interrupt()
	if got := <-status; got != exitDone {
		t.Errorf("it exited %d", got)
	}
}
