package fsm

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const (
	// recordOverhead is about what a record takes on disk beyond its key and body.
	recordOverhead = 64
	// Less garbage than these is not worth a compaction.
	leastGarbageBytes   = 1 << 20
	leastIndexDeletions = 10_000
	busyGarbageBytes    = 64 << 20
)

// garbage is what has been deleted and may still be on disk.
type garbage struct {
	bytes          uint64
	indexDeletions map[uint64]int // by collection id
	answers        bool
	receipts       bool
}

func (g *garbage) noteIndexDeletion(collection uint64) {
	if g.indexDeletions == nil {
		g.indexDeletions = map[uint64]int{}
	}
	g.indexDeletions[collection]++
}

func (g *garbage) add(more garbage) {
	g.bytes, g.answers, g.receipts = g.bytes+more.bytes, g.answers || more.answers, g.receipts || more.receipts
	if g.indexDeletions == nil {
		g.indexDeletions = map[uint64]int{}
	}
	for collection, n := range more.indexDeletions {
		g.indexDeletions[collection] += n
	}
}

// estimateGarbage estimates what has been deleted and is still
// on disk: all that the tallies, the secondary indexes and the stored replies do not account for.
func estimateGarbage(db *pebble.DB) (uint64, error) {
	all := everything()
	size, err := db.EstimateDiskUsage(all.start, all.end)
	if err != nil {
		return 0, err
	}
	for _, first := range append([]byte{indexSpace}, replySpaces...) {
		keys := space(first)
		live, err := db.EstimateDiskUsage(keys.start, append(keys.start, 0xff, 0xff))
		if err != nil {
			return 0, err
		}
		size -= min(size, live)
	}
	err = walk(db, space(tallySpace), func(_, value []byte) error {
		tally := &pb.Tally{}
		err := proto.Unmarshal(value, tally)
		size -= min(size, tally.Bytes+tally.Records*recordOverhead+feedBytes(tally))
		return err
	})
	return size, err
}

// DiskBytes estimates the disk that the view's state takes. It leaves out what has not
// been flushed, and the deleted data that the tallies show has yet to be compacted away.
func (v *View) DiskBytes() (uint64, error) {
	all := everything()
	size, err := v.store.db.EstimateDiskUsage(all.start, all.end)
	if err != nil {
		return 0, err
	}
	deleted, err := estimateGarbage(v.store.db)
	return size - min(size, deleted), err
}

// Wasteful reports whether enough has been deleted to Reclaim half of the state,
// and to be worth that even amid writes.
func (m *Machine) Wasteful() bool {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil || m.garbage.bytes < busyGarbageBytes {
		return false
	}
	all := everything()
	size, err := m.store.db.EstimateDiskUsage(all.start, all.end)
	return err == nil && m.garbage.bytes >= size/2
}

// Reclaim compacts away what has been deleted. Pebble does that only late, as a
// side effect of writing. The whole state is
// rewritten only once the garbage is one part in share of it, which pays for the work.
func (m *Machine) Reclaim(ctx context.Context, share uint64) error {
	s, done, err := m.use()
	if err != nil {
		return err
	}
	defer done()
	all := everything()
	size, err := s.db.EstimateDiskUsage(all.start, all.end)
	if err != nil {
		return err
	}
	taken, spans := m.takeGarbage(size / share)
	m.reclaimingBytes.Store(taken.bytes)
	defer m.reclaimingBytes.Store(0)
	if err := s.queueRemovals(taken.bytes); err != nil {
		return err
	}
	if err = m.compactSpans(ctx, s, spans, size/share); err != nil {
		m.returnGarbage(taken)
	}
	return err
}

// clearedBytes is Pebble's estimate of what the flushed range deletions cover. The count of
// garbage does not know the size of a dropped index, or of the stored replies that have lapsed.
func (s *store) clearedBytes() (sum uint64) {
	tables, _ := listTables(s.db) // The compaction would meet the same error.
	for _, t := range tables {
		if t.level != bottomLevel {
			sum += t.TableStats.RangeDeletionsBytesEstimate
		}
	}
	return sum
}

// queueRemovals adds the current memtable to a flush that has no room, if more has been removed since
// it last did. The records that those removals cancel are then left out of the flush, which may make it fit.
func (s *store) queueRemovals(garbage uint64) error {
	if !s.files.flushBlocked.Load() {
		s.garbageQueued.Store(0)
		return nil
	}
	if garbage < s.garbageQueued.Load()+leastGarbageBytes || s.db.Metrics().MemTable.Size >= s.stallBytes {
		return nil
	}
	s.garbageQueued.Store(garbage)
	_, err := s.db.AsyncFlush()
	return err
}

// compactSpans passes over the pieces that the disk has no room for, since the others may free that room.
func (m *Machine) compactSpans(ctx context.Context, s *store, spans []span, enough uint64) error {
	var full error
	unlessFull := func(err error) error {
		if diskspace.IsFull(err) {
			full, err = err, nil
		}
		return err
	}
	if s.plan.Small {
		marked, err := m.markRetained(s)
		if marked || s.clearedBytes() >= max(leastGarbageBytes, enough) {
			spans = []span{everything()}
		}
		if err == nil && len(spans) > 0 {
			err = unlessFull(m.tryFlush(s))
		}
		if err != nil {
			return err
		}
	}
	for _, keys := range spans {
		if s.plan.Small {
			if err := unlessFull(s.compactPartitions(ctx, keys)); err != nil {
				return err
			}
			continue
		}
		pieces, err := divide(s.db, keys)
		if err != nil {
			return err
		}
		for _, piece := range pieces {
			compact := func(ctx context.Context) error { return s.db.Compact(ctx, piece.start, piece.end, false) }
			if err := unlessFull(s.unlessFlushFails(ctx, compact)); err != nil {
				return err
			}
		}
	}
	return full
}

// compactionBytes is about how much is compacted at once. The old files go only
// when the new ones are whole, so that is the space that it takes.
const compactionBytes = 16 << 20

// divide cuts a span into pieces of about compactionBytes.
func divide(db *pebble.DB, keys span) (pieces []span, _ error) {
	levels, err := db.SSTables(pebble.WithKeyRangeFilter(keys.start, keys.end))
	if err != nil {
		return nil, err
	}
	tables := slices.SortedFunc(slices.Values(slices.Concat(levels...)), func(a, b pebble.SSTableInfo) int {
		return bytes.Compare(a.Largest.UserKey, b.Largest.UserKey)
	})
	var size uint64
	for _, table := range tables {
		end := table.Largest.UserKey
		if size += table.Size; size < compactionBytes || !keys.after(keys.start).holds(end) {
			continue
		}
		pieces = append(pieces, span{keys.start, end})
		keys.start, size = end, 0
	}
	return append(pieces, keys), nil
}

// returnGarbage has the next Reclaim try again.
func (m *Machine) returnGarbage(taken garbage) {
	m.writing.Lock()
	defer m.writing.Unlock()
	m.garbage.add(taken)
	m.garbageBytes.Store(m.garbage.bytes)
}

// takeGarbage returns the spans that are worth a compaction, and the garbage that it no longer counts because of them.
func (m *Machine) takeGarbage(enough uint64) (taken garbage, spans []span) {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil {
		return taken, nil
	}
	if m.garbage.bytes >= max(leastGarbageBytes, enough) {
		taken, m.garbage = m.garbage, garbage{}
		m.garbageBytes.Store(0)
		return taken, []span{everything()}
	}
	taken.answers, taken.receipts = m.garbage.answers, m.garbage.receipts
	if m.garbage.answers {
		m.garbage.answers = false
		spans = append(spans, span{answerKey(0, nil), answerKey(ttl.Time(m.view.meta.AnswersFrom)+1, nil)})
	}
	if m.garbage.receipts {
		m.garbage.receipts = false
		spans = append(spans, receiptSpan(periodOf(m.view.meta, m.view.meta.Clock)-earlierPeriods))
	}
	for collection, n := range m.garbage.indexDeletions {
		dropped := m.view.catalog.byID[collection] == nil
		if n >= leastIndexDeletions && !dropped {
			spans = append(spans, expirySpan(collection, m.view.Clock()))
		}
		if n >= leastIndexDeletions || dropped {
			delete(m.garbage.indexDeletions, collection)
		}
	}
	return taken, spans
}
