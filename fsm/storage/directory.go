package storage

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/internal/base/latch"
)

// Options configure a Directory.
type Options struct {
	Path string
	// FS is the operating system's file system if nil.
	FS     vfs.FS
	Logger *slog.Logger
	// CacheBytes is the memory for Pebble's block cache and memtables together. It is DefaultCacheBytes if 0.
	CacheBytes int64
	// MakeRoom, if set, is called when the disk is full, and reports whether it has freed some space.
	MakeRoom func() bool
	// Stopping, once closed, ends every wait for room on the disk. If it is nil, nothing waits.
	Stopping <-chan struct{}
}

// Directory is the folder that holds the stores of one member, and what those stores share. A marker file names
// the current store. Another store exists only while a state stream is being installed, or until it is deleted
// after that.
type Directory struct {
	// Garbage is the bytes that have been deleted and may still be on disk. Reclaiming is the bytes that a
	// compaction in progress has taken out of Garbage. The state machine sets both.
	Garbage, Reclaiming atomic.Uint64

	path     string
	fs       vfs.FS
	log      *slog.Logger
	makeRoom func() bool
	stopping <-chan struct{}
	plan     diskspace.Plan
	cache    *pebble.Cache
	marker   *atomicfs.Marker

	flushes atomic.Uint64
	pace    compactionPace
	failure latch.Latch
}

// StorePrefix starts the name of each store's folder.
const StorePrefix = "pebble-"

// OpenDirectory opens a directory and its current store, and creates them if there are none.
func OpenDirectory(o Options) (*Directory, *Store, error) {
	d := &Directory{path: o.Path, fs: cmp.Or(o.FS, vfs.Default), log: o.Logger, makeRoom: o.MakeRoom, stopping: o.Stopping, failure: latch.New()}
	if d.makeRoom == nil {
		d.makeRoom = func() bool { return false }
	}
	if d.stopping == nil {
		closed := make(chan struct{})
		close(closed)
		d.stopping = closed
	}
	// Pebble syncs only the parents of the directories that it makes itself.
	if err := durable.MakeDir(d.fs, d.path); err != nil {
		return nil, nil, err
	}
	disk, _ := d.fs.GetDiskUsage(d.path) // The size is 0 if the file system cannot report it.
	d.plan = diskspace.PlanFor(disk.TotalBytes)
	marker, current, err := atomicfs.LocateMarker(d.fs, d.path, "current")
	if err != nil {
		return nil, nil, err
	}
	d.marker, d.cache = marker, pebble.NewCache(cmp.Or(o.CacheBytes, DefaultCacheBytes))
	s, err := d.openCurrent(current)
	if err != nil {
		return nil, nil, errors.Join(err, d.Close())
	}
	return d, s, nil
}

// openCurrent opens the store that the marker names. If it names none, it creates one and marks it.
func (d *Directory) openCurrent(current string) (*Store, error) {
	if err := d.removeStoresExcept(current); err != nil {
		return nil, err
	}
	if current != "" {
		return d.openStore(current, true)
	}
	s, err := d.NewStore()
	if err != nil {
		return nil, err
	}
	if err := d.MakeCurrent(s); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// NewStore creates an empty store beside the current one. The next start deletes it, unless it has been made current.
func (d *Directory) NewStore() (*Store, error) {
	return d.openStore(fmt.Sprintf("%s%06d", StorePrefix, d.marker.NextIter()), false)
}

// MakeCurrent atomically makes s the store that the next start opens. After an error, that may be s or the old store.
func (d *Directory) MakeCurrent(s *Store) error { return d.marker.Move(s.name) }

// removeStoresExcept deletes every store but the current one. An interrupted install or first start may have left
// others.
func (d *Directory) removeStoresExcept(current string) error {
	names, err := d.fs.List(d.path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, StorePrefix) || name == current {
			continue
		}
		dir := d.fs.PathJoin(d.path, name)
		if current == "" {
			if err := d.checkUnused(dir); err != nil {
				return err
			}
		}
		if err := d.fs.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

// checkUnused refuses an unmarked store that holds data. The first store is marked before anything is written to
// it, so data without a marker means that the marker has been lost.
func (d *Directory) checkUnused(dir string) error {
	files, err := d.fs.List(dir)
	if slices.ContainsFunc(files, func(name string) bool { return strings.HasSuffix(name, ".sst") }) {
		return fmt.Errorf("%s holds data, and the marker file beside it is missing; "+
			"if the directory was copied, copy it again with its empty files", dir)
	}
	return err
}

// NoteEntry tells the directory the size of a log entry that is about to be applied. Large entries slow compactions down.
func (d *Directory) NoteEntry(size int) { d.pace.noteEntry(size) }

// EraseSlowlyUntil makes the compactions of an erasure rest between their writes, until a time.
func (d *Directory) EraseSlowlyUntil(t time.Time) { d.pace.eraseSlowlyUntil.Store(t.UnixNano()) }

// HasOtherStores reports whether the directory holds a store besides s: one that is being installed, or one that
// has been replaced and is still being read.
func (d *Directory) HasOtherStores(s *Store) (bool, error) {
	names, err := d.fs.List(d.path)
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasPrefix(name, StorePrefix) && name != s.name && name != fillerDir
	}), err
}

// Flushes returns how many flushes have begun.
func (d *Directory) Flushes() uint64 { return d.flushes.Load() }

func (d *Directory) garbageBytes() uint64 { return d.Garbage.Load() + d.Reclaiming.Load() }

// Fail records a failure of storage. It is permanent, and only the first is kept.
func (d *Directory) Fail(err error) {
	d.failure.Fail(fmt.Errorf("the state in %s failed: %w", d.path, err))
}

// Failed returns a channel that is closed once storage has failed.
func (d *Directory) Failed() <-chan struct{} { return d.failure.Failed() }

// Err returns why storage has failed, or nil.
func (d *Directory) Err() error { return d.failure.Err() }

// Close releases the cache and the marker. The caller has closed every store.
func (d *Directory) Close() error {
	d.cache.Unref()
	return d.marker.Close()
}
