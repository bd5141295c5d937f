package storage

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/internal/base/diskspace"
)

// On a small disk the store picks its own compactions, one partition at a time (see partition.go). Pebble
// takes no account of the free space when it picks them. It would retry a compaction that does not fit again
// and again, ahead of those that would free the room for it.

const (
	// compactAtTables is the number of tables above the bottom level at which a partition is compacted.
	compactAtTables = 16
	// congestedAt is the score of a partition at which the store reports that it is congested, so that writers are
	// slowed.
	congestedAt = 1.25
	// blockedPause is the wait before partitions that did not fit are tried again.
	blockedPause = time.Second
)

// score says how urgently a partition needs a compaction, by its bytes relative to size, or by its number of tables. It
// is due for one at a score of 1.
func (p Partition) score(size uint64) float64 {
	upper := len(p.upperTables())
	if upper == 0 || len(p.tables) == 1 {
		return 0
	}
	// Many tables only slow reads, whereas too large a partition may not fit on the disk. So above 1, the score for the
	// number of tables rises an eighth as fast.
	byTables := float64(upper) / compactAtTables
	return max(float64(p.Bytes)/float64(size), min(byTables, 1+(byTables-1)/8))
}

// compactWhenDue calls CompactDue after each flush, until ctx ends or a compaction fails for another reason than a
// full disk.
func (s *Store) compactWhenDue(ctx context.Context) {
	for {
		var retry <-chan time.Time
		if err := s.CompactDue(ctx); diskspace.IsFull(err) {
			retry = time.After(blockedPause)
		} else if err != nil && ctx.Err() == nil {
			s.dir.Fail(err)
			return
		}
		select {
		case <-s.flushed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// CompactDue compacts the partition with the highest score, until none is due. It skips partitions that the disk
// has no room for, and then returns that error.
func (s *Store) CompactDue(ctx context.Context) (full error) {
	// blocked has the first key of each partition that has been tried. It is cleared after each compaction, until one
	// has failed for lack of room. From then on, each partition is tried only once.
	blocked := map[string]bool{}
	for ctx.Err() == nil {
		found := false
		err := s.compactOne(ctx, func(partitions []Partition) (next Partition) {
			highest := 0.0
			for _, p := range partitions {
				if score := p.score(s.plan.Compaction); score >= 1 && score > highest && !blocked[string(p.start())] {
					next, highest = p, score
				}
			}
			s.congested.Store(highest >= congestedAt)
			if found = highest > 0; found {
				blocked[string(next.start())] = true
			}
			return next
		})
		switch {
		case diskspace.IsFull(err):
			full = err
		case err != nil:
			return err
		case !found:
			return full
		case full == nil:
			clear(blocked)
		}
	}
	return ctx.Err()
}

// compactOne compacts the partition that pick returns, if that has tables above the bottom level.
func (s *Store) compactOne(ctx context.Context, pick func([]Partition) Partition) error {
	s.compacting.Lock()
	defer s.compacting.Unlock()
	partitions, err := s.Partitions()
	if err != nil {
		return err
	}
	upper := pick(partitions).upperTables()
	if len(upper) == 0 {
		return nil
	}
	first, last := narrowestRange(upper)
	if slices.ContainsFunc(upper, func(t table) bool { return t.level > 0 }) {
		// The store was written with more levels, so Pebble compacts it level by level. The range has to include
		// the outputs of each level.
		first, last = upper[0].Smallest.UserKey, keys.Max(last, upper[len(upper)-1].Largest.UserKey)
	}
	return s.compact(ctx, first, last)
}

// CompactPartitions compacts each partition that overlaps a span, once. It skips partitions that the disk has no
// room for, and then returns that error.
func (s *Store) CompactPartitions(ctx context.Context, span keys.Span) (full error) {
	for next, more := []byte{}, true; more; {
		err := s.compactOne(ctx, func(partitions []Partition) Partition {
			i := slices.IndexFunc(partitions, func(p Partition) bool {
				return bytes.Compare(p.tables[len(p.tables)-1].Smallest.UserKey, next) >= 0 && p.overlaps(span)
			})
			if more = i >= 0 && i+1 < len(partitions); more {
				next = partitions[i+1].start()
			}
			if i < 0 {
				return Partition{}
			}
			return partitions[i]
		})
		if diskspace.IsFull(err) {
			full = err
		} else if err != nil {
			return err
		}
	}
	return full
}
