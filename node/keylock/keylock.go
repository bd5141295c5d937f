// Package keylock queues one member's read-modify-write requests by key, so that requests for a hot key wait for
// each other instead of failing and retrying. Table has the locks. Queues lets the first of the requests for one set of
// keys do the work of the others.
//
// The locks only save work. They are local to a member, and correctness rests on the conditions in each command.
package keylock

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// backoff is about how long another member takes to read a record and write it again.
const backoff = 8 * time.Millisecond

var seed = maphash.MakeSeed()

// Table is a set of locks, one for each key that is in use. The zero value is ready for use.
type Table struct {
	mu    sync.Mutex
	locks map[uint64]*lock // by the key's hash
	// backoffUntil is the time until which Lock delays this member's requests for a key. It is indexed by the key's
	// hash, so keys can share an element.
	backoffUntil [1024]atomic.Pointer[time.Time]
}

type lock struct {
	// held contains a value while the lock is held.
	held chan struct{}
	// users counts the holder and the waiters. Table.mu guards it.
	users int
}

func hashOf(collection string, key []byte) uint64 {
	return maphash.String(seed, collection)*31 + maphash.Bytes(seed, key)
}

// Hash returns a hash of a set of keys, which does not depend on their order.
func Hash(keys []*pb.Name) (sum uint64) {
	for _, name := range keys {
		sum += hashOf(name.Collection, name.Key)
	}
	return sum
}

// Lock locks every key, in the order of their hashes so that two callers cannot deadlock. It reports whether
// another caller held or awaited any of them. The caller must call unlock even if Lock fails.
func (t *Table) Lock(ctx context.Context, keys []*pb.Name) (unlock func(), contended bool, err error) {
	hashes := make([]uint64, len(keys))
	for i, name := range keys {
		hashes[i] = hashOf(name.Collection, name.Key)
	}
	slices.Sort(hashes)
	hashes = slices.Compact(hashes)
	var held []*lock
	unlock = func() {
		for i, l := range held {
			<-l.held
			t.unref(hashes[i], l)
		}
	}
	var delay time.Duration
	for _, hash := range hashes {
		l, inUse := t.ref(hash)
		select {
		case l.held <- struct{}{}:
			held, contended = append(held, l), contended || inUse
		case <-ctx.Done():
			t.unref(hash, l)
			return unlock, true, ctx.Err()
		}
		if until := t.backoffUntil[hash%uint64(len(t.backoffUntil))].Load(); until != nil {
			delay = max(delay, time.Until(*until))
		}
	}
	if delay > 0 {
		wait.For(ctx, delay)
	}
	return unlock, contended, ctx.Err()
}

func (t *Table) ref(hash uint64) (l *lock, inUse bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l = t.locks[hash]; l == nil {
		if l = (&lock{held: make(chan struct{}, 1)}); t.locks == nil {
			t.locks = map[uint64]*lock{}
		}
		t.locks[hash] = l
	}
	l.users++
	return l, l.users > 1
}

func (t *Table) unref(hash uint64, l *lock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(t.locks, hash)
	}
}

// NoteForwarded is given the result of a command that another member forwarded to this leader. If the command failed
// with a conflict on a key, Lock delays this member's own requests for that key until backoff has passed. The leader's
// own requests need no forwarding, and would otherwise win every race for a hot key.
func (t *Table) NoteForwarded(command *pb.Command, result *pb.Result) {
	for i, chained := range result.GetChain() {
		t.NoteForwarded(command.Chain[i].Command(), chained)
	}
	if f := result.GetFailure(); errcode.Code(f.GetCode()) == errcode.Conflict && f.Operation != nil {
		op := command.GetWrite().Operations[*f.Operation]
		t.backoffUntil[hashOf(op.Collection, op.Key)%uint64(len(t.backoffUntil))].Store(new(time.Now().Add(backoff)))
	}
}
