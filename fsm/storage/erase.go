package storage

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/internal/base/wait"
)

// A key that has been deleted or overwritten stays in Pebble's tables until a compaction takes both it and its
// tombstone into the bottom level, with no older snapshot open. Compacting every key is not enough for that: Pebble
// moves a table down without rewriting it if nothing is in its way, and leaves the bottom level alone. So Erase
// works from what it can check:
//
//  1. It flushes, and notes the highest sequence number as its cutoff.
//  2. It waits until no snapshot is as old as the cutoff.
//  3. It compacts until no table is left that may hold a deletion from before the cutoff (erasure.mustRewrite).
//  4. It waits until Pebble has deleted the files of the old tables.
//  5. It replaces the MANIFEST, which has the first and last keys of those tables (manifest.go).
//
// It stores nothing of its progress. After a crash it starts again, and skips the tables that it has finished.

// erasePoll is how often Erase looks again at something that it waits for.
const erasePoll = 10 * time.Millisecond

// maxErasePiece is the most bytes that an erasure compacts at once. The key range of one such compaction is called
// a piece. Compacting a piece also merges the latest writes into it, so larger pieces are less work in all, but
// they keep other compactions waiting for longer.
const maxErasePiece = 128 << 20

// EraseHooks connect Erase to the owner of the store's snapshots.
type EraseHooks struct {
	// RenewView replaces the snapshot of the latest state with a new one. Without writes, that snapshot would
	// stay open for ever. If it returns an error, Erase ends with that.
	RenewView func() error
	// OnReaders is called with true when Erase begins to wait for older snapshots, and with false afterwards.
	OnReaders func(waiting bool)
}

// erasure is one run of Erase, from the moment that no snapshot is as old as its cutoff.
type erasure struct {
	cutoff pebble.SeqNum

	mu sync.Mutex
	// jobs has the compactions into the bottom level that have begun since the older snapshots were closed. rewritten
	// is true for the tables that those compactions have written.
	jobs      map[int]bool
	rewritten map[pebble.TableNum]bool
}

func (e *erasure) compactionBegan(info pebble.CompactionInfo) {
	// "default" is the reason that Pebble gives for an ordinary compaction, which rewrites its tables. A move, for
	// example, does not.
	if e == nil || info.Reason != "default" || info.Output.Level != bottomLevel {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.jobs[info.JobID] = true
}

func (e *erasure) compactionEnded(info pebble.CompactionInfo) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range info.Output.Tables {
		e.rewritten[t.FileNum] = e.jobs[info.JobID]
	}
	delete(e.jobs, info.JobID)
}

// mustRewrite reports whether a table may hold anything that was deleted or overwritten before the cutoff.
// rangesHoldOldKeys is the value of Store.rangesHoldOldKeys.
func (e *erasure) mustRewrite(t table, rangesHoldOldKeys bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := t.Properties
	switch {
	case t.Virtual, rangesHoldOldKeys && p.NumRangeDeletions+p.NumRangeKeyDels > 0:
		return true
	case t.SmallestSeqNum > e.cutoff, t.LargestSeqNum == 0:
		// Pebble sets a key's sequence number to 0 once nothing older lies beneath it.
		return false
	case t.level != bottomLevel:
		return true
	}
	return p.NumDeletions+p.NumRangeKeyDels+p.SnapshotPinnedKeys > 0 && !e.rewritten[t.FileNum]
}

// Erase removes from the store's files everything that was deleted or overwritten before the call. It changes
// nothing that can be read. If the disk has no room for a flush or a compaction, it returns that error.
func (s *Store) Erase(ctx context.Context, hooks EraseHooks) error {
	s.erasing.Lock()
	defer s.erasing.Unlock()
	s.rangesHoldOldKeys.Store(false)
	if err := s.TryFlush(); err != nil {
		return err
	}
	tables, err := listTables(s.DB)
	if err != nil {
		return err
	}
	e := &erasure{jobs: map[int]bool{}, rewritten: map[pebble.TableNum]bool{}}
	for _, t := range tables {
		e.cutoff = max(e.cutoff, t.LargestSeqNum)
	}
	if err := s.awaitSnapshots(ctx, e.cutoff, hooks); err != nil {
		return err
	}
	s.erasure.Store(e)
	defer s.erasure.Store(nil)
	if err := s.rewriteTables(ctx, e, hooks); err != nil {
		return err
	}
	if err := s.awaitObsoleteTables(ctx); err != nil {
		return err
	}
	return s.replaceManifest(ctx)
}

// awaitSnapshots waits until every open snapshot is later than a sequence number.
func (s *Store) awaitSnapshots(ctx context.Context, seq pebble.SeqNum, hooks EraseHooks) error {
	defer hooks.OnReaders(false)
	for {
		if err := hooks.RenewView(); err != nil {
			return err
		}
		if open := s.DB.Metrics().Snapshots; open.Count == 0 || open.EarliestSeqNum > seq {
			return nil
		}
		if hooks.OnReaders(true); !wait.For(ctx, erasePoll) {
			return ctx.Err()
		}
	}
}

// rewriteTables compacts, a piece at a time, until no table must be rewritten.
func (s *Store) rewriteTables(ctx context.Context, e *erasure, hooks EraseHooks) error {
	for ctx.Err() == nil {
		tables, err := listTables(s.DB, pebble.WithProperties())
		rangesHoldOldKeys := s.rangesHoldOldKeys.Load()
		marked := slices.DeleteFunc(tables, func(t table) bool { return !e.mustRewrite(t, rangesHoldOldKeys) })
		if err != nil || len(marked) == 0 {
			return err
		}
		piece, err := s.pieceFrom(marked[0])
		if err != nil {
			return err
		}
		bottom := slices.DeleteFunc(marked, func(t table) bool { return t.level != bottomLevel || !piece.Contains(t.Smallest.UserKey) })
		if len(bottom) > 0 {
			seq, err := s.forceRewrite(bottom)
			if !s.rangesHoldOldKeys.Load() {
				// The range deletions that forceRewrite has written may stay, so there is no need to wait for the
				// snapshots that are older than they are. If they hold old keys, the compaction has to drop them too.
				seq = e.cutoff
			}
			if err == nil {
				err = s.awaitSnapshots(ctx, seq, hooks)
			}
			if err == nil {
				err = s.TryFlush()
			}
			if err != nil {
				return err
			}
			piece.End = keys.Max(piece.End, bottom[len(bottom)-1].span().End)
		}
		if err := s.compactPiece(ctx, piece); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// pieceFrom returns the keys to compact next, which start with those of a table.
func (s *Store) pieceFrom(t table) (keys.Span, error) {
	if s.plan.Small {
		return t.span(), nil // Its whole partition is compacted.
	}
	size := uint64(maxErasePiece)
	if disk, err := s.dir.fs.GetDiskUsage(s.dir.path); err == nil {
		// A compaction needs about as much free space as its piece takes. So a piece is at most an eighth of the free
		// space, unless that is less than compactionBytes.
		size = min(max(disk.AvailBytes/8, compactionBytes), size)
	}
	pieces, err := divide(s.DB, keys.Between(t.Smallest.UserKey, keys.All().End), size)
	if err != nil {
		return keys.Span{}, err
	}
	return pieces[0], nil
}

func (s *Store) compactPiece(ctx context.Context, piece keys.Span) error {
	if s.plan.Small {
		return s.CompactPartitions(ctx, piece) // It does not sleep, since writers may be waiting for other compactions.
	}
	// The pieces go in order of key, so the rest of the erasure is among the later keys.
	left, err := s.Size(keys.Between(piece.Start, keys.All().End))
	if err != nil {
		return err
	}
	s.dir.pace.eraseBytes.Store(int64(left))
	defer s.dir.pace.eraseBytes.Store(0)
	return s.compact(ctx, piece.Start, piece.End)
}

// span returns the keys from a table's first to its last.
func (t table) span() keys.Span {
	return keys.Between(t.Smallest.UserKey, slices.Concat(t.Largest.UserKey, []byte{0}))
}

// forceRewrite makes the next compaction of some tables of the bottom level rewrite them. Pebble does that only if a
// newer table overlaps them, so forceRewrite writes a deletion of range keys inside each. Lapse stores no range keys, so
// that changes nothing that can be read. It returns the highest sequence number that it has used. The caller holds
// s.erasing.
func (s *Store) forceRewrite(tables []table) (pebble.SeqNum, error) {
	b := &Batch{Batch: s.DB.NewBatch()}
	for _, t := range tables {
		key, err := s.keyWithin(t)
		b.Note(err)
		b.Note(b.RangeKeyDelete(key, slices.Concat(key, []byte{0}), nil))
	}
	var seq pebble.SeqNum
	if b.err == nil {
		b.Note(b.Commit(pebble.NoSync))
		seq = b.SeqNum() + pebble.SeqNum(b.Count()) - 1
	}
	b.Note(b.Close())
	return seq, b.err
}

// keyWithin returns a key within a table's bounds. It prefers a live key, because forceRewrite writes the key to the
// disk again. If the table covers none, it returns the table's first key, which may be a deleted one, and sets
// s.rangesHoldOldKeys.
func (s *Store) keyWithin(t table) (key []byte, _ error) {
	err := Walk(s.DB, t.span(), func(live, _ []byte) error {
		if t.reaches(live) {
			key = bytes.Clone(live)
		}
		return ErrStop
	})
	if key == nil {
		key = t.Smallest.UserKey
		s.rangesHoldOldKeys.Store(true)
	}
	return key, err
}
