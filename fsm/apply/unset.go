package apply

import (
	"cmp"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// Two things can fall due before a record does: fields that have deadlines, and the notice of the record's deadline. The
// expiry index has an early entry for whichever is due first, which the sweeper proposes like any other. These must
// hold:
//
//   - Each has exactly one event. If the record is removed before the sweeper has reached the early entry, the event
//     comes just before that of the removal.
//   - No command sees a field that is due. It first unsets the field, as the sweeper would. So a record takes a new
//     revision before any write, and a condition on the revision that had the field fails.
//   - A record is never stored with a field that was already due when it was written, unless it is held, or is itself
//     due with its last field.

// sweepEarly unsets the fields of a record that are due, and gives its notice if that is due. The record is not Removable.
func (t *Txn) sweepEarly(c *pb.Collection, key []byte, r *pb.StoredRecord) error {
	r, err := t.unsetDueFields(c, key, r)
	if err != nil {
		return err
	}
	finding, err := t.ApplyPolicy(c.Id, r)
	if err != nil {
		return err
	}
	next := state.CopyRecord(r)
	if t.setDeadline(c.Id, next, finding); !ttl.Due(state.NoticeTime(c, next), t.now()) {
		return nil
	}
	next.Notified = true
	t.setDeadline(c.Id, next, finding)
	t.addNotice(c, key, next, finding)
	t.storeRecord(c.Id, key, r, next)
	return nil
}

// addNotice adds the event that announces a record's deadline. The record keeps its revision.
func (t *Txn) addNotice(c *pb.Collection, key []byte, r *pb.StoredRecord, finding policy.Finding) {
	t.addEvent(c, &pb.Event{
		Cause: pb.Cause_CAUSE_EXPIRING, Key: key, Existed: true, Deadline: int64(finding.Deadline), Rule: finding.Rule, CreatedRevision: r.CreatedRevision,
	}, r, nil)
}

// rescheduleNotices lists a collection's records in the expiry index again, after its notice has changed.
func (t *Txn) rescheduleNotices(c *pb.Collection) error {
	if stored, err := t.mayHaveRecords(c); err != nil || !stored {
		return err
	}
	next, _ := t.withNewVersion(c)
	return t.installPolicy(next)
}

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
	if finding := t.removeFields(c.Id, next, due); !ttl.Due(eff.DueAt, t.now()) && !r.Held {
		t.applyFilterHolds(c.Id, next, finding)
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
func (t *Txn) removeFields(collection uint64, r *pb.StoredRecord, fields []*pb.FieldDeadline) policy.Finding {
	policy.RemoveFields(r, fields)
	finding := t.Catalog.Policies[collection].Evaluate(r)
	t.Work += int(finding.Work)
	t.setDeadline(collection, r, finding)
	return finding
}

// unsetEvent returns the event for the removal of fields, which are in order of deadline.
func unsetEvent(key []byte, r *pb.StoredRecord, due []*pb.FieldDeadline) *pb.Event {
	return &pb.Event{
		Cause: pb.Cause_CAUSE_UNSET, Key: key, Existed: true, CreatedRevision: r.CreatedRevision, Amends: true,
		Deadline: due[0].Deadline, Rule: due[0].Rule, Fields: policy.PathsOf(due),
	}
}

// addOverdueEvents is called before the event of a record's expiry or cascade. It adds the events that the sweeper
// would have added before, had it been on time, and returns the record as it would then be.
func (t *Txn) addOverdueEvents(c *pb.Collection, key []byte, r *pb.StoredRecord, eff state.EffectiveDeadline, cause pb.Cause) *pb.StoredRecord {
	// Only fields that fell due before the record's own deadline get an event. The others go with the record.
	if due := eff.DueFields(min(t.now(), eff.Deadline-1)); len(due) > 0 {
		next := state.CopyRecord(r)
		policy.RemoveFields(next, due)
		t.addEvent(c, unsetEvent(key, r, due), r, next)
		r = next
	}
	if cause == pb.Cause_CAUSE_EXPIRED && c.Notice > 0 && (!r.Notified || r.Deadline != int64(eff.Deadline)) {
		t.addNotice(c, key, r, eff.Finding)
	}
	return r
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

// ownFieldDeadlines returns the own field deadlines of next, which has the body that the operation stores. A put
// replaces those of the live record, unless it amends that record. Any other write keeps them for the fields that remain.
func (o *recordOp) ownFieldDeadlines(next *pb.StoredRecord) []*pb.OwnFieldDeadline {
	put := cmp.Or(o.op.GetPut(), o.op.GetAdd())
	if put != nil && !put.Amends {
		return policy.OwnFieldsIn(next, put.FieldDeadlines)
	}
	return policy.OwnFieldsIn(next, slices.Concat(o.live.GetOwnFieldDeadlines(), put.GetFieldDeadlines()))
}

// checkOwnFields refuses a record whose body is being written, if its own field deadlines are not allowed.
func (o *recordOp) checkOwnFields(next *pb.StoredRecord, finding policy.Finding) error {
	if len(next.OwnFieldDeadlines) == 0 {
		return nil
	}
	if err := policy.CheckOwnFields(next, finding, state.PolicyOf(o.collection).GetRules(), o.collection.Schema.GetKey()); err != nil {
		return o.refuse(errcode.Invalid, "%v", err)
	}
	for _, fields := range finding.Fields {
		if err := o.checkNotDueOnlyByClusterClock(ttl.Time(fields.Deadline)); err != nil && !next.Held {
			return err
		}
	}
	return nil
}

// countOwnFieldRecords returns how many stored records of a collection, which may be nil, have own field deadlines.
func (t *Txn) countOwnFieldRecords(c *pb.Collection) (uint64, error) {
	if c == nil || !t.hasFormat(2) {
		return 0, nil
	}
	stats, err := t.currentStats(c)
	return stats.GetWithOwnFieldDeadlines(), err
}

// checkRuleWithOwnFields refuses a new rule that may conflict with the own field deadlines of a collection's records.
func (t *Txn) checkRuleWithOwnFields(c *pb.Collection, set *pb.Rule) error {
	records, err := t.countOwnFieldRecords(c)
	if err != nil {
		return err
	}
	if err := policy.CheckRuleWithOwnFields(state.PolicyOf(c).GetRules(), set, records); err != nil {
		return invalid("%s: %v", c.Name, err)
	}
	return nil
}

// checkTableWithOwnFields refuses to make a collection a DynamoDB table while a field that would be in its key may have
// a deadline of its own.
func (t *Txn) checkTableWithOwnFields(c *pb.Collection, schema *pb.Schema) error {
	if len(schema.GetKey()) == 0 || len(c.GetSchema().GetKey()) > 0 {
		return nil
	}
	records, err := t.countOwnFieldRecords(c)
	if records > 0 {
		return invalid("%s cannot become a table while its records have fields with deadlines of their own", c.Name)
	}
	return err
}
