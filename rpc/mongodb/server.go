// Package mongodb speaks MongoDB's protocol, as a translation onto a node.
//
// The collection c of the database d is the collection d.c, an _id is a key by
// way of mongoid, and a TTL index is a secondary index and a rule of one name.
// Nothing here knows when a record expires: what a read does not show is gone.
//
// It is internal to the server and not for import: it may change in any release.
package mongodb

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
)

const (
	// tendEvery is how soon a driver that waits for a change of the members hears of it.
	tendEvery = 100 * time.Millisecond
)

// Overhead is a goroutine and a read buffer for a connection, which its requests use too.
var Overhead = admission.Overhead{Connection: 24 << 10, Request: 2 << 10}

type server struct {
	door.Config
	methods map[string]*metrics.Method
	started time.Time
	// decoy makes the salts of tokens that do not exist.
	decoy string

	topology   *topology
	cursors    cursors
	validators validators

	// accepting ends when the server begins to stop, and ctx when it is closed.
	accepting, ctx      context.Context
	stopAccepting, stop context.CancelFunc

	mu          sync.Mutex
	connections int
	serial      int64
	tasks       sync.WaitGroup
}

// NewServer returns the door.
func NewServer(config door.Config) door.Server {
	s := &server{
		Config: config, methods: map[string]*metrics.Method{}, started: time.Now(), decoy: rand.Text(),
		topology: newTopology(config.Node),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.accepting, s.stopAccepting = context.WithCancel(s.ctx)
	for name := range commands {
		s.methods[name] = config.Requests.Method("mongodb", name)
	}
	s.methods[unknownCommand] = config.Requests.Method("mongodb", unknownCommand)
	s.tasks.Go(s.tend)
	return s
}

func (s *server) tend() {
	for wait.For(s.accepting, tendEvery) {
		s.topology.look()
		s.cursors.closeIdle(time.Now())
	}
}

func (s *server) Serve(listener net.Listener) error {
	context.AfterFunc(s.accepting, func() { _ = listener.Close() }) // That only ends Accept.
	for {
		switch socket, err := listener.Accept(); {
		case err == nil:
			s.admit(socket)
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.Logger.Warn("could not accept a MongoDB connection", "error", err)
			wait.For(s.accepting, tendEvery)
		}
	}
}

func (s *server) admit(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting.Err() != nil {
		_ = socket.Close() // Nothing has been said on it.
		return
	}
	s.connections, s.serial = s.connections+1, s.serial+1
	c := &connection{server: s, socket: socket, in: bufio.NewReader(socket), id: s.serial, caller: s.ctx, client: admission.ClientAt(socket.RemoteAddr())}
	s.tasks.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.connections--
	})
}

func (s *server) Shutdown(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.stop)()
	// Under the lock, so that no connection is admitted once the wait has begun.
	s.mu.Lock()
	s.stopAccepting()
	s.mu.Unlock()
	s.tasks.Wait()
	return ctx.Err()
}

func (s *server) Close() error {
	s.stop()
	return s.Shutdown(context.Background())
}
