package storage

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
)

// A span that is used as a queue has tombstones at its head until a compaction drops them, and each walk from its start
// would step over them all. So for a few such spans, the store remembers the key up to which nothing is live, and later
// walks seek straight to that key. This is kept in the member's memory only, and changes no result.

const (
	// minSkipped is how many deleted keys a walk must have stepped over before the store creates or advances a
	// head for the walk's start key.
	minSkipped = 64
	// maxHeads is how many heads the store keeps. A head is forgotten once maxUnusedCommits batches have been
	// committed without a walk that uses it.
	maxHeads, maxUnusedCommits = 16, 100_000
	// maxWrites bounds head.writes.
	maxWrites = 64
)

// heads is the set of the head values of one store. In this file, a state of the store is identified by the
// number of batches that had been committed when it was current.
type heads struct {
	// any is set while all is not empty, so that a walk otherwise takes no lock.
	any atomic.Bool

	mu      sync.Mutex
	commits uint64
	all     []*head
}

// head describes the run of deleted keys at the start of one span. No key from start up to, and not
// including, first is live in the state numbered since, or in any later state.
type head struct {
	start, first []byte
	since        uint64
	usedAt       uint64
	// writes summarizes the keys at or above start that have been set after the state numbered since. For any state from
	// since on, take the first element whose commit is later than that state: no later commit has set a key from start up
	// to, and not including, that element's key. The elements ascend both by commit and by key.
	writes []write
}

type write struct {
	commit uint64
	key    []byte
}

// noteCommit is called before a batch is committed.
func (h *heads) noteCommit(b *pebble.Batch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.commits++
	h.all = slices.DeleteFunc(h.all, func(old *head) bool { return h.commits-old.usedAt > maxUnusedCommits })
	if h.any.Store(len(h.all) > 0); len(h.all) == 0 {
		return
	}
	var lowest [maxHeads][]byte
	for reader := b.Reader(); ; {
		kind, key, _, more, _ := reader.Next() // A batch that cannot be read is not committed.
		if !more {
			break
		}
		for i, known := range h.all {
			if kind == pebble.InternalKeyKindSet && key[0] == known.start[0] && bytes.Compare(key, known.start) >= 0 &&
				(lowest[i] == nil || bytes.Compare(key, lowest[i]) < 0) {
				lowest[i] = key
			}
		}
	}
	for i, known := range h.all {
		if lowest[i] != nil {
			known.noteWrite(write{h.commits, bytes.Clone(lowest[i])})
		}
	}
}

func (h *head) noteWrite(w write) {
	if bytes.Compare(w.key, h.first) < 0 {
		h.first = w.key
	}
	h.writes = append(slices.DeleteFunc(h.writes, func(old write) bool { return bytes.Compare(old.key, w.key) >= 0 }), w)
	if len(h.writes) > maxWrites {
		// The two oldest elements are merged. The merged element has the lower of their keys, so it is still a valid
		// lower bound.
		h.writes[1].key, h.writes = h.writes[0].key, h.writes[1:]
	}
}

// find returns the head with a start, or nil. The caller holds h.mu.
func (h *heads) find(start []byte) *head {
	if i := slices.IndexFunc(h.all, func(known *head) bool { return bytes.Equal(known.start, start) }); i >= 0 {
		return h.all[i]
	}
	return nil
}

// Snapshot is a snapshot of a store, whose walks skip the deleted keys that earlier walks have found at their starts.
type Snapshot struct {
	*pebble.Snapshot
	heads   *heads
	commits uint64
}

// NewSnapshot returns a snapshot of the store. The caller must ensure that nothing writes to the store during
// the call.
func (s *Store) NewSnapshot() *Snapshot {
	s.heads.mu.Lock()
	defer s.heads.mu.Unlock()
	return &Snapshot{s.DB.NewSnapshot(), &s.heads, s.heads.commits}
}

// seekFirst moves an iterator of the snapshot, whose bounds are a span, to its first key.
func (s *Snapshot) seekFirst(it *pebble.Iterator, span keys.Span) (found bool) {
	first := span.End
	if found = it.SeekGE(s.skipDeleted(span.Start)); found {
		first = it.Key()
	}
	if it.Stats().InternalStats.PointCount > minSkipped && it.Error() == nil {
		s.noteDeleted(span.Start, first)
	}
	return found
}

// skipDeleted returns the key to seek to in place of start. The snapshot has no live key from start up to the
// returned key.
func (s *Snapshot) skipDeleted(start []byte) []byte {
	if !s.heads.any.Load() {
		return start
	}
	s.heads.mu.Lock()
	defer s.heads.mu.Unlock()
	known := s.heads.find(start)
	if known == nil || s.commits < known.since {
		return start
	}
	known.usedAt = s.heads.commits
	return known.first
}

// noteDeleted records that the snapshot has many deleted keys, and no live one, from start up to first.
func (s *Snapshot) noteDeleted(start, first []byte) {
	if len(start) == 0 || first[0] != start[0] {
		return
	}
	h := s.heads
	h.mu.Lock()
	defer h.mu.Unlock()
	known := h.find(start)
	if known == nil {
		// A new head tracks only the writes from now on. So if a batch has been committed since this snapshot was
		// taken, the head stays at start until a walk of a later snapshot advances it.
		known = &head{start: bytes.Clone(start), since: h.commits, usedAt: h.commits}
		if known.first = known.start; len(h.all) == maxHeads {
			oldest := slices.MinFunc(h.all, func(a, b *head) int { return int(a.usedAt) - int(b.usedAt) })
			h.all = slices.DeleteFunc(h.all, func(other *head) bool { return other == oldest })
		}
		h.all = append(h.all, known)
		h.any.Store(true)
	}
	if s.commits < known.since {
		return
	}
	known.writes = slices.DeleteFunc(known.writes, func(old write) bool { return old.commit <= s.commits })
	if known.since, known.first = s.commits, bytes.Clone(first); len(known.writes) > 0 && bytes.Compare(known.writes[0].key, first) < 0 {
		known.first = known.writes[0].key
	}
}
