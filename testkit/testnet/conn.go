package testnet

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
)

// Each write arrives after a random delay in this range. In virtual time nothing else takes any time, so without it
// concurrent requests would never overlap.
const leastDelay, mostDelay = 50 * time.Microsecond, 300 * time.Microsecond

// conn is one end of a connection. A write never blocks. At most one goroutine may read at a time.
type conn struct {
	host    *Host
	address netip.AddrPort
	peer    *conn
	// changed wakes the reader when any of the fields below has changed.
	changed chan struct{}

	mu                          sync.Mutex
	incoming                    []chunk
	closed, peerClosed          bool
	readDeadline, writeDeadline time.Time
}

type chunk struct {
	data    []byte
	arrives time.Time
}

func newConnection(a *Host, aAddress netip.AddrPort, b *Host, bAddress netip.AddrPort) (atA, atB *conn) {
	atA = &conn{host: a, address: aAddress, changed: make(chan struct{}, 1)}
	atA.peer = &conn{host: b, address: bAddress, changed: make(chan struct{}, 1), peer: atA}
	return atA, atA.peer
}

// update changes the connection's state under its lock, and wakes its reader.
func (c *conn) update(change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	wait.Nudge(c.changed)
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		resumed := pauseOf(c.host, c.peer.host)
		n, retryAt, err := c.take(p, resumed != nil)
		if n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		var retry <-chan time.Time
		if !retryAt.IsZero() {
			retry = time.After(time.Until(retryAt))
		}
		select {
		case <-c.changed:
		case <-resumed:
		case <-retry:
		}
	}
}

// take copies what has arrived into p. If nothing has, it returns when to try again, or zero to wait for a change.
func (c *conn) take(p []byte, paused bool) (n int, retryAt time.Time, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return 0, retryAt, net.ErrClosed
	case hasPassed(c.readDeadline):
		return 0, retryAt, os.ErrDeadlineExceeded
	case paused, len(c.incoming) == 0 && !c.peerClosed:
		return 0, c.readDeadline, nil
	case len(c.incoming) == 0:
		return 0, retryAt, io.EOF
	}
	retryAt = c.incoming[0].arrives
	for n < len(p) && len(c.incoming) > 0 && hasPassed(c.incoming[0].arrives) {
		first := &c.incoming[0]
		copied := copy(p[n:], first.data)
		if n, first.data = n+copied, first.data[copied:]; len(first.data) == 0 {
			c.incoming = c.incoming[1:]
		}
	}
	return n, retryAt, nil
}

func hasPassed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	closed, peerClosed, late := c.closed, c.peerClosed, hasPassed(c.writeDeadline)
	c.mu.Unlock()
	switch {
	case closed:
		return 0, net.ErrClosed
	case late:
		return 0, os.ErrDeadlineExceeded
	case peerClosed:
		return 0, &net.OpError{Op: "write", Net: "tcp", Addr: c.RemoteAddr(), Err: syscall.EPIPE}
	}
	sent := chunk{bytes.Clone(p), time.Now().Add(leastDelay + rand.N(mostDelay-leastDelay))}
	c.peer.update(func() { c.peer.incoming = append(c.peer.incoming, sent) })
	return len(p), nil
}

func (c *conn) Close() error {
	c.update(func() { c.closed, c.incoming = true, nil })
	c.peer.update(func() { c.peer.peerClosed = true })
	c.host.network.mu.Lock()
	defer c.host.network.mu.Unlock()
	delete(c.host.open, c)
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.address) }
func (c *conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }

func (c *conn) SetDeadline(t time.Time) error {
	c.update(func() { c.readDeadline, c.writeDeadline = t, t })
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.update(func() { c.readDeadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeDeadline = t
	return nil
}

// Pipe returns the two ends of a connection that belongs to no network. Unlike with net.Pipe, a write never blocks.
func Pipe() (net.Conn, net.Conn) {
	host := new(Memory).NewHost()
	return newConnection(host, netip.AddrPort{}, host, netip.AddrPort{})
}
