package fsm

import (
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// save writes the record that an operation has made, if its collection allows that.
func (s *step) save(body []byte, isDocument bool, deadline ownDeadline, cause pb.Cause) (*pb.Record, error) {
	if err := checkBodySize(body); err != nil {
		return nil, s.refuse(errcode.Invalid, "%v", err)
	}
	// A touch leaves the body as it is, held or invalid.
	rewrites := cause != pb.Cause_CAUSE_TOUCHED
	if err := s.refuseIfHeld(); err != nil && rewrites {
		return nil, err
	}
	if s.collection == nil {
		var err error
		if s.collection, err = s.createCollection(s.op.Collection); err != nil {
			return nil, err
		}
	}
	next := &pb.Record{CreatedAt: s.meta.Clock}
	if s.live != nil {
		next = shallowCopy(s.live)
	} else if s.stored != nil {
		s.remove(s.collection, s.key, s.stored, s.before, s.before.cause(s.now()))
	}
	next.Body, next.Document, next.UpdatedAt = body, isDocument, s.meta.Clock
	deadline.setOn(next)
	if s.op.Origin != nil {
		s.inherit(next, s.op.Origin)
	}
	finding := s.catalog.policies[s.collection.Id].Judge(next)
	if err := s.checkNotDueOnlyByClusterClock(finding.Deadline); err != nil && !next.Held {
		return nil, err
	}
	if s.op.Origin != nil && !next.Held && ttl.Due(finding.Deadline, s.now()) {
		return nil, errExpiredRow
	}
	if s.op.Parent != nil {
		if err := s.attach(next); err != nil {
			return nil, err
		}
	}
	if s.work += int(finding.Work); finding.Refused && rewrites {
		remedy := "correct it, or leave the field out if the record is to stay"
		if !isDocument {
			remedy = "write a document, or have the rule keep what is invalid"
		}
		return nil, s.refuse(errcode.Invalid, "%s; %s", finding.Problem, remedy)
	}
	s.index(s.collection.Id, next, finding)
	if err := s.checkMaxTTL(next); err != nil {
		return nil, err
	}
	if err := s.followParentHold(s.collection.Id, next, finding); err != nil {
		return nil, err
	}
	if rewrites {
		if err := s.fit(s.collection.Id, s.key, next); err != nil {
			return nil, err
		}
	}
	s.change(s.collection, s.key, s.live, next, &pb.Event{Cause: cause, Amends: s.op.GetPut().GetAmends()})
	if s.hasFormat(2) && s.live != nil && s.live.Held != next.Held {
		return next, s.queueHoldChange(s.collection, next)
	}
	return next, nil
}
