package txn

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/ttl"
)

// maxFeedPages bounds the search of a feed for the removal of one record.
const maxFeedPages = 8

// readers has a reader of the transaction's snapshot (past) and a reader of the current state (present). They are
// set only during Transaction.Read.
type readers struct{ past, present *query.Reader }

// name is a record's collection and key.
type name struct{ collection, key string }

// readSet is the records with deadlines that a transaction has read.
type readSet struct {
	records map[name]readRecord
	// overflow is the earliest deadline among the records that did not fit in the map, or 0 if all did.
	overflow ttl.Time
}

// readRecord is a record of a readSet. created is its created revision.
type readRecord struct {
	deadline ttl.Time
	created  uint64
}

func (s *readSet) noteOverflow(deadline ttl.Time) {
	if s.overflow == 0 || deadline < s.overflow {
		s.overflow = deadline
	}
}

func conflict(format string, args ...any) error {
	return code.WriteConflict.Errorf(format+"; run the transaction again", args...)
}

// Read calls the function read with a reader of the transaction's snapshot, after checking that the caller may
// read the collection. It may call read several times. The snapshot may hold records that have expired since it
// was taken, so read must get its records through Get, or filter them with KeepVisible. Get, KeepVisible,
// OwnRecords, Add and Try may be called only from within read.
func (t *Transaction) Read(ctx context.Context, collection string, read func(*query.Reader) error) error {
	defer func() { t.readers = readers{} }()
	return t.snapshot.Read(ctx, access.Read(collection), func(past, present *query.Reader) error {
		if was := past.Settings(collection); was != nil && was.Id != present.Settings(collection).GetId() {
			return conflict("%s has been dropped or renamed since the transaction began", collection)
		}
		t.readers = readers{past, present}
		return read(past)
	})
}

// Get returns the record that the transaction sees under a key, or nil.
func (t *Transaction) Get(collection string, key []byte) (*pb.Record, error) {
	record, written := t.writes.latest[name{collection, string(key)}]
	visible := t.showsOwn
	if !written {
		var err error
		if record, err = records.LookUp(t.past, collection, key); err != nil {
			return nil, err
		}
		visible = t.showsStored
	}
	if shown, err := visible(collection, record); !shown || err != nil {
		return nil, err
	}
	return record, nil
}

// KeepVisible removes from a page of the snapshot the records that have expired, or that the given writes (over)
// have replaced or deleted.
func (t *Transaction) KeepVisible(collection string, page *query.Page, over *Writes) error {
	kept := 0
	for i, record := range page.Records {
		if _, written := over.latest[name{collection, string(record.Key)}]; written {
			continue
		}
		if shown, err := t.showsStored(collection, record); err != nil {
			return err
		} else if shown {
			page.Records[kept], page.Cursors[kept], kept = record, page.Cursors[i], kept+1
		}
	}
	page.Records, page.Cursors = page.Records[:kept], page.Cursors[:kept]
	return nil
}

// OwnRecords returns the live records that the given writes have left in a collection, in no order.
func (t *Transaction) OwnRecords(collection string, of *Writes) (own []*pb.Record, _ error) {
	for n, record := range of.latest {
		if n.collection != collection {
			continue
		}
		if shown, err := t.showsOwn(collection, record); err != nil {
			return nil, err
		} else if shown {
			own = append(own, record)
		}
	}
	return own, nil
}

// showsOwn reports whether a record that the transaction has written, which may be nil, is live. It returns a
// conflict if the stored record that it was computed from has changed, since that may have expired by a new deadline.
func (t *Transaction) showsOwn(collection string, record *pb.Record) (bool, error) {
	if record == nil || ttl.Due(ttl.Time(record.Deadline), t.present.Now()) {
		return false, nil
	}
	if record.Revision != 0 && t.past != t.present {
		now, err := records.LookUp(t.present, collection, record.Key)
		if err == nil && now.GetRevision() != record.Revision {
			err = conflict("%s has changed since the transaction began", errcode.Name(collection, record.Key))
		}
		if err = cmp.Or(err, t.checkFieldRules(collection)); err != nil {
			return false, err
		}
	}
	return true, t.checkFields(collection, record)
}

// checkFieldRules returns a conflict if a rule that unsets fields may have been set since the snapshot.
func (t *Transaction) checkFieldRules(collection string) error {
	before, after := state.PolicyOf(t.past.Settings(collection)), state.PolicyOf(t.present.Settings(collection))
	if before.GetVersion() != after.GetVersion() && slices.ContainsFunc(after.GetRules(), policy.RemovesFields) {
		return conflict("the rules for the fields of %s have changed since the transaction began", collection)
	}
	return nil
}

// checkNoFieldLost returns a conflict if a record of the snapshot has a field that can expire, and its present version,
// which may be nil, lacks that field. A write since the snapshot may have given the field a deadline that has passed.
func (t *Transaction) checkNoFieldLost(collection string, was, now *pb.Record) error {
	paths := policy.PathsOf(was.FieldDeadlines)
	for _, rule := range state.PolicyOf(t.present.Settings(collection)).GetRules() {
		paths = append(paths, rule.Unset...)
	}
	has := func(r *pb.Record, path string) bool { return r.GetDocument() && document.Has(r.Body, path) }
	if slices.ContainsFunc(paths, func(path string) bool { return has(was, path) && !has(now, path) }) {
		return conflict("a field of %s may have expired since the transaction began", errcode.Name(collection, was.Key))
	}
	return nil
}

func (t *Transaction) checkFields(collection string, record *pb.Record) error {
	if slices.ContainsFunc(record.FieldDeadlines, func(f *pb.FieldDeadline) bool { return ttl.Due(ttl.Time(f.Deadline), t.present.Now()) }) {
		return conflict("a field of %s has expired since the transaction began", errcode.Name(collection, record.Key))
	}
	return nil
}

// showsStored reports whether a record of the snapshot, which may be nil, is visible: it has not expired since the
// snapshot was taken. If the record still exists, it is added to the read set.
func (t *Transaction) showsStored(collection string, record *pb.Record) (bool, error) {
	if record == nil {
		return false, nil
	}
	now := record
	if t.past != t.present {
		var err error
		if now, err = records.LookUp(t.present, collection, record.Key); err != nil {
			return false, err
		}
		if err := t.checkFieldRules(collection); err != nil {
			return false, err
		}
	}
	if now.GetCreatedRevision() != record.CreatedRevision {
		if ttl.Due(ttl.Time(record.Deadline), t.present.Now()) {
			return false, nil
		}
		if err := t.checkWasDeleted(collection, record); err != nil {
			return false, err
		}
	} else if err := t.noteRead(collection, now); err != nil {
		return false, err
	}
	if now.GetRevision() != record.Revision {
		if err := t.checkNoFieldLost(collection, record, now); err != nil {
			return false, err
		}
	}
	return true, t.checkFields(collection, record)
}

// checkWasDeleted is for a record of the snapshot that no longer exists. It returns a conflict unless the feed
// shows that a client deleted the record. Otherwise the record may have been erased, or have expired by a deadline
// that it was given after the snapshot, and must not be shown.
func (t *Transaction) checkWasDeleted(collection string, record *pb.Record) error {
	q := query.FeedQuery{Collection: collection, Prefix: record.Key, Causes: []pb.Cause{pb.Cause_CAUSE_DELETED}, Bodies: query.NoBodies}
	for after, pages := t.past.Revision(), 0; after < t.present.Revision() && pages < maxFeedPages; pages++ {
		page, err := t.present.Events(q, after)
		if err != nil {
			break // The feed is off, or has been trimmed.
		}
		if after = page.Position; slices.ContainsFunc(page.Events, func(e query.Event) bool {
			return bytes.Equal(e.Key, record.Key) && e.CreatedRevision == record.CreatedRevision
		}) {
			return nil
		}
	}
	return conflict("%s has been removed since the transaction began", errcode.Name(collection, record.Key))
}

func (t *Transaction) noteRead(collection string, record *pb.Record) error {
	n, deadline := name{collection, string(record.Key)}, ttl.Time(record.Deadline)
	if _, known := t.reads.records[n]; known || deadline == ttl.Never {
		return nil
	}
	if len(t.reads.records) == limit.BatchOperations {
		t.reads.noteOverflow(deadline)
		return nil
	}
	if t.reads.records == nil {
		t.reads.records = map[name]readRecord{}
	}
	t.reads.records[n] = readRecord{deadline, record.CreatedRevision}
	return t.memory.Take(len(n.key) + recordOverhead)
}
