package fsm

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// batch is a Pebble batch that keeps its first error.
type batch struct {
	*pebble.Batch
	err error
}

func (b *batch) note(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *batch) put(key []byte, message proto.Message) {
	// It is encoded in place, which saves a large record two copies.
	set := b.SetDeferred(len(key), proto.Size(message))
	copy(set.Key, key)
	_, err := proto.MarshalOptions{Deterministic: true, UseCachedSize: true}.MarshalAppend(set.Value[:0], message)
	b.note(err)
	b.note(set.Finish())
}

// putOrDelete writes messages by Pebble key, and deletes where there is nil.
func putOrDelete[M proto.Message](b *batch, messages map[string]M) {
	for _, key := range slices.Sorted(maps.Keys(messages)) {
		if m := messages[key]; m.ProtoReflect().IsValid() {
			b.put([]byte(key), m)
		} else {
			b.note(b.Delete([]byte(key), nil))
		}
	}
}

// commit writes the entry's changes as one batch. Each space is written in key
// order, because a memtable takes a sorted run much faster than scattered keys.
func (t *txn) commit(s *store) error {
	b := &batch{Batch: s.db.NewBatch()}
	for _, key := range slices.Sorted(maps.Keys(t.answers)) {
		if value := t.answers[key]; value != nil {
			b.note(b.Set([]byte(key), value, nil))
		} else {
			b.note(b.Delete([]byte(key), nil))
		}
	}
	t.writeCatalog(b)
	b.note(t.writeFeed(b))
	b.note(t.enqueueDepartures())
	putOrDelete(b, t.queued)
	b.put(metaKey(), t.meta)
	t.writeStandings(b)
	putOrDelete(b, t.tokens)
	putOrDelete(b, t.consumers)
	index, err := t.writeRecords(b)
	b.note(err)
	for _, name := range slices.Sorted(maps.Keys(t.tallies)) {
		if tally := t.tallies[name]; tally != nil {
			b.put(tallyKey(name), tally)
		} else {
			b.note(b.Delete(tallyKey(name), nil))
		}
	}
	slices.SortFunc(index, func(a, b indexChange) int { return bytes.Compare(a.key, b.key) })
	for _, change := range index {
		if change.value != nil {
			b.note(b.Set(change.key, change.value, nil))
		} else {
			b.note(b.Delete(change.key, nil))
		}
	}
	for _, s := range t.cleared {
		b.note(b.DeleteRange(s.start, s.end, nil))
	}
	if b.err == nil {
		s.unflushed.add(b.Batch)
		b.note(b.Commit(pebble.NoSync))
	}
	return errors.Join(b.err, b.Close())
}

func (t *txn) writeCatalog(b *batch) {
	if t.catalog == t.stored {
		return
	}
	for name := range t.stored.byName {
		if t.catalog.byName[name] == nil {
			b.note(b.Delete(collectionKey(name), nil))
		}
	}
	for name, collection := range t.catalog.byName {
		if t.stored.byName[name] != collection {
			b.put(collectionKey(name), collection)
		}
	}
}

// indexChange sets a link or an entry of an index or, with a nil value, deletes it.
type indexChange struct{ key, value []byte }

func (t *txn) writeRecords(b *batch) ([]indexChange, error) {
	index := make([]indexChange, 0, len(t.cells))
	for _, key := range slices.Sorted(maps.Keys(t.cells)) {
		c := t.cells[key]
		collection := t.catalog.byID[c.collection]
		if collection == nil {
			continue // It was dropped later in the entry.
		}
		tally, err := t.tally(collection.Name)
		if err != nil {
			return nil, err
		}
		if index = t.appendEntryChanges(index, c); c.record == c.stored {
			continue
		}
		count(tally, c.key, c.stored, -1)
		count(tally, c.key, c.record, +1)
		if c.stored != nil {
			t.garbage.bytes += uint64(recordSize(c.key, c.stored)) + recordOverhead
		}
		if c.record != nil {
			b.put([]byte(key), c.record)
		} else if c.stored != nil {
			b.note(b.Delete([]byte(key), nil))
		}
		index = t.appendIndexChanges(index, c)
	}
	return index, nil
}

// count adds a record, which may be nil, to a tally, or with a sign of -1 takes it away.
func count(tally *pb.Tally, key []byte, r *pb.Record, sign int) {
	if r == nil {
		return
	}
	tally.Records += uint64(sign)
	tally.Bytes += uint64(sign * recordSize(key, r))
	if r.Held {
		tally.Held += uint64(sign)
	}
	if r.Invalid {
		tally.Invalid += uint64(sign)
	}
}

func (t *txn) appendIndexChanges(index []indexChange, c *cell) []indexChange {
	old, slot := slotOf(c.stored), slotOf(c.record)
	if old != ttl.Never && old != slot {
		index = append(index, indexChange{key: expiryKey(c.collection, old, c.key)})
		t.garbage.noteIndexDeletion(c.collection)
	}
	if slot != ttl.Never {
		index = append(index, indexEntry(c.collection, c.key, c.record))
		t.schedule(c.collection, slot)
	}
	if old, parent := c.stored.GetParent(), c.record.GetParent(); old.GetCreatedRevision() != parent.GetCreatedRevision() {
		if old != nil {
			index = append(index, indexChange{key: linkKey(c.collection, c.key, old)})
		}
		if parent != nil {
			index = append(index, indexChange{linkKey(c.collection, c.key, parent), []byte{}})
		}
	}
	return index
}

func slotOf(r *pb.Record) ttl.Time {
	if r == nil {
		return ttl.Never
	}
	return ttl.Time(r.Slot)
}

func indexEntry(collection uint64, key []byte, r *pb.Record) indexChange {
	return indexChange{expiryKey(collection, ttl.Time(r.Slot), key), expiryValue(r.Revision, recordSize(key, r))}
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
