package apply

import (
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// This file removes the fields of a record that have passed their deadlines. These must hold:
//
//   - No command sees a field that is due. It first unsets the field, as the sweeper would (sweepEarly). So a record
//     takes a new revision before any write, and a condition on the revision that had the field fails.
//   - A record is never stored with a field that was already due when it was written, unless it is held, or is itself
//     due with its last field.

// unsetDueFields stores a record without its fields that are due, with an event, and returns it. It unsets nothing in a
// record that is Removable.
func (t *Txn) unsetDueFields(c *pb.Collection, key []byte, r *pb.StoredRecord) (*pb.StoredRecord, error) {
	r, err := t.storeProtection(c, key, r)
	if err != nil || !t.MayHaveDueFields(c.Id, r) {
		return r, err
	}
	eff, err := t.Resolve(c.Id, r)
	due := eff.DueFields(t.now())
	if err != nil || len(due) == 0 || eff.Removable(t.now()) {
		return r, err
	}
	if eff.HoldPending {
		if err := t.updateInheritedHold(c, key, r); err != nil {
			return nil, err
		}
		if r, err = t.record(c.Id, key); err != nil {
			return nil, err
		}
	}
	next := state.CopyRecord(r)
	if evaluation := t.removeFields(c.Id, next, due); !ttl.Due(eff.DueAt, t.now()) && !r.Held {
		t.applyFilterHolds(c.Id, next, evaluation)
	}
	e := unsetEvent(key, r, due)
	t.storeWithEvent(c, key, r, next, e)
	// storeWithEvent has put the record's deadline into the event, which has to show the deadline of the fields.
	if e.Deadline = due[0].Deadline; next.Held == r.Held {
		return next, nil
	}
	return next, t.queueHoldChange(c, next)
}

// removeFields takes fields out of a record that is about to be stored, and sets its deadlines again.
func (t *Txn) removeFields(collection uint64, r *pb.StoredRecord, fields []*pb.FieldDeadline) policy.Evaluation {
	policy.RemoveFields(r, fields)
	evaluation := t.Catalog.Policies[collection].Evaluate(r)
	t.Work += int(evaluation.Work)
	t.setDeadline(collection, r, evaluation)
	return evaluation
}

// unsetEvent returns the event for the removal of fields, which are in order of deadline.
func unsetEvent(key []byte, r *pb.StoredRecord, due []*pb.FieldDeadline) *pb.Event {
	return &pb.Event{
		Cause: pb.Cause_CAUSE_UNSET, Key: key, Existed: true, CreatedRevision: r.CreatedRevision, Amends: true,
		Deadline: due[0].Deadline, Rule: due[0].Rule, Fields: policy.PathsOf(due),
	}
}

// repeatUnsets is called after a refused command has been undone, and unsets again the due fields that the command had
// unset. Without it, a conditional write could fail for ever while the sweeper is paused: a read reports the record's
// old revision, the write unsets the fields and so raises the revision, its condition fails, and the undo restores the
// old revision.
func (t *Txn) repeatUnsets(names []*pb.Name) error {
	for _, name := range names {
		if _, err := t.newRecordOp(&pb.Operation{Collection: name.Collection, Key: name.Key}); err != nil {
			return err
		}
	}
	return t.updateUsage()
}

// checkUnset refuses a collection's new rules, indexes or schema if something would depend on a field that a rule unsets.
func checkUnset(collection string, rules []*pb.Rule, indexes []*pb.Index, schema *pb.Schema) error {
	if err := policy.CheckUnset(rules, indexes, schema.GetKey()); err != nil {
		return invalid("%s: %v", collection, err)
	}
	return nil
}
