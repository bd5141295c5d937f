package client

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Record is a record as it was read, or as a write left it.
type Record struct {
	// Key may hold any bytes.
	Key string
	// Revision is that of the last change; from Take and Delete, of the removal.
	// It is 0 if there is no record and the operation allows that.
	Revision uint64
	// CreatedRevision is the revision at which the record was created. It is higher each time that a key is
	// created again, so it serves as a lock's fencing token.
	CreatedRevision      uint64
	CreatedAt, UpdatedAt time.Time
	// ExpiresAt is the earliest of its own deadline, its rules' and its
	// parent's. It is zero if there is none, or while the record is Held.
	ExpiresAt time.Time
	// OwnExpiresAt is the deadline that it was given at write; zero if there is none.
	OwnExpiresAt time.Time
	// Rule or Ancestor names the source of ExpiresAt. Both are zero if that is the record's own deadline.
	Rule     string
	Ancestor RecordName
	// Parent is zero if it has none.
	Parent RecordName
	// HoldInherited is set if it is Held only because its parent is.
	Held, HoldInherited bool
	// RetainedUntil is when its minimum retention ends; zero if none is running. ExpiresAt is no earlier.
	RetainedUntil time.Time
	// Problem is set if a rule cannot understand the record.
	Problem string
	// Expired is set by a scan with [IncludeExpired], if the record is due.
	Expired bool
	// AsOf is the cluster's time when the record was read or written.
	AsOf time.Time
	// Cursor is set by a scan. Given to [After], it continues after this record.
	Cursor string

	value *lapsev1.Value
	// holds is a pointer so that records can be compared with ==. It is nil if there are none.
	holds *[]*lapsev1.LegalHold
	// fields and ownFields are pointers for the same reason.
	fields    *[]*lapsev1.FieldDeadline
	ownFields *map[string]*timestamppb.Timestamp
}

// RecordName names a record in any collection.
type RecordName struct{ Collection, Key string }

func newRecordName(name *lapsev1.RecordName) RecordName {
	return RecordName{name.GetCollection(), string(name.GetKey())}
}

func newRecord(header *lapsev1.Header, r *lapsev1.Record) Record {
	var holds *[]*lapsev1.LegalHold
	if len(r.GetHolds()) > 0 {
		holds = &r.Holds
	}
	var fields *[]*lapsev1.FieldDeadline
	if len(r.GetFieldDeadlines()) > 0 {
		fields = &r.FieldDeadlines
	}
	var ownFields *map[string]*timestamppb.Timestamp
	if len(r.GetOwnFieldDeadlines()) > 0 {
		ownFields = &r.OwnFieldDeadlines
	}
	return Record{
		Key: string(r.GetKey()), Revision: r.GetRevision(), CreatedRevision: r.GetCreatedRevision(),
		CreatedAt: toTime(r.GetCreatedAt()), UpdatedAt: toTime(r.GetUpdatedAt()), ExpiresAt: toTime(r.GetExpiresAt()),
		OwnExpiresAt: toTime(r.GetOwnExpiresAt()), Cursor: r.GetCursor(), AsOf: toTime(header.GetNow()), value: r.GetValue(),
		Rule: r.GetRule(), Ancestor: newRecordName(r.GetAncestor()), Parent: newRecordName(r.GetParent()),
		Held: r.GetHeld(), HoldInherited: r.GetHoldInherited(), Problem: r.GetProblem(), Expired: r.GetExpired(),
		RetainedUntil: toTime(r.GetRetainedUntil()), holds: holds, fields: fields, ownFields: ownFields,
	}
}

func toTime(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// TTL returns the time left as of AsOf, and false if there is no deadline. It
// is 0 if a write gave the record a deadline that had passed.
func (r Record) TTL() (time.Duration, bool) {
	return max(r.ExpiresAt.Sub(r.AsOf), 0), !r.ExpiresAt.IsZero()
}

// FieldDeadline says when some fields of a record will be unset.
type FieldDeadline struct {
	// Fields are dotted paths.
	Fields    []string
	ExpiresAt time.Time
	// Rule is empty if the deadline is the fields' own.
	Rule string
}

// FieldDeadlines returns when the record's fields will be unset, earliest first. It is empty in the answer to a
// write, and while the record is held.
func (r Record) FieldDeadlines() (all []FieldDeadline) {
	if r.fields != nil {
		for _, f := range *r.fields {
			all = append(all, FieldDeadline{f.Fields, toTime(f.ExpiresAt), f.Rule})
		}
	}
	return all
}

// OwnFieldDeadlines returns the deadlines that writes have given to fields at the top level of the document, by name,
// as [Row] takes them. It is nil in the answer to a write. A deadline may be in the past while the record is held or
// retained.
func (r Record) OwnFieldDeadlines() map[string]time.Time {
	if r.ownFields == nil {
		return nil
	}
	all := make(map[string]time.Time, len(*r.ownFields))
	for name, deadline := range *r.ownFields {
		all[name] = toTime(deadline)
	}
	return all
}

// HasBody reports whether the answer came with the body. The answers to Put, Add, Touch and Delete do not.
func (r Record) HasBody() bool { return r.value != nil }

// IsDocument reports whether the answer came with a body that is a document.
func (r Record) IsDocument() bool { return r.body().IsDocument() }

// Bytes returns an opaque body as it is, and a document as JSON with typed forms.
func (r Record) Bytes() []byte { return r.body().Bytes() }

// Decode stores the body in the value that into points to, as [Body.Decode] does.
func (r Record) Decode(into any) error { return r.body().Decode(into) }

func (r Record) body() Body { return Body{r.Key, r.value} }
