package admission

import (
	"math"
	"runtime"
	"sync/atomic"

	"golang.org/x/time/rate"
)

const (
	// longReadsPerProcessor is how many long reads share each processor. Further ones wait, since
	// reads that all ran together would all finish late, and miss their deadlines.
	longReadsPerProcessor = 8
	// largeWritesInFlight is the bytes of large writes that a member passes to the leader at once; a single write
	// may be larger. It is enough to fill the next log entry, and bounds how long a small write waits.
	largeWritesInFlight = 2 << 20
	// unauthenticatedRate is how many requests without a valid token a member reads in a second.
	unauthenticatedRate = 500
)

// Controller admits the requests of one member.
type Controller struct {
	memory *memory
	// processors bounds the turns in progress. longReads bounds the number of long reads: each holds one
	// unit of it, which is called a place. largeWrites bounds the bytes of the large writes in flight.
	processors, longReads, largeWrites *semaphore
	connections                        atomic.Int64
	maxConnections                     int64
	// unauthenticated paces the requests without a valid token.
	unauthenticated *rate.Limiter
}

// New returns a Controller whose clients may together hold the given number of bytes of memory, usually Budget.Clients.
func New(bytes int64) *Controller {
	// Turns get three quarters of the processors, and at least one. The rest are left for heartbeats, the sweep and
	// small requests.
	processors := int64(max(1, runtime.GOMAXPROCS(0)*3/4))
	return &Controller{
		memory:     newMemory(bytes),
		processors: newSemaphore(processors, bytes/queueShare),
		longReads:  newSemaphore(longReadsPerProcessor*processors, bytes/queueShare), largeWrites: newSemaphore(largeWritesInFlight, math.MaxInt64),
		maxConnections: connectionLimit(), unauthenticated: rate.NewLimiter(unauthenticatedRate, unauthenticatedRate),
	}
}

// Usage describes one class of the clients' memory.
type Usage struct {
	Class string
	Bytes int64
	// Waiting is the requests that wait for memory now.
	Waiting int
	// Refused counts the requests and connections that were refused memory, and Revoked the times that memory was
	// taken from an idle holder.
	Refused, Revoked uint64
}

// Usage returns the memory that the clients hold in each class, and the limit on the total.
func (c *Controller) Usage() (classes []Usage, limit int64) {
	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	for i := range c.memory.classes {
		class := &c.memory.classes[i]
		classes = append(classes, Usage{Class: class.name, Bytes: class.used, Waiting: len(class.queue.waiters), Refused: class.refused, Revoked: class.revoked})
	}
	return classes, c.memory.size
}
