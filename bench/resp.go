package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
)

// respConn is one connection that speaks RESP2. It does much less work for a command than a client library does, which
// matters because the load generator shares its cores with the servers.
type respConn struct {
	net.Conn
	in *bufio.Reader
	// out has the commands that have yet to be sent.
	out []byte
}

// dialRESP opens a connection, which is closed when ctx ends.
func dialRESP(ctx context.Context, address string) (*respConn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // Its owner may have closed it already.
	return &respConn{Conn: conn, in: bufio.NewReader(conn)}, nil
}

// queue adds a command to those that flush sends.
func (c *respConn) queue(args ...string) {
	c.queueHeader('*', len(args))
	for _, arg := range args {
		c.queueHeader('$', len(arg))
		c.out = append(append(c.out, arg...), "\r\n"...)
	}
}

func (c *respConn) queueHeader(kind byte, length int) {
	c.out = append(strconv.AppendInt(append(c.out, kind), int64(length), 10), "\r\n"...)
}

// flush sends the queued commands in one write.
func (c *respConn) flush() error {
	_, err := c.Write(c.out)
	c.out = c.out[:0]
	return err
}

// receive returns the text of the next reply, which must be a status, an integer or a string.
func (c *respConn) receive() ([]byte, error) {
	line, err := c.in.ReadBytes('\n')
	if err != nil {
		return nil, err
	}
	if len(line) < len("+\r\n") {
		return nil, fmt.Errorf("the reply %q is too short", line)
	}
	switch text := line[1 : len(line)-2]; line[0] {
	case '+', ':':
		return text, nil
	case '$':
		length, err := strconv.Atoi(string(text))
		if err != nil || length < 0 {
			return nil, errors.New("the key is missing")
		}
		text = make([]byte, length+2)
		_, err = io.ReadFull(c.in, text)
		return text[:length], err
	}
	return nil, fmt.Errorf("the server answered %q", line)
}
