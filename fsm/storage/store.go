package storage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/crlib/fifo"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/keyshape"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
)

// DefaultCacheBytes is the default of Options.CacheBytes.
const DefaultCacheBytes = 128 << 20

const (
	// MemTableBytes is the size of a memtable, unless the cache or the disk is too small for it.
	MemTableBytes = 16 << 20
	// minMemTables is the least number of memtables that may be in memory before writes wait for a flush.
	minMemTables = 4
	// minBlockLoads is how many blocks may be read from the disk in parallel on a machine with few cores.
	minBlockLoads = 16
	// replayBytes is what the memtables may take in a store that is opened on a full disk.
	replayBytes = 192 << 20
)

// Store is one Pebble database. Installing a state stream makes a new one.
type Store struct {
	// KeyShapes has the ranges in which this store's collections have keys for each kind of MongoDB _id. See
	// package keyshape.
	KeyShapes keyshape.Tracker

	DB    *pebble.DB
	dir   *Directory
	name  string
	files *storeFS
	plan  diskspace.Plan
	// options are those that DB was opened with.
	options *pebble.Options
	// Users counts the views and the background work that need DB to stay open. Whoever closes the store waits for
	// it first.
	Users sync.WaitGroup

	heads     heads
	unflushed unflushed
	// stallBytes is the size of the memtables from which the next write may have to wait for a flush.
	stallBytes uint64
	// garbageQueued is how much garbage there was when AddMemtableToBlockedFlush last started a flush.
	garbageQueued atomic.Uint64

	// These fields belong to the compactor of a small disk. A signal on flushed wakes it.
	flushed       chan struct{}
	compacting    sync.Mutex
	congested     atomic.Bool
	stopCompactor func()
	// checkedForRemovedData is set while MarkTablesWithRemovedData knows that no table of the bottom level holds removed data.
	checkedForRemovedData atomic.Bool

	// erasing is held throughout Erase, and erasure is set during its compactions.
	erasing sync.Mutex
	erasure atomic.Pointer[erasure]
	// rangesHoldOldKeys is set if a range deletion has been written, since Erase last began, whose start or end may be
	// a deleted key. Erase then has to remove the range deletions from the tables too. It happens in two ways:
	// keyWithin finds no live key to use, or a deleted range covers the keys of records, and Pebble may split it at the
	// first key of an old table.
	rangesHoldOldKeys atomic.Bool
	// manifest is the number of the current MANIFEST.
	manifest atomic.Uint64
}

// memTables returns the size of a memtable, and how many there may be. Together they take at most half of the
// cache. If they are smaller there are more of them, so that a member on a full disk can still apply as much of
// its log, and of the sweep that follows, before it has to flush.
func memTables(cacheBytes uint64, plan diskspace.Plan) (size uint64, count int) {
	together := min(cacheBytes/2, minMemTables*MemTableBytes)
	size = min(together/minMemTables, plan.MemTable)
	return size, int(together / size)
}

func (d *Directory) openStore(name string, mustExist bool) (*Store, error) {
	s := &Store{dir: d, name: name, files: newStoreFS(d), plan: d.plan, flushed: make(chan struct{}, 1), stopCompactor: func() {}}
	size, count := memTables(uint64(d.cache.MaxSize()), d.plan)
	if disk, err := d.fs.GetDiskUsage(d.path); err == nil && disk.AvailBytes < d.plan.UpdateReserve {
		// The disk is nearly full. Everything that the last run had not flushed has to be replayed into memory
		// before a sweep can be applied, and there may be no room to flush it.
		count = max(count, int(replayBytes/size))
	}
	s.stallBytes = size * uint64(count-1)
	options := &pebble.Options{
		FS:               s.files,
		ErrorIfNotExists: mustExist,
		// The Raft log is the write-ahead log. A flush holds whole batches, so
		// after a crash the state is that of some earlier entry.
		DisableWAL:         true,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Cache:              d.cache,
		MemTableSize:       size,
		// Compactions start late, so that records which expire soon are gone before one would move them.
		L0CompactionThreshold:       16,
		L0StopWritesThreshold:       48,
		MemTableStopWritesThreshold: count,
		// A block can be as large as a record, and is loaded before a read can be refused the memory for it. So
		// the number of parallel loads is bounded.
		LoadBlockSema: fifo.NewSemaphore(int64(max(minBlockLoads, 4*runtime.GOMAXPROCS(0)))),
		// See manifest.go.
		MaxManifestFileSize: 1,
		Logger:              pebbleLogger{d.log},
		EventListener:       s.eventListener(),
	}
	// A sweep's reads and its tombstones would each start compactions of records that are about to be removed, so
	// both triggers are off. The compactions that Pebble starts by size, and Machine.Reclaim, free the space.
	options.Experimental.ReadSamplingMultiplier, options.Experimental.TombstoneDenseCompactionThreshold = -1, -1
	// Blocks are large because reading each is a system call, and a sweep reads many in a row.
	options.Levels[0].BlockSize = blockBytes
	// Writing a new key looks it up in every level, and each false positive of a filter costs a block. Ten bits for each key give
	// about 1% of those, and sixteen about 0.15%. The bottom level keeps ten bits, because its filters take most of the memory.
	options.Levels[0].FilterPolicy, options.Levels[bottomLevel].FilterPolicy = bloom.FilterPolicy(16), bloom.FilterPolicy(10)
	if d.plan.Small {
		s.configureForSmallDisk(options)
	}
	options.EnsureDefaults()
	s.options = options
	var err error
	if s.DB, err = pebble.Open(s.path(), options); err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", s.path(), err)
	}
	s.files.open.Store(true)
	if d.plan.Small {
		ctx, cancel := context.WithCancel(context.Background())
		var compactor sync.WaitGroup
		compactor.Go(func() { s.compactWhenDue(ctx) })
		s.stopCompactor = func() {
			cancel()
			compactor.Wait()
		}
	}
	return s, nil
}

// configureForSmallDisk turns Pebble's own compactions off. compactWhenDue runs them instead, from level 0
// straight to the bottom level.
func (s *Store) configureForSmallDisk(options *pebble.Options) {
	// Pebble compacts level 0 into its base level. With so large a maximum size, that stays the bottom level.
	options.DisableAutomaticCompactions, options.LBaseMaxBytes = true, 1<<40
	options.Experimental.SpanPolicyFunc = s.tableEnd
	options.TargetFileSizes[0], options.TargetFileSizes[1] = int64(s.plan.Table), int64(s.plan.Table)
	// Pebble must not stall writes, because that would also stop the sweep that makes room for a compaction. The
	// leader slows writers instead.
	options.L0StopWritesThreshold = math.MaxInt32
}

func (s *Store) eventListener() *pebble.EventListener {
	d := s.dir
	return &pebble.EventListener{
		BackgroundError: func(err error) {
			if !diskspace.IsFull(err) {
				d.Fail(err)
			}
		},
		FlushBegin: func(pebble.FlushInfo) { d.flushes.Add(1) },
		FlushEnd: func(info pebble.FlushInfo) {
			if s.files.flushEnded(info.Err); diskspace.IsFull(info.Err) {
				return
			}
			s.unflushed.subtract(info.InputBytes)
			wait.Nudge(s.flushed)
		},
		ManifestCreated: func(info pebble.ManifestCreateInfo) {
			if info.Err == nil {
				s.manifest.Store(uint64(info.FileNum))
			}
		},
		CompactionBegin: func(info pebble.CompactionInfo) {
			s.erasure.Load().compactionBegan(info)
			d.pace.began(info.Input[0].Level == 0)
		},
		CompactionEnd: func(info pebble.CompactionInfo) {
			s.erasure.Load().compactionEnded(info)
			s.files.compactionEnded(info.Err)
			s.checkedForRemovedData.Store(false)
		},
		WriteStallBegin: func(info pebble.WriteStallBeginInfo) {
			d.log.Info("writes wait for the state's flushes or compactions", "reason", info.Reason)
		},
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			d.Fail(fmt.Errorf("%s: %w", d.fs.PathBase(info.Path), info.Details))
		},
	}
}

// Close stops the compactor and closes the database. It does not flush.
func (s *Store) Close() error {
	s.stopCompactor()
	return s.DB.Close()
}

var errNoRoomToFlush = fmt.Errorf("the state cannot be flushed: %w", syscall.ENOSPC)

// Flush makes everything that has been committed to the store durable, and waits for room on the disk if it has
// to. It does not wait for what is committed meanwhile, since the room for that may come only from cutting the log
// after this flush. Pebble retries a failed flush for ever, so Flush gives up once storage has failed, or the member is
// stopping on a full disk.
func (s *Store) Flush() error {
	for s.stalled() {
		if !s.files.pause() {
			return errNoRoomToFlush
		}
	}
	return s.flush(s.files.pause)
}

// TryFlush makes everything that has been committed to the store durable. It fails if the disk has no room.
func (s *Store) TryFlush() error {
	if s.files.flushBlocked.Load() {
		return errNoRoomToFlush // Each call would otherwise leave one more memtable waiting.
	}
	return s.flush(func() bool { return false })
}

// flush queues the current memtable for a flush, and waits for that. It asks keepWaiting each time that the disk has had
// no room for it.
func (s *Store) flush(keepWaiting func() bool) error {
	failed, committed := s.files.nextFailedFlush(), s.unflushed.position()
	done, err := s.DB.AsyncFlush()
	if err != nil {
		return err
	}
	for {
		select {
		case <-done:
			s.unflushed.clearThrough(committed)
			return nil
		case <-failed.Done():
			if failed = s.files.nextFailedFlush(); !keepWaiting() {
				return errNoRoomToFlush
			}
		case <-s.dir.Failed():
			return s.dir.Err()
		}
	}
}

// stalled reports whether the memtables are full and the disk has no room for a flush.
func (s *Store) stalled() bool {
	return s.files.flushBlocked.Load() && s.DB.Metrics().MemTable.Size >= s.stallBytes
}

// compact compacts the keys from first to last, both included. It gives up if a flush fails for lack of space,
// because the compaction may be waiting for that flush.
func (s *Store) compact(ctx context.Context, first, last []byte) error {
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.files.nextFailedFlush(), cancel)()
	err := s.DB.Compact(bounded, first, last, false)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return errNoRoomToFlush
	}
	return err
}

// AwaitMemTable waits while the memtables are full and the disk has no room for a flush. It is called before each
// entry. Pebble would wait in the commit too, but with the machine's lock held, and even once the member is
// stopping.
func (s *Store) AwaitMemTable() {
	for s.stalled() {
		if !s.files.pause() {
			s.dir.Fail(errNoRoomToFlush) // This entry cannot be applied, so no later one may be.
			return
		}
	}
}

// Commit applies a batch to the memtable, unless the batch has an error, and closes the batch. It does not flush.
func (s *Store) Commit(b *Batch) error {
	if b.err == nil {
		s.unflushed.add(b.Batch)
		s.heads.noteCommit(b.Batch)
		b.Note(b.Commit(pebble.NoSync))
		if b.deletesRecordKeys {
			s.rangesHoldOldKeys.Store(true)
		}
	}
	return errors.Join(b.err, b.Close())
}

// Size estimates how much of the disk the flushed keys of a span take.
func (s *Store) Size(span keys.Span) (uint64, error) {
	return s.DB.EstimateDiskUsage(span.Start, span.End)
}

// SpacesSize returns the sum of the Size of some key spaces.
func (s *Store) SpacesSize(spaces ...byte) (sum uint64, _ error) {
	for _, first := range spaces {
		// Pebble includes the end of the range, so this one stops short of the next space.
		size, err := s.Size(keys.Span{Start: []byte{first}, End: []byte{first, 0xff, 0xff}})
		if err != nil {
			return 0, err
		}
		sum += size
	}
	return sum, nil
}

// blockBytes is the size at which Pebble ends a block of a table. A block that ends with a large value is larger.
const blockBytes = 16 << 10

// SpacesSizeWithoutNeighbours is SpacesSize, less the large values of other key spaces. Pebble counts the whole block
// in which a span ends, even if the span is empty, and that block may end with a large value of a later space. So that
// block counts here for at most blockBytes. The result is too low if the large value is the space's own last one.
func (s *Store) SpacesSizeWithoutNeighbours(spaces ...byte) (sum uint64, _ error) {
	for _, first := range spaces {
		// A block's entry in the table's index may be the bare first byte of the next space, so the span starts after that.
		end := []byte{first, 0xff, 0xff}
		size, err := s.Size(keys.Span{Start: []byte{first, 0}, End: end})
		last, lastErr := s.Size(keys.Span{Start: end, End: end})
		if err := errors.Join(err, lastErr); err != nil {
			return 0, err
		}
		sum += size - min(size, last) + min(size, last, blockBytes)
	}
	return sum, nil
}

// Pressure returns the work that the store has yet to do on its disk. It does not wait for the disk.
func (s *Store) Pressure() Pressure {
	return Pressure{
		Unflushed: s.unflushed.bytes(), Compacting: s.files.compacted.Load(), Garbage: s.dir.garbageBytes(),
		Congested: s.congested.Load(), Blocked: s.files.flushBlocked.Load() || s.files.compactionBlocked.Load(),
	}
}

// Err returns why storage has failed, or nil.
func (s *Store) Err() error { return s.dir.Err() }

// Remove closes the store and deletes its files.
func (s *Store) Remove() error { return errors.Join(s.Close(), s.dir.fs.RemoveAll(s.path())) }

func (s *Store) path() string { return s.dir.fs.PathJoin(s.dir.path, s.name) }

type pebbleLogger struct{ log *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.log.Debug(fmt.Sprintf(format, args...), "from", "pebble")
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.log.Error(fmt.Sprintf(format, args...), "from", "pebble")
}

// Fatalf must not return: Pebble calls it after an error that it cannot continue from.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	panic("pebble: " + fmt.Sprintf(format, args...))
}

// Pressure is the work that the state has yet to do on its disk.
type Pressure struct {
	// Unflushed is about what the memtables will take on disk, before compression.
	Unflushed uint64
	// Compacting is what the compaction in progress has written. About as much is freed when it ends.
	Compacting uint64
	// Garbage is the bytes that have been deleted and not yet compacted away, before compression.
	Garbage uint64
	// Congested is set while the compactions of a small disk are behind the writes.
	Congested bool
	// Blocked is set while flushes or compactions fail for lack of space.
	Blocked bool
}
