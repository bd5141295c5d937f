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

// owner is whose request it is. Groups share equally, and so do the connections of one group.
type owner struct {
	// group is a token or, for a caller without one of its own, a host.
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

	finish, weighted float64
	// done is closed once the waiter has left the queue, and err is then set unless it was granted.
	done chan struct{}
	err  error
}

// errRefused is what a queue tells a waiter. Its callers say what was short.
var errRefused = errors.New("refused")

// queue is a weighted fair queue. Each waiter gets the virtual time at which it
// would finish if all connections were served at once, and the earliest goes first.
// So a cheap request passes costly ones, a client gains nothing by sending more,
// and nobody waits for ever.
type queue struct {
	mu *sync.Mutex
	// mostHeld bounds the memory of the waiters together.
	mostHeld, held int64
	waiters        []*waiter // in order of finish
	now            float64
	flows          map[owner]*flow
	// connections counts the flows of each group.
	connections map[string]int
}

// flow is the waiters of one owner.
type flow struct {
	waiters int
	finish  float64
}

func newQueue(mu *sync.Mutex, mostHeld int64) *queue {
	return &queue{mu: mu, mostHeld: mostHeld, flows: map[owner]*flow{}, connections: map[string]int{}}
}

// push needs mu. It may refuse the waiter, or one that would be served after it.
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
	for i := len(q.waiters) - 1; i > 0 && q.held > q.mostHeld; i-- {
		if q.waiters[i].held > 0 {
			q.leave(i, errRefused)
		}
	}
}

// serve needs mu. It grants the first waiters, as far as there is enough for them.
func (q *queue) serve() {
	for len(q.waiters) > 0 && q.waiters[0].grant() {
		first := q.waiters[0]
		q.now = max(q.now, min(first.finish, q.now+float64(first.cost)/float64(len(q.connections))))
		q.leave(0, nil)
	}
}

func (q *queue) leave(i int, err error) {
	w := q.waiters[i]
	q.waiters, q.held = slices.Delete(q.waiters, i, i+1), q.held-w.held
	f := q.flows[w.owner]
	if err != nil {
		f.finish -= w.weighted // An owner does not pay for what it did not get.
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

// await waits for a waiter that has been pushed, for as long as ctx lasts if longest is 0.
// Otherwise it leaves half of the time that ctx has left, so that the client hears
// of a refusal, and a request that is admitted has the time to finish.
func (q *queue) await(ctx context.Context, w *waiter, longest time.Duration) error {
	var expired <-chan time.Time
	if longest > 0 {
		if deadline, set := ctx.Deadline(); set {
			longest = min(longest, time.Until(deadline)/2)
		}
		// Those who came together are not all refused together, or they would all retry together.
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
