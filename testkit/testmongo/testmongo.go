// Package testmongo connects MongoDB's official driver to a cluster, for the tests and the chaos suite.
package testmongo

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Options returns the options of a driver that is given every member's address. loses is as for Lossy, or nil.
func Options(addresses []string, loses func() bool) *options.ClientOptions {
	o := options.Client().ApplyURI("mongodb://" + strings.Join(addresses, ",") + "/?replicaSet=lapse")
	if loses != nil {
		o.SetDialer(Lossy(&net.Dialer{}, loses))
	}
	return o
}

// Lossy returns a dialer whose connections call loses for each reply to a command with a txnNumber. If that returns
// true, the reply is dropped, and the driver gets a connection error.
func Lossy(inner options.ContextDialer, loses func() bool) options.ContextDialer {
	return lossyDialer{inner, loses}
}

type lossyDialer struct {
	inner options.ContextDialer
	loses func() bool
}

func (d lossyDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.inner.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &lossyConn{Conn: conn, loses: d.loses}, nil
}

type lossyConn struct {
	net.Conn
	loses func() bool
	// retryable is set from when a command with a txnNumber is sent until its reply is read.
	retryable bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	// These bytes begin a BSON field named txnNumber whose type is int64 (0x12).
	c.retryable = bytes.Contains(p, []byte("\x12txnNumber\x00"))
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	lost := c.retryable && err == nil && c.loses()
	if c.retryable = false; lost {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}
