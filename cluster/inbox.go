package cluster

import (
	"context"
	"net"
)

// inbox is a net.Listener for the connections of one channel of the peer port.
type inbox struct {
	name  memberName
	conns chan net.Conn
	ctx   context.Context
	close context.CancelFunc
}

func newInbox(name string) *inbox {
	ctx, cancel := context.WithCancel(context.Background())
	return &inbox{name: memberName(name), conns: make(chan net.Conn), ctx: ctx, close: cancel}
}

func (in *inbox) deliver(ctx context.Context, conn net.Conn) bool {
	select {
	case in.conns <- conn:
		return true
	case <-in.ctx.Done():
	case <-ctx.Done():
	}
	return false
}

func (in *inbox) Accept() (net.Conn, error) {
	select {
	case conn := <-in.conns:
		return conn, nil
	case <-in.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (in *inbox) Close() error {
	in.close()
	return nil
}

// Addr is the member's name, which Raft stores in place of an address that could change.
func (in *inbox) Addr() net.Addr { return in.name }

type memberName string

func (memberName) Network() string  { return "member" }
func (n memberName) String() string { return string(n) }
