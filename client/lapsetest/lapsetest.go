// Package lapsetest runs a real Lapse node inside a test, with a clock that
// stands still until the test moves it. A test of a 30-day TTL takes milliseconds.
//
// The node is the server itself, with Raft, Pebble and gRPC on loopback. So
// importing this package, unlike the client, compiles Raft and Pebble into the
// test.
package lapsetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/ttl"
)

// Node is a one-member cluster. Its feed keeps events however far its clock moves.
type Node struct {
	// DB is a client of the node.
	DB *client.DB

	server *server.Server
	clock  *ttl.Manual
	dir    string
}

// Option configures a Node.
type Option func(*options)

type options struct{ start time.Time }

// StartingAt sets the clock's first reading, which is otherwise the present.
// It has to be after 1970.
func StartingAt(t time.Time) Option { return func(o *options) { o.start = t } }

// New starts a node that is closed with the test, and fails the test if it cannot.
func New(t testing.TB, options ...Option) *Node {
	t.Helper()
	n, err := Start(options...)
	if err != nil {
		t.Fatalf("lapsetest: %v", err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Errorf("lapsetest: %v", err)
		}
	})
	return n
}

// Start starts a node outside a test, as in TestMain or an example. The caller closes it.
func Start(given ...Option) (*Node, error) {
	o := options{start: time.Now()}
	for _, option := range given {
		option(&o)
	}
	if start := ttl.At(o.start); start <= 0 || start >= ttl.Never {
		return nil, fmt.Errorf("the clock cannot start at %v: give a time between 1970 and 9999", o.start)
	}
	dir, err := os.MkdirTemp("", "lapsetest-")
	if err != nil {
		return nil, err
	}
	n := &Node{clock: ttl.NewManual(o.start.Truncate(time.Millisecond)), dir: dir}
	config := server.Ephemeral(dir)
	config.Time, config.Feed.Age = n.clock, math.MaxInt64
	if n.server, err = server.Start(config); err == nil {
		n.DB, err = client.Dial(context.Background(), []string{n.server.Address})
	}
	if err == nil {
		err = n.settle()
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Address is the node's gRPC address, for code under test that dials by itself.
func (n *Node) Address() string { return n.server.Address }

// Now reads the node's clock.
func (n *Node) Now() time.Time { return n.clock.Read().Wall.UTC() }

// Advance moves the clock on. When it returns, all that has fallen due has been
// removed and its events are in the feed, unless its collection, or one that
// holds ancestors of its records, is paused or has a sweep rate. It panics if d
// is negative, or if the node has been closed or has failed.
func (n *Node) Advance(d time.Duration) {
	if d < 0 {
		panic("lapsetest: the clock cannot go back")
	}
	n.clock.Advance(d)
	if err := n.settle(); err != nil {
		panic("lapsetest: " + err.Error())
	}
}

// settleTimeout bounds the waits for the node, which normally take milliseconds.
const settleTimeout = time.Minute

// settle waits until the node serves, and the sweeper has done all that it is allowed to.
func (n *Node) settle() error {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	if _, err := n.server.Node.AwaitSweep(ctx); err != nil {
		return fmt.Errorf("the node has not settled: %w", err)
	}
	return nil
}

// Close stops the node and removes its data.
func (n *Node) Close() (err error) {
	if n.DB != nil {
		err = n.DB.Close()
	}
	if n.server != nil {
		err = errors.Join(err, n.server.Close())
	}
	return errors.Join(err, os.RemoveAll(n.dir))
}
