package storage

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/durable"
)

const (
	// These are the categories with which Pebble creates the output of a flush and of a compaction.
	flushOutput      vfs.DiskWriteCategory = "pebble-memtable-flush"
	compactionOutput vfs.DiskWriteCategory = "pebble-compaction"

	// fullDiskPause is the wait before a write that found the disk full is tried again.
	fullDiskPause = 100 * time.Millisecond
	// checkEvery is how many bytes a flush or a compaction writes between two checks of the free space.
	checkEvery = 256 << 10
	// growthWindow is how long the garbage must not have grown before removals count as finished. It is long enough for
	// AddMemtableToBlockedFlush to have queued the last of them.
	growthWindow = 3 * time.Second
)

var errReserved = fmt.Errorf("the rest of the disk is kept for removing data: %w", syscall.ENOSPC)

// storeFS wraps the file system of one store, to keep a full disk from stopping the member:
//
//   - A flush or a compaction fails before it has taken the last of the disk, and Pebble deletes its output.
//   - A flush that has failed is tried again after a pause. Pebble by itself would retry at once. The Raft log
//     still has the entries that were not flushed.
//   - Any other write waits for room, because Pebble panics if it cannot write its manifest.
type storeFS struct {
	vfs.FS
	dir *Directory
	// open is set once the store has opened. Until then nothing waits, so that a start fails with an error.
	open atomic.Bool
	// flushed and compacted count the bytes that the flush and the compaction in progress have written.
	flushed, compacted atomic.Uint64
	// flushBlocked is set while the latest flush has failed for lack of space, and compactionBlocked likewise.
	flushBlocked, compactionBlocked atomic.Bool

	mu sync.Mutex
	// flushAttempt is cancelled, and replaced, each time that a flush fails for lack of space.
	flushAttempt    context.Context
	endFlushAttempt context.CancelFunc
	// garbageSeen and garbageGrewAt belong to noteGarbage.
	garbageSeen   uint64
	garbageGrewAt time.Time
}

func newStoreFS(d *Directory) *storeFS {
	fs := &storeFS{FS: d.fs, dir: d}
	fs.flushAttempt, fs.endFlushAttempt = context.WithCancel(context.Background())
	return fs
}

func (fs *storeFS) Unwrap() vfs.FS { return fs.FS }

func (fs *storeFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == flushOutput && fs.flushBlocked.Load() || category == compactionOutput && fs.compactionBlocked.Load() {
		fs.pause()
	}
	for {
		file, err := fs.FS.Create(name, category)
		if err == nil {
			return fs.created(file, name, category)
		}
		if !fs.shouldRetry(err, category) {
			return nil, err
		}
	}
}

// created wraps a new file. If that is a MANIFEST or a marker, it first makes the file's name durable. Pebble creates
// a MANIFEST, creates the marker that names it, deletes the old marker, and only then syncs the directory. On a file
// system that can reorder those changes, a power failure could leave a store that does not open.
func (fs *storeFS) created(file vfs.File, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if base := fs.PathBase(name); strings.HasPrefix(base, manifestPrefix) || strings.HasPrefix(base, "marker.") {
		if err := durable.SyncDir(fs.FS, fs.PathDir(name)); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return &storeFile{file, fs, category}, nil
}

// shouldRetry reports whether to repeat a write that has failed. If the disk is full it tries to make room. If
// that frees nothing and the write is one that must not fail, it pauses.
func (fs *storeFS) shouldRetry(err error, category vfs.DiskWriteCategory) bool {
	mayFail := category == flushOutput || category == compactionOutput || !fs.open.Load()
	return diskspace.IsFull(err) && (fs.dir.makeRoom() || !mayFail && fs.pause())
}

// pause waits for fullDiskPause, and returns true. It returns false at once if the member is stopping.
func (fs *storeFS) pause() bool {
	select {
	case <-time.After(fullDiskPause):
		return true
	case <-fs.dir.stopping:
		return false
	}
}

// checkRoom is called before a write, and adds its bytes to written. Each time that written passes a multiple of
// checkEvery, it refuses the write if that would leave less than reserve bytes free. An output smaller than checkEvery
// is never refused, since it may be the one that frees the disk.
func (fs *storeFS) checkRoom(written *atomic.Uint64, bytes, reserve uint64) error {
	if total := written.Add(bytes); total/checkEvery == (total-bytes)/checkEvery {
		return nil
	}
	for {
		usage, err := fs.GetDiskUsage(fs.dir.path)
		if err != nil || usage.AvailBytes >= reserve+bytes {
			return nil //nolint:nilerr // If the free space is unknown, go on: the write itself fails if the disk is full.
		}
		if !fs.dir.makeRoom() {
			return errReserved
		}
	}
}

// flushReserve returns how much of the disk a flush must leave free. A flush that is small compared with the
// garbage may use more of the disk, because no compaction can drop that garbage until the deletions have been
// flushed.
func (fs *storeFS) flushReserve() uint64 {
	plan, garbage, flushed := fs.dir.plan, fs.dir.garbageBytes(), fs.flushed.Load()
	switch {
	// Small means that the flush has so far written less than half as much as there is garbage.
	case garbage <= 2*flushed:
		return plan.FlushReserve
	// While records are still being removed, the flush may hold some that are about to go, and their deletions will need
	// room too. So it must leave as much free as it has written.
	case time.Since(fs.noteGarbage(garbage)) < growthWindow:
		return min(max(flushed, plan.LogReserve), plan.FlushReserve)
	}
	return plan.LogReserve
}

// noteGarbage takes the present amount of garbage, and returns when a call last found that it had grown by
// MinGarbageBytes.
func (fs *storeFS) noteGarbage(garbage uint64) (grewAt time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.garbageSeen = min(fs.garbageSeen, garbage); garbage >= fs.garbageSeen+MinGarbageBytes {
		fs.garbageSeen, fs.garbageGrewAt = garbage, time.Now()
	}
	return fs.garbageGrewAt
}

func (fs *storeFS) flushEnded(err error) {
	fs.flushed.Store(0)
	if fs.flushBlocked.Store(diskspace.IsFull(err)); !diskspace.IsFull(err) {
		return
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.endFlushAttempt()
	fs.flushAttempt, fs.endFlushAttempt = context.WithCancel(context.Background())
}

func (fs *storeFS) compactionEnded(err error) {
	fs.compacted.Store(0)
	fs.dir.pace.ended()
	fs.compactionBlocked.Store(diskspace.IsFull(err))
}

// nextFailedFlush returns a context that ends when a flush next fails for lack of space.
func (fs *storeFS) nextFailedFlush() context.Context {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.flushAttempt
}

type storeFile struct {
	vfs.File
	fs       *storeFS
	category vfs.DiskWriteCategory
}

func (f *storeFile) Write(data []byte) (written int, err error) {
	switch f.category {
	case compactionOutput:
		time.Sleep(f.fs.dir.pace.sleepFor(time.Now(), f.fs.dir.Flushes()))
		err = f.fs.checkRoom(&f.fs.compacted, uint64(len(data)), f.fs.dir.plan.CompactionReserve)
	case flushOutput:
		err = f.fs.checkRoom(&f.fs.flushed, uint64(len(data)), f.fs.flushReserve())
	}
	if err != nil {
		return 0, err
	}
	for {
		n, err := f.File.Write(data[written:])
		if written += n; !f.fs.shouldRetry(err, f.category) {
			return written, err
		}
	}
}
