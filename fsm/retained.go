package fsm

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// A compaction keeps removed data that an open view can still read. Pebble comes back to
// such a table by itself, but not on a small disk, where it picks no compactions.

// markRetained has the next compaction rewrite each table of the bottom level that holds data which was
// kept only for views that have since been released. Pebble rewrites such a table only if one above
// overlaps it, so its first key is written again as it is, which changes nothing that can be read.
func (m *Machine) markRetained(s *store) (marked bool, _ error) {
	if s.files.flushBlocked.Load() || s.checkedForRetained.Swap(true) {
		return false, nil
	}
	tables, err := listTables(s.db, pebble.WithProperties())
	if err != nil {
		return false, err
	}
	oldestView := s.db.Metrics().Snapshots.EarliestSeqNum
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store != s {
		return false, nil
	}
	b := &batch{Batch: s.db.NewBatch()}
	for _, t := range tables {
		if t.level != bottomLevel || t.Properties.NumDeletions+t.Properties.SnapshotPinnedKeys == 0 {
			continue
		}
		if s.checkedForRetained.Store(false); t.LargestSeqNum < oldestView && uint64(b.Len()) < s.plan.MemTable {
			b.rewrite(s.db, t.Smallest.UserKey)
		}
	}
	if marked = b.err == nil && !b.Empty(); marked {
		b.note(b.Commit(pebble.NoSync))
		// The latest view would otherwise keep the earlier copy of each key.
		m.replaceView(m.newView(m.view.meta, m.view.catalog))
	}
	return marked, errors.Join(b.err, b.Close())
}

// rewrite sets a key to the value that it has, or deletes it if it has none.
func (b *batch) rewrite(r pebble.Reader, key []byte) {
	switch value, closer, err := r.Get(key); {
	case errors.Is(err, pebble.ErrNotFound):
		b.note(b.Delete(key, nil))
	case err != nil:
		b.note(err)
	default:
		b.note(errors.Join(b.Set(key, value, nil), closer.Close()))
	}
}
