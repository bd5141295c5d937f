package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/wait"
)

// rpcTimeout bounds one exchange of Raft's, which is at most one large entry
// and one write to the disk.
const rpcTimeout = 5 * time.Second

// localMember is what a Transport needs from a member while that leads.
type localMember interface {
	// Replicates reports whether this member leads in term, with id as a member.
	Replicates(term uint64, id string) bool
	// Stalled reports whether this member's disk hangs. It then falls silent, so that another leads.
	Stalled() bool
	// AwaitDurable returns once this member's own log is on its disk up to index.
	AwaitDurable(index uint64) error
	// SendState gives a follower a state that has applied index.
	SendState(ctx context.Context, id string, index uint64) error
}

// Transport is Raft's network transport over the peer port. It addresses
// members by id, and corrects several habits of the library; each is described
// at the method that does it. One Transport serves one instance of Raft.
type Transport struct {
	// network is not embedded, so that Raft reaches it only through the methods of this type.
	network *raft.NetworkTransport
	// received is the calls that have arrived, for Raft.
	received chan raft.RPC
	cluster  *Cluster
	local    localMember
	ctx      context.Context // ends with Close
	// preVoteRetry is long enough for a voter whose turn is next to have stood and won.
	preVoteRetry time.Duration

	// busy is as last announced.
	busy atomic.Bool

	mu        sync.Mutex
	followers map[raft.ServerID]*follower // nil once closed
	tasks     sync.WaitGroup
}

var (
	_ raft.Transport   = (*Transport)(nil)
	_ raft.WithPreVote = (*Transport)(nil)
	_ raft.WithClose   = (*Transport)(nil)
)

// Transport begins to take Raft's connections. The one before must be closed.
func (c *Cluster) Transport(leader localMember, electionTimeout time.Duration, log hclog.Logger) *Transport {
	in := newChannelListener(c.Self().Name)
	c.mu.Lock()
	c.raft = in
	c.mu.Unlock()
	t := &Transport{
		received: make(chan raft.RPC),
		cluster:  c, local: leader, ctx: in.ctx, preVoteRetry: electionTimeout / 2, followers: map[raft.ServerID]*follower{},
		network: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: stream{in, c}, Logger: log, Timeout: rpcTimeout, MaxPool: 3, MsgpackUseNewTimeFormat: true,
		}),
	}
	t.tasks.Go(t.receive)
	return t
}

// Close ends every connection, and with that every call in progress.
func (t *Transport) Close() error {
	err := t.network.Close()
	t.mu.Lock()
	t.followers = nil
	t.mu.Unlock()
	t.tasks.Wait()
	return err
}

// Consumer implements raft.Transport.
func (t *Transport) Consumer() <-chan raft.RPC { return t.received }

// LocalAddr implements raft.Transport.
func (t *Transport) LocalAddr() raft.ServerAddress { return t.network.LocalAddr() }

// EncodePeer implements raft.Transport.
func (t *Transport) EncodePeer(id raft.ServerID, name raft.ServerAddress) []byte {
	return t.network.EncodePeer(id, name)
}

// DecodePeer implements raft.Transport.
func (t *Transport) DecodePeer(peer []byte) raft.ServerAddress { return t.network.DecodePeer(peer) }

// AppendEntriesPipeline always refuses, so that every append goes through
// AppendEntries. Safety depends on that: only AppendEntries holds a follower's
// answer until the leader's own write is durable, and limits the commit index to
// the entries sent. A pipeline would gain little, since writes are merged into
// one entry before they reach the log.
func (t *Transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// SetHeartbeatHandler does nothing, so that heartbeats pass through Raft's main
// loop. The fast path changes the term and the leader beside that loop, and can
// let an append from a deposed leader through.
func (t *Transport) SetHeartbeatHandler(func(raft.RPC)) {}

// RequestVote implements raft.Transport.
func (t *Transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return t.call(func() error { return t.network.RequestVote(id, target(id), req, resp) })
}

// RequestPreVote asks a voter again if it refuses. It may be about to give its
// leader up too, and lack the log to lead; Raft would wait a whole timeout.
func (t *Transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	ask := func() error { return t.network.RequestPreVote(id, target(id), req, resp) }
	if err := t.call(ask); err != nil || resp.Granted || resp.Term > req.Term || !wait.For(t.ctx, t.preVoteRetry) {
		return err
	}
	return t.call(ask)
}

// TimeoutNow implements raft.Transport.
func (t *Transport) TimeoutNow(id raft.ServerID, _ raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return t.call(func() error { return t.network.TimeoutNow(id, target(id), req, resp) })
}

// InstallSnapshot sends the state first, since a snapshot only names a point in the log.
func (t *Transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	l := t.follower(id)
	if !l.isUp() {
		// By the time that it is back there may be a later snapshot, so let Raft choose again.
		for t.awaitRetry(req.Term, id) && !l.isUp() {
			continue
		}
		return errors.New("the follower was unreachable")
	}
	l.setNeeded(req.Term, req.LastLogIndex)
	if err := t.local.SendState(t.ctx, string(id), req.LastLogIndex); err != nil {
		return err
	}
	return t.network.InstallSnapshot(id, target(id), req, resp, data)
}

func target(id raft.ServerID) raft.ServerAddress { return raft.ServerAddress(id) }

// call repeats a call that failed on a pooled connection to a member that has
// since restarted. Each such failure would cost an election.
func (t *Transport) call(call func() error) (err error) {
	if t.local.Stalled() {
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

// stream is a raft.StreamLayer whose connections end when it does. Raft's
// transport leaves them open, and waits out calls to a frozen member.
type stream struct {
	*channelListener
	cluster *Cluster
}

func (s stream) Dial(id raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	conn, _, err := s.cluster.dial(s.ctx, string(id), raftChannel)
	if err != nil {
		return nil, dialError{err}
	}
	return s.bind(conn), nil
}

func (s stream) Accept() (net.Conn, error) {
	conn, err := s.channelListener.Accept()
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
