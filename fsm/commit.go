package fsm

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/ttl"
)

// commit writes the entry's changes as one batch. Each space is written in key
// order, because a memtable takes a sorted run much faster than scattered keys.
func (t *txn) commit(s *storage.Store) error {
	b := &storage.Batch{Batch: s.DB.NewBatch()}
	t.replies.AddTo(b)
	t.writeCatalog(b)
	b.Note(t.writeFeed(b))
	b.Note(t.enqueueChildTasks())
	storage.PutOrDelete(b, t.queued)
	b.Put(keys.Meta(), t.meta)
	t.writeMembers(b)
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
		b.Note(b.DeleteRange(s.Start, s.End, nil))
	}
	return s.Commit(b)
}

func (t *txn) writeCatalog(b *storage.Batch) {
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

func (t *txn) writeRecords(b *storage.Batch) ([]state.KeyChange, error) {
	index := make([]state.KeyChange, 0, len(t.pending))
	for _, key := range slices.Sorted(maps.Keys(t.pending)) {
		c := t.pending[key]
		collection := t.Catalog.ByID[c.collection]
		if collection == nil {
			continue // It was dropped later in the entry.
		}
		stats, err := t.loadStats(collection.Name)
		if err != nil {
			return nil, err
		}
		if index = t.appendEntryChanges(index, c); c.record == c.stored {
			continue
		}
		state.AddToStats(stats, c.key, c.stored, -1)
		state.AddToStats(stats, c.key, c.record, +1)
		if c.stored != nil {
			t.garbage.bytes += uint64(state.RecordSize(c.key, c.stored)) + state.RecordOverhead
		}
		if c.record != nil {
			b.Put([]byte(key), c.record)
		} else if c.stored != nil {
			b.PutBytes([]byte(key), nil)
		}
		index = t.appendIndexChanges(index, c)
	}
	return index, nil
}

func (t *txn) appendIndexChanges(index []state.KeyChange, c *pendingRecord) []state.KeyChange {
	old, slot := state.SlotOf(c.stored), state.SlotOf(c.record)
	if old != ttl.Never && old != slot {
		index = append(index, state.KeyChange{Key: keys.Expiry(c.collection, old, c.key)})
		t.garbage.noteIndexDeletion(c.collection)
	}
	if slot != ttl.Never {
		index = append(index, state.ExpiryEntry(c.collection, c.key, c.record))
		t.schedule(c.collection, slot)
	}
	if old, parent := c.stored.GetParent(), c.record.GetParent(); old.GetCreatedRevision() != parent.GetCreatedRevision() {
		if old != nil {
			index = append(index, state.KeyChange{Key: keys.Link(c.collection, c.key, old)})
		}
		if parent != nil {
			index = append(index, state.KeyChange{Key: keys.Link(c.collection, c.key, parent), Value: []byte{}})
		}
	}
	return index
}

// schedule has the sweeper look at a collection from a slot on.
func (t *txn) schedule(collection uint64, slot ttl.Time) {
	if t.scheduled == nil {
		t.scheduled = map[uint64]ttl.Time{}
	}
	if earliest, ok := t.scheduled[collection]; !ok || slot < earliest {
		t.scheduled[collection] = slot
	}
}

func (t *txn) writeMembers(b *storage.Batch) {
	for _, member := range t.members {
		if member.Replica || member.Removed {
			b.Put(keys.Member(member.Name), member)
		} else {
			b.PutBytes(keys.Member(member.Name), nil)
		}
	}
}
