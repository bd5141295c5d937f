package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/lapsev1"
)

const (
	// A holder stores its position once per checkpointEvery while the position moves. It renews its lease at least once
	// per renewEvery.
	checkpointEvery = 200 * time.Millisecond
	renewEvery      = limit.ConsumerLease / 4
	// leaseMargin is how long before the end of its lease a holder stops handling events. It allows for clocks that run
	// at different rates, and for a new leader whose clock is ahead.
	leaseMargin = limit.ConsumerLease / 5
	standbyPoll = 500 * time.Millisecond
)

// errLeaseLost means that this holder no longer has the consumer, or soon may not.
var errLeaseLost = errors.New("the consumer has passed, or may soon pass, to another holder")

// Handler handles an event for Consume. Returning nil acknowledges it.
type Handler func(context.Context, Event) error

// OnStandby has Consume call f whenever it begins to wait for another holder.
func OnStandby(f func()) Option {
	return option("OnStandby", aboutStandby, func(s *settings) { s.standby = f })
}

// SyncWith has Consume call sync before it stores a later position, so that a handler can
// buffer its writes and make many durable at once. sync must cover every event whose handler
// has returned, and may run while the next is being handled. If it fails, the
// position stays, and Consume returns its error.
func SyncWith(sync func() error) Option {
	return option("SyncWith", aboutSync, func(s *settings) { s.sync = sync })
}

// Consume calls handle with each event, in revision order, from where the named consumer left off on any machine.
// A new consumer starts at the oldest event kept. It takes [Only], [Prefix], [NoFollow], [OnStandby], [SyncWith], and
// [WithValues] or [KeysOnly].
//
// Delivery is at least once: after a crash, the events of the last moments come again, and their Revision
// distinguishes them from new ones. An effect inside Lapse happens exactly once if its batch has a
// [Batch.Acknowledge].
//
// Only one call of Consume for a name is active at a time. It is called the holder. Any other call waits, and
// takes over when the holder returns, or five seconds after it dies. The handler's context ends before another can
// take over.
//
// Consume keeps going through failovers and outages. It returns:
//
//   - the handler's error, whose event will be delivered again;
//   - the error of ctx;
//   - nil, with NoFollow, once it has reached the present;
//   - [ErrNotFound] if the consumer is removed;
//   - [ErrTrimmed] if events that it has not handled are gone, until [Collection.SeekConsumer] accepts the loss.
func (c *Collection) Consume(ctx context.Context, name string, handle Handler, options ...Option) error {
	s, err := applyOptions("Consume", c.name, options, aboutCauses, aboutPrefix, aboutNoFollow, aboutBodies, aboutStandby, aboutSync)
	if err = cmp.Or(err, c.checkConsumer(name)); err != nil {
		return err
	}
	h := c.newHolder(name)
	// reached is set once a claim has succeeded, or has been refused because of another holder. Until then a claim
	// creates the consumer if need be, and an unavailable cluster is an error. waiting is set while this call waits for
	// another holder.
	for reached, waiting := false, false; ; {
		switch err := h.claim(ctx, !reached); {
		case err == nil:
			reached, waiting = true, false
			if err := h.serve(ctx, s, handle); !errors.Is(err, errLeaseLost) {
				return err
			}
			// Use a new holder id, since the release of the last one may still be on its way.
			h = c.newHolder(name)
		case reached && ended(ctx):
			<-ctx.Done()
			return ctx.Err()
		case errors.Is(err, ErrConditionFailed):
			if !waiting && s.standby != nil {
				s.standby()
			}
			reached, waiting = true, true
			wait.For(ctx, standbyPoll)
		case !reached || !errors.Is(err, ErrUnavailable) || s.has(aboutNoFollow):
			return err
		}
	}
}

// holder is the state of a Consume call while it has a consumer's lease. After losing the lease, the call makes a new
// holder with a new id.
type holder struct {
	collection *Collection
	name       string
	id         []byte
	// handled is the revision up to which events have been handled.
	handled atomic.Uint64
	// renewedAt is when the last successful renewal of the lease was sent.
	renewedAt atomic.Pointer[time.Time]

	// sync is the function given to SyncWith, or nil. It has covered the events up to synced, and is not called
	// again after syncFailure. Only renew uses these fields, and then serve once renew has returned.
	sync        func() error
	synced      uint64
	syncFailure error
}

// syncHandled calls sync if events have been handled since the last call, and returns the revision up to which events
// may be acknowledged.
func (h *holder) syncHandled() (uint64, error) {
	handled := h.handled.Load()
	if h.sync != nil && handled != h.synced && h.syncFailure == nil {
		h.syncFailure = h.sync()
	}
	if h.syncFailure == nil {
		h.synced = handled
	}
	return h.synced, h.syncFailure
}

func (c *Collection) newHolder(name string) *holder {
	return &holder{collection: c, name: name, id: []byte(rand.Text())}
}

func (h *holder) send(ctx context.Context, req *lapsev1.ClaimConsumerRequest) (position uint64, _ error) {
	req.Collection, req.Name, req.Holder = h.collection.name, h.name, h.id
	sent := time.Now()
	resp, err := read(ctx, h.collection.db, lapsev1.LapseServiceClient.ClaimConsumer, req)
	if err == nil {
		h.renewedAt.Store(&sent)
	}
	return resp.GetPosition(), err
}

func (h *holder) claim(ctx context.Context, create bool) error {
	position, err := h.send(ctx, &lapsev1.ClaimConsumerRequest{Create: create})
	h.handled.Store(position)
	return err
}

// left is how long the lease is certain to run.
func (h *holder) left() time.Duration {
	return limit.ConsumerLease - leaseMargin - time.Since(*h.renewedAt.Load())
}

// serve delivers events for as long as it holds the lease. It returns errLeaseLost if Consume should claim the
// consumer again.
func (h *holder) serve(ctx context.Context, s *settings, handle Handler) error {
	held, end := context.WithCancelCause(ctx)
	h.sync, h.synced = s.sync, h.handled.Load()
	var renewing sync.WaitGroup
	renewing.Go(func() { end(h.renew(held, func() { end(errLeaseLost) })) })

	var failure error
	w := &watcher{db: h.collection.db, collection: h.collection.name, settings: s, position: new(h.handled.Load()), reached: h.handled.Store}
	w.yield = func(e Event, _ error) bool {
		// A process that was frozen may get here before its timers fire, so check the lease directly.
		if e.holder = h; h.left() <= 0 {
			end(errLeaseLost)
			return false
		}
		if failure = handle(held, e); failure == nil {
			h.handled.Store(e.Revision)
		}
		return failure == nil
	}
	w.heardAt = time.Now()
	err := w.run(held)
	interruption := context.Cause(held)
	end(nil)
	renewing.Wait()

	// Store the position and release the lease even if ctx has ended, so that a clean stop repeats no event and
	// keeps no standby waiting.
	position, syncFailure := h.syncHandled()
	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit.ConsumerLease)
	defer cancel()
	_, released := h.send(releasing, &lapsev1.ClaimConsumerRequest{Renew: true, Acknowledge: position, Release: true})
	switch {
	case syncFailure != nil:
		return syncFailure
	case ctx.Err() != nil:
		return cmp.Or(failure, ctx.Err())
	case interruption != nil:
		return interruption
	case errors.Is(released, ErrConditionFailed):
		return errLeaseLost // The handler may have failed for that reason.
	case errors.Is(err, ErrTrimmed):
		return newError(ErrTrimmed, "the consumer %.80q has lost events: the feed of %s no longer holds all those after revision %d",
			h.name, h.collection.name, h.handled.Load())
	}
	return cmp.Or(failure, err, released)
}

// renew keeps renewing the lease and storing the position, and returns the reason when it no longer can. It calls
// giveUpLease if the lease may run out while it waits for a sync.
func (h *holder) renew(ctx context.Context, giveUpLease func()) error {
	for stored := h.synced; ; {
		if wait.For(ctx, checkpointEvery); ctx.Err() != nil {
			return ctx.Err()
		}
		overdue := time.AfterFunc(h.left(), giveUpLease)
		handled, err := h.syncHandled()
		if overdue.Stop(); err != nil {
			return err
		}
		if handled == stored && time.Since(*h.renewedAt.Load()) < renewEvery {
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, h.left())
		_, err = h.send(bounded, &lapsev1.ClaimConsumerRequest{Renew: true, Acknowledge: handled})
		cancel()
		switch {
		case errors.Is(err, ErrConditionFailed), errors.Is(err, ErrUnavailable):
			return errLeaseLost
		case err != nil:
			return err
		}
		stored = handled
	}
}

// Acknowledge adds the acknowledgement of an event that [Collection.Consume] has
// delivered, and of all before it. It fails the batch with [ErrConditionFailed]
// if that has happened already or the consumer has another holder, so the
// batch's other operations take effect exactly once.
func (b *Batch) Acknowledge(e Event) *Batch {
	if e.holder == nil {
		return b.append(nil, invalid("only an event from Consume can be acknowledged"))
	}
	ack := &lapsev1.Acknowledge{Collection: e.holder.collection.name, Consumer: e.holder.name, Holder: e.holder.id, Revision: e.Revision}
	return b.append(&lapsev1.Operation{Kind: &lapsev1.Operation_Acknowledge{Acknowledge: ack}}, nil)
}
