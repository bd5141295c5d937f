package fsm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// A feed that is set to values keeps every image, and one that is set to keys or
// off keeps none. Otherwise it keeps what its collection's requests name. A door
// makes a request for each stream. image_release.go discards the images when it ends.

// ChangeStreamRenewal is how often a change stream that is being read renews its request.
const ChangeStreamRenewal = time.Minute

// mostDisabledRequests is as many streams as a DynamoDB table remembers.
const mostDisabledRequests = 8

// ChangeStreamImages is what a MongoDB change stream needs without pre- and post-images.
func ChangeStreamImages() *pb.Images {
	return &pb.Images{Reader: pb.ImageReader_IMAGE_READER_CHANGE_STREAM, New: true}
}

// OpenRequest returns a reader's request for the images of later events, or nil. c may be nil.
func OpenRequest(c *pb.Collection, reader pb.ImageReader) *pb.ImageRequest {
	for _, r := range c.GetImageRequests() {
		if r.Images.Reader == reader && !r.Disabled {
			return r
		}
	}
	return nil
}

// HonouredRequests returns the requests for which a feed keeps images.
func HonouredRequests(c *pb.Collection) []*pb.ImageRequest {
	if c.KeysChosen || c.Feed == pb.Feed_FEED_OFF {
		return nil
	}
	return c.ImageRequests
}

// keepsImages reports whether a feed stores images of a kind with later events.
func keepsImages(c *pb.Collection, kind imageKind) bool {
	return c.Feed == pb.Feed_FEED_VALUES ||
		slices.ContainsFunc(HonouredRequests(c), func(r *pb.ImageRequest) bool { return !r.Disabled && kind.neededBy(r.Images) })
}

// KeepsNewImages reports whether a feed stores the new body with later events. c may be nil.
func KeepsNewImages(c *pb.Collection) bool { return c != nil && keepsImages(c, newImages) }

// hasNoImageReader reports whether a collection exists and nobody wants any image of its feed.
func (t *txn) hasNoImageReader(name string) bool {
	c := t.catalog.byName[name]
	return c != nil && c.Feed != pb.Feed_FEED_VALUES && len(HonouredRequests(c)) == 0
}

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

// MayRenewChangeStream reports whether a token that may only read can make or renew a
// change stream's request: an admin has agreed before that the feed keeps bodies. c may be nil.
func MayRenewChangeStream(c *pb.Collection) bool {
	return (c.GetChangeStreamsAllowed() || c.GetFeed() == pb.Feed_FEED_VALUES) && CheckImagesAllowed(c, ChangeStreamImages()) == nil
}

func (t *txn) renewChangeStream(name string) error {
	c := t.catalog.byName[name]
	if !MayRenewChangeStream(c) {
		return errcode.New(errcode.Conflict, "%s has been dropped, or its feed set anew, since it was read", name)
	}
	return t.changeRequests(name, func(c *pb.Collection) { t.addRequest(c, ChangeStreamImages(), t.meta.Revision) })
}

// changeRequests edits a collection's requests, and discards the images that are then unwanted. That cannot be undone.
func (t *txn) changeRequests(name string, change func(*pb.Collection)) error {
	t.edit(t.catalog.byName[name].Id, change)
	t.endChunk(name)
	return t.discardUnwantedImages(name)
}

// addRequest has a feed keep the images of the events after a revision. It renews a request that the reader has already.
func (t *txn) addRequest(c *pb.Collection, images *pb.Images, after uint64) {
	r := OpenRequest(c, images.Reader)
	if r == nil {
		r = &pb.ImageRequest{Images: proto.CloneOf(images), After: after}
		c.ImageRequests = append(c.ImageRequests, r)
	}
	if images.Reader == pb.ImageReader_IMAGE_READER_CHANGE_STREAM {
		r.Time = t.meta.Clock
	}
	c.ChangeStreamsAllowed = c.ChangeStreamsAllowed || images.Reader != pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM
}

// endRequest removes a reader's request. That of a DynamoDB stream stays for a while, so that its readers can finish.
func (t *txn) endRequest(c *pb.Collection, reader pb.ImageReader) {
	ended := OpenRequest(c, reader)
	if ended != nil && reader == pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM {
		ended.Disabled, ended.Time = true, t.meta.Clock
		disabled := slices.DeleteFunc(slices.Clone(c.ImageRequests), func(r *pb.ImageRequest) bool { return !r.Disabled })
		if len(disabled) <= mostDisabledRequests {
			return
		}
		ended = disabled[0]
	}
	c.ImageRequests = slices.DeleteFunc(c.ImageRequests, func(r *pb.ImageRequest) bool { return r == ended })
}

// checkDefineKeepsFeed refuses a Define that would override what a feed has been set to keep.
func checkDefineKeepsFeed(c *pb.Collection, d *pb.Define) error {
	if c.GetKeysChosen() && d.GetFeed() == pb.Feed_FEED_VALUES {
		// A door sends this only if it has read the collection in format 1.
		return errcode.New(errcode.Conflict, "the feed of %s has been set to keep only keys since it was read", c.Name)
	}
	if d.KeepImages != nil {
		return CheckImagesAllowed(c, d.KeepImages)
	}
	return nil
}

// defineRequests applies the part of a Define that starts and ends readers.
func (t *txn) defineRequests(d *pb.Define) error {
	if d.EndImages == nil && d.KeepImages == nil {
		return nil
	}
	return t.changeRequests(d.Collection, func(c *pb.Collection) {
		if d.EndImages != nil {
			t.endRequest(c, *d.EndImages)
		}
		if d.KeepImages != nil {
			t.addRequest(c, d.KeepImages, t.meta.Revision)
		}
	})
}
