package keylock

import (
	"context"
	"slices"
	"sync"
)

// Queues has a queue of requests for each set of keys that is in use. The request at the head of a queue has the turn.
// It may do the work of those behind it, which then leave without a turn of their own. The zero value is ready for use.
type Queues[T any] struct {
	mu     sync.Mutex
	queues map[uint64]*Turn[T] // by the Hash of the keys
}

// Turn is a queue, as seen by the request at its head. Arrivals and Contended can be called on a nil Turn, which has no
// waiters.
type Turn[T any] struct {
	owner *Queues[T]
	hash  uint64
	// The remaining fields are guarded by owner.mu. waiters is in order of arrival, and lacks the head.
	waiters  []*Waiter[T]
	arrivals uint64
}

// Waiter is a request behind the head of a queue.
type Waiter[T any] struct {
	Request T
	turn    *Turn[T]
	arrival uint64
	// woken is closed when the waiter leaves the queue.
	woken chan struct{}
	// These are guarded by the mutex of the Queues. A held waiter cannot leave, even if it has been canceled.
	held, canceled bool
	// hasTurn or finished is set before woken is closed, unless the waiter leaves because it has been canceled.
	hasTurn, finished bool
}

// Wait queues a request until it has the turn, which it must then End. It returns no Turn and no error if the head has
// finished the request. If ctx ends while the head holds the request (see Turn.Hold), Wait returns only once the head
// has finished or released the request.
func (q *Queues[T]) Wait(ctx context.Context, hash uint64, request T) (*Turn[T], error) {
	q.mu.Lock()
	t := q.queues[hash]
	if t == nil {
		defer q.mu.Unlock()
		if q.queues == nil {
			q.queues = map[uint64]*Turn[T]{}
		}
		q.queues[hash] = &Turn[T]{owner: q, hash: hash}
		return q.queues[hash], nil
	}
	t.arrivals++
	w := &Waiter[T]{Request: request, turn: t, arrival: t.arrivals, woken: make(chan struct{})}
	t.waiters = append(t.waiters, w)
	q.mu.Unlock()

	select {
	case <-w.woken:
	case <-ctx.Done():
		q.mu.Lock()
		if w.canceled = true; !w.held {
			w.leave()
		}
		q.mu.Unlock()
		<-w.woken
	}
	switch {
	case w.hasTurn:
		return t, nil
	case w.finished:
		return nil, nil
	}
	return nil, ctx.Err()
}

// leave removes the waiter from its queue and wakes it, unless it has already left. The caller holds the mutex.
func (w *Waiter[T]) leave() {
	if i := slices.Index(w.turn.waiters, w); i >= 0 {
		w.turn.waiters = slices.Delete(w.turn.waiters, i, i+1)
		close(w.woken)
	}
}

// Arrivals counts the requests that have had to wait since the queue was last empty.
func (t *Turn[T]) Arrivals() uint64 {
	if t == nil {
		return 0
	}
	t.owner.mu.Lock()
	defer t.owner.mu.Unlock()
	return t.arrivals
}

// Contended reports whether any request has had to wait since the queue was last empty.
func (t *Turn[T]) Contended() bool { return t.Arrivals() > 0 }

// Hold returns up to limit waiters that had arrived when Arrivals returned arrived. Each stays blocked, so that the head
// can use its Request, until it is finished or released, or the turn ends.
func (t *Turn[T]) Hold(arrived uint64, limit int) (held []*Waiter[T]) {
	t.owner.mu.Lock()
	defer t.owner.mu.Unlock()
	for _, w := range t.waiters {
		if w.arrival > arrived || len(held) == limit {
			break
		}
		w.held, held = true, append(held, w)
	}
	return held
}

// Finish marks a held waiter's request as done, and wakes the waiter. Its Wait returns no Turn and no error.
func (w *Waiter[T]) Finish() {
	w.turn.owner.mu.Lock()
	defer w.turn.owner.mu.Unlock()
	w.finished = true
	w.leave()
}

// Release ends the hold on a waiter without finishing its request. The waiter keeps its place in the queue.
func (w *Waiter[T]) Release() {
	w.turn.owner.mu.Lock()
	defer w.turn.owner.mu.Unlock()
	w.release()
}

func (w *Waiter[T]) release() {
	if w.held = false; w.canceled {
		w.leave()
	}
}

// End releases the waiters that are still held, and gives the turn to the first waiter.
func (t *Turn[T]) End() {
	t.owner.mu.Lock()
	defer t.owner.mu.Unlock()
	for i := len(t.waiters) - 1; i >= 0; i-- {
		t.waiters[i].release()
	}
	if len(t.waiters) == 0 {
		delete(t.owner.queues, t.hash)
		return
	}
	t.waiters[0].hasTurn = true
	t.waiters[0].leave()
}
