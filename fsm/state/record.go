package state

import (
	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// LoadRecord returns a stored record, due or not, or nil if there is none.
func LoadRecord(r pebble.Reader, collection uint64, key []byte) (*pb.StoredRecord, error) {
	record := &pb.StoredRecord{}
	if found, err := storage.Load(r, keys.Record(collection, key), record); !found || err != nil {
		return nil, err
	}
	return record, nil
}

// SeekRecord returns the stored record under a Pebble key, or nil, by moving an iterator there.
func SeekRecord(it *pebble.Iterator, key []byte) (*pb.StoredRecord, error) {
	if !it.SeekPrefixGE(key) {
		return nil, it.Error()
	}
	value, err := it.ValueAndErr()
	if err != nil {
		return nil, err
	}
	record := &pb.StoredRecord{}
	return record, proto.Unmarshal(value, record)
}

// CopyRecord returns a copy of a stored record for the caller to change. The copy shares the body, the parent, the holds and the fields' deadlines,
// which must be replaced and not modified.
func CopyRecord(r *pb.StoredRecord) *pb.StoredRecord {
	return &pb.StoredRecord{
		Revision: r.Revision, CreatedRevision: r.CreatedRevision, CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt,
		OwnDeadline: r.OwnDeadline, Deadline: r.Deadline, Slot: r.Slot, PolicyVersion: r.PolicyVersion, Rule: r.Rule,
		Invalid: r.Invalid, Held: r.Held, Parent: r.Parent, Height: r.Height, Document: r.Document, Body: r.Body,
		FieldDeadlines: r.FieldDeadlines, EarlySlot: r.EarlySlot, Notified: r.Notified, Jitter: r.Jitter,
		OwnFieldDeadlines: r.OwnFieldDeadlines,
		Ttl:               r.Ttl, HoldInherited: r.HoldInherited, LoweredIn: r.LoweredIn,
		RetainedUntil: r.RetainedUntil, KeyHolds: r.KeyHolds, FilterHolds: r.FilterHolds, HeldSince: r.HeldSince,
	}
}

// Describe returns what a client is told of a stored record at now, without its body. Its Deadline is the effective
// one. The time of a parent's removal is not stored, so a due orphan gets now as its Deadline, or its own deadline if
// that has passed.
func (rs *Resolver) Describe(collection uint64, key []byte, r *pb.StoredRecord, eff EffectiveDeadline, now ttl.Time) *pb.Record {
	described := &pb.Record{
		Key: key, Revision: r.Revision, CreatedRevision: r.CreatedRevision, CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt,
		Deadline: int64(eff.DueAt), OwnDeadline: r.OwnDeadline, Ancestor: eff.Ancestor, ParentName: rs.ParentName(r.Parent),
		Held: eff.Held, HoldInherited: OnlyInheritsHold(r, eff.Protection), Holds: rs.Holds(collection, r, eff.Protection),
	}
	if described.HoldInherited {
		described.Holds = rs.InheritedHolds(r)
	}
	if eff.RetainedUntil > now {
		described.RetainedUntil = int64(eff.RetainedUntil)
	}
	if eff.Invalid {
		again := rs.Catalog.Policies[collection].Evaluate(r)
		described.Problem, rs.Work = again.Problem, rs.Work+int(again.Work)
	}
	switch {
	case eff.Orphan && ttl.Due(eff.Deadline, now):
		described.Deadline, described.Ancestor, described.Rule = int64(eff.Deadline), nil, eff.Rule
	case eff.Orphan && ttl.Due(eff.DueAt, now):
		described.Deadline = int64(now)
	case eff.Ancestor == nil && !eff.Held && !eff.Orphan:
		described.Rule = eff.Rule
	}
	return described
}

// RecordOverhead is about what a record takes on disk beyond its key and body.
const RecordOverhead = 64

// MaxWalkBytes bounds the bodies that one command handles in a walk of records, such as a part of a rebuild, of a
// rescue or of a cascade.
const MaxWalkBytes = 2 << 20

// RecordSize returns the size of a record's key and contents.
func RecordSize(key []byte, r *pb.StoredRecord) int { return len(key) + ContentSize(r) }

// ContentSize returns the size of a record's body and of its own field deadlines. It is 0 for a nil record.
func ContentSize(r *pb.StoredRecord) int {
	return len(r.GetBody()) + policy.OwnFieldBytes(r.GetOwnFieldDeadlines())
}

// MatchFilter reports whether a record matches a filter, and adds to work. A record that is not a document matches
// none.
func MatchFilter(f *filter.Filter, r *pb.StoredRecord, work *filter.Work) (bool, error) {
	if !r.Document {
		return false, nil
	}
	return f.Match(r.Body, work)
}

// MatchRecord reports whether a record matches a filter, and how much work that took. Every record matches a nil
// filter. collection and key name the record in an error.
func MatchRecord(f *filter.Filter, collection string, key []byte, r *pb.StoredRecord) (matched bool, work filter.Work, err error) {
	if f == nil {
		return true, 0, nil
	}
	if matched, err = MatchFilter(f, r, &work); err != nil {
		err = invalid("%s: %v", errcode.Name(collection, key), err)
	}
	return matched, work, err
}

// RecordNotFound returns the error for a record that is absent or due.
func RecordNotFound(collection string, key []byte) error {
	return errcode.New(errcode.NotFound, "%s: no such record; it may have expired", errcode.Name(collection, key))
}
