package apply

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// write applies the operations of a write in order, and returns a record for each. If it fails, the caller undoes
// them all.
func (t *Txn) write(w *pb.Write) ([]*pb.Record, error) {
	records := make([]*pb.Record, len(w.Operations))
	// read is the bytes of the records and ancestors read. handled is the bytes of the bodies rewritten or returned.
	read, handled, workLimit := 0, 0, t.Work+limit.BatchWork
	var matching filter.Work
	defer func() { t.Work += int(matching) }()
	firstTask := len(t.childTasks)
	// liveBefore is filled before the first operation on a record that may be a parent.
	var liveBefore map[*pb.Operation]bool
	for i, op := range w.Operations {
		if ack := op.GetAcknowledge(); ack != nil {
			if err := t.acknowledge(op.Collection, ack); err != nil {
				return nil, errcode.At(i, err)
			}
			records[i] = &pb.Record{Deadline: int64(ttl.Never)}
			continue
		}
		o, err := t.newRecordOp(op)
		if err != nil {
			return nil, err
		}
		if liveBefore == nil && t.hasFormat(2) && len(o.collection.GetChildCollections()) > 0 {
			if liveBefore, err = t.liveAsAssumed(w.Operations[i+1:]); err != nil {
				return nil, err
			}
		}
		o.conditionWork, o.endedByWrite = &matching, liveBefore[op] && o.live == nil
		record, err := o.apply()
		if err != nil {
			return nil, errcode.At(i, err)
		}
		if records[i], err = o.clientRecord(record); err != nil {
			return nil, err
		}
		read += state.ContentSize(o.stored) + o.ancestorBytes
		if op.ReturnBody || kinds.OfOperation(op).Effect.CopiesBody() {
			handled += state.ContentSize(record)
		}
		switch {
		case handled > limit.BatchBytes:
			return nil, errcode.At(i, validate.OverLimit("the bodies that this batch rewrites or returns come to", limit.BatchBytes))
		case read > limit.BatchReadBytes:
			return nil, errcode.At(i, validate.OverLimit("the records that this batch names come to", limit.BatchReadBytes))
		case t.Work > workLimit && i < len(w.Operations)-1:
			return nil, errcode.At(i, invalid("judging this batch by its collections' rules and indexes takes too much work; split it"))
		}
	}
	if err := t.evict(); err != nil {
		return nil, err
	}
	if err := t.checkMaxBytes(); err != nil {
		return nil, err
	}
	return records, t.propagateHoldsInline(firstTask)
}

// liveAsAssumed returns those of some operations whose record has a parent, and is live at the revision that a door
// has read.
func (t *Txn) liveAsAssumed(operations []*pb.Operation) (map[*pb.Operation]bool, error) {
	live := map[*pb.Operation]bool{}
	for _, op := range operations {
		c := t.Catalog.ByName[op.Collection]
		if !op.Condition.GetAssumed() || op.Condition.Revision == nil || len(c.GetParentCollections()) == 0 {
			continue
		}
		r, err := t.record(c.Id, op.Key)
		if err != nil {
			return nil, err
		}
		if r.GetParent() != nil && r.Revision == *op.Condition.Revision {
			eff, err := t.Resolve(c.Id, r)
			if err != nil {
				return nil, err
			}
			live[op] = !ttl.Due(eff.DueAt, t.now())
		}
	}
	return live, nil
}

// recordOp is one operation in progress, with the record that it names.
type recordOp struct {
	*Txn
	op  *pb.Operation
	key []byte
	// collection is nil while the collection does not exist.
	collection *pb.Collection
	// stored is the record under the key, due or not, or nil. live is the same record, but is nil if that is due.
	stored, live *pb.StoredRecord
	// before is the effective deadline of stored.
	before state.EffectiveDeadline
	// ancestorBytes is the size of the ancestors that the operation has read.
	ancestorBytes int
	// conditionWork counts the work of the filters in the conditions of the whole write.
	conditionWork *filter.Work
	// endedByWrite is set if the record was as a door has read it, until an earlier operation of the same write ended one
	// of its ancestors.
	endedByWrite bool
}

// newRecordOp is loadRecordOp, but first unsets the fields of a live record that are due.
func (t *Txn) newRecordOp(op *pb.Operation) (recordOp, error) {
	o, err := t.loadRecordOp(op)
	if err != nil || o.live == nil || len(o.before.DueFields(t.now())) == 0 {
		return o, err
	}
	if _, err := t.unsetDueFields(o.collection, o.key, o.live); err != nil {
		return o, err
	}
	t.unsets = append(t.unsets, &pb.Name{Collection: op.Collection, Key: o.key})
	return t.loadRecordOp(op)
}

// loadRecordOp reads the record that an operation names, and works out whether it is live. For an add, it generates
// the key.
func (t *Txn) loadRecordOp(op *pb.Operation) (recordOp, error) {
	o := recordOp{Txn: t, op: op, key: op.Key, collection: t.Catalog.ByName[op.Collection]}
	if op.GetAdd() != nil {
		// The generated key is the given prefix, then the replicated clock and the next revision in hexadecimal.
		o.key = fmt.Appendf(slices.Clip(op.Key), "%012x%016x", t.meta.Clock, t.meta.Revision+1)
	}
	if o.collection == nil {
		return o, nil
	}
	var err error
	if o.stored, err = t.record(o.collection.Id, o.key); o.stored == nil {
		return o, err
	}
	if o.stored, err = t.storeProtection(o.collection, o.key, o.stored); err != nil {
		return o, err
	}
	if o.before, err = t.Resolve(o.collection.Id, o.stored); !ttl.Due(o.before.DueAt, t.now()) {
		o.live = o.stored
	}
	return o, err
}

// apply checks the operation's condition and applies it. It returns the record as the operation left it, or as it
// was when the operation removed it.
func (o *recordOp) apply() (*pb.StoredRecord, error) {
	if o.endedByWrite {
		// A conflict would make the door send the same write again, for ever.
		if o.op.GetDelete() != nil || o.op.GetCheck() != nil {
			return nil, nil
		}
		return nil, o.refuse(errcode.Invalid, "an earlier operation of the same request has ended its ancestor; write it before that, or leave it out")
	}
	if err := o.checkCondition(o.op.Condition); err != nil {
		// An assumed condition is not the client's. It says that the record is still as a door has read it (see
		// query.Assume), and a conflict makes the door start again.
		if o.op.Condition.Assumed && !errcode.Is(err, errcode.Invalid) {
			err = o.refuse(errcode.Conflict, "it has changed since it was read")
		}
		return nil, err
	}
	switch op := o.op.Kind.(type) {
	case *pb.Operation_Put:
		return o.put(op.Put)
	case *pb.Operation_Add:
		if err := o.checkCondition(&pb.Condition{Absent: true}); err != nil {
			return nil, err
		}
		return o.put(op.Add)
	case *pb.Operation_Touch:
		return o.touch(op.Touch)
	case *pb.Operation_Patch:
		return o.patch(op.Patch)
	case *pb.Operation_Increment:
		return o.increment(op.Increment)
	case *pb.Operation_Delete:
		return o.delete(op.Delete)
	case *pb.Operation_Hold:
		return o.hold(op.Hold)
	case *pb.Operation_Check:
		return o.live, nil
	}
	return nil, errEmptyCommand
}

func (o *recordOp) checkCondition(c *pb.Condition) error {
	switch {
	case c == nil:
		return nil
	case o.live == nil && (c.Exists || c.Revision != nil || len(c.Filter) > 0):
		return o.notFound()
	case o.live == nil:
		return nil
	case c.Absent:
		return o.refuse(errcode.ConditionFailed, "it exists, at revision %d", o.live.Revision)
	case c.Revision != nil && *c.Revision != o.live.Revision:
		return o.refuse(errcode.ConditionFailed, "it is at revision %d, not %d", o.live.Revision, *c.Revision)
	case c.CreatedRevision != 0 && c.CreatedRevision != o.live.CreatedRevision:
		return o.refuse(errcode.ConditionFailed, "another record has taken its key")
	case len(c.BodyHash) > 0 && !bytes.Equal(c.BodyHash, bodyHash(o.live)):
		return o.refuse(errcode.ConditionFailed, "it has another body")
	case len(c.Filter) == 0:
		return nil
	}
	f, err := filter.Parse(c.Filter)
	if err != nil {
		return o.refuse(errcode.Invalid, "%v", err)
	}
	*o.conditionWork += f.ParseWork()
	if matched, err := state.MatchFilter(f, o.live, o.conditionWork); err != nil {
		return o.refuse(errcode.Invalid, "%v", err)
	} else if !matched {
		return o.refuse(errcode.ConditionFailed, "it does not match the filter")
	}
	return nil
}

func (o *recordOp) put(p *pb.Put) (*pb.StoredRecord, error) {
	deadline, err := o.requestedDeadline()
	if err != nil {
		return nil, err
	}
	next, err := o.save(p.Body, p.Document, deadline, pb.Cause_CAUSE_PUT)
	if err != nil {
		return nil, err
	}
	return next, o.checkKeepsADeadline(next)
}

func (o *recordOp) touch(t *pb.Touch) (*pb.StoredRecord, error) {
	if err := o.storePendingHold(); err != nil {
		return nil, err
	}
	if o.live == nil {
		return nil, o.notFound()
	}
	deadline := ownDeadlineOf(o.live)
	if o.op.Expiry.GetKind() != nil || t.Renew {
		ask := o.requestedDeadline
		if t.Renew {
			ask = o.renewedDeadline
		}
		asked, err := ask()
		if err != nil {
			return nil, err
		}
		if !t.ExtendOnly || asked.at > deadline.at {
			deadline = asked
		}
	}
	return o.save(o.live.Body, o.live.Document, deadline, pb.Cause_CAUSE_TOUCHED)
}

func (o *recordOp) patch(p *pb.Patch) (*pb.StoredRecord, error) {
	if o.live == nil {
		return nil, o.notFound()
	}
	if !o.live.Document {
		return nil, o.refuse(errcode.Invalid, "its body is opaque bytes, and only a document can be patched")
	}
	return o.save(document.Merge(o.live.Body, p.Merge), true, ownDeadlineOf(o.live), pb.Cause_CAUSE_PUT)
}

func (o *recordOp) increment(inc *pb.Increment) (*pb.StoredRecord, error) {
	if o.live != nil && !o.live.Document {
		return nil, o.refuse(errcode.Invalid, "its body is opaque bytes, and only a document has fields to increment")
	}
	body, err := document.Increment(o.live.GetBody(), inc.Field, inc.By, inc.Max)
	if errors.Is(err, document.ErrAboveMax) {
		return nil, o.refuse(errcode.ConditionFailed, "%v", err)
	}
	if err != nil {
		return nil, o.refuse(errcode.Invalid, "%v", err)
	}
	deadline := ownDeadlineOf(o.live)
	if o.live == nil {
		if deadline, err = o.requestedDeadline(); err != nil {
			return nil, err
		}
	}
	return o.save(body, true, deadline, pb.Cause_CAUSE_PUT)
}

func (o *recordOp) delete(d *pb.Delete) (*pb.StoredRecord, error) {
	if o.live == nil {
		if d.MissingOk {
			return nil, nil
		}
		return nil, o.notFound()
	}
	if err := o.refuseIfProtected(); err != nil {
		return nil, err
	}
	position := len(o.events)
	o.remove(o.collection, o.key, o.live, o.before, pb.Cause_CAUSE_DELETED)
	// A delete adds one event, or none if the feed is off.
	if position < len(o.events) {
		o.events[position].Notifications = o.op.Notifications
	}
	return o.live, nil
}

// clientRecord returns what the client is told of a stored record, which may be nil.
func (o *recordOp) clientRecord(r *pb.StoredRecord) (*pb.Record, error) {
	if r == nil {
		return &pb.Record{Key: o.key, Deadline: int64(ttl.Never)}, nil
	}
	eff, err := o.Resolve(o.collection.Id, r)
	described := o.Describe(o.collection.Id, o.key, r, eff, o.now())
	if o.op.GetHold() == nil {
		described.Holds = nil // The list of holds could make the stored reply of every put many times larger.
	}
	if o.op.GetDelete() != nil {
		described.Revision = o.meta.Revision
	}
	if o.op.ReturnBody {
		described.Body, described.Document = r.Body, r.Document
	}
	return described, err
}

func (o *recordOp) notFound() error { return state.RecordNotFound(o.op.Collection, o.key) }

func (o *recordOp) refuse(code errcode.Code, format string, args ...any) error {
	return errcode.New(code, "%s: %s", errcode.Name(o.op.Collection, o.key), fmt.Sprintf(format, args...))
}

// A command that deletes or touches by filter lists the keys to examine. The member that proposes the command finds
// those keys, because the plan of a scan may differ between releases, while an entry must do the same in every
// release.

// eachMatching calls change for each operation of such a command whose key holds a live record that matches the filter.
// It stops after state.MaxWalkBytes of work, and returns how many keys it has examined.
func (t *Txn) eachMatching(command *pb.Command, collection string, query []byte, change func(*recordOp) error) (examined uint32, err error) {
	var where *filter.Filter
	if len(query) > 0 {
		if where, err = filter.Parse(query); err != nil {
			return 0, invalid("%s: %v", collection, err)
		}
	}
	workLimit := t.Work + state.MaxWalkBytes
	for _, op := range kinds.Operations(command) {
		if t.Work > workLimit {
			break
		}
		o, err := t.newRecordOp(op)
		if err != nil {
			return 0, err
		}
		if examined++; o.live == nil {
			continue
		}
		matched, work, err := state.MatchRecord(where, collection, o.key, o.live)
		if t.Work += int(work); matched && err == nil {
			err = change(&o)
		}
		if err != nil {
			return 0, err
		}
	}
	return examined, nil
}

// deleteMatching removes the matching records that are not protected.
func (t *Txn) deleteMatching(command *pb.Command) (_ *pb.Deleted, err error) {
	d, outcome := command.GetDeleteMatching(), &pb.Deleted{}
	outcome.Examined, err = t.eachMatching(command, d.Collection, d.Filter, func(o *recordOp) error {
		if o.before.Protects(t.now()) {
			outcome.Held++
			return nil
		}
		outcome.Deleted++
		t.remove(o.collection, o.key, o.live, o.before, pb.Cause_CAUSE_DELETED)
		return nil
	})
	return outcome, err
}

// touchMatching touches the matching records. It fails if any of the touches does.
func (t *Txn) touchMatching(command *pb.Command) (_ *pb.Touched, err error) {
	m, outcome := command.GetTouchMatching(), &pb.Touched{}
	outcome.Examined, err = t.eachMatching(command, m.Collection, m.Filter, func(o *recordOp) error {
		outcome.Touched++
		_, err := o.touch(o.op.GetTouch())
		return err
	})
	return outcome, err
}
