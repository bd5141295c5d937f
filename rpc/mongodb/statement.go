package mongodb

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/rpc/mongodb/update"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// statement is one part of a write: it inserts doc, or updates or deletes what it selects.
type statement struct {
	// parseErr is set if the statement could not be parsed.
	parseErr error
	// key is set if the statement can affect only the record under that key. A statement without a key locks lockKey
	// instead, which is its filter, since statements with equal filters find the same record. If the statement has a
	// sort, lockKey leaves out the filter's upper bounds. Workers that each ask for the first job that is due by their
	// own clock then share one lock.
	key, lockKey []byte

	doc bson.Raw
	*selection
	sort         mql.Sort
	hint         bson.RawValue
	update       *update.Update
	upsert, many bool
	// upserted, if set, is the document that an upsert inserts, in place of one that the update computes.
	upserted bson.Raw
	// origins has the records of the statement's own collection that a $merge has computed its document from.
	origins []mql.JoinedRecord
	// show is the projection of the document that findAndModify returns, and is nil for other commands. showsNew is
	// set to return the document as it is after the change.
	show     mql.Reshape
	showsNew bool
}

func insertion(doc bson.Raw) (s *statement, err error) {
	s = &statement{}
	s.doc, s.key, err = withIDFirst(doc)
	return s, err
}

// searches reports whether the statement has to scan for its records.
func (s *statement) searches() bool { return s.key == nil && s.parseErr == nil }

// appendWithoutUpperBounds appends to key the names and values of a filter, at any depth, other than the operands of
// $lt and $lte.
func appendWithoutUpperBounds(key []byte, filter bson.Raw) []byte {
	for name, v := range document.Fields(filter) {
		switch key = append(key, name...); {
		case string(name) == "$lt" || string(name) == "$lte":
		case v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray:
			key = appendWithoutUpperBounds(key, v.Value)
		default:
			key = append(key, v.Value...)
		}
	}
	return key
}

// withIDFirst returns a document as it is inserted, with an _id as its first field, and its key.
func withIDFirst(doc bson.Raw) (_ bson.Raw, key []byte, err error) {
	id := document.Field(doc, "_id")
	if id.Type == 0 {
		id = value.ObjectID(bson.NewObjectID())
	}
	if name := value.Operator(id); name != "" && name != "$ref" {
		return nil, nil, code.DollarPrefixedFieldName.Errorf("an _id cannot have the field %.40q, which starts with $", name)
	}
	if key, err = mongoid.Key(id); err != nil {
		return nil, nil, code.InvalidIDField.Errorf("%v", err)
	}
	if len(key) > limit.Key {
		return nil, nil, code.InvalidIDField.Errorf("the _id comes to %d bytes, and the limit is %d", len(key), limit.Key)
	}
	if first, _ := value.First(value.Object(doc)); first != "_id" {
		doc = value.WithID(id, doc)
	}
	return doc, key, nil
}

// locate returns the record that a statement applies to, or nil. If the statement has a key, that is the record under
// the key, whether or not it matches the filter. Otherwise it is the first record that matches.
func (r *round) locate(s *statement) (*pb.Record, error) {
	if s.key != nil {
		return lookUpIn(r.txn, r.reader, r.collection, s.key)
	}
	from := &source{selection: s.selection, reader: r.reader, txn: r.txn, sort: s.sort, memory: r.openAccount()}
	defer from.memory.Close()
	rows, _ := from.open(1)
	row, err := rows(r.ctx)
	if row == nil || err != nil {
		return nil, err
	}
	return lookUpIn(r.txn, r.reader, r.collection, row.Key)
}

// effect is what a statement does to one record.
type effect struct {
	key []byte
	// old and next are the document before and after the change, as a driver sees it. old is nil for an insert, and
	// next is nil for a delete.
	old, next bson.Raw
}

func (e effect) inserts() bool { return e.old == nil && e.next != nil }

func (e effect) changes() bool { return !bytes.Equal(e.old, e.next) }

// effect works out what the statement does to a record, which may be nil. It returns the zero effect if the record
// does not match and there is no upsert.
func (s *statement) effect(record *pb.Record, at update.Moment) (e effect, err error) {
	if s.doc != nil {
		return effect{key: s.key, next: at.Stamp(s.doc)}, nil
	}
	matched := record != nil
	if matched && s.key != nil {
		if matched, err = s.matches(records.Document(record)); err != nil {
			return e, err
		}
	}
	switch {
	case matched && s.update != nil && !record.Document:
		return e, code.IllegalOperation.Errorf("the record holds opaque bytes, and only a document can be updated")
	case matched:
		if e = (effect{key: record.Key, old: records.Document(record)}); s.update != nil {
			e.next, err = s.update.Apply(e.old, at)
		}
	case s.upsert && s.upserted != nil:
		e.next, e.key, err = withIDFirst(s.upserted)
	case s.upsert:
		if e.next, err = s.update.Upsert(at); err == nil {
			e.next, e.key, err = withIDFirst(e.next)
		}
	}
	return e, err
}

// returnedDocument returns the document that the client is sent, if any.
func (s *statement) returnedDocument(e effect) (bson.Raw, error) {
	doc := e.old
	if s.showsNew {
		doc = e.next
	}
	if s.show == nil || doc == nil {
		return nil, nil
	}
	return s.show(doc)
}

// operation returns the log operation that applies e, on the condition that the record is still as it was read.
func (s *statement) operation(collection string, record *pb.Record, e effect) *pb.Operation {
	op := &pb.Operation{Collection: collection, Key: e.key, Condition: query.Assume(record)}
	if e.next == nil {
		op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{}}
		return op
	}
	put := &pb.Put{Body: e.next, Document: true}
	if record != nil {
		put.Body, put.Amends = records.ToBody(record, e.next), !s.update.Replaces()
	}
	// The write keeps a deadline that the record was given through another door.
	op.Kind, op.Expiry = &pb.Operation_Put{Put: put}, &pb.Expiry{Kind: &pb.Expiry_Keep{Keep: true}}
	return op
}
