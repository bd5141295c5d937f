package fsm

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// GeneratedKey is the length of what add appends to its prefix.
const GeneratedKey = 12 + 16

// TryOperation returns the live record, or nil, that a valid operation on a record
// would find, and the one that it would leave. It changes nothing.
func (r *Reader) TryOperation(op *pb.Operation) (before, after *pb.Record, _ error) {
	t := r.trialTxn()
	s, err := t.locate(op)
	if err != nil {
		return nil, nil, err
	}
	before, s.matching = s.live, new(filter.Work)
	after, err = s.operate()
	return before, after, err
}

func (t *txn) write(w *pb.Write) ([]*pb.Record, error) {
	records := make([]*pb.Record, len(w.Operations))
	read, handled, enough := 0, 0, t.work+limit.BatchWork
	var matching filter.Work
	defer func() { t.work += int(matching) }()
	firstDeparture := len(t.departures)
	for i, op := range w.Operations {
		if ack := op.GetAcknowledge(); ack != nil {
			if err := t.acknowledge(op.Collection, ack); err != nil {
				return nil, errcode.At(i, err)
			}
			records[i] = &pb.Record{Deadline: int64(ttl.Never)}
			continue
		}
		s, err := t.locate(op)
		if err != nil {
			return nil, err
		}
		s.matching = &matching
		record, err := s.operate()
		if err != nil {
			return nil, errcode.At(i, err)
		}
		if records[i], err = s.answer(record); err != nil {
			return nil, err
		}
		read += len(s.stored.GetBody()) + s.read
		if op.ReturnBody || op.GetTouch() != nil || op.GetPatch() != nil || op.GetIncrement() != nil || op.GetHold() != nil {
			handled += len(record.GetBody())
		}
		switch {
		case handled > limit.BatchBytes:
			return nil, errcode.At(i, overLimit("the bodies that this batch rewrites or returns come to", limit.BatchBytes))
		case read > limit.BatchReadBytes:
			return nil, errcode.At(i, overLimit("the records that this batch names come to", limit.BatchReadBytes))
		case t.work > enough && i < len(w.Operations)-1:
			return nil, errcode.At(i, invalid("judging this batch by its collections' rules and indexes takes too much work; split it"))
		}
	}
	if err := t.checkMaxBytes(); err != nil {
		return nil, err
	}
	return records, t.propagateOwnHolds(firstDeparture)
}

func overLimit(what string, most int) error {
	return errcode.New(errcode.Invalid, "%s more than %d MiB; split it", what, most>>20)
}

// step is one operation and the record that it names.
type step struct {
	*txn
	op  *pb.Operation
	key []byte
	// collection is nil until it exists.
	collection *pb.Collection
	// live is stored, unless that is due.
	stored, live *pb.Record
	// before is the fate of stored.
	before fate
	// read is the bytes of the ancestors that it has read.
	read int
	// matching is shared by the conditions of the whole write.
	matching *filter.Work
}

func (t *txn) locate(op *pb.Operation) (step, error) {
	s := step{txn: t, op: op, key: op.Key, collection: t.catalog.byName[op.Collection]}
	if op.GetAdd() != nil {
		s.key = fmt.Appendf(slices.Clip(op.Key), "%012x%016x", t.meta.Clock, t.meta.Revision+1)
	}
	if s.collection == nil {
		return s, nil
	}
	var err error
	if s.stored, err = t.record(s.collection.Id, s.key); s.stored == nil {
		return s, err
	}
	if s.before, err = t.fate(s.collection.Id, s.stored); !ttl.Due(s.before.due, t.now()) {
		s.live = s.stored
	}
	return s, err
}

// operate returns the record as the operation left it, or as it was removed.
func (s *step) operate() (*pb.Record, error) {
	if err := s.check(s.op.Condition); err != nil {
		if s.op.Condition.Assumed && !errcode.Is(err, errcode.Invalid) {
			err = s.refuse(errcode.Conflict, "it has changed since it was read")
		}
		return nil, err
	}
	switch op := s.op.Kind.(type) {
	case *pb.Operation_Put:
		return s.put(op.Put)
	case *pb.Operation_Add:
		if err := s.check(&pb.Condition{Absent: true}); err != nil {
			return nil, err
		}
		return s.put(op.Add)
	case *pb.Operation_Touch:
		return s.touch(op.Touch)
	case *pb.Operation_Patch:
		return s.patch(op.Patch)
	case *pb.Operation_Increment:
		return s.increment(op.Increment)
	case *pb.Operation_Delete:
		return s.delete(op.Delete)
	case *pb.Operation_Hold:
		return s.hold(op.Hold)
	case *pb.Operation_Check:
		return s.live, nil
	}
	return nil, errEmptyCommand
}

func (s *step) check(c *pb.Condition) error {
	switch {
	case c == nil:
		return nil
	case s.live == nil && (c.Exists || c.Revision != nil || len(c.Filter) > 0):
		return s.notFound()
	case s.live == nil:
		return nil
	case c.Absent:
		return s.refuse(errcode.ConditionFailed, "it exists, at revision %d", s.live.Revision)
	case c.Revision != nil && *c.Revision != s.live.Revision:
		return s.refuse(errcode.ConditionFailed, "it is at revision %d, not %d", s.live.Revision, *c.Revision)
	case len(c.Filter) == 0:
		return nil
	}
	f, err := filter.Parse(c.Filter)
	if err != nil {
		return s.refuse(errcode.Invalid, "%v", err)
	}
	*s.matching += f.ParseWork()
	if matched, err := matches(f, s.live, s.matching); err != nil {
		return s.refuse(errcode.Invalid, "%v", err)
	} else if !matched {
		return s.refuse(errcode.ConditionFailed, "it does not match the filter")
	}
	return nil
}

func matches(f *filter.Filter, r *pb.Record, work *filter.Work) (bool, error) {
	if !r.Document {
		return false, nil
	}
	return f.Match(r.Body, work)
}

func (s *step) put(p *pb.Put) (*pb.Record, error) {
	deadline, err := s.deadline()
	if err != nil {
		return nil, err
	}
	next, err := s.save(p.Body, p.Document, deadline, pb.Cause_CAUSE_PUT)
	if err != nil {
		return nil, err
	}
	return next, s.checkKeepsADeadline(next)
}

func (s *step) touch(t *pb.Touch) (*pb.Record, error) {
	if s.live == nil {
		return nil, s.notFound()
	}
	deadline := ownDeadlineOf(s.live)
	if s.op.Expiry.GetKind() != nil {
		asked, err := s.deadline()
		if err != nil {
			return nil, err
		}
		if !t.ExtendOnly || asked.at > deadline.at {
			deadline = asked
		}
	}
	return s.save(s.live.Body, s.live.Document, deadline, pb.Cause_CAUSE_TOUCHED)
}

func (s *step) patch(p *pb.Patch) (*pb.Record, error) {
	if s.live == nil {
		return nil, s.notFound()
	}
	if !s.live.Document {
		return nil, s.refuse(errcode.Invalid, "its body is opaque bytes, and only a document can be patched")
	}
	return s.save(document.Merge(s.live.Body, p.Merge), true, ownDeadlineOf(s.live), pb.Cause_CAUSE_PUT)
}

func (s *step) increment(inc *pb.Increment) (*pb.Record, error) {
	if s.live != nil && !s.live.Document {
		return nil, s.refuse(errcode.Invalid, "its body is opaque bytes, and only a document has fields to increment")
	}
	body, err := document.Increment(s.live.GetBody(), inc.Field, inc.By, inc.Max)
	if errors.Is(err, document.ErrAboveMax) {
		return nil, s.refuse(errcode.ConditionFailed, "%v", err)
	}
	if err != nil {
		return nil, s.refuse(errcode.Invalid, "%v", err)
	}
	deadline := ownDeadlineOf(s.live)
	if s.live == nil {
		if deadline, err = s.deadline(); err != nil {
			return nil, err
		}
	}
	return s.save(body, true, deadline, pb.Cause_CAUSE_PUT)
}

func (s *step) delete(d *pb.Delete) (*pb.Record, error) {
	if s.live == nil {
		if d.MissingOk {
			return nil, nil
		}
		return nil, s.notFound()
	}
	if err := s.refuseIfHeld(); err != nil {
		return nil, err
	}
	s.remove(s.collection, s.key, s.live, s.before, pb.Cause_CAUSE_DELETED)
	return s.live, nil
}

// answer is what the caller is told of a record, which may be nil.
func (s *step) answer(r *pb.Record) (*pb.Record, error) {
	if r == nil {
		return &pb.Record{Key: s.key, Deadline: int64(ttl.Never)}, nil
	}
	f, err := s.fate(s.collection.Id, r)
	answer := s.describe(s.collection.Id, s.key, r, f, s.now())
	if s.op.GetDelete() != nil {
		answer.Revision = s.meta.Revision
	}
	if s.op.ReturnBody {
		answer.Body, answer.Document = r.Body, r.Document
	}
	return answer, err
}

func (s *step) notFound() error { return recordNotFound(s.op.Collection, s.key) }

func recordNotFound(collection string, key []byte) error {
	return errcode.New(errcode.NotFound, "%s: no such record; it may have expired", errcode.Name(collection, key))
}

func (s *step) refuse(code errcode.Code, format string, args ...any) error {
	return errcode.New(code, "%s: %s", errcode.Name(s.op.Collection, s.key), fmt.Sprintf(format, args...))
}
