package mongodb

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/update"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// maxDuplicateRetries bounds the retries of a write that the state machine refuses as a duplicate. Such a write is
// retried if the conflicting document is gone by the time that explainRefusal looks for that document.
const maxDuplicateRetries = 5

// planOne plans a statement that affects at most one document. index is the statement's position in the client's
// command.
func (r *round) planOne(s *statement, index int) error {
	if err := cmp.Or(s.parseErr, s.applyHint(r.reader, s.hint)); err != nil {
		return err
	}
	record, err := r.locate(s)
	if err != nil {
		return err
	}
	planned := len(r.operations)
	err = r.plan(s, index, record)
	if s.key != nil && len(r.operations) == planned {
		// The read may have been stale, so a statement that changes nothing still has to check that the record is
		// as it was read.
		r.add(&pb.Operation{Collection: r.collection, Key: s.key, Condition: query.Assume(record), Kind: &pb.Operation_Check{Check: &pb.Check{}}})
	}
	return err
}

// plan adds to the round the operation that applies a statement to a record, and counts the result. record is nil
// if no document matches. If plan returns an error, it has added nothing.
func (r *round) plan(s *statement, index int, record *pb.Record) error {
	r.size += len(record.GetBody())
	// The revision need not be the one that the write will get: it is only used as the counter in a BSON timestamp.
	// Adding Items gives each item of the round a different counter.
	e, err := s.effect(record, update.Moment{Millis: int64(r.reader.Now()), Revision: r.reader.Revision() + uint64(r.Items) + 1})
	if err != nil || e.key == nil {
		return err
	}
	if e.inserts() && s.key == nil {
		if record, err = lookUpIn(r.txn, r.reader, r.collection, e.key); err != nil {
			return err
		}
	}
	if stale, err := s.isStale(e.key, record); stale || err != nil {
		return err
	}
	if e.inserts() && record != nil {
		return duplicateKey(r.collection, idIndex, value.With("_id", document.Field(e.next, "_id")).Raw())
	}
	returned, err := s.returnedDocument(e)
	if err != nil {
		return err
	}
	if e.changes() && s.many && record.GetHeld() {
		// The state machine would refuse the change too, but that would cost two commands for each held record.
		return code.IllegalOperation.Errorf("%s: it is under a legal hold; to change or remove it, first: lapse release", errcode.Name(r.collection, e.key))
	}
	if until := record.GetRetainedUntil(); e.changes() && s.many && until != 0 {
		return code.IllegalOperation.Errorf("%s: its minimum retention lasts until %s; it cannot be changed or removed before then",
			errcode.Name(r.collection, e.key), time.UnixMilli(until).UTC().Format(document.TimeLayout))
	}
	if e.changes() {
		op := s.operation(r.collection, record, e)
		if err := cmp.Or(r.checkDocument(e), r.explainRefusal(op)); err != nil {
			return err
		}
		r.add(op)
	}
	r.N, r.Returned = r.N+1, returned
	if e.inserts() && s.doc == nil {
		r.Upserted = append(r.Upserted, upsert{index, document.Field(e.next, "_id")})
	} else if !e.inserts() && e.changes() {
		r.Modified++
	}
	return nil
}

// checkDocument refuses a new document that is too large or malformed, or that fails the collection's validator.
func (r *round) checkDocument(e effect) error {
	switch {
	case len(e.next) > limit.Body:
		return code.BSONObjectTooLarge.Errorf("the document comes to %d bytes, and the limit is %d", len(e.next), limit.Body)
	case e.next == nil:
		return nil
	}
	if err := document.Validate(e.next); err != nil {
		return code.InvalidBSON.Errorf("%v", err)
	}
	if r.bypassValidation {
		return nil
	}
	err := r.validator.Check(e.old, e.next)
	if err != nil && r.validator.Warns {
		r.Logger.Warn("a document fails its collection's validator", "record", errcode.Name(r.collection, e.key))
		return nil
	}
	return err
}

// explainRefusal returns the error to report for an operation that the state machine refused in an earlier attempt. It
// returns nil if there was no refusal, or if the operation was refused as a duplicate and no longer conflicts with any
// document. So an upsert that has lost a race for a unique value is tried again, and updates the winner's document, as
// in MongoDB.
func (r *round) explainRefusal(op *pb.Operation) error {
	if r.refusal == nil {
		return nil
	}
	if !errcode.Is(r.refusal, errcode.Duplicate) || r.refusals >= maxDuplicateRetries {
		return code.Translate(r.refusal)
	}
	doc := op.GetPut().GetBody()
	clashing, entry, err := r.reader.FindDuplicate(r.collection, op.Key, doc)
	if clashing == nil || err != nil {
		return err
	}
	t, err := tableOf(r.reader, r.collection)
	if err != nil {
		return err
	}
	return duplicateKey(r.collection, t.specOf(clashing), entryValues(t.specOf(clashing), entry, doc))
}

func duplicateKey(collection string, x indexSpec, values bson.Raw) error {
	// Programs parse the names of the index and the field out of this message, so it has MongoDB's form.
	var parts []string
	for name, v := range document.Fields(values) {
		parts = append(parts, fmt.Sprintf("%s: %s", name, strings.TrimSuffix(value.Abbreviate(value.With("", v).Raw())[len(`{"":`):], "}")))
	}
	return &code.Error{
		Code:    code.DuplicateKey,
		Message: fmt.Sprintf("E11000 duplicate key error collection: %s index: %s dup key: { %s }", collection, x.name, strings.Join(parts, ", ")),
		Details: value.With("keyPattern", value.Object(x.key)).Add("keyValue", value.Object(values)).Raw(),
	}
}

// entryValues returns the fields and values of doc that make up entry, which is one of the document's entries in the
// index x.
func entryValues(x indexSpec, entry []byte, doc bson.Raw) bson.Raw {
	var values value.Doc
	for _, field := range x.fields() {
		// An entry encodes null, and an empty array, as one byte.
		found, length := value.Null, 1
		// The error is ignored, since the index has already read this path of this document without one.
		_ = filter.Values(doc, strings.Split(field, "."), new(filter.Work), func(v bson.RawValue) bool {
			for _, candidate := range append(value.Elements(v), value.OrNull(v)) {
				if ordered := document.AppendOrdered(nil, x.collation.Key(candidate)); bytes.HasPrefix(entry, ordered) {
					found, length = candidate, len(ordered)
					return false
				}
			}
			return true
		})
		values.Add(field, found)
		entry = entry[min(length, len(entry)):]
	}
	return values.Raw()
}
