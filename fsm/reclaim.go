package fsm

import (
	"cmp"
	"context"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/internal/base/diskspace"
)

const (
	// minIndexDeletions is how many deleted entries make one collection's expiry index worth a compaction.
	minIndexDeletions = 10_000
	// busyGarbageBytes is the amount of deleted data below which no compaction is started amid writes.
	busyGarbageBytes = 64 << 20
)

// WorthReclaiming reports whether Reclaim would free at least half of the store, and enough bytes to be worth
// running even amid writes.
func (m *Machine) WorthReclaiming() bool {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil || m.garbage.Bytes < busyGarbageBytes {
		return false
	}
	size, err := m.store.Size(keys.All())
	return err == nil && m.garbage.Bytes >= size/2
}

// Reclaim runs compactions to free the disk space of what has been deleted. Pebble by itself does that only late, as a
// side effect of writes. The whole store is compacted once the garbage is at least 1/share of its size, so that the
// work is in proportion to the space freed. On a small disk it is also compacted if tables hold removed data that was
// kept only for Pebble snapshots that have since been closed.
func (m *Machine) Reclaim(ctx context.Context, share uint64) error {
	s, done, err := m.retainStore()
	if err != nil {
		return err
	}
	defer done()
	size, err := s.Size(keys.All())
	if err != nil {
		return err
	}
	taken, spans := m.takeGarbage(size / share)
	m.dir.Reclaiming.Store(taken.Bytes)
	defer m.dir.Reclaiming.Store(0)
	if err := s.AddMemtableToBlockedFlush(taken.Bytes); err != nil {
		return err
	}
	retained, err := s.MarkTablesWithRemovedData()
	if retained {
		spans = []keys.Span{keys.All()}
		_ = m.renewView(s) // If s has been replaced, its compaction no longer matters.
	}
	if err == nil {
		err = s.CompactSpans(ctx, spans, size/share)
	}
	if err != nil {
		m.returnGarbage(taken)
	}
	return err
}

// returnGarbage counts garbage again after its compaction has failed, so that the next Reclaim tries again.
func (m *Machine) returnGarbage(taken apply.Garbage) {
	m.writing.Lock()
	defer m.writing.Unlock()
	m.garbage.Add(taken)
	m.dir.Garbage.Store(m.garbage.Bytes)
}

// takeGarbage returns the spans that are worth a compaction, and takes their garbage out of the count. It returns all
// keys if the garbage has reached both threshold and storage.MinGarbageBytes. Otherwise it returns the spans of evicted
// replies, and the due part of each expiry index that has had minIndexDeletions.
func (m *Machine) takeGarbage(threshold uint64) (taken apply.Garbage, spans []keys.Span) {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil {
		return taken, nil
	}
	if m.garbage.Bytes >= max(storage.MinGarbageBytes, threshold) {
		taken, m.garbage = m.garbage, apply.Garbage{}
		m.dir.Garbage.Store(0)
		return taken, []keys.Span{keys.All()}
	}
	taken.IDReplies, taken.DoorReplies = m.garbage.IDReplies, m.garbage.DoorReplies
	if m.garbage.IDReplies {
		m.garbage.IDReplies = false
		spans = append(spans, reply.EvictedIDReplies(m.view.Meta))
	}
	if m.garbage.DoorReplies {
		m.garbage.DoorReplies = false
		spans = append(spans, reply.EvictedDoorReplies(m.view.Meta)...)
	}
	for collection, n := range m.garbage.IndexDeletions {
		dropped := m.view.Catalog.ByID[collection] == nil
		if n >= minIndexDeletions && !dropped {
			spans = append(spans, keys.ExpirySpan(collection, m.view.Clock()))
		}
		if n >= minIndexDeletions || dropped {
			delete(m.garbage.IndexDeletions, collection)
		}
	}
	return taken, spans
}

// Pressure returns the work that the store has yet to do on its disk. It waits neither for the disk nor for an
// entry.
func (m *Machine) Pressure() storage.Pressure {
	v, err := m.View()
	if err != nil {
		return storage.Pressure{}
	}
	defer v.Release()
	return v.Store.Pressure()
}

// Usage estimates what the store's files hold. It reads the collections' statistics and the index blocks of Pebble's
// tables, and no record. Reclaimable is the amount by which the records and the feeds are larger on disk than the
// statistics say.
func (m *Machine) Usage() (u diskspace.Usage, _ error) {
	v, err := m.View()
	if err != nil {
		return u, err
	}
	defer v.Release()
	records, feed, err := state.StoredBytes(v.Snapshot)
	onDisk := func(spaces ...byte) uint64 {
		size, sizeErr := v.Store.SpacesSize(spaces...)
		err = cmp.Or(err, sizeErr)
		return size
	}
	// onDisk can include a large value of the next key space. That is harmless where the result is capped by a
	// statistic below. The other sizes use ownSize, which leaves such values out.
	ownSize := func(spaces ...byte) uint64 {
		size, sizeErr := v.Store.SpacesSizeWithoutNeighbours(spaces...)
		err = cmp.Or(err, sizeErr)
		return size
	}
	feedSpaces := []byte{keys.FeedSpace, keys.OldImageSpace, keys.NewImageSpace}
	u.Records, u.Feed = onDisk(keys.RecordSpace), onDisk(feedSpaces...)
	u.Indexes, u.Replies = ownSize(keys.ExpirySpace, keys.IndexSpace, keys.LinkSpace), ownSize(keys.ReplySpaces...)
	u.Reclaimable = max(ownSize(keys.RecordSpace), records) - records + max(ownSize(feedSpaces...), feed) - feed
	u.Records, u.Feed = min(u.Records, records), min(u.Feed, feed)+ownSize(keys.KeyFilterSpace)
	u.Unflushed = v.Store.Pressure().Unflushed
	return u, err
}

// ReplyUsage returns how much is stored for retries, as of the last entry applied.
func (m *Machine) ReplyUsage() (reply.Usage, error) {
	if usage, loaded := m.replyUsage.Usage(); loaded {
		return usage, nil
	}
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil {
		return reply.Usage{}, errClosed
	}
	err := m.replyUsage.Load(m.store.DB, func() {})
	usage, _ := m.replyUsage.Usage()
	return usage, err
}
