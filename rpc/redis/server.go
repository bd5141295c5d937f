// Package redis is the Redis door. It translates Redis's protocol and commands into a node's operations.
//
// Database N is the collection redis.N, and a key is a record. Every member answers as a master. Nothing here removes a
// key at its deadline: a record that a read does not return is gone, and its notification comes from the feed.
//
// A connection (connection.go) reads the commands that have arrived, and dispatch.go sorts them into two kinds.
// Commands about the connection or the server are run from the table in session.go. Commands on keys become units. A
// unit is what a client sends as one atomic request: a command, a script or a transaction. Package batch runs the
// units, using the packages command, keyspace, value and script. The packages resp, glob and pubsub know nothing of
// keys.
//
// It is internal to the server and not for import: it may change in any release.
package redis

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/rpc/redis/batch"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/pubsub"
)

const (
	// pollEvery is how often the server looks for a change of leader.
	pollEvery = 100 * time.Millisecond
	// leaderlessLimit is how long a member goes without a leader before it disconnects its subscribers. The member may
	// be cut off from the others, and its subscribers would then miss messages that the other members' subscribers get.
	leaderlessLimit = 3 * time.Second
	// unknownCommand is the name under which the metrics count a command that the door does not have, or has not read.
	unknownCommand = "unknown"
)

// Overhead is the memory of a connection (a goroutine and two buffers) and of a request, which is the commands that
// arrive together.
var Overhead = admission.Overhead{Connection: 2*bufferBytes + 24<<10, Request: 2 << 10}

type server struct {
	door.Config
	*door.TCPServer
	methods map[string]*metrics.Method
	started time.Time
	// lastID is the id of the latest connection, and connections counts those that are open.
	lastID, connections atomic.Int64

	runner  *batch.Runner
	hub     pubsub.Hub
	feed    feedReader
	blocked blockedClients
	scripts scriptCache
}

// NewServer returns the door.
func NewServer(config door.Config) door.Server {
	s := &server{Config: config, methods: map[string]*metrics.Method{}, started: time.Now()}
	s.runner, s.feed = batch.NewRunner(config.Node, s), feedReader{server: s, wanted: make(chan struct{}, 1)}
	s.TCPServer = door.NewTCPServer(config.Logger, func(socket net.Conn) { newConnection(s, socket).serve() })
	for _, spec := range allCommands() {
		s.methods[spec.Name] = config.Requests.Method("redis", spec.Name)
	}
	s.methods[unknownCommand] = config.Requests.Method("redis", unknownCommand)
	config.Node.OnMessages(s.receiveMessages)
	s.Go(s.watchLeader)
	s.Go(s.feed.run)
	return s
}

var _ command.Member = (*server)(nil)

func (s *server) Permit(ctx context.Context, needs ...access.Need) error {
	return s.Node.Permit(ctx, needs...)
}

func (s *server) Subscriptions(channel string) int { return s.hub.Subscriptions(channel) }

// watchLeader tells subscribers of each new leader. It disconnects them whenever there has been no leader for longer
// than leaderlessLimit.
func (s *server) watchLeader() {
	master, ledAt := "", time.Now()
	for wait.For(s.Accepting, pollEvery) {
		if s.Node.Leader() != "" {
			ledAt = time.Now()
		} else if time.Since(ledAt) > leaderlessLimit {
			s.hub.Disconnect("")
		}
		if next, known := masterOf(s.Node.Topology()); known && next.Redis != master {
			s.announceMaster(master, next.Redis)
			master = next.Redis
		}
	}
}
