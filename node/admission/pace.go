package admission

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/model/errcode"
)

const (
	// timeSlice is the length of a turn. A request's first read may run for half a timeSlice before it needs a turn, or
	// for a tenth if the request is penalized.
	timeSlice = time.Millisecond
	// Each turn that a request has had doubles the cost of its next in the fair queue, up to maxTurnDoublings times.
	maxTurnDoublings = 6
	// turnLease is the time after which a turn ends even if its holder has not ended it, in case its holder waits
	// for the disk or for something else.
	turnLease = 20 * time.Millisecond
	// A read counts as long after longReadTurns turns. It then needs a place: one unit of the semaphore
	// Controller.longReads. After every turnsPerPlace turns it gives up the place, and queues for another.
	longReadTurns, turnsPerPlace = 6, 250
	// sendRate is about how many bytes of replies one processor sends in a second.
	sendRate = 512 << 20
	// longReadTimeout is the longest wait for a read's first place among the long reads.
	longReadTimeout = time.Minute
)

var errBusy = errcode.New(errcode.Overloaded, "this member has more scans, counts and large reads waiting than it can do in time; slow down and try again, or add an index")

// pacing is a Request's use of the processors.
type pacing struct {
	// turns is how many have been taken.
	turns int
	// endTurn is nil between turns.
	endTurn func()
	// runsUntil is when the request next has to wait for a turn.
	runsUntil time.Time
	// leaveLong gives up the request's place among the long reads. It is nil if the request has none.
	leaveLong func()
}

// BeginRead is called before the first byte is read. A read that is known to be long or large waits for a turn.
func (r *Request) BeginRead(ctx context.Context) error {
	if r == nil || r.endTurn != nil {
		return nil
	}
	if r.turns > 0 || r.largeRead.size > 0 {
		return r.TakeTurn(ctx)
	}
	if r.runsUntil = time.Now().Add(timeSlice / 2); r.penalized {
		r.runsUntil = time.Now().Add(timeSlice / 10)
	}
	return nil
}

// Pace is called for each record of a read. If the current turn is over, it waits for the next. The fewer turns a
// read has had, the sooner its next comes.
func (r *Request) Pace(ctx context.Context) error {
	if r == nil || time.Until(r.runsUntil) > 0 {
		return nil
	}
	if r.penalized {
		r.turns = max(r.turns, longReadTurns)
	}
	return r.TakeTurn(ctx)
}

// TakeTurn ends any turn that the request has, and waits for its next.
func (r *Request) TakeTurn(ctx context.Context) error {
	if r == nil {
		return nil
	}
	if r.Yield(); ctx.Err() != nil {
		return ctx.Err()
	}
	err := r.keepPlaceAmongLongReads(ctx)
	if err == nil {
		err = r.awaitTurn(ctx)
	}
	if errors.Is(err, errRefused) {
		r.client.refusedAt.Store(time.Now().UnixNano())
		return errBusy
	}
	return err
}

// keepPlaceAmongLongReads takes a place among the long reads if the request needs one. A read that holds largeRead
// needs none, because that class of memory already bounds the number of such reads. So no request waits for a place
// while it holds largeRead. A long-lived request needs no place either.
func (r *Request) keepPlaceAmongLongReads(ctx context.Context) (err error) {
	if r.longLived || r.largeRead.size > 0 {
		r.leaveLongReads()
		return nil
	}
	if r.turns < longReadTurns || r.leaveLong != nil && r.turns%turnsPerPlace != 0 {
		return nil
	}
	w := &waiter{owner: r.owner, cost: 1, held: r.held(0)}
	r.leaveLongReads()
	if r.leaveLong, err = r.client.controller.longReads.acquire(ctx, 1, w, r.longestWait(longReadTimeout)); err == nil {
		r.Continue()
	}
	return err
}

func (r *Request) awaitTurn(ctx context.Context) error {
	w := &waiter{owner: r.owner, cost: 1 << min(r.turns, maxTurnDoublings), held: r.held(0)}
	if !r.longLived || r.turns > 0 {
		// Every request pays this factor, except a long-lived request with no turns counted, such as a watch that has
		// caught up. Such a request needs less than a whole turn, so it queues at a quarter of a new request's cost.
		w.cost *= 4
	}
	release, err := r.client.controller.processors.acquire(ctx, 1, w, r.longestWait(queueTimeout))
	if err != nil {
		return err
	}
	lease := time.AfterFunc(turnLease, release)
	r.turns, r.runsUntil, r.endTurn = r.turns+1, time.Now().Add(timeSlice), func() {
		lease.Stop()
		release()
	}
	return nil
}

// Yield ends any turn that the request has. It is called before the request waits for something.
func (r *Request) Yield() {
	if r != nil && r.endTurn != nil {
		r.endTurn()
		r.endTurn, r.runsUntil = nil, time.Time{}
	}
}

// yieldAfterSending ends the turn of a request whose large reply is about to be sent, after a delay. Sending the
// reply and collecting its garbage also use a processor, so the next request gets the turn only after the time
// that they are expected to take.
func (r *Request) yieldAfterSending(size int) {
	if r.endTurn != nil {
		time.AfterFunc(time.Duration(size)*time.Second/sendRate, r.endTurn)
		r.endTurn, r.runsUntil = nil, time.Time{}
	}
}

// CatchingUp records whether a watch is far behind. If it is, its turns have the priority of a long read's.
// Otherwise they come sooner than a new request's.
func (r *Request) CatchingUp(behind bool) {
	if r == nil {
		return
	}
	if r.turns = 0; behind {
		r.turns = maxTurnDoublings
	}
}

// Suspend gives up the request's turn and its place among the long reads. It is called before a wait that may be long.
func (r *Request) Suspend() {
	if r != nil {
		r.Yield()
		r.leaveLongReads()
	}
}

func (r *Request) leaveLongReads() {
	if r.leaveLong != nil {
		r.leaveLong()
		r.leaveLong = nil
	}
}
