package apply

import (
	"bytes"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
)

// An image is a record's body before a change (old) or after it (new). This file decides which images are stored with
// an event, and discards those that are no longer wanted. It also maintains each collection's image requests: a
// pb.ImageRequest says that one kind of stream needs the images of the events after a revision. A stream that has asked
// for only one image, or for none, still needs a few facts about both, so apply computes those and stores them in the
// event.

// image returns the field that holds the event's image of a kind.
func (e *event) image(kind state.ImageKind) **pb.Change {
	if kind == state.OldImages {
		return &e.oldImage
	}
	return &e.newImage
}

func bodyOf(r *pb.StoredRecord) *pb.Body {
	if r == nil {
		return nil
	}
	return &pb.Body{Bytes: r.Body, Document: r.Document}
}

// imagesToKeep returns those images of an event that the collection's feed keeps. old and next may be nil.
func imagesToKeep(c *pb.Collection, e *pb.Event, old, next *pb.StoredRecord) (oldImage, newImage *pb.Change) {
	keepsOld, keepsNew := state.KeepsImages(c, state.OldImages), state.KeepsImages(c, state.NewImages)
	if state.ActionsNeedImagesOf(c, e) {
		keepsOld, keepsNew = true, true
	}
	if e.Cause == pb.Cause_CAUSE_TOUCHED {
		// No stream shows a touch. Only a watch with values does, and such a watch needs both kinds of image.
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
		if e.Amends && old.GetDocument() && next.Document && state.ActiveImageRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil {
			newImage.Diff = document.Diff(old.Body, next.Body)
		}
	}
	return oldImage, newImage
}

// describeForStreams adds to an event the facts that a collection's streams need even if no image is kept.
func describeForStreams(c *pb.Collection, e *pb.Event, old, next *pb.StoredRecord) {
	switch {
	case len(e.Key) == 0 || e.Cause == pb.Cause_CAUSE_TOUCHED || e.Cause == pb.Cause_CAUSE_EXPIRING:
	case c.Schema.GetDoor() == pb.Schema_DOOR_DYNAMODB:
		// A stream that was enabled in format 1 has no image request. Its feed is set to keep values instead.
		if c.Feed == pb.Feed_FEED_VALUES || state.ActiveImageRequest(c, pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM) != nil {
			e.ItemChange, e.KeyFields = state.DescribeItemChange(c.Schema, e.Key, bodyOf(old), bodyOf(next))
		}
	case next == nil && old.GetDocument() && state.ActiveImageRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil:
		e.KeyFields = exactID(e.Key, old.Body)
	}
}

// exactID returns a document with only the _id of doc, if the key was made from that _id but would not decode to
// exactly the same value: a key does not keep the type of a number. Otherwise it returns nil.
func exactID(key []byte, doc bson.Raw) []byte {
	id := document.Field(doc, "_id")
	if own, err := mongoid.Key(id); err != nil || !bytes.Equal(own, key) || id.Equal(mongoid.ID(key)) {
		return nil
	}
	return bsoncore.BuildDocument(nil, bsoncore.AppendHeader(nil, bsoncore.Type(id.Type), "_id"), id.Value)
}

// maxDisabledRequests is how many disabled streams a DynamoDB table remembers.
const maxDisabledRequests = 8

// hasNoImageReader reports whether a collection exists and nobody wants any image of its feed. If the name's statistics
// have not been loaded, it does not count a change stream that is still reading a dropped collection of that name.
func (t *Txn) hasNoImageReader(name string) bool {
	c, stats := t.Catalog.ByName[name], t.stats[name]
	return c != nil && c.Feed != pb.Feed_FEED_VALUES && len(state.EffectiveImageRequests(c)) == 0 && !state.ActionsNeedImages(c) &&
		(stats == nil || !state.InDropGrace(stats, t.now()))
}

func (t *Txn) renewChangeStream(name string) error {
	c := t.Catalog.ByName[name]
	if !state.MayRenewChangeStream(c) {
		return errcode.New(errcode.Conflict, "%s has been dropped, or its feed set anew, since it was read", name)
	}
	return t.changeImageRequests(name, func(c *pb.Collection) { t.addImageRequest(c, state.ChangeStreamImages(), t.meta.Revision) })
}

// changeImageRequests edits a collection's image requests, and discards the images that are then unwanted. It cannot be
// undone.
func (t *Txn) changeImageRequests(name string, change func(*pb.Collection)) error {
	t.editCollection(t.Catalog.ByName[name].Id, change)
	t.endChunk(name)
	return t.discardUnwantedImages(name)
}

// addImageRequest makes a feed keep images for a reader, for the events after a revision. If the reader has a request
// already, that is renewed.
func (t *Txn) addImageRequest(c *pb.Collection, images *pb.Images, after uint64) {
	r := state.ActiveImageRequest(c, images.Reader)
	if r == nil {
		r = &pb.ImageRequest{Images: proto.CloneOf(images), After: after}
		c.ImageRequests = append(c.ImageRequests, r)
	}
	if images.Reader == pb.ImageReader_IMAGE_READER_CHANGE_STREAM {
		r.Time = t.meta.Clock
	}
	c.ChangeStreamsAllowed = c.ChangeStreamsAllowed || images.Reader != pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM
}

// endImageRequest removes a reader's request. The request of a DynamoDB stream is only marked as disabled, so that the
// stream's readers can finish.
func (t *Txn) endImageRequest(c *pb.Collection, reader pb.ImageReader) {
	ended := state.ActiveImageRequest(c, reader)
	if ended != nil && reader == pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM {
		ended.Disabled, ended.Time = true, t.meta.Clock
		disabled := slices.DeleteFunc(slices.Clone(c.ImageRequests), func(r *pb.ImageRequest) bool { return !r.Disabled })
		if len(disabled) <= maxDisabledRequests {
			return
		}
		ended = disabled[0]
	}
	c.ImageRequests = slices.DeleteFunc(c.ImageRequests, func(r *pb.ImageRequest) bool { return r == ended })
}

// checkDefineKeepsFeed refuses a Define that would override what a feed has been set to keep.
func checkDefineKeepsFeed(c *pb.Collection, d *pb.Define) error {
	if c.GetKeysChosen() && d.GetFeed() == pb.Feed_FEED_VALUES {
		// A door sends such a Define only if it read the collection while the cluster had format 1.
		return errcode.New(errcode.Conflict, "the feed of %s has been set to keep only keys since it was read", c.Name)
	}
	if d.KeepImages != nil {
		return state.CheckImagesAllowed(c, d.KeepImages)
	}
	return nil
}

// defineImageRequests applies the part of a Define that ends and adds image requests.
func (t *Txn) defineImageRequests(d *pb.Define) error {
	if d.EndImages == nil && d.KeepImages == nil {
		return nil
	}
	return t.changeImageRequests(d.Collection, func(c *pb.Collection) {
		if d.EndImages != nil {
			t.endImageRequest(c, *d.EndImages)
		}
		if d.KeepImages != nil {
			t.addImageRequest(c, d.KeepImages, t.meta.Revision)
		}
	})
}

// The rest of this file discards images that are no longer wanted. A request covers the events after a revision, and
// the requests of disabled streams are removed oldest first, so the unwanted images of each kind are always the oldest
// in the feed.
//
// The images of a dropped collection are wanted only by consumers that have yet to read them, and by change
// streams for state.DropGrace, even if the name is used again. They are hidden from other readers as soon as the consumers have passed them, and
// the leader then proposes to discard them.

// discardUnwantedImages discards the images of a feed that no reader wants, whether they are stored or belong to
// this entry.
func (t *Txn) discardUnwantedImages(name string) error {
	stats, err := t.loadStats(name)
	if err != nil {
		return err
	}
	if state.InDropGrace(stats, t.now()) {
		return nil // The leader proposes the discard once the grace has ended.
	}
	dropped, err := state.DroppedAndRead(t.db, name, stats, t.consumers)
	if err != nil {
		return err
	}
	if stats.DropGraceUntil = 0; dropped == stats.DroppedRevision {
		stats.DroppedRevision = 0
	}
	for _, kind := range state.ImageKinds {
		through, err := state.ImagesWantedAfter(t.db, t.Catalog.ByName[name], kind, t.meta.Revision, t.consumers)
		if err != nil {
			return err
		}
		through = max(through, dropped)
		for i, e := range t.events {
			if e.collection == name && e.Revision <= through {
				*t.events[i].image(kind) = nil
			}
		}
		if start, end := kind.Offsets(stats); *start == *end {
			continue
		}
		last, err := state.LastChunk(t.db, name, stats, through)
		if err != nil {
			return err
		}
		t.cutImages(kind, name, stats, through, kind.OffsetAfter(last))
	}
	return nil
}

// discardDroppedImages is called after the event of a collection's drop has been added. It discards the
// collection's images, except those that a consumer or a change stream may still read.
func (t *Txn) discardDroppedImages(dropped *pb.Collection, stats *pb.CollectionStats) error {
	stats.DroppedRevision = t.meta.Revision
	if state.ActiveImageRequest(dropped, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil {
		stats.DropGraceUntil = t.meta.Clock + state.DropGrace
	}
	t.endChunk(dropped.Name)
	return t.discardUnwantedImages(dropped.Name)
}

// releaseImages ends a collection's expired image requests, and discards the images that are no longer wanted.
func (t *Txn) releaseImages(release *pb.ReleaseImages) error {
	name := release.Collection
	if c := t.Catalog.ByName[name]; c != nil && !c.Paused {
		return t.changeImageRequests(name, func(c *pb.Collection) {
			c.ImageRequests = slices.DeleteFunc(c.ImageRequests, func(r *pb.ImageRequest) bool { return state.ImageRequestExpired(r, release.Age, t.now()) })
			for _, r := range c.ImageRequests {
				r.Time = min(r.Time, t.meta.Clock) // The clock may have been lowered.
			}
		})
	}
	err := t.discardUnwantedImages(name)
	if err == nil {
		err = t.forgetIfUnused(name, t.stats[name])
	}
	return err
}

// A change stream on a database, or on the cluster, needs the images of a collection from its first write on. So
// the stream stores a pb.DatabaseWatch, and a collection that is created before that watch expires starts with an
// image request.

// watchDatabase makes or renews the image requests of a change stream on a database or on the cluster.
func (t *Txn) watchDatabase(w *pb.WatchDatabase) error {
	earlier, err := t.databaseWatch(w.Database)
	switch {
	case err != nil:
		return err
	case earlier == nil && w.Renew:
		return errcode.New(errcode.Conflict, "there is no change stream to renew")
	case earlier == nil && t.meta.DatabaseWatches >= limit.Collections:
		return invalid("%d databases have been watched, which is the limit", limit.Collections)
	case earlier == nil:
		t.meta.DatabaseWatches++
	}
	if t.databaseWatches == nil {
		t.databaseWatches = map[string]*pb.DatabaseWatch{}
	}
	t.databaseWatches[string(keys.DatabaseWatch(w.Database))] = &pb.DatabaseWatch{Renewed: t.meta.Clock, Until: t.meta.Clock + w.Lasts}
	for _, name := range slices.Sorted(maps.Keys(t.Catalog.ByName)) {
		if state.InDatabase(name, w.Database) && mayKeepChangeImages(t.Catalog.ByName[name]) {
			if err := t.changeImageRequests(name, func(c *pb.Collection) { t.addImageRequest(c, state.ChangeStreamImages(), t.meta.Revision) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func mayKeepChangeImages(c *pb.Collection) bool {
	return c.Schema.GetDoor() != pb.Schema_DOOR_DYNAMODB && state.CheckImagesAllowed(c, state.ChangeStreamImages()) == nil
}

func (t *Txn) databaseWatch(database string) (*pb.DatabaseWatch, error) {
	if watch := t.databaseWatches[string(keys.DatabaseWatch(database))]; watch != nil {
		return watch, nil
	}
	return state.LoadDatabaseWatch(t.db, database)
}

// joinDatabaseWatch gives a collection that is about to enter the catalog an image request, if its database or the
// cluster is being watched.
func (t *Txn) joinDatabaseWatch(c *pb.Collection) error {
	if t.meta.DatabaseWatches == 0 || state.DatabaseOf(c.Name) == "" || !mayKeepChangeImages(c) {
		return nil
	}
	for _, database := range []string{state.DatabaseOf(c.Name), ""} {
		if watch, err := t.databaseWatch(database); err != nil {
			return err
		} else if watch != nil && t.meta.Clock < watch.Until {
			t.addImageRequest(c, state.ChangeStreamImages(), t.meta.Revision)
		}
	}
	return nil
}
