package node

import (
	"context"
	"sync/atomic"

	"github.com/lapse/lapse/model/errcode"
)

// limiters bound the number of requests in progress. Package admission bounds their memory
// and processor time, and the leader's queue of writes has its own bounds.
type limiters struct {
	requests, watches *limiter
	// evaluations limits the writes that the MongoDB, DynamoDB and Redis doors are working out. See evaluate.go.
	evaluations *limiter
	// exports limits exports and backups, whose views keep deleted data on the disk.
	exports *limiter
	// erases lets one step of an erase run at a time, since each reads whole feeds.
	erases *limiter
	// status, admin and unknownTokens have limits of their own, so that an operator gets through during an
	// overload, and callers without a valid token take no room from other callers.
	status, admin, unknownTokens *limiter
}

func newLimiters() limiters {
	return limiters{
		requests: newLimiter("requests", 16384, 0), evaluations: newLimiter("writes", 8192, 0), watches: newLimiter("watches", 4096, 0),
		exports: newLimiter("exports and backups", 4, 0), erases: newLimiter("erases", 1, 64),
		status: newLimiter("requests for the status", 16, 256), admin: newLimiter("verifications and changes of members or the clock", 16, 0),
		unknownTokens: newLimiter("requests with an unknown token", 1024, 0),
	}
}

// limiter is a semaphore with a bounded queue. It refuses a request at once if the queue is full.
type limiter struct {
	what    string // names the requests in a refusal
	running chan struct{}
	// count is the requests that are running or waiting, and limit is the most that may be.
	count atomic.Int32
	limit int32
}

func newLimiter(what string, running, waiting int) *limiter {
	return &limiter{what: what, running: make(chan struct{}, running), limit: int32(running + waiting)}
}

// acquire waits until the request may run. If it succeeds, the caller must call release.
func (l *limiter) acquire(ctx context.Context) error {
	if l.count.Add(1) > l.limit {
		l.count.Add(-1)
		return errcode.New(errcode.Overloaded, "this member has %d %s in progress, which is the limit; slow down and try again", l.limit, l.what)
	}
	select {
	case l.running <- struct{}{}:
		return nil
	case <-ctx.Done():
		l.count.Add(-1)
		return ctx.Err()
	}
}

func (l *limiter) release() {
	<-l.running
	l.count.Add(-1)
}
