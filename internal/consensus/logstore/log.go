package logstore

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/hashicorp/raft"
)

// cutBytes bounds how much of the log one transaction deletes, because nothing can be appended meanwhile.
const cutBytes = 2 << 20

// loadSizes reads and verifies every entry, and builds the index of sizes.
func (s *Store) loadSizes() error {
	first, last, err := s.bolt.bounds()
	if err != nil {
		return err
	}
	for index := max(first, 1); index <= last; index++ {
		var entry raft.Log
		file, err := s.readEntry(index, &entry)
		if err != nil {
			return err
		}
		if s.sizes.append(&entry); file != "" {
			s.large.names[index] = file
		}
	}
	return s.large.removeOthers()
}

func (s *Store) bounds() (first, last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizes.bounds()
}

// FirstIndex implements raft.LogStore.
func (s *Store) FirstIndex() (uint64, error) {
	first, _ := s.bounds()
	return first, nil
}

// LastIndex implements raft.LogStore.
func (s *Store) LastIndex() (uint64, error) {
	_, last := s.bounds()
	return last, nil
}

// GetLog implements raft.LogStore.
func (s *Store) GetLog(index uint64, into *raft.Log) error {
	s.mu.Lock()
	first, last := s.sizes.bounds()
	cached, deletions := s.cache.get(index), s.deletions
	s.mu.Unlock()
	switch {
	case index < first || index > last:
		return raft.ErrLogNotFound
	case cached != nil:
		*into = *cached
		return nil
	}
	_, err := s.readEntry(index, into)
	if errors.Is(err, fs.ErrNotExist) && s.deletionCount() != deletions {
		return s.GetLog(index, into) // The entry's file may have been removed by a concurrent deletion, so look again.
	}
	if errors.Is(err, raft.ErrLogNotFound) {
		return raft.ErrLogNotFound // The entry has been deleted meanwhile. Raft compares the error with ==, so it is not wrapped.
	}
	return s.failOn(err)
}

func (s *Store) deletionCount() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deletions
}

// Truncations counts the times that the end of the log has been deleted since the store was opened. That happens
// to entries that were never committed, and to the whole log when a snapshot replaces it.
func (s *Store) Truncations() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.truncations
}

// StoreLog implements raft.LogStore.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.append(entries...)
}

func (s *Store) append(entries ...*raft.Log) error {
	err := s.checkNext(entries[0])
	if err == nil {
		err = s.failOn(s.writeEntries(entries))
	}
	if err == nil {
		s.addToMemory(entries)
	}
	return err
}

// checkNext refuses an entry that does not directly follow the last one. It also refuses every entry once a write
// has failed, since the log on disk would have a gap.
func (s *Store) checkNext(entry *raft.Log) error {
	if _, last := s.bounds(); last != 0 && entry.Index != last+1 {
		return fmt.Errorf("entry %d cannot follow entry %d", entry.Index, last)
	}
	return s.Err()
}

func (s *Store) addToMemory(entries []*raft.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range entries {
		s.sizes.append(entry)
		s.cache.append(entry)
	}
}

// DeleteRange implements raft.LogStore. The range must include the first or the last entry.
func (s *Store) DeleteRange(from, through uint64) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.delete(from, through)
}

func (s *Store) delete(from, through uint64) error {
	s.mu.Lock()
	if _, last := s.sizes.bounds(); through >= last {
		s.sizes.dropFrom(from)
		s.cache = cache{}
		if last > 0 {
			s.truncations++
		}
	} else {
		s.sizes.dropBefore(through + 1)
	}
	s.mu.Unlock()
	if err := s.bolt.DeleteRange(from, through); err != nil {
		return s.failOn(err)
	}
	s.mu.Lock()
	s.deletions++
	s.mu.Unlock()
	return s.failOn(s.large.remove(from, through))
}

// Unsnapshotted returns the size of the entries after the snapshot.
func (s *Store) Unsnapshotted() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizes.bytesFrom(s.snapshotIndex() + 1)
}

// Between returns the size of the entries whose indexes are above after and at most through.
func (s *Store) Between(after, through uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizes.bytesFrom(after+1) - s.sizes.bytesFrom(max(through, after)+1)
}

// Tail returns the first index of the longest suffix of the log whose size is at most bytes.
func (s *Store) Tail(bytes uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizes.tail(bytes)
}

// CutBefore deletes the entries before index, but never the snapshot's entry or any later one.
func (s *Store) CutBefore(index uint64) error {
	for {
		if done, err := s.cutSome(index); done || err != nil {
			return err
		}
	}
}

// cutSome deletes up to cutBytes of the entries that CutBefore is to delete, give or take one entry, and always
// at least one. It sets done if there was no entry left to delete.
func (s *Store) cutSome(index uint64) (done bool, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	first, _ := s.sizes.bounds()
	size := s.sizes.bytesFrom(first)
	end := min(index, s.snapshotIndex(), max(s.sizes.tail(size-min(size, cutBytes)), first+1))
	s.mu.Unlock()
	if end <= first {
		return true, nil
	}
	return false, s.delete(first, end-1)
}

// Entry is a log entry, for a reader that does not use Raft.
type Entry struct {
	Term       uint64
	AppendedAt time.Time
	// IsCommand is set if Data is for the state machine, and not for Raft itself.
	IsCommand bool
	Data      []byte
}

// Entry returns the entry at index.
func (s *Store) Entry(index uint64) (Entry, error) {
	var entry raft.Log
	err := s.GetLog(index, &entry)
	return Entry{Term: entry.Term, AppendedAt: entry.AppendedAt, IsCommand: entry.Type == raft.LogCommand, Data: entry.Data}, err
}
