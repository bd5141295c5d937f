package change

import (
	"cmp"
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Describer turns the events of feeds into MongoDB's change events.
type Describer struct {
	// Before and After are the options fullDocumentBeforeChange and fullDocument.
	Before, After string
	// Images has the names of the collections that have been seen with changeStreamPreAndPostImages on.
	Images map[string]bool
	// Document returns a body as a driver sees it.
	Document func(key, body []byte, isDocument bool) bson.Raw
	// Get returns the live record under a key, or nil.
	Get func(ctx context.Context, collection string, key []byte) (*pb.Record, error)
}

// WantsImages reports whether the events show pre- or post-images.
func (d *Describer) WantsImages() bool {
	return d.Before != "off" || d.After == "whenAvailable" || d.After == "required"
}

func namespace(name string) bson.RawValue {
	db, collection, _ := strings.Cut(name, ".")
	return value.With("db", value.Text(db)).Add("coll", value.Text(collection)).Value()
}

// Describe returns the document for changed, which is one of the change events that Scope.Events has derived from the
// feed's event e.
func (d *Describer) Describe(ctx context.Context, e query.Event, changed Event) (bson.Raw, error) {
	operation := changed.Operation
	doc := value.With("_id", changed.Token()).Add("operationType", value.Text(operation)).
		Add("clusterTime", TimeOf(int64(e.Time), e.Revision).Value()).Add("wallTime", value.Date(int64(e.Time)))
	switch operation {
	case "invalidate":
		return doc.Raw(), nil
	case "dropDatabase":
		return doc.Add("ns", value.With("db", value.Text(state.DatabaseOf(e.Collection))).Value()).Raw(), nil
	case "rename":
		return doc.Add("ns", namespace(cmp.Or(e.RenamedFrom, e.Collection))).Add("to", namespace(cmp.Or(e.RenamedTo, e.Collection))).Raw(), nil
	}
	if doc.Add("ns", namespace(e.Collection)); operation == "drop" {
		return doc.Raw(), nil
	}
	old, next := d.bodyOf(e.Key, e.Old), d.bodyOf(e.Key, e.New)
	id := mongoid.ID(e.Key)
	for _, known := range []bson.Raw{e.KeyFields, old, next} {
		if exact := document.Field(known, "_id"); exact.Type != 0 {
			id = exact // An _id from a document is preferred, because a key does not record which numeric type the _id had.
		}
	}
	doc.Add("documentKey", value.With("_id", id).Value())
	full, err := d.fullDocument(ctx, e, operation, next)
	if doc.Add("fullDocument", full); operation == "update" {
		diff := e.Diff
		if diff == nil {
			diff = document.Diff(old, next)
		}
		doc.Add("updateDescription", updateDescription(diff, next))
	}
	if err == nil && operation != "insert" && d.Before != "off" {
		full, err = d.image(e, d.Before, old)
		doc.Add("fullDocumentBeforeChange", full)
	}
	if e.Cause == pb.Cause_CAUSE_EXPIRED || e.GetAncestorExpired() {
		doc.Add("expired", value.Bool(true))
	}
	return doc.Raw(), err
}

func (d *Describer) bodyOf(key []byte, body *pb.Body) bson.Raw {
	if body == nil {
		return nil
	}
	return d.Document(key, body.Bytes, body.Document)
}

func (d *Describer) fullDocument(ctx context.Context, e query.Event, operation string, next bson.Raw) (bson.RawValue, error) {
	switch updated := operation == "update"; {
	case operation == "delete", updated && d.After == "default":
		return bson.RawValue{}, nil
	case updated && d.After != "updateLookup":
		return d.image(e, d.After, next)
	case !updated && next != nil:
		return value.Object(next), nil
	}
	// Either the option is updateLookup, or the feed has kept no body for an insert or a replacement. If it has kept
	// no body, the current record can be used instead, but only if this event is its last change.
	switch record, err := d.Get(ctx, e.Collection, e.Key); {
	case err != nil:
		return value.Null, err
	case next == nil && record.GetRevision() != e.Revision:
		return value.Null, code.ChangeStreamHistoryLost.Errorf("the feed of %s kept no values at revision %d; open the stream without a resume token or a time", e.Collection, e.Revision)
	case record == nil:
		return value.Null, nil
	default:
		return value.Object(d.Document(record.Key, record.Body, record.Document)), nil
	}
}

// image returns a pre- or post-image, or null if it was not kept. With the option "required" that is an error.
func (d *Describer) image(e query.Event, option string, doc bson.Raw) (bson.RawValue, error) {
	switch {
	case d.Images[e.Collection] && doc != nil:
		return value.Object(doc), nil
	case option == "required":
		return value.Null, code.NoMatchingDocument.Errorf("the change stream requires an image that %s has not kept; enable changeStreamPreAndPostImages with collMod", e.Collection)
	}
	return value.Null, nil
}

// updateDescription builds the field updateDescription of a change event from a document.Diff and the new document. It
// descends into objects, but reports a changed array as a whole.
func updateDescription(diff, next bson.Raw) bson.RawValue {
	var d changes
	d.add("", diff, next)
	return value.With("updatedFields", d.updated.Value()).Add("removedFields", d.removed.Value()).Add("truncatedArrays", value.Array()).Value()
}

type changes struct {
	updated value.Doc
	removed value.List
}

// longestPrefix is the length of a path from which a changed object is reported as a whole, and not field by field.
// Each field would repeat the path, so a description could otherwise be far larger than its document.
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
