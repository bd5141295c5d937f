package fsm

import (
	"bytes"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// stepBytes bounds the bodies that one step through many records handles.
const stepBytes = 2 << 20

func recordSize(key []byte, r *pb.Record) int { return len(key) + len(r.Body) }

// shallowCopy returns a stored record to change. It shares the body.
func shallowCopy(r *pb.Record) *pb.Record {
	return &pb.Record{
		Revision: r.Revision, CreatedRevision: r.CreatedRevision, CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt,
		OwnDeadline: r.OwnDeadline, Deadline: r.Deadline, Slot: r.Slot, PolicyVersion: r.PolicyVersion, Rule: r.Rule,
		Invalid: r.Invalid, Held: r.Held, Parent: r.Parent, Height: r.Height, Document: r.Document, Body: r.Body,
		OwnDeadlineIsTtl: r.OwnDeadlineIsTtl, HoldInherited: r.HoldInherited, LoweredIn: r.LoweredIn,
	}
}

// record returns what is stored under a key, due or not, or nil.
func (t *txn) record(collection uint64, key []byte) (r *pb.Record, err error) {
	k := recordKey(collection, key)
	if c, ok := t.cells[string(k)]; ok {
		r = c.record
	} else {
		began := time.Now()
		if t.cursor != nil {
			t.progress.step()
			r, err = seekRecord(t.cursor, k)
		} else {
			r, err = loadRecord(t.db, collection, key)
		}
		t.noteRead(time.Since(began))
	}
	t.work += len(r.GetBody())
	return r, err
}

// withCursor has work read its records through one iterator, if they are many.
// That is much quicker where they come in order, as those of one deadline do.
func (t *txn) withCursor(records int, work func() error) (err error) {
	if records < 16 {
		return work()
	}
	all := space(recordSpace)
	if t.cursor, err = t.db.NewIter(&pebble.IterOptions{LowerBound: all.start, UpperBound: all.end}); err != nil {
		return err
	}
	defer func() { t.cursor, err = nil, errors.Join(err, t.cursor.Close()) }()
	return work()
}

// index gives a record that is about to be stored what the policy in force has found.
func (t *txn) index(collection uint64, r *pb.Record, f policy.Finding) {
	r.Deadline, r.Rule, r.Invalid, r.PolicyVersion = int64(f.Deadline), f.Rule, f.Invalid, t.catalog.policies[collection].Version()
	r.LoweredIn = 0
	if r.Slot = int64(ttl.Slot(f.Deadline, t.now())); r.Held {
		r.Slot = int64(ttl.Never)
	}
}

// store replaces old, which record returned, with next. Either may be nil. It
// is for a change that clients do not see as one.
func (t *txn) store(collection uint64, key []byte, old, next *pb.Record) {
	k := string(recordKey(collection, key))
	delete(t.ancestors, k)
	if parent := next.GetParent().GetCreatedRevision(); parent != 0 && parent != old.GetParent().GetCreatedRevision() {
		t.noteAttached(parent, attachedChild{collection, key})
	}
	if t.work += len(next.GetBody()); !bytes.Equal(old.GetBody(), next.GetBody()) {
		t.work += t.catalog.fanOut(collection, key, old)
	}
	t.noteResize(collection, key, old, next)
	if c, ok := t.cells[k]; ok {
		t.undo = append(t.undo, func() { c.record = old })
		c.record = next
		return
	}
	t.cells[k] = &cell{collection: collection, key: key, stored: old, record: next}
	t.undo = append(t.undo, func() { delete(t.cells, k) })
}

// change stores next, which is indexed, under a new revision and with its event.
func (t *txn) change(c *pb.Collection, key []byte, old, next *pb.Record, e *pb.Event) {
	if next.Revision = t.meta.Revision + 1; old == nil {
		next.CreatedRevision = next.Revision
	}
	e.Key, e.Existed, e.Deadline, e.CreatedRevision = key, old != nil, next.Deadline, next.CreatedRevision
	t.announce(c, e, old, next)
	t.store(c.Id, key, old, next)
}

// remove ends a record's life, and with that the lives of its children.
func (t *txn) remove(c *pb.Collection, key []byte, r *pb.Record, f fate, cause pb.Cause) {
	t.depart(c.Id, r, 0, t.end(c, key, r, f, cause))
}

// end removes a record with its event, and reports whether it expired or went with an ancestor that did.
func (t *txn) end(c *pb.Collection, key []byte, r *pb.Record, f fate, cause pb.Cause) (expired bool) {
	e := &pb.Event{Cause: cause, Key: key, Existed: true, Deadline: int64(f.Deadline), CreatedRevision: r.CreatedRevision}
	switch cause {
	case pb.Cause_CAUSE_EXPIRED:
		e.Rule = f.Rule
		t.removals = append(t.removals, t.expiry(c, r, f))
	case pb.Cause_CAUSE_CASCADE:
		if e.Ancestor = f.ancestor; t.hasFormat(2) {
			// An ancestor that is still stored takes a record with it only by being due.
			e.AncestorExpired = new(!f.orphan || f.ancestorExpired)
		}
		t.removals = append(t.removals, Removal{Collection: c.Id, Cascade: true})
	}
	t.announce(c, e, r, nil)
	t.store(c.Id, key, r, nil)
	return cause == pb.Cause_CAUSE_EXPIRED || e.GetAncestorExpired()
}

func (t *txn) removeIfLapsed(c *pb.Collection, key []byte, r *pb.Record) error {
	f, err := t.fate(c.Id, r)
	if err == nil && f.lapsed(t.now()) {
		t.remove(c, key, r, f, f.cause(t.now()))
	}
	return err
}

// step visits the first keys of a span as Pebble has them, at least one, and
// takes them off most. It returns the last one visited, or nil at the span's end.
func (t *txn) step(keys span, most *int, visit func(key []byte) error) (last []byte, err error) {
	enough, more := t.work+stepBytes, false
	err = walk(t.db, keys, func(key, _ []byte) error {
		if more = last != nil && (*most <= 0 || t.work >= enough); more {
			return errEnough
		}
		*most--
		last = bytes.Clone(key)
		return visit(last)
	})
	if !more {
		last = nil
	}
	return last, err
}
