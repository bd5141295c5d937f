package cluster

import (
	"context"
	"net"
)

// channelListener is a net.Listener for the connections of one channel of the peer port.
type channelListener struct {
	name  memberName
	conns chan net.Conn
	ctx   context.Context
	close context.CancelFunc
}

func newChannelListener(name string) *channelListener {
	ctx, cancel := context.WithCancel(context.Background())
	return &channelListener{name: memberName(name), conns: make(chan net.Conn), ctx: ctx, close: cancel}
}

func (in *channelListener) deliver(ctx context.Context, conn net.Conn) bool {
	select {
	case in.conns <- conn:
		return true
	case <-in.ctx.Done():
	case <-ctx.Done():
	}
	return false
}

func (in *channelListener) Accept() (net.Conn, error) {
	select {
	case conn := <-in.conns:
		return conn, nil
	case <-in.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (in *channelListener) Close() error {
	in.close()
	return nil
}

// Addr returns the member's name, which Raft stores in place of an address that could change.
func (in *channelListener) Addr() net.Addr { return in.name }

type memberName string

func (memberName) Network() string  { return "member" }
func (n memberName) String() string { return string(n) }

// ListenRaft returns a listener for the Raft connections that other members open, and a context that ends when
// the listener is closed. The caller must have closed the previous listener.
func (c *Cluster) ListenRaft() (net.Listener, context.Context) {
	listener := newChannelListener(c.Self().Name)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raft = listener
	return listener, listener.ctx
}

// DialRaft opens a Raft connection to the member with the given id.
func (c *Cluster) DialRaft(ctx context.Context, id string) (net.Conn, error) {
	conn, _, err := c.dial(ctx, id, raftChannel)
	return conn, err
}
