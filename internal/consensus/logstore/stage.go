package logstore

import (
	"math"

	"github.com/hashicorp/raft"
)

// staged is entries that can be read, and are on their way to the disk.
type staged struct {
	first uint64
	done  chan struct{}
}

// Stage is StoreLogs that may return before the entries are durable, so that a
// leader writes them while its followers do. written is called once the write has
// ended. Every other change to the store, a term or a vote too, waits for that.
func (s *Store) Stage(entries []*raft.Log, written func()) error {
	var size uint64
	copies := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		size, copies[i] = size+Size(entry), new(*entry)
	}
	// Meanwhile they are read from the cache, which always holds the last entry.
	if size > cacheBytes/2 && len(entries) > 1 {
		defer written()
		return s.StoreLogs(entries)
	}
	s.writeMu.Lock()
	if err := s.checkNext(entries[0]); err != nil {
		s.writeMu.Unlock()
		written()
		return err
	}
	write := &staged{first: entries[0].Index, done: make(chan struct{})}
	s.staged.Store(write)
	s.addToMemory(entries)
	go func() {
		defer s.writeMu.Unlock()
		defer close(write.done)
		defer written()
		_ = s.failOn(s.writeEntries(copies)) // AwaitDurable returns it.
	}()
	return nil
}

// AwaitDurable returns once the log is on the disk up to an index that it holds.
func (s *Store) AwaitDurable(index uint64) error {
	if write := s.staged.Load(); write != nil && write.first <= index {
		<-write.done
	}
	return s.Err()
}

// awaitStaged waits for any staged write.
func (s *Store) awaitStaged() error { return s.AwaitDurable(math.MaxUint64) }
