package testnet

import (
	"context"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
)

// firstChosenPort is the first of the ports that are given to outgoing connections, and to listeners that ask for any.
const firstChosenPort = 40_000

// Memory is a network in memory. Its programs share the loopback address, and each reaches it through a Host. The zero
// value is ready for use.
type Memory struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	chosen    uint16
}

// Host is one program's access to a Memory. It implements Network.
type Host struct {
	network *Memory

	// These are guarded by the network's mutex.
	open   map[io.Closer]bool
	closed bool
	// resumed is nil unless the host is paused, and is closed when that ends.
	resumed chan struct{}
}

// NewHost returns a host with no connections.
func (m *Memory) NewHost() *Host { return &Host{network: m, open: map[io.Closer]bool{}} }

// choosePort returns a loopback address on which nothing listens. The caller holds mu.
func (m *Memory) choosePort() netip.AddrPort {
	for {
		m.chosen = max(m.chosen+1, firstChosenPort) // It wraps round.
		if address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), m.chosen); m.listeners[address] == nil {
			return address
		}
	}
}

// Close closes the host's listeners and connections, and refuses new ones, as when a process has ended.
func (h *Host) Close() {
	h.network.mu.Lock()
	h.closed = true
	open := slices.Collect(maps.Keys(h.open))
	h.network.mu.Unlock()
	for _, closer := range open {
		_ = closer.Close() // None of them fails.
	}
	h.Resume()
}

// Pause holds back all that the host's connections carry, in both directions.
func (h *Host) Pause() {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	if h.resumed == nil {
		h.resumed = make(chan struct{})
	}
}

// Resume undoes Pause.
func (h *Host) Resume() {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	if h.resumed != nil {
		close(h.resumed)
		h.resumed = nil
	}
}

// Running reports whether the host is neither paused nor closed.
func (h *Host) Running() bool {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	return !h.closed && h.resumed == nil
}

// pauseOf returns a channel that is closed when a paused one of two hosts resumes, or nil if neither is paused.
func pauseOf(a, b *Host) <-chan struct{} {
	a.network.mu.Lock()
	defer a.network.mu.Unlock()
	if a.resumed != nil {
		return a.resumed
	}
	return b.resumed
}

// backlog is how many connections may wait to be accepted.
const backlog = 1024

type listener struct {
	host    *Host
	address netip.AddrPort
	waiting chan *conn
	closed  chan struct{}
}

// Listen implements Network.
func (h *Host) Listen(address string) (net.Listener, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	m := h.network
	m.mu.Lock()
	defer m.mu.Unlock()
	if at.Port() == 0 {
		at = m.choosePort()
	}
	switch {
	case h.closed:
		return nil, net.ErrClosed
	case m.listeners[at] != nil:
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: net.TCPAddrFromAddrPort(at), Err: syscall.EADDRINUSE}
	case m.listeners == nil:
		m.listeners = map[netip.AddrPort]*listener{}
	}
	l := &listener{host: h, address: at, waiting: make(chan *conn, backlog), closed: make(chan struct{})}
	m.listeners[at], h.open[l] = l, true
	return l, nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.waiting:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	m := l.host.network
	m.mu.Lock()
	if l.host.open[l] {
		delete(l.host.open, l)
		delete(m.listeners, l.address)
		close(l.closed)
	}
	m.mu.Unlock()
	for {
		select {
		case c := <-l.waiting:
			_ = c.Close() // It does not fail.
		default:
			return nil
		}
	}
}

// DialContext implements Dialer. It succeeds or fails at once.
func (h *Host) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	m := h.network
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.listeners[at]
	if h.closed || l == nil || l.host.closed || len(l.waiting) == backlog {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(at), Err: syscall.ECONNREFUSED}
	}
	near, far := newConnection(h, m.choosePort(), l.host, at)
	h.open[near], l.host.open[far] = true, true
	l.waiting <- far
	return near, nil
}
