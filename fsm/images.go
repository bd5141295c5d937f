package fsm

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
)

// An image is a record's body before a change (old) or after it (new). This file
// decides what is stored with an event. A stream that has asked for one image, or
// none, still needs a few facts about both, so apply works those out and stores them.

// imageKind is the key space of the old images or of the new. Each has its own,
// so that one range deletion discards either and leaves the other.
type imageKind byte

const oldImages, newImages imageKind = bodySpace, newBodySpace

var imageKinds = [...]imageKind{oldImages, newImages}

func (k imageKind) of(e *event) **pb.Change {
	if k == oldImages {
		return &e.oldImage
	}
	return &e.newImage
}

// offsets returns the tally's fields between which images of this kind are kept.
func (k imageKind) offsets(tally *pb.Tally) (start, end *uint64) {
	if k == oldImages {
		return &tally.BodiesStart, &tally.BodiesEnd
	}
	return &tally.NewBodiesStart, &tally.NewBodiesEnd
}

func (k imageKind) offsetAfter(chunk *pb.Chunk) uint64 {
	if k == oldImages {
		return chunk.GetBodiesEnd()
	}
	return chunk.GetNewBodiesEnd()
}

func (k imageKind) neededBy(images *pb.Images) bool {
	return k == oldImages && images.Old || k == newImages && images.New
}

func bodyOf(r *pb.Record) *pb.Body {
	if r == nil {
		return nil
	}
	return &pb.Body{Bytes: r.Body, Document: r.Document}
}

// imagesToKeep returns the images of an event that someone has asked for. old and next may be nil.
func imagesToKeep(c *pb.Collection, e *pb.Event, old, next *pb.Record) (oldImage, newImage *pb.Change) {
	keepsOld, keepsNew := keepsImages(c, oldImages), keepsImages(c, newImages)
	if e.Cause == pb.Cause_CAUSE_TOUCHED {
		// No stream shows a touch. Only a watch with values does, and that needs both kinds.
		if keepsOld && keepsNew {
			newImage = &pb.Change{New: bodyOf(next), Same: true}
		}
		return nil, newImage
	}
	if keepsOld && old != nil {
		oldImage = &pb.Change{Old: bodyOf(old)}
	}
	if keepsNew && next != nil {
		newImage = &pb.Change{New: bodyOf(next)}
		if e.Amends && old.GetDocument() && next.Document && OpenRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil {
			newImage.Diff = document.Diff(old.Body, next.Body)
		}
	}
	return oldImage, newImage
}

// describeForStreams adds to an event what a collection's streams need whichever images are kept.
func describeForStreams(c *pb.Collection, e *pb.Event, old, next *pb.Record) {
	switch {
	case len(e.Key) == 0 || e.Cause == pb.Cause_CAUSE_TOUCHED:
	case c.Schema.GetDoor() == pb.Schema_DOOR_DYNAMODB:
		// A stream that began in format 1 has no request, and its feed keeps values.
		if c.Feed == pb.Feed_FEED_VALUES || OpenRequest(c, pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM) != nil {
			e.ItemChange, e.KeyFields = DescribeItemChange(c.Schema, e.Key, bodyOf(old), bodyOf(next))
		}
	case next == nil && old.GetDocument() && OpenRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil:
		e.KeyFields = exactID(e.Key, old.Body)
	}
}

// DescribeItemChange returns what a change of a record did to the item of a DynamoDB
// table, and that item's key attributes. old and next may be nil.
func DescribeItemChange(table *pb.Schema, key []byte, old, next *pb.Body) (pb.ItemChange, dynamo.Item) {
	tableKey, names := dynamo.TableKey{}, map[string]bool{}
	for _, a := range table.Key[:min(len(table.Key), 2)] {
		tableKey, names[a.Name] = append(tableKey, dynamo.KeyAttribute{Name: a.Name, Type: dynamo.Type(a.Type)}), true
	}
	before, after := tableKey.ItemIn(key, old.GetBytes(), old.GetDocument()), tableKey.ItemIn(key, next.GetBytes(), next.GetDocument())
	switch {
	case before == nil && after != nil:
		return pb.ItemChange_ITEM_CHANGE_INSERT, after.Only(names)
	case before != nil && after == nil:
		return pb.ItemChange_ITEM_CHANGE_REMOVE, before.Only(names)
	case before.Equal(after):
		return pb.ItemChange_ITEM_CHANGE_NONE, nil
	}
	return pb.ItemChange_ITEM_CHANGE_MODIFY, after.Only(names)
}

// exactID returns a document with only the _id of doc, if that gives the key and cannot be
// told from it: a key does not keep the type of a number. Otherwise it returns nil.
func exactID(key []byte, doc bson.Raw) []byte {
	id := document.Field(doc, "_id")
	if own, err := mongoid.Key(id); err != nil || !bytes.Equal(own, key) || id.Equal(mongoid.ID(key)) {
		return nil
	}
	return bsoncore.BuildDocument(nil, bsoncore.AppendHeader(nil, bsoncore.Type(id.Type), "_id"), id.Value)
}
