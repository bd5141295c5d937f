// Package mongodb is the MongoDB door. It translates MongoDB's wire protocol and commands into a node's
// operations.
//
// The collection c of the database d is the Lapse collection d.c. An _id is a key, as package mongoid maps it. A
// TTL index is a secondary index and a rule with the same name. Nothing here knows when a record expires: a record
// that a read does not return is gone.
//
// Start with the table of commands in command.go. A read goes through find.go, source.go and cursor.go, and a
// write through write.go, round.go and plan.go. transaction.go runs both in a transaction.
//
// It is internal to the server and not for import: it may change in any release.
package mongodb

import (
	"bufio"
	"context"
	"crypto/rand"
	"net"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/rpc/mongodb/admin"
	"github.com/lapse/lapse/rpc/mongodb/txn"
	"github.com/lapse/lapse/rpc/mongodb/validator"
)

const (
	// pollEvery is how often the server checks for a change in the cluster's members (which a waiting hello must
	// report), for idle cursors, and for transactions that have timed out.
	pollEvery = 100 * time.Millisecond
)

// Overhead is the memory of a connection (a goroutine and a read buffer) and of a request, which uses its connection's
// goroutine and buffer.
var Overhead = admission.Overhead{Connection: 24 << 10, Request: 2 << 10}

type server struct {
	door.Config
	*door.TCPServer
	methods map[string]*metrics.Method
	started time.Time
	// saltSecret is used to make up a salt for a token that does not exist, so that a login does not reveal which
	// tokens exist.
	saltSecret string

	topology     *admin.Topology
	activity     admin.Activity
	cursors      cursors
	validators   validator.Cache
	transactions txn.Registry
}

// NewServer returns the door.
func NewServer(config door.Config) door.Server {
	s := &server{
		Config: config, methods: map[string]*metrics.Method{}, started: time.Now(), saltSecret: rand.Text(),
		topology: admin.NewTopology(config.Node),
	}
	s.transactions.Node = config.Node
	s.transactions.OnEnd = func(t *txn.Transaction) { s.cursors.closeAll(func(open *cursor) bool { return open.txn == t }) }
	s.TCPServer = door.NewTCPServer(config.Logger, s.serveConnection)
	for name := range commands {
		s.methods[name] = config.Requests.Method("mongodb", name)
	}
	s.methods[unknownCommand] = config.Requests.Method("mongodb", unknownCommand)
	s.Go(s.poll)
	return s
}

func (s *server) poll() {
	for wait.For(s.Accepting, pollEvery) {
		s.topology.Refresh()
		s.cursors.closeIdle(time.Now())
		s.transactions.Expire(time.Now())
	}
}

func (s *server) serveConnection(socket net.Conn) {
	c := &connection{server: s, socket: socket, in: bufio.NewReader(socket), tracked: s.activity.Connect(), caller: s.Open, client: admission.ClientAt(socket.RemoteAddr())}
	defer c.tracked.Close()
	c.serve()
}

func (s *server) Shutdown(ctx context.Context) error {
	defer s.abortAllTransactions()
	return s.TCPServer.Shutdown(ctx)
}

func (s *server) Close() error {
	defer s.abortAllTransactions()
	return s.TCPServer.Close()
}

func (s *server) abortAllTransactions() {
	s.transactions.EndSessions(func(txn.Session) bool { return true })
}
