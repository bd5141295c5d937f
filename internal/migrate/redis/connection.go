package redis

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/model/limit"
)

const (
	// requestTimeout bounds the sending of a pipeline, and the wait for each reply.
	requestTimeout = 30 * time.Second
	// maxDepth bounds the nesting of arrays. The replies that this package asks for have up to two levels.
	maxDepth = 4
	// itemBytes is the size that each item of a reply counts towards bounds.total, in addition to its text.
	itemBytes = 4
)

// connection speaks RESP2. The package has a client of its own because the libraries read a whole reply into memory,
// whatever its size. This one keeps a bounded part of a reply, and discards the rest.
type connection struct {
	socket net.Conn
	in     *bufio.Reader
	out    *bufio.Writer
	// server is what the server said about itself when the connection was made.
	server serverInfo
	// clock is the last measurement of the server's clock.
	clock clockOffset
}

// reply is a string, an integer, an error, an array or null.
type reply struct {
	// text also holds the digits of an integer.
	text          string
	items         []reply
	null, isError bool
	// truncated is set on the outermost reply if a part of it was discarded because of bounds.total.
	truncated bool
}

func (r reply) integer() int64 {
	n, _ := strconv.ParseInt(r.text, 10, 64) // Any other reply counts as 0.
	return n
}

// err returns the reply as a serverError, or nil if it is not an error.
func (r reply) err() error {
	if r.isError {
		return serverError(r.text)
	}
	return nil
}

// bounds says how much of a reply is kept: how many bytes of each string, and how many in all.
type bounds struct{ text, total int }

var (
	// nameBounds is for replies that have keys or settings. A key that these bounds truncate is still too long
	// for Lapse, and so is refused.
	nameBounds = bounds{text: 16 * limit.Key, total: 64 << 20}
	// valueBounds keeps any value that Lapse can store, with the deadlines of its fields.
	valueBounds = bounds{text: limit.Body + 1, total: 2 * limit.Body}
)

var errNotRESP = errors.New("the server does not speak Redis's protocol; check the port, and whether it needs TLS")

// send buffers a command. A failure is returned by flush.
func (c *connection) send(args ...string) {
	if c.out.Buffered() == 0 {
		_ = c.socket.SetWriteDeadline(time.Now().Add(requestTimeout)) // It fails only if the write will fail too.
	}
	_, _ = fmt.Fprintf(c.out, "*%d\r\n", len(args))
	for _, arg := range args {
		_, _ = fmt.Fprintf(c.out, "$%d\r\n%s\r\n", len(arg), arg)
	}
}

func (c *connection) flush() error { return c.out.Flush() }

// receive sends the buffered commands, and reads one reply. An error reply is not returned as an error.
func (c *connection) receive(b bounds) (reply, error) {
	if err := c.flush(); err != nil {
		return reply{}, err
	}
	if err := c.socket.SetReadDeadline(time.Now().Add(requestTimeout)); err != nil {
		return reply{}, err
	}
	return c.read(b)
}

// call sends one command and reads its reply. An error reply is returned as an error.
func (c *connection) call(args ...string) (reply, error) {
	c.send(args...)
	r, err := c.receive(nameBounds)
	if err != nil {
		return r, err
	}
	return r, r.err()
}

// receiveTransaction reads the replies to MULTI, to a number of queued commands, and to EXEC. It returns the
// reply to EXEC or, if an earlier reply is an error, the first such error.
func (c *connection) receiveTransaction(commands int) (result reply, _ error) {
	for range commands + 2 {
		r, err := c.receive(valueBounds)
		if err != nil {
			return r, err
		}
		if !result.isError {
			result = r
		}
	}
	return result, nil
}

// read reads one reply, with no time limit of its own.
func (c *connection) read(b bounds) (reply, error) {
	r, err := c.readItem(&b, 0)
	r.truncated = b.total < 0
	return r, err
}

// readItem reads a reply or an item of one, and subtracts its size from b.total.
func (c *connection) readItem(b *bounds, depth int) (r reply, _ error) {
	line, err := c.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) || depth > maxDepth {
		return r, errNotRESP
	} else if err != nil {
		return r, err
	}
	kind, text := line[0], strings.TrimRight(string(line[1:]), "\r\n")
	b.total -= itemBytes
	if kind == '+' || kind == '-' || kind == ':' {
		return reply{text: text, isError: kind == '-'}, nil
	}
	length, err := strconv.Atoi(text)
	switch {
	case err != nil || kind != '$' && kind != '*':
		return r, errNotRESP
	case length < 0:
		return reply{null: true}, nil
	case kind == '$':
		kept := make([]byte, max(min(length, b.text, b.total+1), 0))
		b.total -= len(kept)
		if _, err = io.ReadFull(c.in, kept); err == nil {
			_, err = c.in.Discard(length - len(kept) + len("\r\n"))
		}
		return reply{text: string(kept)}, err
	}
	for range length {
		item, err := c.readItem(b, depth+1)
		if err != nil {
			return r, err
		}
		if b.total >= 0 {
			r.items = append(r.items, item)
		}
	}
	return r, nil
}

func (c *connection) close() { _ = c.socket.Close() } // Every write that matters has been acknowledged.
