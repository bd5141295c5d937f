package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func (t *txn) createCollection(name string) (*pb.Collection, error) {
	if len(t.catalog.byName) >= limit.Collections {
		return nil, errcode.New(errcode.Invalid,
			"%s would be one more than the %d collections that a cluster holds; drop one first", name, limit.Collections)
	}
	maxBytes, err := t.inheritMaxBytes(name)
	if err != nil {
		return nil, err
	}
	t.meta.LastCollectionId++
	collection := &pb.Collection{Id: t.meta.LastCollectionId, Name: name, MaxBytes: maxBytes}
	t.ownCatalog().set(collection)
	t.undo = append(t.undo, func() {
		t.catalog.remove(collection)
		t.meta.LastCollectionId--
	})
	return collection, nil
}

func (t *txn) setCollection(set *pb.SetCollection) (err error) {
	collection := t.catalog.byName[set.Name]
	if collection == nil {
		if collection, err = t.createCollection(set.Name); err != nil {
			return err
		}
	}
	collection = proto.CloneOf(collection)
	if set.DefaultTtl != nil {
		collection.DefaultTtl = *set.DefaultTtl
	}
	if set.MaxTtl != nil {
		collection.MaxTtl = *set.MaxTtl
	}
	if set.MaxBytes != nil {
		collection.MaxBytes = *set.MaxBytes
	}
	if collection.MaxTtl > 0 && collection.DefaultTtl > collection.MaxTtl {
		return invalid("%s would have a default TTL above its maximum TTL; change the two together", set.Name)
	}
	if set.SweepRate != nil && *set.SweepRate != collection.SweepRate {
		collection.SweepRate = *set.SweepRate
		t.schedule(collection.Id, 0)
	}
	tally, err := t.tally(set.Name)
	if err != nil {
		return err
	}
	if set.Feed != nil {
		t.setFeed(collection, tally, *set.Feed)
	}
	for _, images := range set.SchemaReaders {
		t.addRequest(collection, images, 0)
	}
	if t.ownCatalog().set(collection); set.MaxBytes != nil {
		if err := t.followMaxBytes(collection, tally); err != nil {
			return err
		}
	}
	// Not left to commit, since a later command of the entry may drop the collection, or keep values again.
	if t.hasFormat(2) {
		return t.discardUnwantedImages(set.Name)
	}
	if collection.Feed != pb.Feed_FEED_VALUES {
		t.discardBodies(set.Name, tally)
	}
	return nil
}

func (t *txn) setFeed(c *pb.Collection, tally *pb.Tally, feed pb.Feed) {
	if c.KeysChosen = feed == pb.Feed_FEED_KEYS && t.hasFormat(2); feed == pb.Feed_FEED_AUTO {
		feed = pb.Feed_FEED_KEYS
	}
	if (feed == pb.Feed_FEED_OFF) != (c.Feed == pb.Feed_FEED_OFF) {
		// Whichever way it turns, the feed is whole only from here on.
		t.discardFeed(c.Name, tally)
	}
	c.Feed = feed
}

// dropCollection returns the revision of the drop's event.
func (t *txn) dropCollection(name string) (uint64, error) {
	collection := t.catalog.byName[name]
	if collection == nil {
		return 0, collectionNotFound(name)
	}
	tally, err := t.tally(name)
	if err != nil {
		return 0, err
	}
	pending := &pb.Tally{Held: tally.Held}
	for _, c := range t.cells {
		if c.collection == collection.Id {
			count(pending, c.key, c.stored, -1)
			count(pending, c.key, c.record, +1)
		}
	}
	if pending.Held > 0 {
		return 0, errcode.New(errcode.ConditionFailed, "%s has records under a legal hold; release them first, which lapse hold --list shows", name)
	}
	switch {
	case collection.Feed == pb.Feed_FEED_OFF:
		t.discardFeed(name, tally)
	case t.hasNoImageReader(name):
		t.discardBodies(name, tally) // Those of an earlier collection of this name, if this entry has made this one.
	}
	t.garbage.bytes += tally.Bytes + tally.Records*recordOverhead
	t.tallies[name] = &pb.Tally{
		FeedAfter: tally.FeedAfter, FeedStart: tally.FeedStart, FeedEnd: tally.FeedEnd,
		BodiesStart: tally.BodiesStart, BodiesEnd: tally.BodiesEnd, Events: tally.Events, Consumers: tally.Consumers,
		NewBodiesStart: tally.NewBodiesStart, NewBodiesEnd: tally.NewBodiesEnd, DroppedMaxBytes: collection.MaxBytes,
	}
	t.disown(collection)
	t.ownCatalog().remove(collection)
	t.cleared = append(t.cleared, recordSpan(collection.Id), expirySpan(collection.Id, ttl.Never),
		prefixed(linkSpace, collection.Id), prefixed(queueSpace, collection.Id), prefixed(indexSpace, collection.Id))
	t.meta.Revision++
	t.events = append(t.events, event{collection: name, Event: &pb.Event{
		Revision: t.meta.Revision, Cause: pb.Cause_CAUSE_DROPPED, Existed: true, Deadline: int64(ttl.Never),
	}})
	if t.hasFormat(2) {
		err = t.discardDroppedImages(collection, t.tallies[name])
	}
	return t.meta.Revision, err
}

func collectionNotFound(name string) error {
	return errcode.New(errcode.NotFound, "there is no collection %s", name)
}
