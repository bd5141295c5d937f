package fsm

import (
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// This file discards images that are no longer wanted. A request covers the events
// after a revision, and disabled streams end oldest first, so the unwanted images of
// each kind are always the oldest in the feed.
//
// The images of a dropped collection are wanted only by consumers that have yet to
// read them, and for dropGrace by change streams. They are hidden from other readers
// as soon as the consumers have passed them, and the leader then has them discarded.

// dropGrace is how many milliseconds a change stream has to read the events before a drop.
const dropGrace = int64(time.Minute / time.Millisecond)

// inDropGrace allows for a clock that has been lowered since the drop.
func inDropGrace(tally *pb.Tally, now ttl.Time) bool {
	left := tally.DropGraceUntil - int64(now)
	return tally.DropGraceUntil != 0 && 0 < left && left <= dropGrace
}

// droppedAndRead returns the revision up to which a feed's events are from before a drop
// and have been read by every consumer. changed is as for leastPosition.
func droppedAndRead(r pebble.Reader, name string, tally *pb.Tally, changed map[string]*pb.Consumer) (uint64, error) {
	if tally.DroppedRevision == 0 {
		return 0, nil
	}
	read, err := leastPosition(r, name, tally, changed)
	return min(read, tally.DroppedRevision), err
}

// hiddenImages returns the revision up to which a feed is read without its images.
func (v *View) hiddenImages(q FeedQuery) (uint64, error) {
	if q.Bodies == NoBodies || q.ChangeStream {
		return 0, nil
	}
	tally, err := loadTally(v.snapshot, v.meta, q.Collection)
	if err != nil {
		return 0, err
	}
	return droppedAndRead(v.snapshot, q.Collection, tally, nil)
}

// lastChunk returns the last stored chunk that ends at or before a revision, or nil.
func lastChunk(r pebble.Reader, name string, tally *pb.Tally, through uint64) (last *pb.Chunk, _ error) {
	if through <= tally.FeedAfter {
		return nil, nil
	}
	err := walkBack(r, feedSpan(name, tally.FeedAfter, through), chunks(func(chunk *pb.Chunk) error {
		last = chunk
		return errEnough
	}))
	return last, err
}

// wantedAfter returns the revision after which a collection's settings want images of a kind. c may be nil.
func (t *txn) wantedAfter(c *pb.Collection, kind imageKind) uint64 {
	if c == nil || c.Feed == pb.Feed_FEED_VALUES {
		return 0
	}
	after := t.meta.Revision
	for _, r := range HonouredRequests(c) {
		if kind.neededBy(r.Images) {
			after = min(after, r.After)
		}
	}
	return after
}

// discardUnwantedImages discards those of a feed, stored or from this entry, that nobody wants.
func (t *txn) discardUnwantedImages(name string) error {
	tally, err := t.tally(name)
	if err != nil {
		return err
	}
	var dropped uint64
	if !inDropGrace(tally, t.now()) {
		if dropped, err = droppedAndRead(t.db, name, tally, t.consumers); err != nil {
			return err
		}
		if tally.DropGraceUntil = 0; dropped == tally.DroppedRevision {
			tally.DroppedRevision = 0
		}
	}
	for _, kind := range imageKinds {
		through := max(dropped, t.wantedAfter(t.catalog.byName[name], kind))
		for i, e := range t.events {
			if e.collection == name && e.Revision <= through {
				*kind.of(&t.events[i]) = nil
			}
		}
		if start, end := kind.offsets(tally); *start == *end {
			continue
		}
		last, err := lastChunk(t.db, name, tally, through)
		if err != nil {
			return err
		}
		t.cutImages(kind, name, tally, through, kind.offsetAfter(last))
	}
	return nil
}

// discardDroppedImages follows the event of a collection's drop.
func (t *txn) discardDroppedImages(dropped *pb.Collection, tally *pb.Tally) error {
	tally.DroppedRevision = t.meta.Revision
	if OpenRequest(dropped, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil {
		tally.DropGraceUntil = t.meta.Clock + dropGrace
	}
	t.endChunk(dropped.Name)
	return t.discardUnwantedImages(dropped.Name)
}

// requestLapsed reports whether a request's stream has been disabled, or unread, for longer than age milliseconds.
func requestLapsed(r *pb.ImageRequest, age int64, now ttl.Time) bool {
	idle := int64(now) - r.Time
	if r.Images.Reader == pb.ImageReader_IMAGE_READER_CHANGE_STREAM {
		return idle-ChangeStreamRenewal.Milliseconds() > age
	}
	return r.Disabled && idle > age
}

func (t *txn) releaseImages(release *pb.ReleaseImages) error {
	name := release.Collection
	if c := t.catalog.byName[name]; c != nil && !c.Paused {
		return t.changeRequests(name, func(c *pb.Collection) {
			c.ImageRequests = slices.DeleteFunc(c.ImageRequests, func(r *pb.ImageRequest) bool { return requestLapsed(r, release.Age, t.now()) })
			for _, r := range c.ImageRequests {
				r.Time = min(r.Time, t.meta.Clock) // The clock may have been lowered.
			}
		})
	}
	err := t.discardUnwantedImages(name)
	if err == nil {
		t.forgetIfUnused(name, t.tallies[name])
	}
	return err
}

// ImageReleases returns the commands that end the requests which have lapsed, and that
// discard the images of dropped collections which have been read. There are none in format 1.
func (v *View) ImageReleases(keep Retention, now ttl.Time) (releases []*pb.ReleaseImages, _ error) {
	age := keep.Age.Milliseconds()
	err := walk(v.snapshot, space(tallySpace), func(key, value []byte) error {
		name, tally := string(key[1:]), &pb.Tally{}
		if err := proto.Unmarshal(value, tally); err != nil {
			return err
		}
		c := v.catalog.byName[name]
		due, err := v.hasDroppedImagesToDiscard(name, tally, now)
		if due || !c.GetPaused() && slices.ContainsFunc(c.GetImageRequests(), func(r *pb.ImageRequest) bool {
			return requestLapsed(r, age, now) || r.Time > max(int64(now), v.meta.Clock)
		}) {
			releases = append(releases, &pb.ReleaseImages{Collection: name, Age: age})
		}
		return err
	})
	return releases, err
}

func (v *View) hasDroppedImagesToDiscard(name string, tally *pb.Tally, now ttl.Time) (bool, error) {
	if tally.DroppedRevision == 0 || inDropGrace(tally, now) {
		return false, nil
	}
	read, err := droppedAndRead(v.snapshot, name, tally, nil)
	if err != nil || read == tally.DroppedRevision {
		return true, err
	}
	last, err := lastChunk(v.snapshot, name, tally, read)
	return last.GetBodiesEnd() > tally.BodiesStart || last.GetNewBodiesEnd() > tally.NewBodiesStart, err
}
