package storage

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// loadedTableBytes is the size of the tables that a Loader writes, unless the disk is small.
	loadedTableBytes = 32 << 20
	// loadedTableName is the file of the table that is being written. Pebble renames the table when it ingests
	// it.
	loadedTableName = "loading.sst"
	// syncEvery is how many bytes of a table are handed to the disk at a time. One sync of a whole table would delay those
	// of the Raft log.
	syncEvery = 512 << 10
)

// Loader fills an empty store with keys that come in ascending order. It writes them straight into tables of the
// bottom level, so each byte is written once, and no compaction is left to do. What it has added is durable once Finish has
// returned.
type Loader struct {
	store *Store
	// table is nil between two tables. space is the key space of its keys.
	table *sstable.Writer
	space byte
}

// NewLoader returns a Loader, which must be closed.
func (s *Store) NewLoader() *Loader { return &Loader{store: s} }

func (l *Loader) path() string { return l.store.dir.fs.PathJoin(l.store.path(), loadedTableName) }

// Add adds a key that is later than all before it.
func (l *Loader) Add(key, value []byte) error {
	size := uint64(loadedTableBytes)
	if l.store.plan.Small {
		size = l.store.plan.Table
	}
	// Each key space changes at its own rate, so a table holds the keys of only one key space.
	if l.table != nil && (key[0] != l.space || l.table.Raw().EstimatedSize() >= size) {
		if err := l.Finish(); err != nil {
			return err
		}
	}
	if l.table == nil {
		file, err := l.store.dir.fs.Create(l.path(), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		writable := objstorageprovider.NewFileWritable(vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: syncEvery}))
		l.table, l.space = sstable.NewWriter(writable, l.store.options.MakeWriterOptions(bottomLevel, l.store.DB.TableFormat())), key[0]
	}
	return l.table.Set(key, value)
}

// Finish makes the keys that have been added part of the store.
func (l *Loader) Finish() error {
	if l.table == nil {
		return nil
	}
	if err := l.Close(); err != nil {
		return err
	}
	return errors.Join(l.store.DB.Ingest(context.Background(), []string{l.path()}), l.store.Err())
}

// Close closes the table that is being written, if there is one. Without Finish, its keys are not in the store.
func (l *Loader) Close() (err error) {
	if l.table != nil {
		err, l.table = l.table.Close(), nil
	}
	return err
}
