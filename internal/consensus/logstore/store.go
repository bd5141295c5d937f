// Package logstore keeps what Raft must remember in one bbolt file: the log, the term, the vote, and the index of
// the last snapshot. Large entries are in files beside it.
//
// It wraps raft-boltdb, and adds these guarantees:
//
//   - A vote is one write (vote.go).
//   - A snapshot is recorded only once the state is durable, and the log agrees with it (snapshot.go).
//   - Damage to the file is detected before Raft uses it (checksum.go, pages.go).
//   - The log is measured, cached and cut in bytes rather than entries (sizes.go, cache.go, log.go).
//   - A leader can write its log while it replicates (stage.go).
//   - Deleted entries can be removed from the disk (rewrite.go).
//   - Entries can be encrypted (encrypt.go).
//
// Start reading at Store, whose comment gives the invariants. The package is internal to the server.
package logstore

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/internal/base/latch"
)

// State is the state machine. Its data serves as the content of every snapshot.
type State interface {
	// Applied returns the index of the last entry in the state.
	Applied() uint64
	// Format returns the cluster's format, as of the last entry in the state.
	Format() uint32
	// Sync makes the state durable.
	Sync() error
}

// Store is Raft's LogStore, StableStore and SnapshotStore. Invariants:
//
//   - The durable state has applied every entry up to the snapshot's index. So a snapshot needs no copy of the
//     data, and there is nothing to restore at a start.
//   - The log has no gaps, and holds an entry with the snapshot's index and term.
type Store struct {
	// BeforeWrite, if it is set before the store is used, is called before each write of entries.
	BeforeWrite func()

	bolt    *boltFile
	large   largeFiles
	sealer  *encryption.Sealer // nil if the store is not encrypted
	state   State
	failure latch.Latch
	stale   chan struct{}

	// writeMu is held for each change to the log or the snapshot. A background write that Stage has started
	// holds it until the write ends. It is taken before mu.
	writeMu sync.Mutex
	staged  atomic.Pointer[staged]

	mu       sync.Mutex
	sizes    sizeIndex
	cache    cache
	snapshot *raft.SnapshotMeta // nil if there is none
	voteTerm uint64             // the term of a vote whose candidate Raft has yet to set
	// deletions counts the ranges of entries that bbolt has deleted. It is incremented before the files of the
	// range's large entries are removed.
	deletions uint64
	// truncations counts the deletions that include the last entry. Unlike deletions, it is incremented before
	// bbolt deletes the range.
	truncations uint64
}

// Open opens the file at path, or creates it. The store is encrypted unless key is nil.
func Open(path string, state State, key *encryption.DirectoryKey) (*Store, error) {
	return openOn(vfs.Default, path, state, key)
}

// openOn opens a store whose large entries are kept on the given file system.
func openOn(files vfs.FS, path string, state State, key *encryption.DirectoryKey) (*Store, error) {
	if err := checkPages(path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := removeCopy(path); err != nil {
		return nil, err
	}
	bolt, err := openBolt(path)
	if err != nil {
		return nil, err
	}
	s := &Store{bolt: &boltFile{path: path, db: bolt}, state: state, failure: latch.New(), stale: make(chan struct{}, 1)}
	s.large, s.sealer = newLargeFiles(files, path), key.NewSealer()
	if err = s.loadSizes(); err == nil {
		err = s.loadSnapshot()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), bolt.Close())
	}
	return s, nil
}

// Close closes the file.
func (s *Store) Close() error {
	_ = s.awaitStaged() // Any failure has already been recorded, and Err returns it.
	return s.bolt.Close()
}

// Failed returns a channel that is closed once a read or a write has failed. The member must then stop, because
// Raft would only log the error and go on.
func (s *Store) Failed() <-chan struct{} { return s.failure.Failed() }

// Err returns the first failure, or nil.
func (s *Store) Err() error { return s.failure.Err() }

// failOn marks the store as failed if err is not nil, and returns err.
func (s *Store) failOn(err error) error {
	if err != nil {
		s.failure.Fail(fmt.Errorf("the Raft log failed: %w", err))
	}
	return err
}
