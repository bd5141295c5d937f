package admission

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/model/errcode"
)

// classID names a use of memory.
type classID int

const (
	connections classID = iota
	// requests is what every request needs, with its body and its reply if those are small.
	requests
	largeBodies
	largeReads
	// streams is watches, and cursors that hold little.
	streams
	// sorts is queries and cursors that hold much, and exports and backups.
	sorts
	classCount
)

// class is the memory for one use. Only this class can use its guaranteed bytes. Beyond those, it borrows from
// a pool that all classes share.
type class struct {
	// name labels the class in metrics, and what describes it in errors.
	name, what           string
	guaranteed, maxBytes int64
	used                 int64
	refused              uint64
	revoked              uint64
	reservations         map[*reservation]struct{}
	queue                *queue
	// searchAfter is when it is next worth looking for a reservation to revoke.
	searchAfter time.Time
	// rechecking is set while a timer is pending that will serve the queue again, and look for a reservation to
	// revoke.
	rechecking bool
}

// memory is all that a member's clients may hold.
//
// A reservation that is alone in its class is always granted, so that the largest request is served under the smallest
// budget. Any excess comes out of the room that Budget.Heap leaves for garbage.
type memory struct {
	mu           sync.Mutex
	size, shared int64
	classes      [classCount]class
}

const (
	// queueTimeout is the longest wait for memory.
	queueTimeout = 5 * time.Second
	// The requests that wait in one queue may hold up to one part in queueShare of the memory.
	queueShare = 32
	// searchInterval is how often a class that is short of memory looks for reservations to revoke.
	searchInterval = 50 * time.Millisecond
)

func newMemory(size int64) *memory {
	m := &memory{size: size, shared: size}
	// Nine sixteenths of the memory are guaranteed to the classes below, and the other seven are shared.
	part := size / 16
	m.classes = [classCount]class{
		connections: {name: "connections", what: "connections", guaranteed: part, maxBytes: math.MaxInt64},
		// Requests that wait in other queues keep their memory in this class, so it is large enough for those.
		requests: {name: "requests", what: "requests", guaranteed: 3 * part, maxBytes: math.MaxInt64},
		// Beyond these maximums, more requests in progress would not raise the throughput.
		largeBodies: {name: "large_requests", what: "large requests", guaranteed: part, maxBytes: 256 << 20},
		largeReads:  {name: "large_replies", what: "large replies", guaranteed: 2 * part, maxBytes: int64(runtime.GOMAXPROCS(0)) * 128 << 20},
		streams:     {name: "streams", what: "watches and cursors", guaranteed: part, maxBytes: math.MaxInt64},
		sorts:       {name: "sorts", what: "sorts, large cursors and exports", guaranteed: part, maxBytes: math.MaxInt64},
	}
	for i := range m.classes {
		c := &m.classes[i]
		c.reservations, c.queue = map[*reservation]struct{}{}, newQueue(&m.mu, size/queueShare)
		m.shared -= c.guaranteed
	}
	return m
}

// reservation is memory that one connection, request or cursor holds. It holds none while its size is 0.
type reservation struct {
	// Changing class or size needs memory.mu; the holder may read them without it. Once revoked is set, size no
	// longer counts as used.
	class   classID
	size    int64
	revoked bool
	// revocableAt is when the holder will have waited too long for its client, in Unix nanoseconds; 0 if it is not waiting.
	revocableAt atomic.Int64
	// client is nil for an Account. toMove is the size of the transfer that the holder is waiting for, and movedBefore
	// is client.moved at its start. Each byte transferred, up to toMove, postpones revocableAt by 1/minTransferRate
	// seconds.
	client              *Client
	toMove, movedBefore atomic.Int64
	// revoke makes the holder let go of the memory. It runs in a goroutine of its own.
	revoke func()
}

func (r *reservation) revocableAfter(grace time.Duration) {
	r.revocableAt.Store(time.Now().Add(grace).UnixNano())
}

// overdue is how long the reservation has been revocable; 0 or less if it is not. A connection's reservation is not
// revocable while the connection has a working request.
func (r *reservation) overdue(now time.Time) time.Duration {
	at := r.revocableAt.Load()
	if at == 0 || r.class == connections && r.client.working.Load() > 0 {
		return 0
	}
	overdue := time.Duration(now.UnixNano() - at)
	if r.client != nil {
		overdue -= time.Duration(min(r.client.moved.Load()-r.movedBefore.Load(), r.toMove.Load())) * time.Second / minTransferRate
	}
	return overdue
}

func (r *reservation) inUse() { r.revocableAt.Store(0) }

// change is a new class and size for a reservation.
type change struct {
	*reservation
	toClass classID
	toSize  int64
	// spare is how many bytes of the class must stay free for other clients, or the change does not fit.
	spare int64
}

// apply makes a change and updates the classes' totals. The caller holds mu.
func (m *memory) apply(c change) {
	if c.revoked {
		return
	}
	from, to := &m.classes[c.class], &m.classes[c.toClass]
	from.used -= c.size
	to.used += c.toSize
	if from != to || c.toSize == 0 {
		delete(from.reservations, c.reservation)
	}
	if c.toSize > 0 && (from != to || c.size == 0) {
		to.reservations[c.reservation] = struct{}{}
	}
	c.class, c.size = c.toClass, c.toSize
}

// fits reports whether a change stays within its class's limit. The caller holds mu.
func (m *memory) fits(c change) bool {
	to := &m.classes[c.toClass]
	others := to.used
	if c.class == c.toClass {
		others -= c.size
	}
	room := to.guaranteed + m.shared
	for i := range m.classes {
		// A new connection cannot wait, so it ignores what large requests and replies have borrowed. Those end
		// soon, and no more are granted meanwhile.
		shortLived := c.toClass == connections && (classID(i) == largeBodies || classID(i) == largeReads)
		if other := &m.classes[i]; other != to && !shortLived {
			room -= max(other.used-other.guaranteed, 0)
		}
	}
	return c.revoked || others == 0 || others+c.toSize+c.spare <= min(max(room, to.guaranteed), to.maxBytes)
}

// grant applies a change if it fits. To make room, it revokes reservations of the same class whose clients have
// stalled. The caller holds mu.
func (m *memory) grant(c change) bool {
	for !m.fits(c) {
		if !m.revokeOne(&m.classes[c.toClass], c.reservation) {
			return false
		}
	}
	m.apply(c)
	return true
}

// revokeOne revokes one reservation of a class, other than except, and reports whether it found one to revoke. It
// chooses the reservation with the greatest product of its size and the time for which it has been revocable. The
// caller holds mu.
func (m *memory) revokeOne(c *class, except *reservation) bool {
	now := time.Now()
	if now.Before(c.searchAfter) {
		return false
	}
	var victim *reservation
	var worst float64
	for r := range c.reservations {
		if waste := float64(r.overdue(now)) * float64(r.size); r != except && waste > worst {
			victim, worst = r, waste
		}
	}
	if victim == nil {
		c.searchAfter = now.Add(searchInterval)
		return false
	}
	delete(c.reservations, victim)
	c.used, c.revoked, victim.revoked = c.used-victim.size, c.revoked+1, true
	go victim.revoke()
	return true
}

// serve grants memory to the waiting requests, as far as there is enough. The caller holds mu.
func (m *memory) serve() {
	for i := range m.classes {
		c := &m.classes[i]
		if c.queue.serve(); len(c.queue.waiters) > 0 && !c.rechecking {
			// Nothing else tells the queue that a reservation has become revocable.
			c.rechecking = true
			time.AfterFunc(searchInterval, func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				c.rechecking = false
				m.serve()
			})
		}
	}
}

// set makes a change whether or not it fits. It is for giving memory back, and for counting bytes that have already
// been allocated.
func (m *memory) set(r *reservation, id classID, size int64) {
	if r.class == id && r.size == size || r.size == 0 && size == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.apply(change{reservation: r, toClass: id, toSize: size})
	m.serve()
}

// try makes a change if it fits and no request is waiting in its class. A change in the class requests ignores the
// waiters. It reports whether it has made the change.
func (m *memory) try(c change) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return (c.toClass == requests || len(m.classes[c.toClass].queue.waiters) == 0) && m.grant(c)
}

// reserve makes a change, or waits in its class's queue until it fits, as queue.await does. held is the memory that the caller holds meanwhile.
func (m *memory) reserve(ctx context.Context, c change, o owner, held int64, longest time.Duration) error {
	if m.try(c) {
		return nil
	}
	q, w := m.classes[c.toClass].queue, &waiter{owner: o, cost: c.toSize, held: held, grant: func() bool { return m.grant(c) }}
	m.mu.Lock()
	q.push(w)
	m.serve()
	m.mu.Unlock()
	if err := q.await(ctx, w, longest); !errors.Is(err, errRefused) {
		return err
	}
	return m.refuse(c.toClass)
}

// hasIdle reports whether a class has a reservation that waits for its client, and so can be revoked now or soon.
func (m *memory) hasIdle(id classID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for r := range m.classes[id].reservations {
		if r.revocableAt.Load() != 0 {
			return true
		}
	}
	return false
}

// refuse counts a refusal, and returns its error.
func (m *memory) refuse(id classID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &m.classes[id]
	c.refused++
	return errcode.New(errcode.Overloaded, "this member has %s of %s in progress, and no memory for more; slow down and try again, or give it more --memory",
		humanize.IBytes(uint64(c.used)), c.what)
}
