package storage

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/internal/base/diskspace"
)

// MinGarbageBytes is the amount of deleted data below which a compaction is not worth its work.
const MinGarbageBytes = 1 << 20

// rangeDeletedBytes returns Pebble's estimate of the bytes that flushed range deletions cover. The machine's own count
// of garbage lacks the size of a dropped index, and of some evicted replies.
func (s *Store) rangeDeletedBytes() (sum uint64) {
	tables, _ := listTables(s.DB) // The compaction would meet the same error.
	for _, t := range tables {
		if t.level != bottomLevel {
			sum += t.TableStats.RangeDeletionsBytesEstimate
		}
	}
	return sum
}

// AddMemtableToBlockedFlush adds the current memtable to a flush that is blocked by a full disk, if garbage, the bytes
// deleted so far, has grown by MinGarbageBytes since this function last added one. The flush then leaves out the
// records that the memtable has deleted, which may make it fit.
func (s *Store) AddMemtableToBlockedFlush(garbage uint64) error {
	if !s.files.flushBlocked.Load() {
		s.garbageQueued.Store(0)
		return nil
	}
	if garbage < s.garbageQueued.Load()+MinGarbageBytes || s.DB.Metrics().MemTable.Size >= s.stallBytes {
		return nil
	}
	s.garbageQueued.Store(garbage)
	_, err := s.DB.AsyncFlush()
	return err
}

// CompactSpans compacts spans, a piece at a time. It skips the pieces that the disk has no room for, since the
// others may free that room, and then returns that error. On a small disk it compacts all keys if range deletions
// cover at least threshold bytes.
func (s *Store) CompactSpans(ctx context.Context, spans []keys.Span, threshold uint64) error {
	var full error
	unlessFull := func(err error) error {
		if diskspace.IsFull(err) {
			full, err = err, nil
		}
		return err
	}
	if s.plan.Small {
		if s.rangeDeletedBytes() >= max(MinGarbageBytes, threshold) {
			spans = []keys.Span{keys.All()}
		}
		if len(spans) > 0 {
			if err := unlessFull(s.TryFlush()); err != nil {
				return err
			}
		}
	}
	for _, span := range spans {
		if s.plan.Small {
			if err := unlessFull(s.CompactPartitions(ctx, span)); err != nil {
				return err
			}
			continue
		}
		pieces, err := divide(s.DB, span, compactionBytes)
		if err != nil {
			return err
		}
		for _, piece := range pieces {
			if err := unlessFull(s.compact(ctx, piece.Start, piece.End)); err != nil {
				return err
			}
		}
	}
	return full
}

// compactionBytes is about how much is compacted at once. The old files are deleted only when the new ones are
// complete, so it is also the free space that a compaction needs.
const compactionBytes = 16 << 20

// divide cuts a span into pieces of about pieceBytes.
func divide(db *pebble.DB, span keys.Span, pieceBytes uint64) (pieces []keys.Span, _ error) {
	levels, err := db.SSTables(pebble.WithKeyRangeFilter(span.Start, span.End))
	if err != nil {
		return nil, err
	}
	tables := slices.SortedFunc(slices.Values(slices.Concat(levels...)), func(a, b pebble.SSTableInfo) int {
		return bytes.Compare(a.Largest.UserKey, b.Largest.UserKey)
	})
	var size uint64
	for _, table := range tables {
		end := table.Largest.UserKey
		if size += table.Size; size < pieceBytes || !span.After(span.Start).Contains(end) {
			continue
		}
		pieces = append(pieces, keys.Between(span.Start, end))
		span.Start, size = end, 0
	}
	return append(pieces, span), nil
}

// MarkTablesWithRemovedData looks for tables in the bottom level that hold removed data which was kept only for
// snapshots that have since been closed. It makes the next compaction rewrite them, and reports whether there are any.
// It works only on a small disk, and does nothing while a flush is blocked or Erase runs.
//
// A compaction keeps removed data that an open snapshot can still read. Pebble normally comes back to such a table
// by itself, but on a small disk it picks no compactions.
func (s *Store) MarkTablesWithRemovedData() (found bool, _ error) {
	if !s.plan.Small || s.files.flushBlocked.Load() || !s.erasing.TryLock() {
		return false, nil
	}
	defer s.erasing.Unlock()
	if s.checkedForRemovedData.Swap(true) {
		return false, nil
	}
	tables, err := listTables(s.DB, pebble.WithProperties())
	if err != nil {
		return false, err
	}
	oldestSnapshot := s.DB.Metrics().Snapshots.EarliestSeqNum
	var retained []table
	for _, t := range tables {
		if t.level != bottomLevel || t.Properties.NumDeletions+t.Properties.SnapshotPinnedKeys == 0 {
			continue
		}
		if s.checkedForRemovedData.Store(false); t.LargestSeqNum < oldestSnapshot {
			retained = append(retained, t)
		}
	}
	if len(retained) == 0 {
		return false, nil
	}
	_, err = s.forceRewrite(retained)
	return err == nil, err
}
