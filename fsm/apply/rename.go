package apply

import (
	"cmp"
	"slices"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Records, indexes and links to parents are stored under a collection's id, so a rename rewrites none of them. Feeds,
// consumers and actions are stored under its name, and stay there as they do after a drop. The feeds of both names get
// the event of a drop, which says that it was a rename.

const (
	// maxFormerNames bounds pb.CollectionStats.FormerNames.
	maxFormerNames = 1000
	// formerNameMillis is how long a stored reply may outlast the rename of a collection that it names.
	formerNameMillis = 2 * int64(limit.DoorReplyWindow/1e6)
)

// renameCollection gives a collection another name, and returns the revision of the last event.
func (t *Txn) renameCollection(rename *pb.RenameCollection) (uint64, error) {
	source, target := t.Catalog.ByName[rename.From], t.Catalog.ByName[rename.To]
	switch {
	case rename.AdminChanges != nil && *rename.AdminChanges != t.meta.AdminChanges:
		return 0, errcode.New(errcode.Conflict, "the settings of a collection have changed since %s was read", rename.To)
	case rename.AdminChanges != nil && len(target.GetParentCollections())+len(target.GetChildCollections()) > 0:
		return 0, errcode.New(errcode.Conflict, "the records of %s have got parents or children since it was read", rename.To)
	case source == nil:
		return 0, state.CollectionNotFound(rename.From)
	case source == target || target != nil && !rename.DropTarget:
		return 0, errcode.New(errcode.ConditionFailed, "the collection %s exists", rename.To)
	case len(source.Actions) > 0:
		return 0, errcode.New(errcode.ConditionFailed, "%s has actions, which would no longer see its records; remove them first: lapse action", rename.From)
	case target != nil && slices.Contains(t.Catalog.WithAncestors(source), target):
		return 0, errcode.New(errcode.ConditionFailed, "%s has records whose ancestors are in %s, and would lose them if that were dropped", rename.From, rename.To)
	}
	if err := t.checkNothingProtected(source, "renamed"); err != nil {
		return 0, err
	}
	maxBytes, err := t.maxBytesAfterRename(source, rename.To)
	if err != nil {
		return 0, err
	}
	formerNames, err := t.formerNamesAfterRename(rename)
	if err != nil {
		return 0, err
	}
	actions, err := t.actionNeeds(rename.To)
	if err != nil {
		return 0, err
	}
	if target != nil {
		if _, err := t.dropCollection(&pb.DropCollection{Name: rename.To}); err != nil {
			return 0, err
		}
	} else {
		t.addDropEvent(rename.To, false)
	}
	t.events[len(t.events)-1].RenamedFrom = rename.From

	// From here on, only storage can fail.
	source = t.Catalog.ByID[source.Id]
	moved, sourceStats := proto.CloneOf(source), t.stats[rename.From]
	if source.Feed == pb.Feed_FEED_OFF {
		t.discardFeed(rename.From, sourceStats)
	}
	movedStats := proto.CloneOf(sourceStats)
	copyFeedStats(movedStats, t.stats[rename.To])
	movedStats.FormerNames = formerNames
	t.stats[rename.To], t.stats[rename.From] = movedStats, statsAfterDrop(source, sourceStats)
	t.addDropEvent(rename.From, true).RenamedTo = rename.To

	moved.Name, moved.Actions, moved.MaxBytes = rename.To, actions, maxBytes
	if moved.Schema != nil {
		t.meta.LastSchemaVersion++
		moved.Schema.Version = t.meta.LastSchemaVersion
	}
	// A stream on the target may have yet to read the images from before the rename.
	if state.ActiveImageRequest(target, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil && state.CheckImagesAllowed(moved, state.ChangeStreamImages()) == nil {
		t.addImageRequest(moved, state.ChangeStreamImages(), 0)
	}
	if err := t.joinDatabaseWatch(moved); err != nil {
		return 0, err
	}
	delete(t.mutableCatalog().ByName, rename.From)
	if t.Catalog.Set(moved); moved.Feed == pb.Feed_FEED_OFF {
		t.discardFeed(rename.To, movedStats)
	}
	if err := t.startOrEndUsage(moved, movedStats); err != nil {
		return 0, err
	}
	return t.meta.Revision, t.discardDroppedImages(source, t.stats[rename.From])
}

// maxBytesAfterRename returns the lower of the maximum sizes that the two names have, so that a rename escapes neither.
// It refuses a collection that is larger than the new name allows.
func (t *Txn) maxBytesAfterRename(source *pb.Collection, to string) (uint64, error) {
	size, err := t.currentStats(source)
	if err != nil {
		return 0, err
	}
	stats, err := t.loadStats(to)
	if err != nil {
		return 0, err
	}
	allowed := max(stats.DroppedMaxBytes, t.Catalog.ByName[to].GetMaxBytes())
	if allowed == 0 || source.MaxBytes > 0 && source.MaxBytes <= allowed {
		return source.MaxBytes, nil
	}
	if used := max(size.Bytes+size.Records*state.RecordCharge, uint64(size.Usage.GetBytes())); used > allowed {
		return 0, errcode.New(errcode.CollectionFull, "%s has a maximum size of %s, and %s uses %s; raise it: lapse collection set --max-bytes",
			to, humanize.IBytes(allowed), source.Name, humanize.IBytes(used))
	}
	return allowed, nil
}

// formerNamesAfterRename returns the names under which an erase has to look for the events and the replies of the
// renamed collection, and of those that had its new name before. The statistics of both names must be loaded.
func (t *Txn) formerNamesAfterRename(rename *pb.RenameCollection) ([]*pb.FormerName, error) {
	all := slices.Concat(t.stats[rename.From].FormerNames, t.stats[rename.To].FormerNames)
	slices.SortFunc(all, func(a, b *pb.FormerName) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Revision, a.Revision))
	})
	all = slices.CompactFunc(all, func(a, b *pb.FormerName) bool { return a.Name == b.Name }) // This keeps each name's latest rename.
	names, err := t.formerNamesInUse(slices.DeleteFunc(all, func(f *pb.FormerName) bool { return f.Name == rename.From }))
	if err == nil && len(names) >= maxFormerNames {
		err = invalid("%s would have had more than %d names within the age of its feeds, which is the limit; try again later", rename.From, maxFormerNames)
	}
	return append(names, &pb.FormerName{Name: rename.From, Revision: t.meta.Revision, Time: t.meta.Clock}), err
}

// formerNamesInUse returns those of the names under which an event or a stored reply from before the rename may remain.
func (t *Txn) formerNamesInUse(all []*pb.FormerName) (names []*pb.FormerName, _ error) {
	for _, former := range all {
		stats, err := state.LoadStats(t.db, t.meta, former.Name)
		if err != nil {
			return nil, err
		}
		if stats.FeedAfter < former.Revision || t.meta.Clock-former.Time <= formerNameMillis {
			names = append(names, former)
		}
	}
	return names, nil
}
