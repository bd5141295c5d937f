package logstore

import (
	"errors"
	"io/fs"
	"os"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/fileblocks"
)

// OnFullDisk sets a function to call when a write finds the disk full. If awaitRoom returns true, the write is
// tried again; otherwise the store fails. Call OnFullDisk before the store is used.
func (s *Store) OnFullDisk(awaitRoom func() bool) { s.bolt.awaitRoom = awaitRoom }

// ReleaseDeleted returns the space of deleted entries to the file system, if that can release part of a file. Without
// this call, the log keeps the space for its later entries.
func (s *Store) ReleaseDeleted() { s.bolt.releaseDeleted() }

// retry runs write, and repeats it while the disk is full and either releaseDeleted or awaitRoom returns true. It
// repeats only after a failed write to the file, which happens before bbolt changes its meta page. After a failed sync
// the contents of the disk are unknown, so that error is returned.
func (b *boltFile) retry(write func() error) error {
	for {
		err := write()
		failed, ok := errors.AsType[*fs.PathError](err)
		if !ok || failed.Op == "sync" || !diskspace.IsFull(err) || b.awaitRoom == nil || !b.releaseDeleted() && !b.awaitRoom() {
			return err
		}
	}
}

// releaseDeleted returns the space of the free pages to the file system, unless it has done so since entries
// were last deleted, and reports whether it has. Reusing those pages is not enough on a full disk, because bbolt may instead pick
// a page that an earlier release has made a hole.
func (b *boltFile) releaseDeleted() bool {
	if b.released.Swap(true) {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return ReleaseFreePages(b.path) == nil
}

// ReleaseFreePages punches holes in the log's file where bbolt's free pages are, which returns their space to the
// file system. bbolt never shrinks its file, and never reads a free page. No transaction may be open on the file.
func ReleaseFreePages(path string) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	// Until the last transaction is durable, a power loss could bring back the one before, which uses some of these pages.
	if err := file.Sync(); err != nil {
		return err
	}
	w := newPageWalk(file)
	if err = w.run(); err == nil && w.freeList < w.pages {
		_, err = w.page(w.freeList)
	}
	// Pages 0 and 1 are the meta pages.
	for first := uint64(2); err == nil && first < w.pages; first++ {
		end := first
		for end < w.pages && !w.seen[end] {
			end++
		}
		if end > first {
			err = fileblocks.Release(file, int64(first*w.size), int64((end-first)*w.size))
		}
		first = end
	}
	return err
}
