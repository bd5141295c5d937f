package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/internal/base/latch"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Options configure a Machine.
type Options struct {
	Dir string
	// FS is the operating system's if nil.
	FS     vfs.FS
	Logger *slog.Logger
	// OnApplied, if set, is told of each new state once it can be read. It must not block.
	OnApplied func(Applied)
	// OnProgress, if set, is called now and then while an entry that makes many
	// reads applies, which tells a long entry from a hung disk.
	OnProgress func()
	// BeforeRaise, if set, is called before a state of a higher format is stored,
	// whether an entry raises the format or a state stream brings it.
	BeforeRaise func(format uint32) error
	// CacheBytes is the memory for Pebble's block cache and memtables together; DefaultCacheBytes if 0.
	CacheBytes int64
	// MakeRoom, if set, is called when the disk is full, and reports whether it has freed some space.
	MakeRoom func() bool
	// Stopping, once closed, ends every wait for room on the disk. If it is nil, nothing waits.
	Stopping <-chan struct{}
	// Version names this release in errors.
	Version string
}

// Applied describes a new state.
type Applied struct {
	Index uint64
	// Term is that of the entry at Index; 0 if it is not known.
	Term  uint64
	Clock ttl.Stamp
	// Scheduled is the earliest slot from which the sweeper has new work, by collection id.
	Scheduled map[uint64]ttl.Time
	// Removals are the entry's expiries and cascades. The next entry overwrites them.
	Removals []Removal
}

// Machine applies log entries to Pebble. What holds:
//
//   - The state is a function of the log alone. Time is the highest stamp in
//     the log, so every replica agrees on what is due at each entry.
//   - An entry is one Pebble batch, which carries its index. An entry that is
//     given again after a restart is recognised by that, and skipped.
//   - A record with a deadline has exactly one entry in the expiry index, unless
//     it is held. One with a parent has exactly one link.
//   - Every change takes its own revision, and its event is in the same batch.
//   - After a storage error nothing more is applied. Going on would skip an
//     entry that the other replicas applied.
//
// Readers use Views rather than the database, because a read must judge records
// by the clock of the very state that it reads.
type Machine struct {
	// firstStep is the constant, which tests lower so that a few records make a long rebuild.
	firstStep int

	dir         string
	fs          vfs.FS
	log         *slog.Logger
	onApplied   func(Applied)
	onProgress  func()
	beforeRaise func(format uint32) error
	makeRoom    func() bool
	stopping    <-chan struct{}
	plan        diskspace.Plan
	version     string
	cache       *pebble.Cache
	watchers    watchers
	pins        pins

	installing sync.Mutex
	marker     *atomicfs.Marker // names the directory of the current store
	retiring   sync.WaitGroup

	writing sync.Mutex
	store   *store // nil once closed
	garbage garbage
	// removals is room that each entry uses again.
	removals []Removal

	viewing sync.RWMutex
	view    *View // nil once closed; changed only while writing is held too

	// garbageBytes is garbage.bytes, for those who cannot wait for writing. reclaimingBytes is what a Reclaim in progress has taken from that.
	garbageBytes, reclaimingBytes atomic.Uint64
	flushes                       atomic.Uint64
	pace                          compactionPace
	failure                       latch.Latch
}

const storePrefix = "pebble-"

var errClosed = errcode.New(errcode.Unavailable, "this member is stopping; try another")

// Open opens the state in a directory, or creates an empty one.
func Open(o Options) (*Machine, error) {
	m := &Machine{
		firstStep: firstStep,
		dir:       o.Dir, fs: cmp.Or(o.FS, vfs.Default), log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		onApplied: o.OnApplied, onProgress: o.OnProgress, beforeRaise: o.BeforeRaise, version: o.Version, failure: latch.New(),
		makeRoom: o.MakeRoom, stopping: o.Stopping,
	}
	if m.makeRoom == nil {
		m.makeRoom = func() bool { return false }
	}
	if m.stopping == nil {
		closed := make(chan struct{})
		close(closed)
		m.stopping = closed
	}
	// Pebble syncs only the parents of the directories that it makes itself.
	if err := durable.MakeDir(m.fs, m.dir); err != nil {
		return nil, err
	}
	disk, _ := m.fs.GetDiskUsage(m.dir) // A file system that cannot tell has a size of 0.
	m.plan = diskspace.PlanFor(disk.TotalBytes)
	marker, current, err := atomicfs.LocateMarker(m.fs, m.dir, "current")
	if err != nil {
		return nil, err
	}
	m.marker, m.cache = marker, pebble.NewCache(cmp.Or(o.CacheBytes, DefaultCacheBytes))
	if err := m.open(current); err != nil {
		m.cache.Unref()
		return nil, errors.Join(err, marker.Close())
	}
	return m, nil
}

func (m *Machine) open(current string) error {
	if err := m.removeStoresBut(current); err != nil {
		return err
	}
	s, err := m.openStore(cmp.Or(current, m.nextStoreDir()), current != "")
	if err != nil {
		return err
	}
	meta, catalog, err := loadState(s.db)
	if err == nil {
		m.garbage.bytes, err = estimateGarbage(s.db)
	}
	if err == nil && current == "" {
		err = m.marker.Move(s.dir)
	}
	if err != nil {
		return errors.Join(err, s.close())
	}
	m.store = s
	m.publish(meta, catalog, Applied{})
	return nil
}

func (m *Machine) nextStoreDir() string {
	return fmt.Sprintf("%s%06d", storePrefix, m.marker.NextIter())
}

// removeStoresBut clears away what an interrupted install or first start left.
func (m *Machine) removeStoresBut(current string) error {
	names, err := m.fs.List(m.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, storePrefix) || name == current {
			continue
		}
		dir := m.fs.PathJoin(m.dir, name)
		if current == "" {
			if err := m.checkUnused(dir); err != nil {
				return err
			}
		}
		if err := m.fs.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

// checkUnused refuses a store that holds data. The first is marked before
// anything is written to it, so data without a marker means a lost marker.
func (m *Machine) checkUnused(dir string) error {
	files, err := m.fs.List(dir)
	if slices.ContainsFunc(files, func(name string) bool { return strings.HasSuffix(name, ".sst") }) {
		return fmt.Errorf("%s holds data, and the marker file beside it is missing; "+
			"if the directory was copied, copy it again with its empty files", dir)
	}
	return err
}

func loadState(r pebble.Reader) (*pb.Meta, *catalog, error) {
	meta := &pb.Meta{Format: pb.FirstFormat}
	if _, err := load(r, metaKey(), meta); err != nil {
		return nil, nil, err
	}
	if meta.Format > pb.MaxFormat {
		return nil, nil, newerFormat("the stored state", meta.Format)
	}
	catalog, err := loadCatalog(r)
	return meta, catalog, err
}

// use returns the current store, which stays open until done is called.
func (m *Machine) use() (s *store, done func(), err error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil {
		return nil, nil, errClosed
	}
	m.store.users.Add(1)
	return m.store, m.store.users.Done, nil
}

// Sync makes every entry applied so far durable without the log.
func (m *Machine) Sync() error {
	s, done, err := m.use()
	if err != nil {
		return err
	}
	defer done()
	return m.flush(s)
}

// Flushes counts how often the state has begun to be written to disk, by Sync or by itself.
func (m *Machine) Flushes() uint64 { return m.flushes.Load() }

// Failed is closed once storage has failed. The member must then stop.
func (m *Machine) Failed() <-chan struct{} { return m.failure.Failed() }

// Err returns why the machine failed, or nil.
func (m *Machine) Err() error { return m.failure.Err() }

func (m *Machine) fail(err error) {
	m.failure.Fail(fmt.Errorf("the state in %s failed: %w", m.dir, err))
}

// Close waits for every View to be released, syncs and closes.
func (m *Machine) Close() error {
	m.installing.Lock()
	defer m.installing.Unlock()
	m.writing.Lock()
	s := m.store
	m.store = nil
	m.replaceView(nil)
	m.writing.Unlock()
	if s == nil {
		return nil
	}
	m.pins.clear()
	m.retiring.Wait()
	s.users.Wait()
	defer m.cache.Unref()
	return errors.Join(m.tryFlush(s), s.close(), m.marker.Close())
}
