package logstore

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// boltFile is the bbolt file of a store. It repeats a write that found the disk full, and Rewrite can replace the
// file while the store is in use.
type boltFile struct {
	path      string
	awaitRoom func() bool
	// released is set if no entries have been deleted since releaseDeleted last ran.
	released atomic.Bool

	// mu is held for reading during each transaction, and for writing while db is replaced or its free pages are released.
	mu sync.RWMutex
	db *raftboltdb.BoltStore
}

func openBolt(path string) (*raftboltdb.BoltStore, error) {
	db, err := raftboltdb.New(raftboltdb.Options{
		Path: path, MsgpackUseNewTimeFormat: true,
		BoltOptions: &bbolt.Options{
			Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
			// Growing bbolt's memory map waits for every reader, so the map starts large enough for the usual log.
			InitialMmapSize: 256 << 20,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened: %w", path, err)
	}
	return db, nil
}

// use runs a transaction on the current file.
func (b *boltFile) use(transaction func(*raftboltdb.BoltStore) error) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return transaction(b.db)
}

func (b *boltFile) write(transaction func(*raftboltdb.BoltStore) error) error {
	return b.retry(func() error { return b.use(transaction) })
}

// bounds returns the first and the last index in the file; zeros if it has no entries.
func (b *boltFile) bounds() (first, last uint64, err error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if first, err = b.db.FirstIndex(); err == nil {
		last, err = b.db.LastIndex()
	}
	return first, last, err
}

func (b *boltFile) GetLog(index uint64, into *raft.Log) error {
	return b.use(func(db *raftboltdb.BoltStore) error { return db.GetLog(index, into) })
}

func (b *boltFile) StoreLogs(entries []*raft.Log) error {
	return b.write(func(db *raftboltdb.BoltStore) error { return db.StoreLogs(entries) })
}

func (b *boltFile) DeleteRange(from, through uint64) error {
	defer b.released.Store(false)
	return b.write(func(db *raftboltdb.BoltStore) error { return db.DeleteRange(from, through) })
}

func (b *boltFile) Get(key []byte) ([]byte, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.db.Get(key)
}

func (b *boltFile) Set(key, value []byte) error {
	return b.write(func(db *raftboltdb.BoltStore) error { return db.Set(key, value) })
}

func (b *boltFile) Close() error { return b.use((*raftboltdb.BoltStore).Close) }
