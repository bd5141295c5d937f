package fsm

import (
	"bytes"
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
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/pb"
)

// DefaultCacheBytes is the default of Options.CacheBytes.
const DefaultCacheBytes = 128 << 20

const (
	// memTableBytes is the size of a memtable, unless the cache or the disk is too small for it.
	memTableBytes = 16 << 20
	// leastMemTables is how many may be in memory before writes wait for a flush.
	leastMemTables = 4
	// leastBlockLoads is how many blocks may be read from the disk at once, on a small machine.
	leastBlockLoads = 16
	// replayBytes is what the memtables may take in a store that is opened on a full disk.
	replayBytes = 192 << 20
)

// store is one Pebble database. Installing a state stream makes a new one.
type store struct {
	db    *pebble.DB
	dir   string
	files *storeFS
	plan  diskspace.Plan
	// recent is nil before the first entry.
	recent  *recentAnswers
	replies replyUsage
	// users counts the views and background work that keep db open.
	users sync.WaitGroup

	unflushed unflushed
	// stallBytes is the size of the memtables from which the next write may have to wait for a flush.
	stallBytes uint64
	// garbageQueued is the garbage that there was when queueRemovals last acted. Only Reclaim uses it.
	garbageQueued atomic.Uint64

	// The rest is for the compactor of a small disk. flushed wakes it.
	flushed       chan struct{}
	compacting    sync.Mutex
	congested     atomic.Bool
	stopCompactor func()
	// checkedForRetained is set while no table of the bottom level holds removed data.
	checkedForRetained atomic.Bool
}

// memTables returns the size of a memtable, and how many there may be. Together they take at most half
// of the cache. Smaller ones are more in number, so that a member on a full disk
// can apply as much of its log, and of the sweep after it, before it has to flush.
func memTables(cacheBytes uint64, plan diskspace.Plan) (size uint64, count int) {
	together := min(cacheBytes/2, leastMemTables*memTableBytes)
	size = min(together/leastMemTables, plan.MemTable)
	return size, int(together / size)
}

func (m *Machine) openStore(dir string, mustExist bool) (*store, error) {
	s := &store{dir: dir, files: newStoreFS(m), plan: m.plan, flushed: make(chan struct{}, 1), stopCompactor: func() {}}
	size, count := memTables(uint64(m.cache.MaxSize()), m.plan)
	if disk, err := m.fs.GetDiskUsage(m.dir); err == nil && disk.AvailBytes < m.plan.UpdateReserve {
		// All that the last run had not flushed has to be in memory again before a sweep can apply, and there may be no room to flush it.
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
		Cache:              m.cache,
		MemTableSize:       size,
		// Records that expire soon are gone before a late compaction moves them.
		L0CompactionThreshold:       16,
		L0StopWritesThreshold:       48,
		MemTableStopWritesThreshold: count,
		// A block can be as large as a record, and is in memory before its read can be refused that.
		LoadBlockSema: fifo.NewSemaphore(int64(max(leastBlockLoads, 4*runtime.GOMAXPROCS(0)))),
		Logger:        pebbleLogger{m.log},
		EventListener: m.listenTo(s),
	}
	// A sweep's reads and tombstones would each start compactions, of records that are
	// about to go. Those by size, and Reclaim, free the space.
	options.Experimental.ReadSamplingMultiplier, options.Experimental.TombstoneDenseCompactionThreshold = -1, -1
	// Each block is a system call, and a sweep reads many in a row.
	options.Levels[0].BlockSize = 16 << 10
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	if m.plan.Small {
		s.configureForSmallDisk(options)
	}
	var err error
	if s.db, err = pebble.Open(m.fs.PathJoin(m.dir, dir), options); err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", m.fs.PathJoin(m.dir, dir), err)
	}
	s.files.open.Store(true)
	if m.plan.Small {
		ctx, cancel := context.WithCancel(context.Background())
		var compactor sync.WaitGroup
		compactor.Go(func() { m.compactWhenDue(ctx, s) })
		s.stopCompactor = func() {
			cancel()
			compactor.Wait()
		}
	}
	return s, nil
}

// configureForSmallDisk leaves the compactions to compactWhenDue, from level 0 straight to the bottom level.
func (s *store) configureForSmallDisk(options *pebble.Options) {
	options.DisableAutomaticCompactions, options.LBaseMaxBytes = true, 1<<40
	options.Experimental.SpanPolicyFunc = s.tableEnd
	options.TargetFileSizes[0], options.TargetFileSizes[1] = int64(s.plan.Table), int64(s.plan.Table)
	// The leader slows writers instead. A stall would also stop the sweep that makes room for a compaction.
	options.L0StopWritesThreshold = math.MaxInt32
	options.MaxManifestFileSize = int64(s.plan.Table) / 4
}

func (m *Machine) listenTo(s *store) *pebble.EventListener {
	return &pebble.EventListener{
		BackgroundError: func(err error) {
			if !diskspace.IsFull(err) {
				m.fail(err)
			}
		},
		FlushBegin: func(pebble.FlushInfo) { m.flushes.Add(1) },
		FlushEnd: func(info pebble.FlushInfo) {
			if s.files.flushEnded(info.Err); diskspace.IsFull(info.Err) {
				return
			}
			s.unflushed.subtract(info.InputBytes)
			wait.Nudge(s.flushed)
		},
		CompactionEnd: func(info pebble.CompactionInfo) {
			s.files.compactionEnded(info.Err)
			s.checkedForRetained.Store(false)
		},
		WriteStallBegin: func(info pebble.WriteStallBeginInfo) {
			m.log.Info("writes wait for the state's flushes or compactions", "reason", info.Reason)
		},
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			m.fail(fmt.Errorf("%s: %w", m.fs.PathBase(info.Path), info.Details))
		},
	}
}

func (s *store) close() error {
	s.stopCompactor()
	return s.db.Close()
}

var errNoRoomToFlush = fmt.Errorf("the state cannot be flushed: %w", syscall.ENOSPC)

// flush makes all that was committed to s durable. Pebble retries a failed flush for
// ever, so it gives up once the machine has failed, or is stopping on a full disk.
func (m *Machine) flush(s *store) error {
	for {
		err := m.tryFlush(s)
		if !errors.Is(err, errNoRoomToFlush) || !s.files.pause() {
			return err
		}
	}
}

// tryFlush is flush that does not wait for room on the disk.
func (m *Machine) tryFlush(s *store) error {
	failed := s.files.nextFailedFlush()
	if s.files.flushBlocked.Load() {
		return errNoRoomToFlush // Each call would otherwise leave one more memtable waiting.
	}
	committed := s.unflushed.position()
	done, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-done:
		s.unflushed.clearThrough(committed)
		return nil
	case <-failed.Done():
		return errNoRoomToFlush
	case <-m.Failed():
		return m.Err()
	}
}

// unlessFlushFails runs a compaction, which may wait for a flush, and stops waiting for it if the disk has no room for one.
func (s *store) unlessFlushFails(ctx context.Context, compact func(context.Context) error) error {
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.files.nextFailedFlush(), cancel)()
	err := compact(bounded)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return errNoRoomToFlush
	}
	return err
}

// awaitMemTable waits while the memtables are full and the disk has no room for a flush. Pebble
// would wait too, but with the machine locked, and even once the member is stopping.
func (m *Machine) awaitMemTable() {
	v, err := m.View()
	if err != nil {
		return
	}
	defer v.Release()
	for s := v.store; s.files.flushBlocked.Load() && s.db.Metrics().MemTable.Size >= s.stallBytes; {
		if !s.files.pause() {
			m.fail(errNoRoomToFlush) // No later entry may apply in place of this one.
			return
		}
	}
}

// load decodes the value under key into message, and reports whether there is one.
func load(r pebble.Reader, key []byte, message proto.Message) (bool, error) {
	value, closer, err := r.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, errors.Join(proto.Unmarshal(value, message), closer.Close())
}

// errEnough ends a walk early, and successfully.
var errEnough = errors.New("enough")

// visitor is given a key and its value, which are valid only during the call.
type visitor func(key, value []byte) error

func walk(r pebble.Reader, s span, visit visitor) error {
	return iterate(r, s, (*pebble.Iterator).First, (*pebble.Iterator).Next, visit)
}

func holdsAny(r pebble.Reader, s span) (found bool, err error) {
	err = walk(r, s, func(_, _ []byte) error {
		found = true
		return errEnough
	})
	return found, err
}

func loadRecord(r pebble.Reader, collection uint64, key []byte) (*pb.Record, error) {
	record := &pb.Record{}
	if found, err := load(r, recordKey(collection, key), record); !found || err != nil {
		return nil, err
	}
	return record, nil
}

func seekRecord(it *pebble.Iterator, key []byte) (*pb.Record, error) {
	if !it.SeekPrefixGE(key) {
		return nil, it.Error()
	}
	value, err := it.ValueAndErr()
	if err != nil {
		return nil, err
	}
	record := &pb.Record{}
	return record, proto.Unmarshal(value, record)
}

func walkBack(r pebble.Reader, s span, visit visitor) error {
	return iterate(r, s, (*pebble.Iterator).Last, (*pebble.Iterator).Prev, visit)
}

func iterate(r pebble.Reader, s span, start, step func(*pebble.Iterator) bool, visit visitor) error {
	if bytes.Compare(s.start, s.end) >= 0 {
		return nil
	}
	it, err := r.NewIter(&pebble.IterOptions{LowerBound: s.start, UpperBound: s.end})
	if err != nil {
		return err
	}
	visit = metered(r, visit)
	for ok := start(it); ok; ok = step(it) {
		var value []byte
		if value, err = it.ValueAndErr(); err == nil {
			err = visit(it.Key(), value)
		}
		if err != nil {
			break
		}
	}
	if closeErr := it.Close(); err == nil || errors.Is(err, errEnough) {
		return closeErr
	}
	return err
}

type pebbleLogger struct{ log *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.log.Debug(fmt.Sprintf(format, args...), "from", "pebble")
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.log.Error(fmt.Sprintf(format, args...), "from", "pebble")
}

// Fatalf must not return: Pebble calls it when it can no longer trust itself.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	panic("pebble: " + fmt.Sprintf(format, args...))
}
