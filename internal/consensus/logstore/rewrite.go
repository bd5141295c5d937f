package logstore

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/lapse/lapse/internal/base/durable"
)

// bbolt leaves a deleted entry in a free page until it happens to need that page again. To get rid of deleted
// entries, Rewrite copies the others to a new file, and renames that over the old one. Appends go on during the
// copy, and wait only while its last part is written.
//
// The new file is durable and complete before the rename, and the rename is durable before anything is appended
// to the new file. So a crash leaves one of two files that both have every acknowledged change.
const (
	// copySuffix is appended to the bbolt file's path to name the copy.
	copySuffix = ".new"
	// copyBytes bounds one transaction of the copy.
	copyBytes = 1 << 20
)

// valueKeys are the keys of all the values that a store holds beside its entries. raft-boltdb cannot list them.
var valueKeys = []string{"CurrentTerm", voteKey, snapshotKey}

var errTruncated = errors.New("the end of the log was replaced while it was being copied")

// Rewrite removes from the disk every entry that was deleted before the call. It needs room for a copy of the
// entries that are left. If it fails before the copy is in place, the store goes on with its old file. Calls must
// not overlap.
func (s *Store) Rewrite(ctx context.Context) error {
	path := s.bolt.path + copySuffix
	db, err := openBolt(path)
	if err != nil {
		return errors.Join(err, removeCopy(s.bolt.path))
	}
	c := &logCopy{from: s.bolt, to: db}
	s.writeMu.Lock() // Take writeMu to wait for a truncation in progress, which is counted before its entries are deleted.
	truncations := s.Truncations()
	s.writeMu.Unlock()
	for full := true; full && err == nil; err = cmp.Or(err, ctx.Err()) {
		full, err = c.copyEntries()
	}
	if err == nil {
		err = s.switchTo(c, truncations)
	}
	if err == nil {
		err = s.large.syncRemovals()
	}
	// After the switch, this closes the old file. Its blocks are freed now, with no lock held.
	return errors.Join(err, c.to.Close(), removeCopy(s.bolt.path))
}

// switchTo completes a copy, and makes it the store's file. It then leaves the old file in c.to. truncations is the
// store's count from before the copy began.
func (s *Store) switchTo(c *logCopy, truncations uint64) (err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.Truncations() != truncations {
		return errTruncated
	}
	for full := true; full && err == nil; {
		full, err = c.copyEntries()
	}
	if err = cmp.Or(err, s.Err()); err == nil {
		err = c.dropCutEntries()
	}
	if err != nil {
		return err
	}
	s.bolt.mu.Lock() // writeMu is not enough here, because a vote is written without it.
	defer s.bolt.mu.Unlock()
	if err := copyValues(s.bolt.db, c.to); err != nil {
		return err
	}
	if err := os.Rename(s.bolt.path+copySuffix, s.bolt.path); err != nil {
		return err
	}
	s.bolt.db, c.to = c.to, s.bolt.db
	return s.failOn(durable.SyncDir(vfs.Default, filepath.Dir(s.bolt.path)))
}

// logCopy is a copy of a log that is being made while entries are appended to the original, and cut from its start.
type logCopy struct {
	from *boltFile
	to   *raftboltdb.BoltStore
	// next is the index after the last entry that has been copied.
	next uint64
	// convert, if set, changes each entry on its way to the copy.
	convert func(index uint64, entry *raft.Log) error
}

// copyEntries copies the next entries in one transaction. It reports whether it stopped at copyBytes.
func (c *logCopy) copyEntries() (full bool, _ error) {
	first, last, err := c.from.bounds()
	var entries []*raft.Log
	var size uint64
	for c.next = max(c.next, first, 1); err == nil && c.next <= last && size < copyBytes; c.next++ {
		entry := &raft.Log{}
		if err = c.from.GetLog(c.next, entry); err == nil && c.convert != nil {
			err = c.convert(c.next, entry)
		}
		if err == nil {
			entries, size = append(entries, entry), size+Size(entry)
		} else if errors.Is(err, raft.ErrLogNotFound) {
			err = nil // The entry has been deleted meanwhile.
		}
	}
	if err != nil || len(entries) == 0 {
		return false, err
	}
	return size >= copyBytes, c.to.StoreLogs(entries)
}

// dropCutEntries deletes from the copy the entries that have since been cut from the original.
func (c *logCopy) dropCutEntries() error {
	first, _, err := c.from.bounds()
	copied, copyErr := c.to.FirstIndex()
	if err = cmp.Or(err, copyErr); err != nil || copied >= first {
		return err
	}
	return c.to.DeleteRange(copied, first-1)
}

func copyValues(from, to *raftboltdb.BoltStore) error {
	for _, key := range valueKeys {
		value, err := from.Get([]byte(key))
		if err == nil {
			err = to.Set([]byte(key), value)
		}
		if err != nil && !errors.Is(err, raftboltdb.ErrKeyNotFound) {
			return err
		}
	}
	return nil
}

// removeCopy removes what an unfinished rewrite has left beside the file at path.
func removeCopy(path string) error {
	if err := os.Remove(path + copySuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
