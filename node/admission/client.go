package admission

import (
	"context"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
)

// idleConnection is how long a connection goes without work before it may be closed to make room for another.
const idleConnection = 5 * time.Second

// Client is one connection.
type Client struct {
	controller   *Controller
	host         string
	requestBytes int64
	memory       reservation
	// requests counts the requests in progress. working counts those that are not waiting for the client.
	requests, working atomic.Int32
	// moved counts the bytes that have been read from the connection and written to it.
	moved atomic.Int64
	// refusedAt is when a large or long read of this client was last refused. Nothing is read from the connection
	// before pausedUntil. Both are in Unix nanoseconds.
	refusedAt, pausedUntil atomic.Int64
	// authenticated is set once the connection has shown a valid token.
	authenticated atomic.Bool
	// open ends when the connection is closed.
	open context.Context
}

// Overhead is the memory that a door needs whatever its clients send, in bytes.
type Overhead struct {
	// Connection is the overhead of each connection, and Request that of each request. Request includes the first
	// freeBytes of the request's body and of the records that it reads.
	Connection, Request int64
}

// Listen returns a listener whose connections are each a Client. It closes at once those for which there is no room.
func (c *Controller) Listen(l net.Listener, overhead Overhead) net.Listener {
	return &listener{Listener: l, controller: c, overhead: overhead}
}

// ClientAt returns the Client of a connection from Listen, given its remote address; otherwise nil.
func ClientAt(remote net.Addr) *Client {
	if a, ok := remote.(address); ok {
		return a.client
	}
	return nil
}

// address is a remote address with its Client attached. TLS, gRPC and net/http all pass on a connection's address,
// so a handler can get the Client back.
type address struct {
	net.Addr
	client *Client
}

type listener struct {
	net.Listener
	controller *Controller
	overhead   Overhead
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if admitted := l.controller.connect(socket, l.overhead); admitted != nil {
			return admitted, nil
		}
		_ = socket.Close() // Nothing was read or written.
	}
}

// connect admits a connection. It returns nil if there is no room for it.
func (c *Controller) connect(socket net.Conn, overhead Overhead) net.Conn {
	host, _, _ := net.SplitHostPort(socket.RemoteAddr().String())
	client := &Client{controller: c, host: host, requestBytes: overhead.Request}
	admitted := &conn{Conn: socket, remote: address{socket.RemoteAddr(), client}}
	open, cancel := context.WithCancel(context.Background())
	admitted.release = sync.OnceFunc(func() {
		cancel()
		c.connections.Add(-1)
		c.memory.set(&client.memory, connections, 0)
	})
	client.memory.client = client
	client.open, client.memory.revoke = open, func() { _ = admitted.Close() } // It may be closed already.
	// At the limit on open files, an idle connection has to be closed to make room. The new one also needs memory.
	if c.connections.Add(1) > c.maxConnections && !c.memory.revokeConnection() || !c.memory.try(change{reservation: &client.memory, toClass: connections, toSize: overhead.Connection}) {
		_ = c.memory.refuse(connections) // This only counts the refusal; the client gets no error.
		admitted.release()
		return nil
	}
	client.noteActive()
	return admitted
}

// ConnectionsLeft is how many more connections the limit on open files allows.
func (c *Controller) ConnectionsLeft() int64 { return max(c.maxConnections-c.connections.Load(), 0) }

func (c *Client) noteActive() { c.memory.revocableAfter(idleConnection) }

func (m *memory) revokeConnection() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.revokeOne(&m.classes[connections], nil)
}

// connectionLimit leaves a quarter of the process's open files to the state, the log and the other members.
func connectionLimit() int64 {
	files := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // It fails only for an unknown resource.
	return int64(min(files.Cur, math.MaxInt32)) * 3 / 4
}

type conn struct {
	net.Conn
	remote  address
	release func()
}

func (c *conn) Read(data []byte) (int, error) {
	if until := c.remote.client.pausedUntil.Swap(0); until != 0 {
		wait.For(c.remote.client.open, time.Until(time.Unix(0, until)))
	}
	n, err := c.Conn.Read(data)
	c.remote.client.moved.Add(int64(n))
	return n, err
}

// Write writes in pieces, so that Client.moved advances during a large reply, and a client that is reading is not taken
// to have stalled.
func (c *conn) Write(data []byte) (written int, _ error) {
	for piece := range slices.Chunk(data, minTransferRate/4) {
		n, err := c.Conn.Write(piece)
		c.remote.client.moved.Add(int64(n))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) Close() error {
	c.release()
	return c.Conn.Close()
}
