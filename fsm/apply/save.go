package apply

import (
	"time"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// save stores the record that an operation has computed, unless its protection, a rule, the maximum TTL or an
// index forbids it. This is where a written record's deadline is decided: it is the earliest of its own deadline, from
// requestedDeadline, and those that the collection's rules give. If the key holds a due record, that is first
// removed with its own event.
func (o *recordOp) save(body []byte, isDocument bool, deadline ownDeadline, cause pb.Cause) (*pb.StoredRecord, error) {
	if err := validate.BodySize(body); err != nil {
		return nil, o.refuse(errcode.Invalid, "%v", err)
	}
	// A touch leaves the body as it is, so it is allowed on a record that is protected or invalid.
	rewrites := cause != pb.Cause_CAUSE_TOUCHED
	if rewrites {
		if err := o.refuseIfProtected(); err != nil {
			return nil, err
		}
	}
	if o.collection == nil {
		var err error
		if o.collection, err = o.ensureCollection(o.op.Collection); err != nil {
			return nil, err
		}
	}
	next := &pb.StoredRecord{CreatedAt: o.meta.Clock, Jitter: o.jitter(o.collection)}
	if o.live != nil {
		next = state.CopyRecord(o.live)
	} else if o.stored != nil {
		o.remove(o.collection, o.key, o.stored, o.before, o.before.RemovalCause(o.now()))
	}
	next.Body, next.Document, next.UpdatedAt = body, isDocument, o.meta.Clock
	next.OwnFieldDeadlines = o.ownFieldDeadlines(next)
	deadline.setOn(next)
	if o.op.Origin != nil {
		if err := o.applyOrigin(next, o.op.Origin); err != nil {
			return nil, err
		}
	}
	if rewrites {
		o.startRetention(o.collection, next)
	}
	evaluation := o.Catalog.Policies[o.collection.Id].Evaluate(next)
	if err := o.checkNotDueOnlyByClusterClock(evaluation.Deadline); err != nil && !next.Held {
		return nil, err
	}
	if o.op.Origin != nil && !next.Held && ttl.Due(evaluation.Deadline, o.now()) {
		return nil, errExpiredRow
	}
	if o.op.Parent != nil {
		if err := o.setParent(next); err != nil {
			return nil, err
		}
	}
	if o.Work += int(evaluation.Work); evaluation.Refused && rewrites {
		remedy := "correct it, or leave the field out if the record is to stay"
		if !isDocument {
			remedy = "write a document, or have the rule keep what is invalid"
		}
		return nil, o.refuse(errcode.Invalid, "%s; %s", evaluation.Problem, remedy)
	}
	if rewrites {
		if err := o.checkOwnFields(next, evaluation); err != nil {
			return nil, err
		}
	}
	o.setDeadline(o.collection.Id, next, evaluation)
	if err := o.checkMaxTTL(next); err != nil {
		return nil, err
	}
	if rewrites {
		o.applyFilterHolds(o.collection.Id, next, evaluation)
	}
	if err := o.followParentHold(o.collection.Id, next, evaluation); err != nil {
		return nil, err
	}
	if due := evaluation.DueFields(o.now()); len(due) > 0 && !next.Held && !ttl.Due(policy.LastFieldDeadline(next), o.now()) {
		// Fields that are already due are not stored, unless the record is due with the last of them. The body without
		// them may match other holds by filter, so those are applied again.
		o.applyFilterHolds(o.collection.Id, next, o.removeFields(o.collection.Id, next, due))
	}
	if rewrites {
		if err := o.checkIndexes(o.collection.Id, o.key, next); err != nil {
			return nil, err
		}
	}
	o.storeWithEvent(o.collection, o.key, o.live, next, &pb.Event{Cause: cause, Amends: o.op.GetPut().GetAmends(), Notifications: o.op.Notifications})
	if o.live == nil && o.collection.Cap != nil {
		o.noteCappedInsert(o.collection.Id, next.CreatedRevision)
	}
	if o.hasFormat(2) && o.live != nil && o.live.Held != next.Held {
		return next, o.queueHoldChange(o.collection, next)
	}
	return next, nil
}

// ownDeadline is the deadline that a write gives a record, before rules and parents are considered.
type ownDeadline struct {
	at ttl.Time
	// millis is the TTL that gave the deadline, or 0. Format 1 does not record it.
	millis int64
}

func ownDeadlineOf(r *pb.StoredRecord) ownDeadline {
	return ownDeadline{ttl.Time(r.GetOwnDeadline()), r.GetTtl()}
}

func (d ownDeadline) setOn(r *pb.StoredRecord) {
	r.OwnDeadline, r.Ttl = int64(d.at), d.millis
}

// deadlineAfter returns the deadline of a TTL, in milliseconds, that starts now. It is shortened by the jitter of the
// collection, which may be nil.
func (t *Txn) deadlineAfter(c *pb.Collection, millis int64) (ownDeadline, error) {
	at, err := ttl.After(t.now(), ttl.Shorten(millis, t.jitter(c)))
	if !t.hasFormat(2) {
		millis = 0
	}
	return ownDeadline{at, millis}, err
}

// jitter returns the pseudo-random number of milliseconds by which to shorten the TTL of the next record that is
// written to c. c may be nil.
func (t *Txn) jitter(c *pb.Collection) int64 { return ttl.Jitter(t.meta.Revision, c.GetJitter()) }

// requestedDeadline returns the own deadline that the operation asks for: a time, a TTL, or the deadline that the
// live record has. If it asks for none, the collection's default TTL applies.
func (o *recordOp) requestedDeadline() (ownDeadline, error) {
	millis := o.collection.GetDefaultTtl()
	switch e := o.op.Expiry.GetKind().(type) {
	case *pb.Expiry_At:
		return ownDeadline{at: ttl.Time(e.At)}, nil
	case *pb.Expiry_Ttl:
		millis = e.Ttl
	case *pb.Expiry_Keep:
		if o.live != nil {
			return ownDeadlineOf(o.live), nil
		}
	}
	if millis == 0 {
		return ownDeadline{at: ttl.Never}, nil
	}
	return o.deadlineOfTTL(millis)
}

// renewedDeadline returns the own deadline that the live record's last TTL gives it from now.
func (o *recordOp) renewedDeadline() (ownDeadline, error) {
	switch own := ownDeadlineOf(o.live); {
	case own.millis != 0:
		return o.deadlineOfTTL(own.millis)
	case own.at == ttl.Never:
		return own, nil
	default:
		return own, o.refuse(errcode.Invalid, "it has no TTL to renew, because its deadline was given as a time, imported or set at format 1; give a TTL")
	}
}

func (o *recordOp) deadlineOfTTL(millis int64) (ownDeadline, error) {
	deadline, err := o.deadlineAfter(o.collection, millis)
	if err != nil {
		return deadline, o.refuse(errcode.Invalid, "%v", err)
	}
	return deadline, nil
}

// checkKeepsADeadline refuses a put that names no deadline, if the put has turned a record with a deadline of its
// own into one that never expires. In MongoDB, DynamoDB and Redis such a put means exactly that, so writes
// through their doors are exempt.
func (o *recordOp) checkKeepsADeadline(next *pb.StoredRecord) error {
	if !o.hasFormat(2) || o.hasGuards || o.op.Expiry.GetKind() != nil || o.live == nil || ownDeadlineOf(o.live).at == ttl.Never {
		return nil
	}
	if deadline, err := o.DeadlineIgnoringHolds(o.collection.Id, next); deadline != ttl.Never {
		return err
	}
	return o.refuse(errcode.Invalid, "it has a deadline, and this put names none, so it would never expire; "+
		"give a TTL, --keep-ttl (KeepTTL) to keep the deadline, or --persist (Persist) to remove it")
}

// checkNotDueOnlyByClusterClock refuses a deadline that the cluster's clock has passed, but the leader's wall
// clock has not. Otherwise the write would be acknowledged, and its record would be absent at once.
func (o *recordOp) checkNotDueOnlyByClusterClock(deadline ttl.Time) error {
	if o.wall == 0 || ttl.Due(deadline, o.wall) || !ttl.Due(deadline, o.now()) {
		return nil
	}
	return o.refuse(errcode.Invalid, "its deadline has passed by the cluster's clock, which is %v ahead of the machines' clocks; "+
		"correct those or, if they are right, run: lapse clock reset", o.now().Std().Sub(o.wall.Std()).Round(time.Second))
}
