// Package latch keeps the first fatal error of a long-running component.
package latch

import (
	"context"
)

// Latch holds the first error that it is given. It is safe for concurrent use.
type Latch struct {
	ctx  context.Context
	trip context.CancelCauseFunc
}

// New returns a Latch that holds no error.
func New() Latch {
	ctx, trip := context.WithCancelCause(context.Background())
	return Latch{ctx, trip}
}

// Fail keeps err, unless it is nil or the Latch holds one already.
func (l Latch) Fail(err error) {
	if err != nil {
		l.trip(err)
	}
}

// Failed returns a channel that is closed once the Latch holds an error.
func (l Latch) Failed() <-chan struct{} { return l.ctx.Done() }

// Err returns the error held, or nil.
func (l Latch) Err() error {
	if l.ctx.Err() == nil {
		return nil
	}
	return context.Cause(l.ctx)
}
