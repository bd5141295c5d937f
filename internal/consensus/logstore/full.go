package logstore

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/fileblocks"
)

// retryingBolt repeats a transaction that found the disk full.
type retryingBolt struct {
	*raftboltdb.BoltStore
	awaitRoom func() bool
}

// OnFullDisk has a write that finds the disk full call awaitRoom, and try again if that
// returns true. Otherwise such a write fails the store. Call it before the store is used.
func (s *Store) OnFullDisk(awaitRoom func() bool) { s.bolt.awaitRoom = awaitRoom }

// retry repeats only after a write has failed, which comes before bbolt changes its meta page.
// A failed sync, which is no PathError, leaves it unknown what is on the disk.
func (b *retryingBolt) retry(write func() error) error {
	for {
		err := write()
		failed, ok := errors.AsType[*fs.PathError](err)
		if !ok || failed.Op == "sync" || !diskspace.IsFull(err) || b.awaitRoom == nil || !b.awaitRoom() {
			return err
		}
	}
}

func (b *retryingBolt) StoreLogs(entries []*raft.Log) error {
	return b.retry(func() error { return b.BoltStore.StoreLogs(entries) })
}

func (b *retryingBolt) DeleteRange(from, through uint64) error {
	return b.retry(func() error { return b.BoltStore.DeleteRange(from, through) })
}

func (b *retryingBolt) Set(key, value []byte) error {
	return b.retry(func() error { return b.BoltStore.Set(key, value) })
}

// ReleaseFreePages gives the file system back the blocks of the pages that a closed log
// does not use. bbolt never shrinks its file, and never reads a free page.
func ReleaseFreePages(path string) (err error) {
	if err := checkPages(path); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	// Until the last transaction is durable, a power loss could bring back the one before, which uses some of these pages.
	if err := file.Sync(); err != nil {
		return err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true, FreelistType: bbolt.FreelistMapType, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return db.View(func(tx *bbolt.Tx) error { return releaseFreePages(tx, file) })
}

func releaseFreePages(tx *bbolt.Tx, file *os.File) error {
	pageSize, free := int64(tx.DB().Info().PageSize), int64(0)
	for id := int64(0); ; id++ {
		page, err := tx.Page(int(id))
		if err != nil {
			return err
		}
		if page != nil && page.Type == "free" {
			free++
			continue
		}
		if free > 0 {
			if err := fileblocks.Release(file, (id-free)*pageSize, free*pageSize); err != nil {
				return err
			}
		}
		if page == nil {
			return nil
		}
		// The pages that continue this one have no heads of their own.
		id, free = id+int64(page.OverflowCount), 0
	}
}
