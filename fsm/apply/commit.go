package apply

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/keyshape"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Outcome describes a committed entry.
type Outcome struct {
	Meta    *pb.Meta
	Catalog *state.Catalog
	// Scheduled has, by collection id, the earliest slot of the expiry index at which the entry has given the sweeper work.
	Scheduled map[uint64]ttl.Time
	Removals  []Removal
	// Feeds yields the names of the collections whose feeds may have changed.
	Feeds   iter.Seq[string]
	Garbage Garbage
	// Pinned is set if the entry has a Pin command. ReleasesData is set if it may have released data, which erasure then
	// has to remove from the disk.
	Pinned, ReleasesData bool
	// ActionsChanged is set if the entry may have created, paused, resumed or removed an action.
	ActionsChanged bool
}

// Commit writes the entry's changes to the store that the Txn has read.
func (t *Txn) Commit(s *storage.Store) (Outcome, error) {
	t.noteKeyShapes(&s.KeyShapes)
	if err := t.writeBatch(s); err != nil {
		return Outcome{}, err
	}
	deleted, err := t.replyUsage.Update(t.replies, t.reads.countRead)
	t.garbage.Add(Garbage{Bytes: deleted, IDReplies: t.replies.Evicted.ByID, DoorReplies: t.replies.Evicted.DoorReplies})
	return Outcome{
		Meta: t.meta, Catalog: t.Catalog, Scheduled: t.scheduled, Removals: t.removals, Feeds: maps.Keys(t.stats), Garbage: t.garbage,
		Pinned: t.pinned, ReleasesData: t.releases || len(t.replies.Evicted.Spans) > 0, ActionsChanged: t.actionsChanged,
	}, err
}

// noteKeyShapes tells tracker of the keys that the entry has added, and of the collections that the entry has created
// and dropped.
func (t *Txn) noteKeyShapes(tracker *keyshape.Tracker) {
	if t.Catalog != t.storedCatalog {
		for id := range t.Catalog.ByID {
			if t.storedCatalog.ByID[id] == nil {
				tracker.Create(id)
			}
		}
		for id := range t.storedCatalog.ByID {
			if t.Catalog.ByID[id] == nil {
				tracker.Drop(id, t.meta.Applied)
			}
		}
	}
	for _, p := range t.pending {
		if p.stored == nil && p.record != nil && t.Catalog.ByID[p.collection] != nil {
			tracker.Add(p.collection, p.key, t.meta.Applied)
		}
	}
}

// writeBatch writes the entry's changes as one batch. Each key space is written in key order, because a memtable takes
// sorted keys much faster than scattered ones.
func (t *Txn) writeBatch(s *storage.Store) error {
	b := &storage.Batch{Batch: s.DB.NewBatch()}
	t.replies.AddTo(b)
	t.writeCatalog(b)
	b.Note(t.writeFeed(b))
	b.Note(t.writeRedactions(b))
	b.Note(t.enqueueChildTasks())
	storage.PutOrDelete(b, t.queued)
	b.Note(auditlog.Write(s.DB, b, t.meta, t.audited))
	b.Put(keys.Meta(), t.meta)
	t.writeMembers(b)
	storage.PutOrDelete(b, t.databaseWatches)
	storage.PutOrDelete(b, t.tokens)
	storage.PutOrDelete(b, t.consumers)
	index, err := t.writeRecords(b)
	b.Note(err)
	for _, name := range slices.Sorted(maps.Keys(t.stats)) {
		if stats := t.stats[name]; stats != nil {
			b.Put(keys.Stats(name), stats)
		} else {
			b.PutBytes(keys.Stats(name), nil)
		}
	}
	slices.SortFunc(index, func(a, b state.KeyChange) int { return bytes.Compare(a.Key, b.Key) })
	for _, change := range index {
		b.PutBytes(change.Key, change.Value)
	}
	for _, s := range slices.Concat(t.replies.Evicted.Spans, t.deletedSpans) {
		b.DeleteSpan(s)
	}
	return s.Commit(b)
}

func (t *Txn) writeCatalog(b *storage.Batch) {
	if t.Catalog == t.storedCatalog {
		return
	}
	for name := range t.storedCatalog.ByName {
		if t.Catalog.ByName[name] == nil {
			b.PutBytes(keys.Collection(name), nil)
		}
	}
	for name, collection := range t.Catalog.ByName {
		if t.storedCatalog.ByName[name] != collection {
			b.Put(keys.Collection(name), collection)
		}
	}
}

// writeRecords adds the changed records to a batch, and updates the statistics. It returns the changes that follow
// for the expiry index, the links and the secondary indexes.
func (t *Txn) writeRecords(b *storage.Batch) ([]state.KeyChange, error) {
	index := make([]state.KeyChange, 0, len(t.pending))
	for _, key := range slices.Sorted(maps.Keys(t.pending)) {
		p := t.pending[key]
		collection := t.Catalog.ByID[p.collection]
		if collection == nil {
			continue // The collection was dropped later in the entry.
		}
		stats, err := t.loadStats(collection.Name)
		if err != nil {
			return nil, err
		}
		if index = t.appendEntryChanges(index, p); p.record == p.stored {
			continue
		}
		state.AddToStats(stats, p.key, p.stored, -1)
		state.AddToStats(stats, p.key, p.record, +1)
		if p.stored != nil {
			t.garbage.Bytes += uint64(state.RecordSize(p.key, p.stored)) + state.RecordOverhead
		}
		if p.record != nil {
			b.Put([]byte(key), p.record)
		} else if p.stored != nil {
			b.PutBytes([]byte(key), nil)
		}
		index = t.appendIndexChanges(index, p)
	}
	return index, nil
}

// appendIndexChanges appends the changes that a changed record needs in the expiry index and in the links to
// parents.
func (t *Txn) appendIndexChanges(index []state.KeyChange, p *pendingRecord) []state.KeyChange {
	slot, early := state.SlotOf(p.record), state.EarlySlotOf(p.record)
	for _, old := range [...]ttl.Time{state.SlotOf(p.stored), state.EarlySlotOf(p.stored)} {
		if old != ttl.Never && old != slot && old != early {
			index = append(index, state.KeyChange{Key: keys.Expiry(p.collection, old, p.key)})
			t.garbage.noteIndexDeletion(p.collection)
		}
	}
	if early != ttl.Never {
		index = append(index, state.EarlyEntry(p.collection, p.key, p.record))
		t.schedule(p.collection, early)
	}
	if slot != ttl.Never {
		index = append(index, state.ExpiryEntry(p.collection, p.key, p.record))
		t.schedule(p.collection, slot)
	}
	if old, parent := p.stored.GetParent(), p.record.GetParent(); old.GetCreatedRevision() != parent.GetCreatedRevision() {
		if old != nil {
			index = append(index, state.KeyChange{Key: keys.Link(p.collection, p.key, old)})
		}
		if parent != nil {
			index = append(index, state.KeyChange{Key: keys.Link(p.collection, p.key, parent), Value: []byte{}})
		}
	}
	return index
}

// schedule tells the sweeper, once the entry is committed, that a collection has work at a slot of its expiry
// index.
func (t *Txn) schedule(collection uint64, slot ttl.Time) {
	if t.scheduled == nil {
		t.scheduled = map[uint64]ttl.Time{}
	}
	if earliest, ok := t.scheduled[collection]; !ok || slot < earliest {
		t.scheduled[collection] = slot
	}
}

func (t *Txn) writeMembers(b *storage.Batch) {
	for _, member := range t.members {
		if member.Replica || member.Removed {
			b.Put(keys.Member(member.Name), member)
		} else {
			b.PutBytes(keys.Member(member.Name), nil)
		}
	}
}

// Garbage counts what has been deleted and may still be on disk. IndexDeletions counts entries of the expiry index.
// IDReplies is set if replies to request ids have been evicted, and DoorReplies likewise for the doors' replies.
type Garbage struct {
	Bytes          uint64
	IndexDeletions map[uint64]int // by collection id
	IDReplies      bool
	DoorReplies    bool
}

func (g *Garbage) noteIndexDeletion(collection uint64) {
	if g.IndexDeletions == nil {
		g.IndexDeletions = map[uint64]int{}
	}
	g.IndexDeletions[collection]++
}

// Add adds more garbage.
func (g *Garbage) Add(more Garbage) {
	g.Bytes, g.IDReplies, g.DoorReplies = g.Bytes+more.Bytes, g.IDReplies || more.IDReplies, g.DoorReplies || more.DoorReplies
	if g.IndexDeletions == nil && len(more.IndexDeletions) > 0 {
		g.IndexDeletions = map[uint64]int{}
	}
	for collection, n := range more.IndexDeletions {
		g.IndexDeletions[collection] += n
	}
}
