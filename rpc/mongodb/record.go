package mongodb

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// present returns a body as a driver sees it. One that came through another door
// may lack an _id that gives its key, and is shown with one. Opaque bytes are its field "value".
func present(key, body []byte, isDocument bool) bson.Raw {
	switch {
	case !isDocument:
		return value.With("_id", mongoid.ID(key)).Add("value", value.Binary(0, body)).Raw()
	case !namesItself(key, body):
		return value.WithID(mongoid.ID(key), body)
	}
	return body
}

func presentRecord(r *pb.Record) bson.Raw { return present(r.Key, r.Body, r.Document) }

// unpresent returns the body to store for a record that a driver has changed. It has the _id that the record had, if any.
func unpresent(r *pb.Record, changed bson.Raw) bson.Raw {
	if namesItself(r.Key, r.Body) {
		return changed
	}
	return value.WithID(document.Field(r.Body, "_id"), changed)
}

func namesItself(key []byte, doc bson.Raw) bool {
	own, err := mongoid.Key(document.Field(doc, "_id"))
	return err == nil && bytes.Equal(own, key)
}

// lookUp returns nil if there is no live record.
func lookUp(r *query.Reader, collection string, key []byte) (*pb.Record, error) {
	return orNone(r.Get(collection, key))
}

func orNone(record *pb.Record, err error) (*pb.Record, error) {
	if errcode.Is(err, errcode.NotFound) {
		return nil, nil
	}
	return record, err
}
