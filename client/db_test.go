package client_test

import (
	"context"
	"iter"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/client/lapsetest"
)

// silentAddress accepts connections and never answers.
func silentAddress(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { is(t, listener.Close(), nil) })
	return listener.Addr().String()
}

func TestDialRefusesBadArguments(t *testing.T) {
	t.Parallel()
	is(t, errOf(client.Dial(t.Context(), nil)), client.ErrInvalid)
	is(t, errOf(client.Dial(t.Context(), []string{silentAddress(t)}, client.Timeout(0))), client.ErrInvalid)
	for _, address := range []string{"", "localhost", "localhost:0", "localhost:70000", "http://localhost:1", "a:1,b:1"} {
		is(t, errOf(client.Dial(t.Context(), []string{address})), client.ErrInvalid)
	}
}

func TestDialNamesTheAddressThatItCannotReach(t *testing.T) {
	t.Parallel()
	address := silentAddress(t)
	err := errOf(client.Dial(t.Context(), []string{address}, client.Timeout(20*time.Millisecond)))
	is(t, err, client.ErrUnavailable, context.DeadlineExceeded)
	equal(t, strings.Contains(err.Error(), address), true)
}

func TestCallsThatCannotBeginChangeNothing(t *testing.T) {
	ctx, n, direct := start(t)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	late, cancel := context.WithDeadline(ctx, time.Unix(0, 0))
	defer cancel()
	for _, ended := range []context.Context{cancelled, late} {
		is(t, errOf(direct.Put(ended, "a", "v")), client.ErrUnavailable, ended.Err())
		is(t, errOf(direct.Get(ended, "a", nil)), client.ErrUnavailable, ended.Err())
		is(t, errOf(collect(direct.Watch(ended))), ended.Err())
		is(t, errOf(client.Dial(ended, []string{n.Address()})), client.ErrUnavailable, ended.Err())
	}

	db := dial(t, n.Address())
	check(db.Close())
	c := db.Collection("c")
	for _, err := range []error{errOf(c.Put(ctx, "a", "v")), errOf(db.Status(ctx)), errOf(collect(c.Scan(ctx))), errOf(collect(c.Watch(ctx)))} {
		is(t, err, client.ErrClosed)
	}
	equal(t, must(direct.Count(ctx)), 0)
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	n, silent := lapsetest.New(t), silentAddress(t)
	must(n.DB.Collection("c").Put(t.Context(), "a", "v"))
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	is(t, errOf(client.Dial(t.Context(), []string{silent, "bad"})), client.ErrInvalid)
	dialling, cancel := context.WithCancel(t.Context())
	db := must(client.Dial(dialling, []string{silent, n.Address()}))
	cancel()
	equal(t, body(t.Context(), db.Collection("c"), "a"), "v")
	next, stop := iter.Pull2(db.Collection("c").Watch(t.Context(), client.Oldest()))
	defer stop()
	_, err, _ := next()
	is(t, err, nil)
	is(t, db.Close(), nil)
}

func TestClientCompilesNeitherRaftNorPebble(t *testing.T) {
	t.Parallel()
	packages := string(must(exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()))
	equal(t, strings.Contains(packages, "google.golang.org/grpc\n"), true)
	for name := range strings.Lines(packages) {
		if strings.Contains(name, "/hashicorp/") || strings.Contains(name, "/cockroachdb/") {
			t.Errorf("the client compiles %s", name)
		}
	}
}
