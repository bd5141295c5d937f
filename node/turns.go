package node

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

// yieldFor is about what another member takes to read a record and write it again.
const yieldFor = 8 * time.Millisecond

var turnSeed = maphash.MakeSeed()

// turns queues this member's evaluations by key, so that a hot key does not spin.
// It only saves work: conditions are what keep writes apart.
type turns struct {
	mu     sync.Mutex
	queues map[uint64]*queue
	// yieldUntil is by a key's hash. The leader's own evaluations would otherwise
	// win every race for a hot key, being the nearest to the log.
	yieldUntil [1024]atomic.Pointer[time.Time]
}

type queue struct {
	turn   chan struct{}
	length int
}

func turnOf(collection string, key []byte) uint64 {
	return maphash.String(turnSeed, collection)*31 + maphash.Bytes(turnSeed, key)
}

// take waits for the turn at each key, in an order that rules out a deadlock,
// and reports whether another had one of them. Even if it fails, it must be followed by done.
func (t *turns) take(ctx context.Context, keys []*pb.Name) (done func(), contended bool, err error) {
	hashes := make([]uint64, len(keys))
	for i, name := range keys {
		hashes[i] = turnOf(name.Collection, name.Key)
	}
	slices.Sort(hashes)
	hashes = slices.Compact(hashes)
	var held []*queue
	done = func() {
		for i, q := range held {
			<-q.turn
			t.leave(hashes[i], q)
		}
	}
	var yield time.Duration
	for _, hash := range hashes {
		q, behind := t.join(hash)
		select {
		case q.turn <- struct{}{}:
			held, contended = append(held, q), contended || behind
		case <-ctx.Done():
			t.leave(hash, q)
			return done, true, ctx.Err()
		}
		if until := t.yieldUntil[hash%uint64(len(t.yieldUntil))].Load(); until != nil {
			yield = max(yield, time.Until(*until))
		}
	}
	if yield > 0 {
		wait.For(ctx, yield)
	}
	return done, contended, ctx.Err()
}

func (t *turns) join(hash uint64) (q *queue, behind bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q = t.queues[hash]; q == nil {
		if q = (&queue{turn: make(chan struct{}, 1)}); t.queues == nil {
			t.queues = map[uint64]*queue{}
		}
		t.queues[hash] = q
	}
	q.length++
	return q, q.length > 1
}

func (t *turns) leave(hash uint64, q *queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q.length--; q.length == 0 {
		delete(t.queues, hash)
	}
}

// noteLoser makes way for another member, if its command has lost a race.
func (t *turns) noteLoser(command *pb.Command, result *pb.Result) {
	if f := result.GetFailure(); errcode.Code(f.GetCode()) == errcode.Conflict && f.Operation != nil {
		op := command.GetWrite().Operations[*f.Operation]
		t.yieldUntil[turnOf(op.Collection, op.Key)%uint64(len(t.yieldUntil))].Store(new(time.Now().Add(yieldFor)))
	}
}
