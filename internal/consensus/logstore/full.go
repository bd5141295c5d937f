package logstore

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"go.etcd.io/bbolt"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/fileblocks"
)

// OnFullDisk sets a function to call when a write finds the disk full. If awaitRoom returns true, the write is
// tried again; otherwise the store fails. Call OnFullDisk before the store is used.
func (s *Store) OnFullDisk(awaitRoom func() bool) { s.bolt.awaitRoom = awaitRoom }

// retry runs write, and repeats it while the disk is full and awaitRoom returns true. It repeats only after a
// failed write to the file, which happens before bbolt changes its meta page. After a failed sync the contents of
// the disk are unknown, so that error is returned.
func (b *boltFile) retry(write func() error) error {
	for {
		err := write()
		failed, ok := errors.AsType[*fs.PathError](err)
		if !ok || failed.Op == "sync" || !diskspace.IsFull(err) || b.awaitRoom == nil || !b.awaitRoom() {
			return err
		}
	}
}

// ReleaseFreePages punches holes in the log's file where bbolt's free pages are, which returns their space to the
// file system. bbolt never shrinks its file, and never reads a free page. The store must be closed.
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
		// Skip this page's overflow pages, which have no headers of their own.
		id, free = id+int64(page.OverflowCount), 0
	}
}
