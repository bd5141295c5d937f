package consensus

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/wait"
)

// rpcTimeout bounds one Raft call, which carries at most one large entry and waits for one write to the disk.
const rpcTimeout = 5 * time.Second

// localMember is what the transport needs to know about its own member. Raft implements it.
type localMember interface {
	// replicatesTo reports whether this member leads in term, with id as a member.
	replicatesTo(term uint64, id string) bool
	// stalled reports whether this member's disk hangs. The transport then makes no calls, so that another member
	// is elected.
	stalled() bool
	// awaitDurable returns once this member's own log is durable up to index.
	awaitDurable(index uint64) error
	// sendState gives a follower a copy of the state that has applied at least the entry at index.
	sendState(ctx context.Context, id string, index uint64) error
}

// transport is Raft's network transport over the peer port. It addresses members by id, and works around several
// behaviours of the library; each is described at the method that does so. One transport serves one instance of
// Raft.
type transport struct {
	// network is not embedded, so that Raft reaches it only through the methods of this type.
	network *raft.NetworkTransport
	// received delivers incoming calls to Raft, after receive has joined their entries.
	received chan raft.RPC
	cluster  *cluster.Cluster
	log      *slog.Logger
	local    localMember
	ctx      context.Context // ends with Close
	// preVoteRetry is the wait before a refused pre-vote is asked for again. It is long enough for the next voter
	// in watchLeaderTimeout's order to start an election and win it.
	preVoteRetry time.Duration

	// busy is the value last given to announceCommit.
	busy atomic.Bool

	mu        sync.Mutex
	followers map[raft.ServerID]*follower // nil once closed
	tasks     sync.WaitGroup
}

var (
	_ raft.Transport   = (*transport)(nil)
	_ raft.WithPreVote = (*transport)(nil)
	_ raft.WithClose   = (*transport)(nil)
)

// newTransport begins to accept Raft's connections. The member's previous transport must have been closed.
func newTransport(c *cluster.Cluster, local localMember, electionTimeout time.Duration, log *slog.Logger, raftLog hclog.Logger) *transport {
	listener, ctx := c.ListenRaft()
	t := &transport{
		received: make(chan raft.RPC), followers: map[raft.ServerID]*follower{},
		cluster: c, local: local, log: log, ctx: ctx, preVoteRetry: electionTimeout / 2,
		network: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: stream{listener, ctx, c}, Logger: raftLog, Timeout: rpcTimeout, MaxPool: 3, MsgpackUseNewTimeFormat: true,
		}),
	}
	t.tasks.Go(t.receive)
	return t
}

// Close ends every connection, and with that every call in progress.
func (t *transport) Close() error {
	err := t.network.Close()
	t.mu.Lock()
	t.followers = nil
	t.mu.Unlock()
	t.tasks.Wait()
	return err
}

// Consumer implements raft.Transport.
func (t *transport) Consumer() <-chan raft.RPC { return t.received }

// LocalAddr implements raft.Transport.
func (t *transport) LocalAddr() raft.ServerAddress { return t.network.LocalAddr() }

// EncodePeer implements raft.Transport.
func (t *transport) EncodePeer(id raft.ServerID, name raft.ServerAddress) []byte {
	return t.network.EncodePeer(id, name)
}

// DecodePeer implements raft.Transport.
func (t *transport) DecodePeer(peer []byte) raft.ServerAddress { return t.network.DecodePeer(peer) }

// AppendEntriesPipeline always refuses, so that every append goes through
// AppendEntries. Safety depends on that: only AppendEntries holds a follower's
// answer until the leader's own write is durable, and limits the commit index to
// the entries sent. A pipeline would gain little, since writes are merged into
// one entry before they reach the log.
func (t *transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// SetHeartbeatHandler does nothing, so that heartbeats pass through Raft's main
// loop. The fast path changes the term and the leader concurrently with that loop,
// which can then accept an append from a deposed leader.
func (t *transport) SetHeartbeatHandler(func(raft.RPC)) {}

// RequestVote implements raft.Transport.
func (t *transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return t.call(func() error { return t.network.RequestVote(id, target(id), req, resp) })
}

// RequestPreVote asks a voter a second time if it refuses. A voter refuses while it still follows the old leader, but
// it may be about to time that leader out too. If that voter's log is too short for it to be elected itself, there
// would be no leader until Raft asked again, a whole election timeout later.
func (t *transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	ask := func() error { return t.network.RequestPreVote(id, target(id), req, resp) }
	if err := t.call(ask); err != nil || resp.Granted || resp.Term > req.Term || !wait.For(t.ctx, t.preVoteRetry) {
		return err
	}
	return t.call(ask)
}

// TimeoutNow implements raft.Transport.
func (t *transport) TimeoutNow(id raft.ServerID, _ raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return t.call(func() error { return t.network.TimeoutNow(id, target(id), req, resp) })
}

// InstallSnapshot sends the follower the state, and then Raft's snapshot, which only names a point in the log.
func (t *transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	f := t.follower(id)
	if !f.isUp() {
		// Wait for the follower to return, and then fail. There may be a later snapshot by then, so Raft should
		// choose again.
		for t.awaitRetry(req.Term, id) && !f.isUp() {
			continue
		}
		return errors.New("the follower was unreachable")
	}
	f.setNeeded(req.Term, req.LastLogIndex)
	if err := t.local.sendState(t.ctx, string(id), req.LastLogIndex); err != nil {
		return err
	}
	return t.network.InstallSnapshot(id, target(id), req, resp, data)
}

// target returns the address under which the network transport dials a member. That is the member's id, which
// stream.Dial resolves.
func target(id raft.ServerID) raft.ServerAddress { return raft.ServerAddress(id) }

// call runs a network call, and makes up to four attempts if it fails other than by a failed dial or a timeout. A
// pooled connection to a member that has restarted fails once, and each such failure could lose an election. The
// pool holds up to three connections to a member (MaxPool), so the fourth attempt uses a new connection.
func (t *transport) call(call func() error) (err error) {
	if t.local.stalled() {
		return errStalled
	}
	for range 4 {
		if err = call(); err == nil || errors.Is(err, errDial) || errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}

var (
	errDial    = errors.New("cannot connect")
	errStalled = errors.New("this member's own disk has stalled")
)

// stream is a raft.StreamLayer that closes all its connections when it is closed. Raft's transport would leave
// them open, and wait for calls to a frozen member to time out.
type stream struct {
	net.Listener
	ctx     context.Context // ends when the listener is closed
	cluster *cluster.Cluster
}

func (s stream) Dial(id raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	conn, err := s.cluster.DialRaft(s.ctx, string(id))
	if err != nil {
		return nil, dialError{err}
	}
	return s.bind(conn), nil
}

func (s stream) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return s.bind(conn), nil
}

func (s stream) bind(conn net.Conn) net.Conn {
	return boundConn{conn, context.AfterFunc(s.ctx, func() { _ = conn.Close() })}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

type dialError struct{ error }

func (dialError) Is(target error) bool { return target == errDial }
