package main

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// redisGenerator sends commands to Redis or to Lapse's Redis door. It has a connection for each of the clients, and
// each connection has one command in progress at a time.
type redisGenerator struct {
	// store is the servers. Its own client loads and watches.
	store
	idle chan *respConn
	// afterWrite, if set, is a command that is pipelined behind each write, and returns how many replicas have it.
	afterWrite []string
}

// newRedisGenerator takes the servers over, and stops them if it fails.
func newRedisGenerator(ctx context.Context, servers store, address string, afterWrite ...string) (*redisGenerator, error) {
	g := &redisGenerator{store: servers, idle: make(chan *respConn, clients), afterWrite: afterWrite}
	for range clients {
		conn, err := dialRESP(ctx, address)
		if err != nil {
			return nil, errors.Join(err, g.close())
		}
		g.idle <- conn
	}
	return g, nil
}

func (g *redisGenerator) close() (err error) {
	for len(g.idle) > 0 {
		err = errors.Join(err, (<-g.idle).Close())
	}
	return errors.Join(err, g.store.close())
}

// read sends a command, and returns its reply.
func (g *redisGenerator) read(args ...string) ([]byte, error) { return g.exchange(args, nil) }

// write sends a command, and returns its reply once the write is on more than one server.
func (g *redisGenerator) write(args ...string) ([]byte, error) { return g.exchange(args, g.afterWrite) }

func (g *redisGenerator) exchange(command, confirmation []string) ([]byte, error) {
	conn := <-g.idle
	defer func() { g.idle <- conn }()
	if conn.queue(command...); confirmation != nil {
		conn.queue(confirmation...)
	}
	if err := conn.flush(); err != nil {
		return nil, err
	}
	reply, err := conn.receive()
	if confirmation == nil {
		return reply, err
	}
	replicas, confirmErr := conn.receive()
	if string(replicas) == "0" {
		confirmErr = errors.New("no replica has confirmed a write")
	}
	return reply, errors.Join(err, confirmErr)
}

// put sends the deadline and not the TTL, so that it can return the deadline exactly.
func (g *redisGenerator) put(_ context.Context, i int, ttl time.Duration) (time.Time, error) {
	deadline := time.Now().Add(ttl).Truncate(time.Millisecond)
	_, err := g.write("SET", key(i), string(value(i)), "PXAT", strconv.FormatInt(deadline.UnixMilli(), 10))
	return deadline, err
}

func (g *redisGenerator) get(_ context.Context, i int) ([]byte, error) { return g.read("GET", key(i)) }
