package state

import (
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// ImageKind says whether an image is a record's body before a change (old) or after it (new). Its value is the key
// space of such images. Each kind has its own, so that one range deletion discards either kind and leaves the
// other.
type ImageKind byte

// These are the two kinds of image.
const (
	OldImages ImageKind = keys.OldImageSpace
	NewImages ImageKind = keys.NewImageSpace
)

// ImageKinds lists both kinds of image.
var ImageKinds = [...]ImageKind{OldImages, NewImages}

// Offsets returns pointers to the two fields of a collection's statistics that have the start and the end of
// the stored images of this kind. Both are offsets into a running total of the bytes of such images that the
// feed has been given.
func (k ImageKind) Offsets(stats *pb.CollectionStats) (start, end *uint64) {
	if k == OldImages {
		return &stats.BodiesStart, &stats.BodiesEnd
	}
	return &stats.NewBodiesStart, &stats.NewBodiesEnd
}

// OffsetAfter returns the offset at which a chunk's images of this kind end. It is 0 for a nil chunk.
func (k ImageKind) OffsetAfter(chunk *pb.Chunk) uint64 {
	if k == OldImages {
		return chunk.GetBodiesEnd()
	}
	return chunk.GetNewBodiesEnd()
}

// NeededBy reports whether a reader needs images of this kind.
func (k ImageKind) NeededBy(images *pb.Images) bool {
	return k == OldImages && images.Old || k == NewImages && images.New
}

// A feed that is set to values keeps every image, and one that is set to keys or off keeps none. Any other feed
// keeps the images that its collection's image requests (pb.ImageRequest) name. A door makes a request for each
// stream, and apply discards the images when the request ends.

// ChangeStreamRenewal is how often a change stream that is being read renews its request.
const ChangeStreamRenewal = time.Minute

// ChangeStreamImages returns the images that a MongoDB change stream needs if it has not asked for pre- and
// post-images.
func ChangeStreamImages() *pb.Images {
	return &pb.Images{Reader: pb.ImageReader_IMAGE_READER_CHANGE_STREAM, New: true}
}

// ActiveImageRequest returns a reader's request for the images of later events, or nil. c may be nil.
func ActiveImageRequest(c *pb.Collection, reader pb.ImageReader) *pb.ImageRequest {
	for _, r := range c.GetImageRequests() {
		if r.Images.Reader == reader && !r.Disabled {
			return r
		}
	}
	return nil
}

// EffectiveImageRequests returns the requests for which a feed keeps images.
func EffectiveImageRequests(c *pb.Collection) []*pb.ImageRequest {
	if c.KeysChosen || c.Feed == pb.Feed_FEED_OFF {
		return nil
	}
	return c.ImageRequests
}

// KeepsImages reports whether a feed stores images of a kind with later events.
func KeepsImages(c *pb.Collection, kind ImageKind) bool {
	return c.Feed == pb.Feed_FEED_VALUES ||
		slices.ContainsFunc(EffectiveImageRequests(c), func(r *pb.ImageRequest) bool { return !r.Disabled && kind.NeededBy(r.Images) })
}

// KeepsNewImages reports whether a feed stores the new body with later events. c may be nil.
func KeepsNewImages(c *pb.Collection) bool { return c != nil && KeepsImages(c, NewImages) }

// CheckImagesAllowed refuses a reader that needs more than a feed has been set to keep. c may be nil.
func CheckImagesAllowed(c *pb.Collection, images *pb.Images) error {
	const remedy = "to have it keep what its streams need: lapse collection set %[1]s --feed auto"
	switch {
	case c.GetFeed() == pb.Feed_FEED_OFF:
		return invalid("the feed of %s is off, and a stream reads it; "+remedy, c.Name)
	case c.GetKeysChosen() && (images.Old || images.New):
		return invalid("the feed of %s has been set to keep only keys, and this needs bodies; "+remedy, c.Name)
	}
	return nil
}

// MayRenewChangeStream reports whether a token that may only read can make or renew a change stream's request. It
// can if an admin has agreed earlier that the feed keeps bodies. c may be nil.
func MayRenewChangeStream(c *pb.Collection) bool {
	return (c.GetChangeStreamsAllowed() || c.GetFeed() == pb.Feed_FEED_VALUES) && CheckImagesAllowed(c, ChangeStreamImages()) == nil
}

// ImageRequestExpired reports whether a request's stream has been disabled, or unread, for longer than age milliseconds.
func ImageRequestExpired(r *pb.ImageRequest, age int64, now ttl.Time) bool {
	idle := int64(now) - r.Time
	if r.Images.Reader == pb.ImageReader_IMAGE_READER_CHANGE_STREAM {
		// The stream may have been read for up to ChangeStreamRenewal after it last renewed its request.
		return idle-ChangeStreamRenewal.Milliseconds() > age
	}
	return r.Disabled && idle > age
}

// DropGrace is how many milliseconds a change stream has to read the events before a drop.
const DropGrace = int64(time.Minute / time.Millisecond)

// InDropGrace reports whether the images of a dropped collection are still being kept for change streams. A grace
// that ends more than DropGrace ahead dates from before a lowering of the clock, and counts as over.
func InDropGrace(stats *pb.CollectionStats, now ttl.Time) bool {
	left := stats.DropGraceUntil - int64(now)
	return stats.DropGraceUntil != 0 && 0 < left && left <= DropGrace
}

// DroppedAndRead returns the revision up to which a feed's events are from before a drop
// and have been read by every consumer. changed is as for MinConsumerPosition.
func DroppedAndRead(r pebble.Reader, name string, stats *pb.CollectionStats, changed map[string]*pb.Consumer) (uint64, error) {
	if stats.DroppedRevision == 0 {
		return 0, nil
	}
	read, err := MinConsumerPosition(r, name, stats, changed)
	return min(read, stats.DroppedRevision), err
}

// DescribeItemChange returns what a change of a record did to the item of a DynamoDB
// table, and that item's key attributes. old and next may be nil.
func DescribeItemChange(table *pb.Schema, key []byte, old, next *pb.Body) (pb.ItemChange, dynamo.Item) {
	tableKey, names := dynamo.TableKey{}, map[string]bool{}
	// A table's key is a partition key and at most one sort key.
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
