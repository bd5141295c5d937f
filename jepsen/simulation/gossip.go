//go:build chaos

package simulation

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/lapse/lapse/testkit/testnet"
)

// waitingPackets is how many packets a port holds before it drops the next.
const waitingPackets = 1024

// memberNetwork is one member's access to the network. It implements cluster.Network.
type memberNetwork struct {
	*testnet.Host
	// gossips has the open *gossip of every member, by address.
	gossips *sync.Map
}

// gossip is a port on which a member takes packets and connections for memberlist.
type gossip struct {
	memberNetwork
	listener  net.Listener
	address   *net.TCPAddr
	packets   chan *memberlist.Packet
	streams   chan net.Conn
	closed    chan struct{}
	accepting sync.WaitGroup
}

func (n memberNetwork) ListenGossip(address string) (memberlist.Transport, error) {
	listener, err := n.Listen(address)
	if err != nil {
		return nil, err
	}
	g := &gossip{
		memberNetwork: n, listener: listener, address: listener.Addr().(*net.TCPAddr),
		packets: make(chan *memberlist.Packet, waitingPackets), streams: make(chan net.Conn), closed: make(chan struct{}),
	}
	n.gossips.Store(g.address.String(), g)
	g.accepting.Go(g.accept)
	return g, nil
}

func (g *gossip) accept() {
	for conn, err := g.listener.Accept(); err == nil; conn, err = g.listener.Accept() {
		select {
		case g.streams <- conn:
		case <-g.closed:
			_ = conn.Close() // It does not fail.
		}
	}
}

func (g *gossip) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return g.address.IP, g.address.Port, nil
}

// WriteTo delivers a packet at once, or drops it, as UDP does.
func (g *gossip) WriteTo(data []byte, address string) (time.Time, error) {
	if found, ok := g.gossips.Load(address); ok && g.Running() && found.(*gossip).Running() {
		select {
		case found.(*gossip).packets <- &memberlist.Packet{Buf: bytes.Clone(data), From: g.address, Timestamp: time.Now()}:
		default:
		}
	}
	return time.Now(), nil
}

func (g *gossip) DialTimeout(address string, _ time.Duration) (net.Conn, error) {
	return g.DialContext(context.Background(), "tcp", address)
}

func (g *gossip) PacketCh() <-chan *memberlist.Packet { return g.packets }
func (g *gossip) StreamCh() <-chan net.Conn           { return g.streams }

func (g *gossip) Shutdown() error {
	g.gossips.Delete(g.address.String())
	close(g.closed)
	defer g.accepting.Wait()
	return g.listener.Close()
}
