package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/pb"
)

// DefaultCacheBytes is the default of Options.CacheBytes.
const DefaultCacheBytes = 128 << 20

const memTableBytes = 16 << 20

// store is one Pebble database. Installing a state stream makes a new one.
type store struct {
	db  *pebble.DB
	dir string
	// recent is nil before the first entry.
	recent  *recentAnswers
	replies replyUsage
	// users counts the views and background work that keep db open.
	users sync.WaitGroup
}

func (m *Machine) openStore(dir string, mustExist bool) (*store, error) {
	options := &pebble.Options{
		FS:               m.fs,
		ErrorIfNotExists: mustExist,
		// The Raft log is the write-ahead log. A flush holds whole batches, so
		// after a crash the state is that of some earlier entry.
		DisableWAL:         true,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Cache:              m.cache,
		MemTableSize:       memTableBytes,
		// Records that expire soon are gone before a late compaction moves them.
		L0CompactionThreshold:       16,
		L0StopWritesThreshold:       48,
		MemTableStopWritesThreshold: 4,
		Logger:                      pebbleLogger{m.log},
		EventListener: &pebble.EventListener{
			BackgroundError: m.fail,
			FlushBegin:      func(pebble.FlushInfo) { m.flushes.Add(1) },
			WriteStallBegin: func(info pebble.WriteStallBeginInfo) {
				m.log.Info("writes wait for the state's flushes or compactions", "reason", info.Reason)
			},
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				m.fail(fmt.Errorf("%s: %w", m.fs.PathBase(info.Path), info.Details))
			},
		},
	}
	// A sweep's reads and tombstones would each start compactions, of records that are
	// about to go. Those by size, and Reclaim, free the space.
	options.Experimental.ReadSamplingMultiplier, options.Experimental.TombstoneDenseCompactionThreshold = -1, -1
	// Each block is a system call, and a sweep reads many in a row.
	options.Levels[0].BlockSize = 16 << 10
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	db, err := pebble.Open(m.fs.PathJoin(m.dir, dir), options)
	if err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", m.fs.PathJoin(m.dir, dir), err)
	}
	return &store{db: db, dir: dir}, nil
}

// flush makes all that was committed to s durable. Pebble retries a failed
// flush for ever, so it gives up once the machine has failed.
func (m *Machine) flush(s *store) error {
	done, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-done:
		return nil
	case <-m.Failed():
		return m.Err()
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
