package main

import (
	"context"
	"errors"
	"math"
	"time"
)

// dialer is a store that can open further clients.
type dialer interface {
	// dial returns a client that shares no connection with any other. Closing it leaves the servers running.
	dial(context.Context) (writer, error)
}

// separateClient is a copy of a store with a client of its own. Its close closes only that client.
type separateClient struct {
	writer
	disconnect func() error
}

func (c separateClient) close() error { return c.disconnect() }

// clientPool gives each call a client that has no other call in progress, so that no client can bundle calls.
type clientPool struct{ idle chan writer }

// dialPool opens size clients. Each makes one put, because some clients connect only at their first call.
func dialPool(ctx context.Context, d dialer, size int) (clientPool, error) {
	pool := clientPool{make(chan writer, size)}
	for i := range size {
		w, err := d.dial(ctx)
		if err == nil {
			pool.idle <- w
			_, err = w.put(ctx, math.MaxInt-i, time.Hour)
		}
		if err != nil {
			return clientPool{}, errors.Join(err, pool.close())
		}
	}
	return pool, nil
}

func (p clientPool) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	w := <-p.idle
	defer func() { p.idle <- w }()
	return w.put(ctx, i, ttl)
}

func (p clientPool) get(ctx context.Context, i int) ([]byte, error) {
	w := <-p.idle
	defer func() { p.idle <- w }()
	return w.get(ctx, i)
}

// close closes every client. No call may be in progress.
func (p clientPool) close() (err error) {
	for len(p.idle) > 0 {
		err = errors.Join(err, (<-p.idle).close())
	}
	return err
}
