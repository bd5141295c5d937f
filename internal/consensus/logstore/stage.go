package logstore

import (
	"math"

	"github.com/hashicorp/raft"
)

// staged describes an append whose entries can be read but may not be durable yet. done is closed when the write
// ends.
type staged struct {
	first uint64
	done  chan struct{}
}

// Stage appends entries as StoreLogs does, but may return before they are durable, so that a leader can write them
// while its followers do. It calls written once the write has ended. Every other change to the store, including a
// term or a vote, waits for the write to end.
func (s *Store) Stage(entries []*raft.Log, written func()) error {
	var size uint64
	copies := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		size, copies[i] = size+Size(entry), new(*entry)
	}
	// Until they are on the disk, staged entries can be read only from the cache. A single entry always fits
	// there, but a large batch may not, so it is written before Stage returns.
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
		_ = s.failOn(s.writeEntries(copies)) // AwaitDurable returns the error.
	}()
	return nil
}

// AwaitDurable returns once the log is durable up to index, which must be in the log. It returns an error if the
// store has failed.
func (s *Store) AwaitDurable(index uint64) error {
	if write := s.staged.Load(); write != nil && write.first <= index {
		<-write.done
	}
	return s.Err()
}

// awaitStaged waits for any staged write.
func (s *Store) awaitStaged() error { return s.AwaitDurable(math.MaxUint64) }
