package apply

import (
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// Two things can fall due before a record does: fields that have deadlines (unset.go), and the notice, which is an
// event that announces the record's deadline in advance. The expiry index has an early entry for whichever is due
// first, which the sweeper proposes like any other.
//
// The removal of fields and the notice each give exactly one event. If the record is removed before the sweeper has
// reached the early entry, the event comes just before that of the removal.

// sweepEarly unsets the fields of a record that are due, and gives its notice if that is due. The caller has
// checked that the record itself cannot be removed yet (see state.EffectiveDeadline.Removable).
func (t *Txn) sweepEarly(c *pb.Collection, key []byte, r *pb.StoredRecord) error {
	r, err := t.unsetDueFields(c, key, r)
	if err != nil {
		return err
	}
	evaluation, err := t.ApplyPolicy(c.Id, r)
	if err != nil {
		return err
	}
	next := state.CopyRecord(r)
	if t.setDeadline(c.Id, next, evaluation); !ttl.Due(state.NoticeTime(c, next), t.now()) {
		return nil
	}
	next.Notified = true
	t.setDeadline(c.Id, next, evaluation)
	t.addNotice(c, key, next, evaluation)
	t.storeRecord(c.Id, key, r, next)
	return nil
}

// addNotice adds the event that announces a record's deadline. The record keeps its revision.
func (t *Txn) addNotice(c *pb.Collection, key []byte, r *pb.StoredRecord, evaluation policy.Evaluation) {
	t.addEvent(c, &pb.Event{
		Cause: pb.Cause_CAUSE_EXPIRING, Key: key, Existed: true, Deadline: int64(evaluation.Deadline), Rule: evaluation.Rule, CreatedRevision: r.CreatedRevision,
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
		t.addNotice(c, key, r, eff.Evaluation)
	}
	return r
}
