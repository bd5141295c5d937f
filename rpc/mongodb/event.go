package mongodb

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// operationOf returns an event's operationType, or "" for an event that changes no document. It also returns "" for
// a redacted event, since a change event must have a documentKey.
func operationOf(e query.Event, at position) string {
	if e.Redacted {
		return ""
	}
	switch e.Cause {
	case pb.Cause_CAUSE_DROPPED:
		if at.phase == pastInvalidate {
			return "invalidate"
		}
		return "drop"
	case pb.Cause_CAUSE_DELETED, pb.Cause_CAUSE_EXPIRED, pb.Cause_CAUSE_CASCADE:
		return "delete"
	case pb.Cause_CAUSE_PUT, pb.Cause_CAUSE_UNSET:
		if !e.Existed {
			return "insert"
		} else if e.Amends && (e.Old != nil || e.Diff != nil) {
			return "update"
		}
		return "replace"
	}
	return ""
}

// describe returns an event of the feed as a MongoDB change event, or nil if it changes no document.
func (s *changeStream) describe(ctx context.Context, e query.Event, at position) (bson.Raw, error) {
	operation := operationOf(e, at)
	if operation == "" {
		return nil, nil
	}
	doc := value.With("_id", at.token()).Add("operationType", value.Text(operation)).
		Add("clusterTime", value.Timestamp(int64(e.Time), e.Revision)).Add("wallTime", value.Date(int64(e.Time)))
	if db, collection := splitName(s.collection); operation != "invalidate" {
		doc.Add("ns", value.With("db", value.Text(db)).Add("coll", value.Text(collection)).Value())
	}
	if e.Cause == pb.Cause_CAUSE_DROPPED {
		return doc.Raw(), nil
	}
	old, next := bodyOf(e.Key, e.Old), bodyOf(e.Key, e.New)
	id := mongoid.ID(e.Key)
	for _, known := range []bson.Raw{e.KeyFields, old, next} {
		if exact := document.Field(known, "_id"); exact.Type != 0 {
			id = exact // A key does not keep the type of a number.
		}
	}
	doc.Add("documentKey", value.With("_id", id).Value())
	full, err := s.fullDocument(ctx, e, operation, next)
	if doc.Add("fullDocument", full); operation == "update" {
		diff := e.Diff
		if diff == nil {
			diff = document.Diff(old, next)
		}
		doc.Add("updateDescription", updateDescription(diff, next))
	}
	if err == nil && operation != "insert" && s.before != "off" {
		full, err = s.image(s.before, old)
		doc.Add("fullDocumentBeforeChange", full)
	}
	if e.Cause == pb.Cause_CAUSE_EXPIRED || e.GetAncestorExpired() {
		doc.Add("expired", value.Bool(true))
	}
	return doc.Raw(), err
}

func bodyOf(key []byte, body *pb.Body) bson.Raw {
	if body == nil {
		return nil
	}
	return toDocument(key, body.Bytes, body.Document)
}

func (s *changeStream) fullDocument(ctx context.Context, e query.Event, operation string, next bson.Raw) (bson.RawValue, error) {
	switch updated := operation == "update"; {
	case operation == "delete", updated && s.after == "default":
		return bson.RawValue{}, nil
	case updated && s.after != "updateLookup":
		return s.image(s.after, next)
	case !updated && next != nil:
		return value.Object(next), nil
	}
	switch record, err := get(ctx, s.node, s.collection, e.Key); {
	case err != nil:
		return value.Null, err
	case next == nil && record.GetRevision() != e.Revision:
		return value.Null, code.ChangeStreamHistoryLost.Errorf("the feed of %s kept no values at revision %d; open the stream without a resume token", s.collection, e.Revision)
	case record == nil:
		return value.Null, nil
	default:
		return value.Object(recordDocument(record)), nil
	}
}

// image returns a pre- or post-image, or null if it was not kept. With the option "required" that is an error.
func (s *changeStream) image(option string, doc bson.Raw) (bson.RawValue, error) {
	switch {
	case s.images && doc != nil:
		return value.Object(doc), nil
	case option == "required":
		return value.Null, code.NoMatchingDocument.Errorf("the change stream requires an image that %s has not kept; enable changeStreamPreAndPostImages with collMod", s.collection)
	}
	return value.Null, nil
}

// updateDescription returns the field of that name, from a document.Diff and the new document. It descends into
// objects, and gives a changed array whole.
func updateDescription(diff, next bson.Raw) bson.RawValue {
	var d changes
	d.add("", diff, next)
	return value.With("updatedFields", d.updated.Value()).Add("removedFields", d.removed.Value()).Add("truncatedArrays", value.Array()).Value()
}

type changes struct {
	updated value.Doc
	removed value.List
}

// longestPrefix is the length of a path beyond which an object is given whole. Each field repeats the path, so a
// description could otherwise be far larger than its document.
const longestPrefix = 128

func (d *changes) add(prefix string, diff, next bson.Raw) {
	values := map[string]bson.RawValue{}
	for name, v := range document.Fields(next) {
		values[string(name)] = v
	}
	for name, change := range document.Fields(diff) {
		switch v, path := values[string(name)], prefix+string(name); {
		case v.Type == 0:
			d.removed.Add(value.Text(path))
		case len(path) < longestPrefix && hasPlainFields(change) && hasPlainFields(v):
			d.add(path+".", change.Value, v.Value)
		default:
			d.updated.Add(path, v)
		}
	}
}

// hasPlainFields reports whether a value is an object whose fields a dotted path can name.
func hasPlainFields(v bson.RawValue) bool {
	doc, isObject := v.DocumentOK()
	for name := range document.Fields(doc) {
		if len(name) == 0 || strings.Contains(string(name), ".") {
			return false
		}
	}
	return isObject
}
