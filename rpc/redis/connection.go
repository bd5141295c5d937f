package redis

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// bufferBytes is the size of a connection's read buffer, and of its write buffer.
const bufferBytes = 8 << 10

// connection is one client's connection. It serves one request at a time. A request is the commands that have arrived
// together, which is either one command or a part of a pipeline.
type connection struct {
	*server
	id       int64
	openedAt time.Time
	socket   *socket
	in       *bufio.Reader
	client   *admission.Client
	// connected is a context that ends when the connection is to be closed. Calling hangUp ends it.
	connected context.Context
	hangUp    context.CancelFunc

	// busy guards the fields below. It is held while a request is served, so that a server that is stopping can let the
	// request finish. It is also held while published messages are written.
	busy    sync.Mutex
	out     *bufio.Writer
	version resp.Version
	// caller carries the connection's token once it has logged in. token is that token's id.
	caller   context.Context
	token    string
	database keyspace.Database
	// labels has the name, lib-name and lib-ver that the client has set, under the names that CLIENT INFO shows.
	labels       map[string]string
	transaction  transaction
	subscription *subscription
	// closing is set once the connection is to run no further command. The replies so far are still sent.
	closing bool

	// request is the request being served, and ctx carries that request and the token. requestSize is the memory of its
	// commands.
	request     *admission.Request
	ctx         context.Context
	requestSize int
	// receivedAt is when the reading of the request finished.
	receivedAt  time.Time
	usedScripts requestScripts
}

func newConnection(s *server, conn net.Conn) *connection {
	c := &connection{server: s, id: s.lastID.Add(1), openedAt: time.Now(), client: admission.ClientAt(conn.RemoteAddr()), version: 2, caller: s.Open}
	c.connected, c.hangUp = context.WithCancel(s.Open)
	c.socket = &socket{Conn: conn, admission: s.Node.Admission(), hangUp: c.hangUp}
	c.in, c.out = bufio.NewReaderSize(c.socket, bufferBytes), bufio.NewWriterSize(c.socket, bufferBytes)
	return c
}

func (c *connection) serve() {
	c.connections.Add(1)
	defer c.connections.Add(-1)
	closeSocket := func() { _ = c.socket.Close() } // It may be closed already.
	context.AfterFunc(c.connected, closeSocket)
	defer context.AfterFunc(c.Accepting, func() {
		c.busy.Lock()
		defer c.busy.Unlock()
		c.hangUp()
	})()
	var err error
	for err == nil && !c.closing {
		err = c.serveRequest()
	}
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		c.Logger.Debug("closed a Redis connection", "client", c.socket.RemoteAddr(), "error", err)
	}
	c.hangUp()
	closeSocket()
	c.busy.Lock()
	c.endTransaction()
	c.endSubscription()
	c.busy.Unlock()
	c.socket.dropReadAhead()
}

func (c *connection) serveRequest() error {
	c.transaction.idle(c.hangUp)
	if _, err := c.in.Peek(1); err != nil {
		return err
	}
	r := &requestReader{connection: c, beforeToken: c.needsToken()}
	r.admitted, r.refusal = c.client.Begin()
	defer r.admitted.End()
	r.admitted.Identify(c.token)
	return r.answerAll(r.readAll())
}

// runCommands runs and answers commands of a request. size is the memory of their arguments, and readErr is the error,
// if any, that ended their reading.
func (c *connection) runCommands(request *admission.Request, commands []resp.Command, size int, readErr error) error {
	request.EndAwaitClient()
	c.busy.Lock()
	defer c.busy.Unlock()
	if !c.transaction.resume() || c.connected.Err() != nil {
		return net.ErrClosed
	}
	c.request, c.ctx, c.requestSize, c.receivedAt = request, request.Context(c.caller), size, time.Now()
	c.socket.mayReadAhead = true
	defer func() { c.socket.mayReadAhead = false }()
	c.dispatch(commands)
	if malformed, ok := errors.AsType[resp.ProtocolError](readErr); ok && !c.closing {
		c.write(resp.Errorf("ERR %v", malformed))
	}
	request.Send(c.out.Buffered())
	return errors.Join(readErr, c.out.Flush())
}

// write adds a reply to those that are sent at the end of the request, or sooner if the buffer fills.
func (c *connection) write(reply resp.Value) { c.version.Write(c.out, reply) }

// writeLarge calls write, which writes replies of size bytes in all. If they will not fit into the buffer, admission is
// told that the request is waiting for its client until write returns.
func (c *connection) writeLarge(size int, write func()) {
	if size > c.out.Available() {
		c.request.Send(c.requestSize + size)
		defer c.request.EndAwaitClient()
	}
	write()
}
