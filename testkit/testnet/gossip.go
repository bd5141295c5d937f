package testnet

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// gossip is a port on which a host takes packets and connections for memberlist.
type gossip struct {
	*listener
	packets   chan *memberlist.Packet
	streams   chan net.Conn
	accepting sync.WaitGroup
}

// ListenGossip returns a transport for memberlist, which listens on an address.
func (h *Host) ListenGossip(address string) (memberlist.Transport, error) {
	l, err := h.Listen(address)
	if err != nil {
		return nil, err
	}
	g := &gossip{listener: l.(*listener), packets: make(chan *memberlist.Packet, backlog), streams: make(chan net.Conn)}
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	if h.network.gossips == nil {
		h.network.gossips = map[netip.AddrPort]*gossip{}
	}
	h.network.gossips[g.address] = g
	g.accepting.Go(g.accept)
	return g, nil
}

func (g *gossip) accept() {
	for conn, err := g.Accept(); err == nil; conn, err = g.Accept() {
		select {
		case g.streams <- conn:
		case <-g.closed:
			_ = conn.Close() // It does not fail.
		}
	}
}

func (g *gossip) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return g.address.Addr().AsSlice(), int(g.address.Port()), nil
}

// WriteTo delivers a packet at once, or drops it, as UDP does.
func (g *gossip) WriteTo(data []byte, address string) (time.Time, error) {
	at, err := netip.ParseAddrPort(address)
	m := g.host.network
	m.mu.Lock()
	defer m.mu.Unlock()
	if to := m.gossips[at]; to != nil && g.isUp() && to.isUp() {
		select {
		case to.packets <- &memberlist.Packet{Buf: bytes.Clone(data), From: net.UDPAddrFromAddrPort(g.address), Timestamp: time.Now()}:
		default:
		}
	}
	return time.Now(), err
}

// isUp reports whether the port is open, and its host not paused. The caller holds the network's mutex.
func (g *gossip) isUp() bool { return g.host.open[g.listener] && g.host.resumed == nil }

func (g *gossip) DialTimeout(address string, _ time.Duration) (net.Conn, error) {
	return g.host.DialContext(context.Background(), "tcp", address)
}

func (g *gossip) PacketCh() <-chan *memberlist.Packet { return g.packets }
func (g *gossip) StreamCh() <-chan net.Conn           { return g.streams }

func (g *gossip) Shutdown() error {
	defer g.accepting.Wait()
	return g.Close()
}
