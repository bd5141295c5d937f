package node

import (
	"context"
	"sync/atomic"

	"github.com/lapse/lapse/model/errcode"
)

// limiters bound the number of requests in progress. Package admission bounds their memory
// and processor time, and the leader's queue of writes has its own bounds.
type limiters struct {
	requests, evaluations, watches *limiter
	// exports views keep deleted data on disk.
	exports *limiter
	// Each of these has its own, so that an operator gets through an overload,
	// and callers with no good token take no room from those with one.
	status, admin, unknownTokens *limiter
}

func newLimiters() limiters {
	return limiters{
		requests: newLimiter("requests", 16384, 0), evaluations: newLimiter("writes", 8192, 0), watches: newLimiter("watches", 4096, 0),
		exports: newLimiter("exports and backups", 4, 0),
		status:  newLimiter("requests for the status", 16, 256), admin: newLimiter("audits and changes of members or the clock", 16, 0),
		unknownTokens: newLimiter("requests with an unknown token", 1024, 0),
	}
}

// limiter lets some through, has some more wait, and refuses the rest at once.
type limiter struct {
	what    string
	running chan struct{}
	limit   int32
	count   atomic.Int32
}

func newLimiter(what string, inside, waiting int) *limiter {
	return &limiter{what: what, running: make(chan struct{}, inside), limit: int32(inside + waiting)}
}

// acquire must be followed by leave, unless it fails.
func (g *limiter) acquire(ctx context.Context) error {
	if g.count.Add(1) > g.limit {
		g.count.Add(-1)
		return errcode.New(errcode.Overloaded, "this member has %d %s in progress, which is the limit; slow down and try again", g.limit, g.what)
	}
	select {
	case g.running <- struct{}{}:
		return nil
	case <-ctx.Done():
		g.count.Add(-1)
		return ctx.Err()
	}
}

func (g *limiter) release() {
	<-g.running
	g.count.Add(-1)
}
