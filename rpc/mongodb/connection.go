package mongodb

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/mongodb/admin"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

const (
	// longestWithoutToken is the longest message that a member with security reads from a connection that has not
	// logged in.
	longestWithoutToken = 64 << 10
	// writeBuffer is the size of the buffer that gathers the small pieces of a reply into one write.
	writeBuffer = 16 << 10
	// transferTime is how long a client has to send its first message, and to finish any later message once it has
	// begun.
	transferTime = 30 * time.Second
	// watchAfter is how long a read runs before whileConnected starts to check whether the client has disconnected.
	watchAfter = 100 * time.Millisecond
)

// connection is one client's connection. It serves one request at a time.
type connection struct {
	*server
	socket  net.Conn
	in      *bufio.Reader
	tracked *admin.Connection
	client  *admission.Client
	// caller is the context of the connection's requests, which carries its token once it has logged in. token is
	// that token's id.
	caller   context.Context
	token    string
	exchange *scramExchange
	// busy is held while a request is served, so that a server that is stopping lets the request finish before it
	// closes the connection.
	busy sync.Mutex
}

func (c *connection) serve() {
	hangUp := func() { _ = c.socket.Close() } // It may be closed already.
	defer hangUp()
	defer context.AfterFunc(c.Open, hangUp)()
	defer context.AfterFunc(c.Accepting, func() {
		c.busy.Lock()
		defer c.busy.Unlock()
		hangUp()
	})()
	err := c.socket.SetDeadline(time.Now().Add(transferTime))
	for err == nil && c.Accepting.Err() == nil {
		err = c.serveOne()
	}
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		c.Logger.Debug("closed a MongoDB connection", "client", c.socket.RemoteAddr(), "error", err)
	}
}

func (c *connection) serveOne() error {
	header, err := c.in.Peek(wire.HeaderSize)
	if err != nil {
		return err
	}
	length, err := wire.Length(header)
	if err != nil {
		return err
	}
	if length > longestWithoutToken && c.Key != nil && c.token == "" {
		return fmt.Errorf("a message of %d bytes has come before any token", length)
	}
	request, refusal := c.admitMessage(length)
	defer request.End()
	if c.in.Buffered() < length {
		if err := c.socket.SetReadDeadline(time.Now().Add(transferTime)); err != nil {
			return err
		}
	}
	message, err := c.readMessage(length, refusal == nil)
	if err := errors.Join(err, c.socket.SetReadDeadline(time.Time{})); err != nil {
		return err
	}
	request.EndAwaitClient()
	c.busy.Lock()
	defer c.busy.Unlock()
	var reply [][]byte
	if refusal == nil {
		reply = c.execute(request.Context(c.caller), &message, length)
	} else {
		reply = c.refuseMessage(refusal)
	}
	if err := c.socket.SetWriteDeadline(time.Now().Add(transferTime)); err != nil || message.Silent {
		return err
	}
	pieces, size := message.Reply(reply...)
	request.Send(size)
	out := bufio.NewWriterSize(c.socket, min(size, writeBuffer))
	if _, err := pieces.WriteTo(out); err != nil {
		return err
	}
	return out.Flush()
}

// admitMessage reserves the memory for the next message. If the message expects no reply, a refusal could not be
// reported to the client, so admitMessage retries until there is memory or the server stops.
func (c *connection) admitMessage(length int) (*admission.Request, error) {
	for {
		request, err := c.client.Begin()
		if err == nil {
			request.Identify(c.token)
			// A long message is processed in parts, each of which is copied into a command and a log entry. So the
			// estimate is the message itself, plus three copies of a part of up to limit.Body bytes.
			if err = request.Receive(c.Accepting, length, length+3*min(length, limit.Body)); err == nil {
				return request, nil
			}
			request.End()
		}
		if start, _ := c.in.Peek(wire.StartSize); !wire.ParseStart(start).Silent || !wait.For(c.Accepting, pollEvery) {
			return nil, err
		}
	}
}

// readMessage reads the next message. If the message is not admitted, its body is discarded, and the Request has only
// what is needed to reply.
func (c *connection) readMessage(length int, admitted bool) (wire.Request, error) {
	if !admitted {
		start, _ := c.in.Peek(wire.StartSize) // If Peek fails, Discard below returns the same error.
		request := wire.ParseStart(start)
		_, err := c.in.Discard(length)
		return request, err
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(c.in, message); err != nil {
		return wire.Request{}, err
	}
	return wire.Parse(message)
}

// refuseMessage returns the error reply for a message that was not admitted, and whose body has been discarded.
func (c *connection) refuseMessage(err error) [][]byte {
	c.methods[unknownCommand].Answered(code.Outcome(err), 0)
	return [][]byte{(&call{connection: c}).failure(err).Fields()}
}

// whileConnected returns a context that ends if the client hangs up. done must be called before the next message is read.
func (c *connection) whileConnected(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	timer := time.AfterFunc(watchAfter, func() {
		defer close(watched)
		if _, err := c.in.Peek(1); err != nil {
			cancel()
		}
	})
	return ctx, func() {
		if cancel(); !timer.Stop() {
			// The read deadline interrupts the Peek. Setting it fails only if the connection is closed, which also
			// ends the Peek.
			_ = c.socket.SetReadDeadline(time.Now())
			<-watched
			_ = c.socket.SetReadDeadline(time.Time{})
		}
	}
}
