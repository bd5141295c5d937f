package apply

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// record returns the record under a key as this entry has left it, whether it is due or not. It returns nil if
// there is none.
func (t *Txn) record(collection uint64, key []byte) (r *pb.StoredRecord, err error) {
	k := keys.Record(collection, key)
	if p, ok := t.pending[string(k)]; ok {
		r = p.record
	} else if ahead, ok := t.ahead.Take(k); ok {
		r = ahead
	} else if t.iterator != nil {
		t.reads.countRead()
		r, err = state.SeekRecord(t.iterator, k)
	} else {
		r, err = state.LoadRecord(t.db, collection, key)
	}
	t.Work += state.ContentSize(r)
	return r, err
}

// currentBody implements reply.BodyFunc.
func (t *Txn) currentBody(collection string, key []byte) ([]byte, error) {
	c := t.Catalog.ByName[collection]
	if c == nil {
		return nil, nil
	}
	r, err := t.record(c.Id, key)
	return r.GetBody(), err
}

// withIterator calls work. records is the number of records that work will read. If that is 16 or more, t.record
// reads them through one iterator until work returns. That is much quicker when the keys come in order, as those
// of a rebuild do.
func (t *Txn) withIterator(records int, work func() error) (err error) {
	if records < 16 {
		return work()
	}
	all := keys.SpaceSpan(keys.RecordSpace)
	if t.iterator, err = t.db.NewIter(&pebble.IterOptions{LowerBound: all.Start, UpperBound: all.End}); err != nil {
		return err
	}
	defer func() { t.iterator, err = nil, errors.Join(err, t.iterator.Close()) }()
	return work()
}

// setDeadline copies the deadlines in evaluation into a record that is about to be stored. evaluation must come from
// the policy in force. setDeadline also sets the record's slots: the times under which the expiry index lists it.
// Slot is for the record's removal, and is ttl.Never if the record is held. EarlySlot is for its early entry, and
// is 0 if it has none.
func (t *Txn) setDeadline(collection uint64, r *pb.StoredRecord, evaluation policy.Evaluation) {
	r.Notified = r.Notified && r.Deadline == int64(evaluation.Deadline)
	r.Deadline, r.Rule, r.Invalid, r.PolicyVersion = int64(evaluation.Deadline), evaluation.Rule, evaluation.Invalid, t.Catalog.Policies[collection].Version()
	r.LoweredIn, r.FieldDeadlines, r.EarlySlot = 0, evaluation.Fields, 0
	if r.Slot = int64(ttl.Slot(state.ScheduledDeadline(r), t.now())); r.Held {
		r.Slot = int64(ttl.Never)
	}
	if early := int64(ttl.Slot(state.EarlyTime(t.Catalog.ByID[collection], r), t.now())); early < r.Slot {
		r.EarlySlot = early
	}
}

// storeRecord replaces old, which t.record returned, with next. Either may be nil. It adds no event and takes no
// revision, so by itself it is for changes that clients do not see.
//
// Every change of a single record is made here. So this is where a protected record is kept from being removed or
// overwritten, whatever the caller has checked. The record then stays as it is, and the command is refused.
func (t *Txn) storeRecord(collection uint64, key []byte, old, next *pb.StoredRecord) {
	if old != nil && !t.allowChange(collection, key, old, next) {
		return
	}
	k := string(keys.Record(collection, key))
	if delete(t.Parents, k); t.InheritsHolds {
		t.setHeldSince(old, next)
	}
	if parent := next.GetParent().GetCreatedRevision(); parent != 0 && parent != old.GetParent().GetCreatedRevision() {
		t.noteAttached(parent, attachedChild{collection, key})
	}
	if t.Work += state.ContentSize(next); !bytes.Equal(old.GetBody(), next.GetBody()) {
		t.Work += t.Catalog.MultivaluedEntryBytes(collection, key, old)
	}
	t.noteSizeChange(collection, key, old, next)
	if p, ok := t.pending[k]; ok {
		t.undo = append(t.undo, func() { p.record = old })
		p.record = next
		return
	}
	t.pending[k] = &pendingRecord{collection: collection, key: key, stored: old, record: next}
	t.undo = append(t.undo, func() { delete(t.pending, k) })
}

// storeWithEvent stores next under a new revision, and adds its event. The caller has called setDeadline on next.
func (t *Txn) storeWithEvent(c *pb.Collection, key []byte, old, next *pb.StoredRecord, e *pb.Event) {
	if next.Revision = t.meta.Revision + 1; old == nil {
		next.CreatedRevision = next.Revision
	}
	e.Key, e.Existed, e.Deadline, e.CreatedRevision = key, old != nil, next.Deadline, next.CreatedRevision
	t.addEvent(c, e, old, next)
	t.storeRecord(c.Id, key, old, next)
}

// remove removes a record with its event, and queues the removal of its children.
func (t *Txn) remove(c *pb.Collection, key []byte, r *pb.StoredRecord, eff state.EffectiveDeadline, cause pb.Cause) {
	t.queueChildren(c.Id, r, 0, t.removeWithEvent(c, key, r, eff, cause))
}

// removeWithEvent removes a record and adds its event, but does not queue its children. It reports whether the
// record expired, or was removed with an ancestor that expired.
func (t *Txn) removeWithEvent(c *pb.Collection, key []byte, r *pb.StoredRecord, eff state.EffectiveDeadline, cause pb.Cause) (expired bool) {
	e := &pb.Event{Cause: cause, Key: key, Existed: true, Deadline: int64(eff.Deadline), CreatedRevision: r.CreatedRevision}
	switch cause {
	case pb.Cause_CAUSE_EXPIRED:
		e.Rule = eff.Rule
		t.removals = append(t.removals, t.expiryRemoval(c, r, eff))
	case pb.Cause_CAUSE_CASCADE:
		if e.Ancestor = eff.Ancestor; t.hasFormat(2) {
			// If the ancestor is still stored, it can only have caused the removal by being due.
			e.AncestorExpired, e.AncestorCreatedRevision = new(!eff.Orphan || eff.AncestorExpired), eff.AncestorCreated
		}
		t.removals = append(t.removals, Removal{Collection: c.Id, Cascade: true})
	}
	last := r
	if cause != pb.Cause_CAUSE_DELETED {
		last = t.addOverdueEvents(c, key, r, eff, cause)
	}
	t.addEvent(c, e, last, nil)
	t.storeRecord(c.Id, key, r, nil)
	return cause == pb.Cause_CAUSE_EXPIRED || e.GetAncestorExpired()
}

// sweepRecord removes a record if it can be swept by the replicated clock. Otherwise, if the record's early entry is
// due, it unsets the due fields and gives any due notice. A record that inherits a hold, and is not yet stored as
// held, is only stored as held.
func (t *Txn) sweepRecord(c *pb.Collection, key []byte, r *pb.StoredRecord) error {
	eff, err := t.Resolve(c.Id, r)
	switch {
	case err != nil:
	case eff.HoldPending:
		// Storing the hold removes the record's entry for its deadline from the expiry index. If the entry stayed, the
		// sweeper would move past it, and would not return to it when the hold was released.
		err = t.updateInheritedHold(c, key, r)
	case eff.Removable(t.now()):
		t.remove(c, key, r, eff, eff.RemovalCause(t.now()))
	case ttl.Due(state.EarlySlotOf(r), t.now()):
		err = t.sweepEarly(c, key, r)
	}
	return err
}

// walkSome visits the first keys that Pebble has in a span, and subtracts their number from maxRecords. It stops
// when that reaches 0, or after state.MaxWalkBytes of work, but visits at least one key. It returns the last key
// visited, or nil if it has reached the end of the span.
func (t *Txn) walkSome(span keys.Span, maxRecords *int, visit func(key []byte) error) (last []byte, err error) {
	workLimit, more := t.Work+state.MaxWalkBytes, false
	err = storage.Walk(t.db, span, func(key, _ []byte) error {
		if more = last != nil && (*maxRecords <= 0 || t.Work >= workLimit); more {
			return storage.ErrStop
		}
		*maxRecords--
		last = bytes.Clone(key)
		return visit(last)
	})
	if !more {
		last = nil
	}
	return last, err
}

// walkRecords visits the keys of a collection's next records after a cursor, within the bounds of walkSome. It
// returns the cursor to continue from, or nil if it has reached the last record.
func (t *Txn) walkRecords(collection uint64, cursor []byte, maxRecords int, visit func(key []byte) error) ([]byte, error) {
	span := keys.RecordSpan(collection).After(keys.Record(collection, cursor))
	last, err := t.walkSome(span, &maxRecords, func(k []byte) error { return visit(k[keys.RecordPrefixLen:]) })
	if last == nil {
		return nil, err
	}
	return last[keys.RecordPrefixLen:], err
}

// walkPending visits, in order, the keys of a collection's records that this entry has changed. walkRecords reads
// Pebble, and so misses those that the entry has created.
func (t *Txn) walkPending(collection uint64, visit func(key []byte) error) error {
	for _, k := range slices.Sorted(maps.Keys(t.pending)) {
		if p := t.pending[k]; p.collection == collection {
			if err := visit(p.key); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReadsPerReport is how many reads an entry makes between two calls of Options.OnProgress.
const ReadsPerReport = 64

// countingReader wraps the store while an entry reads it, and calls report after every ReadsPerReport reads.
type countingReader struct {
	pebble.Reader
	report func()
	reads  int
}

// countRead counts one read. It does nothing on a nil receiver.
func (p *countingReader) countRead() {
	if p == nil || p.report == nil {
		return
	}
	if p.reads++; p.reads%ReadsPerReport == 0 {
		p.report()
	}
}

func (p *countingReader) Get(key []byte) ([]byte, io.Closer, error) {
	p.countRead()
	return p.Reader.Get(key)
}

func (p *countingReader) NewIter(o *pebble.IterOptions) (*pebble.Iterator, error) {
	p.countRead()
	return p.Reader.NewIter(o)
}

func bodyHash(r *pb.StoredRecord) []byte {
	sum := sha256.Sum256(r.GetBody())
	return sum[:]
}
