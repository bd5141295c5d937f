package fsm

import (
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// ownDeadline is the deadline that a write gives a record, apart from rules and parents.
type ownDeadline struct {
	at ttl.Time
	// isTTL is set if it was given as a length of time. Format 1 does not record that.
	isTTL bool
}

func ownDeadlineOf(r *pb.Record) ownDeadline {
	return ownDeadline{ttl.Time(r.GetOwnDeadline()), r.GetOwnDeadlineIsTtl()}
}

func (d ownDeadline) setOn(r *pb.Record) { r.OwnDeadline, r.OwnDeadlineIsTtl = int64(d.at), d.isTTL }

// deadlineAfter returns the deadline of a TTL, in milliseconds, that starts now.
func (t *txn) deadlineAfter(millis int64) (ownDeadline, error) {
	at, err := ttl.After(t.now(), millis)
	return ownDeadline{at: at, isTTL: t.hasFormat(2)}, err
}

// deadline returns the deadline that the operation gives its record.
func (s *step) deadline() (ownDeadline, error) {
	millis := s.collection.GetDefaultTtl()
	switch e := s.op.Expiry.GetKind().(type) {
	case *pb.Expiry_At:
		return ownDeadline{at: ttl.Time(e.At)}, nil
	case *pb.Expiry_Ttl:
		millis = e.Ttl
	case *pb.Expiry_Keep:
		if s.live != nil {
			return ownDeadlineOf(s.live), nil
		}
	}
	if millis == 0 {
		return ownDeadline{at: ttl.Never}, nil
	}
	deadline, err := s.deadlineAfter(millis)
	if err != nil {
		return deadline, s.refuse(errcode.Invalid, "%v", err)
	}
	return deadline, nil
}

// checkKeepsADeadline refuses a put that names no deadline, and so has turned a
// record with a deadline of its own into one that never expires. Other systems
// mean exactly that by such a put, so their doors are exempt.
func (s *step) checkKeepsADeadline(next *pb.Record) error {
	if !s.hasFormat(2) || s.fromOtherDoor || s.op.Expiry.GetKind() != nil || s.live == nil || ownDeadlineOf(s.live).at == ttl.Never {
		return nil
	}
	if deadline, err := s.deadlineIgnoringHolds(s.collection.Id, next); deadline != ttl.Never {
		return err
	}
	return s.refuse(errcode.Invalid, "it has a deadline, and this put names none, so it would never expire; "+
		"give a TTL, --keep-ttl (KeepTTL) to keep the deadline, or --persist (Persist) to remove it")
}

// checkNotDueOnlyByClusterClock refuses a deadline that the members' clocks have not
// reached, but the cluster's clock has. The record would be acknowledged, and absent at once.
func (s *step) checkNotDueOnlyByClusterClock(deadline ttl.Time) error {
	if s.wall == 0 || ttl.Due(deadline, s.wall) || !ttl.Due(deadline, s.now()) {
		return nil
	}
	return s.refuse(errcode.Invalid, "its deadline has passed by the cluster's clock, which is %v ahead of the machines' clocks; "+
		"correct those or, if they are right, run: lapse clock reset", s.now().Std().Sub(s.wall.Std()).Round(time.Second))
}
