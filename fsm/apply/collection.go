package apply

import (
	"cmp"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// ensureCollection returns the collection with a name, and creates it if there is none.
func (t *Txn) ensureCollection(name string) (*pb.Collection, error) {
	if c := t.Catalog.ByName[name]; c != nil {
		return c, nil
	}
	if len(t.Catalog.ByName) >= limit.Collections {
		return nil, errcode.New(errcode.Invalid,
			"%s would be one more than the %d collections that a cluster holds; drop one first", name, limit.Collections)
	}
	actions, err := t.actionNeeds(name) // Actions outlast a drop, as consumers do.
	if err != nil {
		return nil, err
	}
	maxBytes, err := t.inheritMaxBytes(name)
	if err != nil {
		return nil, err
	}
	collection := &pb.Collection{Id: t.meta.LastCollectionId + 1, Name: name, MaxBytes: maxBytes, Actions: actions}
	if err := t.joinDatabaseWatch(collection); err != nil {
		return nil, err
	}
	t.meta.LastCollectionId++
	t.mutableCatalog().Set(collection)
	t.undo = append(t.undo, func() {
		t.Catalog.Remove(collection)
		t.meta.LastCollectionId--
	})
	return collection, nil
}

func (t *Txn) setCollection(set *pb.SetCollection) error {
	collection, err := t.ensureCollection(set.Name)
	if err != nil {
		return err
	}
	if set.Feed != nil {
		if err := state.CheckFeedServesActions(collection, *set.Feed); err != nil {
			return err
		}
	}
	oldMinimum, oldNotice := collection.MinRetention, collection.Notice
	collection = proto.CloneOf(collection)
	if set.MinRetention != nil {
		collection.MinRetention = *set.MinRetention
	}
	if set.DefaultTtl != nil {
		collection.DefaultTtl = *set.DefaultTtl
	}
	if set.MaxTtl != nil {
		collection.MaxTtl = *set.MaxTtl
	}
	if set.MaxBytes != nil {
		collection.MaxBytes = *set.MaxBytes
	}
	if set.Jitter != nil {
		collection.Jitter = *set.Jitter
	}
	if set.Notice != nil && *set.Notice != oldNotice {
		if err := cmp.Or(checkRoomForVersion(collection), t.checkNoPendingHolds(collection)); err != nil {
			return err
		}
		collection.Notice = *set.Notice
	}
	if collection.MaxTtl > 0 && collection.DefaultTtl > collection.MaxTtl {
		return invalid("%s would have a default TTL above its maximum TTL; change the two together", set.Name)
	}
	if err := t.checkMinRetention(collection, oldMinimum); err != nil {
		return err
	}
	if set.SweepRate != nil && *set.SweepRate != collection.SweepRate {
		collection.SweepRate = *set.SweepRate
		t.schedule(collection.Id, 0)
	}
	stats, err := t.loadStats(set.Name)
	if err != nil {
		return err
	}
	if set.Feed != nil {
		t.setFeed(collection, stats, *set.Feed)
	}
	for _, images := range set.SchemaReaders {
		t.addImageRequest(collection, images, 0)
	}
	if t.mutableCatalog().Set(collection); set.MaxBytes != nil {
		if err := t.startOrEndUsage(collection, stats); err != nil {
			return err
		}
	}
	if collection.MinRetention > oldMinimum {
		if err := t.raiseRetention(t.Catalog.ByID[collection.Id]); err != nil {
			return err
		}
	}
	if collection.Notice != oldNotice {
		if err := t.rescheduleNotices(t.Catalog.ByID[collection.Id]); err != nil {
			return err
		}
	}
	// Unwanted images are discarded now and not at commit, because a later command of the entry may drop the
	// collection, or have it keep values again.
	if t.hasFormat(2) {
		return t.discardUnwantedImages(set.Name)
	}
	if collection.Feed != pb.Feed_FEED_VALUES {
		t.discardAllImages(set.Name, stats)
	}
	return nil
}

func (t *Txn) setFeed(c *pb.Collection, stats *pb.CollectionStats, feed pb.Feed) {
	if c.KeysChosen = feed == pb.Feed_FEED_KEYS && t.hasFormat(2); feed == pb.Feed_FEED_AUTO {
		feed = pb.Feed_FEED_KEYS
	}
	if (feed == pb.Feed_FEED_OFF) != (c.Feed == pb.Feed_FEED_OFF) {
		// Whether the feed is being turned on or off, its earlier events would be followed by a gap, so they are
		// discarded.
		t.discardFeed(c.Name, stats)
	}
	if c.Feed = feed; c.KeysChosen || feed == pb.Feed_FEED_OFF {
		stats.DropGraceUntil = 0 // Such a feed keeps no image, not even of an earlier collection of the same name.
	}
}

// dropCollection removes a collection with all its records, and returns the revision of the drop's event. The feed
// and its consumers stay, under the collection's name.
func (t *Txn) dropCollection(drop *pb.DropCollection) (uint64, error) {
	name := drop.Name
	collection := t.Catalog.ByName[name]
	if collection == nil {
		return 0, state.CollectionNotFound(name)
	}
	stats, err := t.loadStats(name)
	if err != nil {
		return 0, err
	}
	if err := t.checkNothingProtected(collection, "dropped"); err != nil {
		return 0, err
	}
	switch {
	case collection.Feed == pb.Feed_FEED_OFF:
		t.discardFeed(name, stats)
	case t.hasNoImageReader(name):
		// If this entry has created the collection, the feed may still have the images of an earlier one of the same
		// name. writeFeed would discard those at commit, but does so only for a collection that still exists.
		t.discardAllImages(name, stats)
	}
	t.garbage.Bytes += stats.Bytes + stats.Records*state.RecordOverhead
	t.stats[name] = statsAfterDrop(collection, stats)
	if err := t.unlinkCollections(collection); err != nil {
		return 0, err
	}
	t.mutableCatalog().Remove(collection)
	t.deletedSpans = append(t.deletedSpans, keys.RecordSpan(collection.Id), keys.ExpirySpan(collection.Id, ttl.Never),
		keys.NumberSpan(keys.LinkSpace, collection.Id), keys.NumberSpan(keys.QueueSpace, collection.Id), keys.NumberSpan(keys.IndexSpace, collection.Id))
	t.addDropEvent(name, true).EndsDatabase = drop.EndsDatabase
	if t.hasFormat(2) {
		err = t.discardDroppedImages(collection, t.stats[name])
	}
	return t.meta.Revision, err
}

// addDropEvent adds the event of a drop to the feed of a name, and returns it.
func (t *Txn) addDropEvent(name string, existed bool) *pb.Event {
	t.meta.Revision++
	e := &pb.Event{Revision: t.meta.Revision, Cause: pb.Cause_CAUSE_DROPPED, Existed: existed, Deadline: int64(ttl.Never)}
	t.events = append(t.events, event{collection: name, Event: e})
	return e
}

// statsAfterDrop returns the statistics that stay under a name after its collection has been dropped or renamed: those
// of the feed, and the maximum size.
func statsAfterDrop(c *pb.Collection, stats *pb.CollectionStats) *pb.CollectionStats {
	left := &pb.CollectionStats{DroppedMaxBytes: c.MaxBytes}
	copyFeedStats(left, stats)
	left.DroppedRevision = 0
	return left
}

// copyFeedStats copies the statistics that belong to a name's feed, and not to its collection.
func copyFeedStats(to, from *pb.CollectionStats) {
	to.FeedAfter, to.FeedAfterTime, to.FeedStart, to.FeedEnd = from.FeedAfter, from.FeedAfterTime, from.FeedStart, from.FeedEnd
	to.BodiesStart, to.BodiesEnd, to.NewBodiesStart, to.NewBodiesEnd = from.BodiesStart, from.BodiesEnd, from.NewBodiesStart, from.NewBodiesEnd
	to.Events, to.Consumers, to.ImagesDiscardedAt = from.Events, from.Consumers, from.ImagesDiscardedAt
	to.DroppedRevision, to.DropGraceUntil = from.DroppedRevision, from.DropGraceUntil
	to.FormerNames = from.FormerNames
}

// checkGuards refuses a command if the schema of a collection has changed since the door that made the command
// read it.
func (t *Txn) checkGuards(guards []*pb.Guard) error {
	for _, g := range guards {
		if t.Catalog.ByName[g.Collection].GetSchema().GetVersion() != g.SchemaVersion {
			return errcode.New(errcode.Conflict, "%s has been defined anew or dropped since it was read", g.Collection)
		}
	}
	return nil
}

// define applies several changes to a collection, all or nothing. It calls other commands, whose changes to the
// catalog and the statistics cannot be undone once they have succeeded. So it first copies both, and restores the
// copies if a later part fails.
func (t *Txn) define(d *pb.Define) error {
	if err := t.checkRulesKeepMaxTTL(d.Collection, d.ClearRules, d.SetRules); err != nil {
		return err
	}
	if err := checkUnset(d.Collection, state.PolicyOf(t.Catalog.ByName[d.Collection]).GetRules(), nil, d.Schema); err != nil {
		return err
	}
	if err := t.checkTableWithOwnFields(t.Catalog.ByName[d.Collection], d.Schema); err != nil {
		return err
	}
	if err := checkDefineKeepsFeed(t.Catalog.ByName[d.Collection], d); err != nil {
		return err
	}
	stats, wasLoaded := t.stats[d.Collection]
	catalog, statsBefore, lastIndex := t.Catalog.Clone(), proto.CloneOf(stats), t.meta.LastIndexId
	t.undo = append(t.undo, func() {
		t.Catalog, t.stats[d.Collection], t.meta.LastIndexId = catalog, statsBefore, lastIndex
		if !wasLoaded {
			delete(t.stats, d.Collection)
		}
	})
	if d.Cap != nil {
		if err := t.setCap(d.Collection, d.Cap); err != nil {
			return err
		}
	}
	for _, name := range d.DropIndexes {
		if err := t.dropIndex(&pb.DropIndex{Collection: d.Collection, Name: name}); err != nil {
			return err
		}
	}
	for _, x := range d.CreateIndexes {
		if err := t.createIndex(&pb.CreateIndex{Collection: d.Collection, Index: x}); err != nil {
			return err
		}
	}
	for _, name := range d.ClearRules {
		if _, err := t.changePolicy(&pb.ChangePolicy{Collection: d.Collection, Change: &pb.ChangePolicy_Clear{Clear: name}}); err != nil {
			return err
		}
	}
	for _, rule := range d.SetRules {
		if _, err := t.changePolicy(&pb.ChangePolicy{Collection: d.Collection, Change: &pb.ChangePolicy_Set{Set: rule}}); err != nil {
			return err
		}
	}
	// The feed is set last, because a discarded feed cannot be restored.
	if err := t.setCollection(&pb.SetCollection{Name: d.Collection, Feed: d.Feed}); err != nil {
		return err
	}
	if err := t.defineImageRequests(d); err != nil || d.Schema == nil {
		return err
	}
	t.meta.LastSchemaVersion++
	t.editCollection(t.Catalog.ByName[d.Collection].Id, func(c *pb.Collection) {
		c.Schema = proto.CloneOf(d.Schema)
		c.Schema.Version, c.Schema.Revision = t.meta.LastSchemaVersion, t.meta.Revision
	})
	return nil
}
