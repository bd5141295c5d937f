package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"time"
)

// owner identifies the client of a request. Groups get equal shares, and so do the connections within a group.
type owner struct {
	// group is the caller's token or, if the caller has none, its host.
	group      string
	connection *Client
}

// waiter is a request in a queue.
type waiter struct {
	owner owner
	// cost orders the queue. held is the memory that the request holds while it
	// waits; if that is 0, a full queue does not refuse it.
	cost, held int64
	// grant gives the request what it waits for, if there is enough. The queue's lock is held.
	grant func() bool

	// finish is the waiter's virtual finish time. weighted is its cost times the number of its group's connections that
	// are waiting.
	finish, weighted float64
	// done is closed once the waiter has left the queue, and err is then set unless it was granted.
	done chan struct{}
	err  error
}

// errRefused is returned to a waiter that a queue refuses. Callers replace it with an error that says which
// resource was short.
var errRefused = errors.New("refused")

// queue is a weighted fair queue. Each waiter gets the virtual time at which it
// would finish if all connections were served at once, and the earliest goes first.
// So a cheap request passes costly ones, a client gains nothing by sending more,
// and nobody waits for ever.
type queue struct {
	mu *sync.Mutex
	// maxHeld bounds the memory of the waiters together.
	maxHeld, held int64
	waiters       []*waiter // in order of finish
	// now is the virtual time.
	now   float64
	flows map[owner]*flow
	// connections counts the flows of each group.
	connections map[string]int
}

// flow is the waiters of one owner.
type flow struct {
	waiters int
	finish  float64
}

func newQueue(mu *sync.Mutex, maxHeld int64) *queue {
	return &queue{mu: mu, maxHeld: maxHeld, flows: map[owner]*flow{}, connections: map[string]int{}}
}

// push adds a waiter. If the queue is then over its bound, it refuses the waiters that would be served last, but not
// the first waiter, nor any whose held is 0. The caller holds mu.
func (q *queue) push(w *waiter) {
	f := q.flows[w.owner]
	if f == nil {
		f = &flow{}
		q.flows[w.owner] = f
		q.connections[w.owner.group]++
	}
	w.done, w.weighted = make(chan struct{}), float64(w.cost)*float64(q.connections[w.owner.group])
	w.finish = max(f.finish, q.now) + w.weighted
	f.waiters, f.finish, q.held = f.waiters+1, w.finish, q.held+w.held
	q.waiters = slices.Insert(q.waiters, sort.Search(len(q.waiters), func(i int) bool { return q.waiters[i].finish > w.finish }), w)
	q.serve()
	for i := len(q.waiters) - 1; i > 0 && q.held > q.maxHeld; i-- {
		if q.waiters[i].held > 0 {
			q.leave(i, errRefused)
		}
	}
}

// serve grants the first waiters, in order, and stops at the first that cannot be granted. The caller holds mu.
func (q *queue) serve() {
	for len(q.waiters) > 0 && q.waiters[0].grant() {
		first := q.waiters[0]
		// The virtual time advances by the waiter's cost, shared among the waiting groups, but not beyond its finish.
		q.now = max(q.now, min(first.finish, q.now+float64(first.cost)/float64(len(q.connections))))
		q.leave(0, nil)
	}
}

func (q *queue) leave(i int, err error) {
	w := q.waiters[i]
	q.waiters, q.held = slices.Delete(q.waiters, i, i+1), q.held-w.held
	f := q.flows[w.owner]
	if err != nil {
		f.finish -= w.weighted // A waiter that is not granted does not delay its owner's later waiters.
	}
	if f.waiters--; f.waiters == 0 {
		delete(q.flows, w.owner)
		if q.connections[w.owner.group]--; q.connections[w.owner.group] == 0 {
			delete(q.connections, w.owner.group)
		}
	}
	if len(q.waiters) == 0 {
		q.now = 0
	}
	w.err = err
	close(w.done)
}

// await waits until a pushed waiter is granted or refused. If longest is 0, it waits for as long as ctx lasts.
// Otherwise it waits for up to longest, and for no more than half of the time that ctx has left. So the client
// hears of a refusal, and a request that is admitted has time to finish.
func (q *queue) await(ctx context.Context, w *waiter, longest time.Duration) error {
	var expired <-chan time.Time
	if longest > 0 {
		if deadline, set := ctx.Deadline(); set {
			longest = min(longest, time.Until(deadline)/2)
		}
		// Jitter keeps requests that arrived together from being refused together, and then retrying together.
		expired = time.After(time.Duration(float64(longest) * (1 - rand.Float64()/3)))
	}
	err := errRefused
	select {
	case <-w.done:
		return w.err
	case <-expired:
	case <-ctx.Done():
		err = ctx.Err()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiters, w); i >= 0 {
		q.leave(i, err)
		q.serve()
	}
	return w.err
}
