// Package testnet has the networks over which tests reach a cluster: the system's, and one in memory. Every wait of
// the one in memory is on a channel or a timer, so it works in the virtual time of testing/synctest. Start with Memory.
package testnet

import (
	"context"
	"net"
)

// Dialer opens connections, as net.Dialer does.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Network is one program's access to a network.
type Network interface {
	Dialer
	// Listen listens on HOST:PORT. If the port is 0, it chooses one.
	Listen(address string) (net.Listener, error)
}

// TCP is the system's network.
type TCP struct{}

// DialContext implements Dialer.
func (TCP) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Listen implements Network.
func (TCP) Listen(address string) (net.Listener, error) { return net.Listen("tcp", address) }
