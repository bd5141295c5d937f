package fsm

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/ttl"
)

// Options configure a Machine.
type Options struct {
	Dir string
	// FS is the operating system's file system if nil.
	FS     vfs.FS
	Logger *slog.Logger
	// OnApplied, if set, is called for each new state, as soon as the state can be read. It must not block.
	OnApplied func(Applied)
	// OnProgress, if set, is called at intervals while an entry makes many reads. The caller can then tell a long
	// entry from a disk that hangs.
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
	// Scheduled has, by collection id, the earliest slot of the expiry index at which the entry has given the
	// sweeper work.
	Scheduled map[uint64]ttl.Time
	// Removals are the entry's expiries and cascades. The next entry overwrites the slice.
	Removals []apply.Removal
	// ReleasesData is set if the entry may have released data, which erasure then has to remove from the log and from the
	// state's files. Installed is set if the state came from a snapshot. The old state and the old log then have to be
	// erased too.
	ReleasesData, Installed bool
	// ActionsChanged is set if the entry may have created, paused, resumed or removed an action.
	ActionsChanged bool
}

// Machine applies log entries to Pebble. Its invariants are:
//
//   - The state is a function of the log alone. The clock is the highest stamp in the log since the last reset, so
//     every member agrees on what is due at each entry.
//   - An entry is one Pebble batch, which includes the entry's index. An entry that Raft gives again after a
//     restart is recognised by that index, and skipped.
//   - A record with a deadline has exactly one entry for it in the expiry index, unless the record is held. It may also
//     have one early entry, for its notice or its fields. A record with a parent has exactly one link.
//   - Every change that clients can see takes its own revision, and its event is in the same batch.
//   - After a storage error nothing more is applied. Going on would skip an entry that the other replicas have
//     applied.
//
// Readers use a state.View and not the database, because a read must compare deadlines with the clock of the very
// state that it reads.
type Machine struct {
	// inlineRecords is apply.Options.InlineRecords.
	inlineRecords int

	dir         *storage.Directory
	log         *slog.Logger
	onApplied   func(Applied)
	onProgress  func()
	beforeRaise func(format uint32) error
	version     string
	watchers    watchers
	pins        pins

	// installing is held throughout Install and Close.
	installing sync.Mutex
	// retiring counts the goroutines that delete replaced stores.
	retiring sync.WaitGroup

	// writing is held while the state changes, and guards the fields below it.
	writing sync.Mutex
	store   *storage.Store // nil once closed
	garbage apply.Garbage
	// recentIDs is nil until the first entry is applied to the current store.
	recentIDs *reply.RecentIDs
	// replyUsage may also be read without the lock.
	replyUsage reply.UsageCounter
	// removals is a buffer that each entry reuses.
	removals []apply.Removal

	// viewing guards view.
	viewing sync.RWMutex
	view    *state.View // nil once closed; changed only while writing is held too
}

var errClosed = errcode.New(errcode.Unavailable, "this member is stopping; try another")

// Open opens the state in a directory, or creates an empty one.
func Open(o Options) (*Machine, error) {
	log := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	dir, store, err := storage.OpenDirectory(storage.Options{
		Path: o.Dir, FS: o.FS, Logger: log, CacheBytes: o.CacheBytes, MakeRoom: o.MakeRoom, Stopping: o.Stopping,
	})
	if err != nil {
		return nil, err
	}
	m := &Machine{
		inlineRecords: apply.DefaultInlineRecords, dir: dir, store: store, log: log,
		onApplied: o.OnApplied, onProgress: o.OnProgress, beforeRaise: o.BeforeRaise, version: o.Version,
	}
	meta, catalog, err := state.Load(store.DB)
	if err == nil {
		m.garbage.Bytes, err = state.EstimateGarbage(store)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close(), dir.Close())
	}
	m.publish(meta, catalog, Applied{})
	return m, nil
}

// retainStore returns the current store, which stays open until done is called.
func (m *Machine) retainStore() (s *storage.Store, done func(), err error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.store == nil {
		return nil, nil, errClosed
	}
	m.store.Users.Add(1)
	return m.store, m.store.Users.Done, nil
}

// Sync flushes the state, so that the entries applied so far survive a crash without the Raft log.
func (m *Machine) Sync() error {
	s, done, err := m.retainStore()
	if err != nil {
		return err
	}
	defer done()
	return s.Flush()
}

// Flushes returns how many flushes have begun, whether Sync or Pebble started them.
func (m *Machine) Flushes() uint64 { return m.dir.Flushes() }

// Failed returns a channel that is closed once storage has failed. The member must then stop.
func (m *Machine) Failed() <-chan struct{} { return m.dir.Failed() }

// Err returns why the machine failed, or nil.
func (m *Machine) Err() error { return m.dir.Err() }

// Close waits for every View to be released, syncs and closes.
func (m *Machine) Close() error {
	m.installing.Lock()
	defer m.installing.Unlock()
	m.writing.Lock()
	s := m.store
	m.store = nil
	m.replyUsage.Reset()
	m.replaceView(nil)
	m.writing.Unlock()
	if s == nil {
		return nil
	}
	m.pins.clear()
	m.retiring.Wait()
	s.Users.Wait()
	return errors.Join(s.TryFlush(), s.Close(), m.dir.Close())
}

// Install replaces the state with that of a state stream, unless the current state has already reached the
// stream's index. The new store is built beside the old one and replaces it in one rename, so a crash or a damaged
// stream leaves the old state intact. When Install succeeds, the state is durable up to the stream's index,
// whether it was replaced or not.
func (m *Machine) Install(stream io.Reader) error {
	m.installing.Lock()
	defer m.installing.Unlock()
	_, done, err := m.retainStore()
	if err != nil {
		return err
	}
	done() // Close waits for m.installing.
	s, err := m.dir.NewStore()
	if err != nil {
		return err
	}
	switched := false
	if err = state.Import(s, stream); err == nil {
		switched, err = m.switchIfNewer(s)
	}
	if switched {
		return err
	}
	if err = errors.Join(err, s.Remove()); err != nil {
		return err
	}
	return m.Sync()
}

// switchIfNewer makes s the current store if its applied index is higher, and reports whether it did. The old store
// is deleted once its last view has been released.
func (m *Machine) switchIfNewer(s *storage.Store) (bool, error) {
	meta, catalog, err := state.Load(s.DB)
	if err != nil {
		return false, err
	}
	m.writing.Lock()
	defer m.writing.Unlock()
	if meta.Applied <= m.view.Index() {
		return false, nil
	}
	if err := m.callBeforeRaise(meta.Format); err != nil {
		return false, err
	}
	old := m.store
	m.store, m.garbage, m.recentIDs = s, apply.Garbage{}, nil
	m.replyUsage.Reset()
	moveErr := m.dir.MakeCurrent(s)
	if moveErr != nil {
		// The marker may name either store now, so both stay for the next start.
		m.dir.Fail(moveErr)
	}
	m.publish(meta, catalog, Applied{Installed: true})
	m.watchers.wakeAll()
	m.retiring.Go(func() {
		old.Users.Wait()
		if moveErr != nil {
			_ = old.Close() // The machine has failed already.
		} else if err := old.Remove(); err != nil {
			m.log.Warn("could not remove a replaced state", "error", err)
		}
	})
	return true, moveErr
}
