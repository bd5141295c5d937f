package fsm

import (
	"bytes"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// record returns what is stored under a key, due or not, or nil.
func (t *txn) record(collection uint64, key []byte) (r *pb.Record, err error) {
	k := keys.Record(collection, key)
	if c, ok := t.pending[string(k)]; ok {
		r = c.record
	} else {
		began := time.Now()
		if t.iterator != nil {
			t.reads.countRead()
			r, err = state.SeekRecord(t.iterator, k)
		} else {
			r, err = state.LoadRecord(t.db, collection, key)
		}
		t.noteRead(time.Since(began))
	}
	t.Work += len(r.GetBody())
	return r, err
}

// currentBody implements reply.BodyFunc.
func (t *txn) currentBody(collection string, key []byte) ([]byte, error) {
	c := t.Catalog.ByName[collection]
	if c == nil {
		return nil, nil
	}
	r, err := t.record(c.Id, key)
	return r.GetBody(), err
}

// withIterator has work read its records through one iterator, if they are many.
// That is much quicker where they come in order, as those of one deadline do.
func (t *txn) withIterator(records int, work func() error) (err error) {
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

// setDeadline gives a record that is about to be stored what the policy in force has found.
func (t *txn) setDeadline(collection uint64, r *pb.Record, f policy.Finding) {
	r.Deadline, r.Rule, r.Invalid, r.PolicyVersion = int64(f.Deadline), f.Rule, f.Invalid, t.Catalog.Policies[collection].Version()
	r.LoweredIn = 0
	if r.Slot = int64(ttl.Slot(f.Deadline, t.now())); r.Held {
		r.Slot = int64(ttl.Never)
	}
}

// storeRecord replaces old, which record returned, with next. Either may be nil. It
// is for a change that clients do not see as one.
func (t *txn) storeRecord(collection uint64, key []byte, old, next *pb.Record) {
	k := string(keys.Record(collection, key))
	delete(t.Parents, k)
	if parent := next.GetParent().GetCreatedRevision(); parent != 0 && parent != old.GetParent().GetCreatedRevision() {
		t.noteAttached(parent, attachedChild{collection, key})
	}
	if t.Work += len(next.GetBody()); !bytes.Equal(old.GetBody(), next.GetBody()) {
		t.Work += t.Catalog.MultivaluedEntryBytes(collection, key, old)
	}
	t.noteSizeChange(collection, key, old, next)
	if c, ok := t.pending[k]; ok {
		t.undo = append(t.undo, func() { c.record = old })
		c.record = next
		return
	}
	t.pending[k] = &pendingRecord{collection: collection, key: key, stored: old, record: next}
	t.undo = append(t.undo, func() { delete(t.pending, k) })
}

// storeWithEvent stores next, which is indexed, under a new revision and with its event.
func (t *txn) storeWithEvent(c *pb.Collection, key []byte, old, next *pb.Record, e *pb.Event) {
	if next.Revision = t.meta.Revision + 1; old == nil {
		next.CreatedRevision = next.Revision
	}
	e.Key, e.Existed, e.Deadline, e.CreatedRevision = key, old != nil, next.Deadline, next.CreatedRevision
	t.addEvent(c, e, old, next)
	t.storeRecord(c.Id, key, old, next)
}

// remove ends a record's life, and with that the lives of its children.
func (t *txn) remove(c *pb.Collection, key []byte, r *pb.Record, eff state.EffectiveDeadline, cause pb.Cause) {
	t.queueChildren(c.Id, r, 0, t.removeWithEvent(c, key, r, eff, cause))
}

// removeWithEvent removes a record with its event, and reports whether it expired or went with an ancestor that did.
func (t *txn) removeWithEvent(c *pb.Collection, key []byte, r *pb.Record, eff state.EffectiveDeadline, cause pb.Cause) (expired bool) {
	e := &pb.Event{Cause: cause, Key: key, Existed: true, Deadline: int64(eff.Deadline), CreatedRevision: r.CreatedRevision}
	switch cause {
	case pb.Cause_CAUSE_EXPIRED:
		e.Rule = eff.Rule
		t.removals = append(t.removals, t.expiryRemoval(c, r, eff))
	case pb.Cause_CAUSE_CASCADE:
		if e.Ancestor = eff.Ancestor; t.hasFormat(2) {
			// An ancestor that is still stored takes a record with it only by being due.
			e.AncestorExpired = new(!eff.Orphan || eff.AncestorExpired)
		}
		t.removals = append(t.removals, Removal{Collection: c.Id, Cascade: true})
	}
	t.addEvent(c, e, r, nil)
	t.storeRecord(c.Id, key, r, nil)
	return cause == pb.Cause_CAUSE_EXPIRED || e.GetAncestorExpired()
}

func (t *txn) removeIfDue(c *pb.Collection, key []byte, r *pb.Record) error {
	eff, err := t.Resolve(c.Id, r)
	if err == nil && eff.Removable(t.now()) {
		t.remove(c, key, r, eff, eff.RemovalCause(t.now()))
	}
	return err
}

// walkSome visits the first keys of a span as Pebble has them, at least one, and
// takes them off most. It returns the last one visited, or nil at the span's end.
func (t *txn) walkSome(span keys.Span, maxRecords *int, visit func(key []byte) error) (last []byte, err error) {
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
