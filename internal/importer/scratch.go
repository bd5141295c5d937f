package importer

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// keySpace is the first byte of a key in the scratch store, and says what the key holds.
type keySpace byte

const (
	// waiting holds the records that wait for a parent, by pass and in the order of the file.
	waiting keySpace = iota
	// blocked holds the keys of the waiting records, by pass.
	blocked
	// repeatedKeys holds each key for which a row has had to wait behind an earlier row with the same key.
	repeatedKeys
	// expired holds the keys of the rows that had expired.
	expired
	// planned holds a digest of each body that a dry run would have written.
	planned
	// claimed holds the entries that the planned bodies would have in unique indexes. Each value is the body's
	// digest and the record's key.
	claimed
)

func (s keySpace) key(key string) []byte { return append([]byte{byte(s)}, key...) }

func (s keySpace) inPass(pass int, key string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(s)}, uint32(pass)), key...)
}

// scratch is a temporary Pebble store, which is created at the first write. A plain file would do for the waiting
// rows, but not for looking up their keys. After a failure its methods do nothing, and err is set.
type scratch struct {
	dir    string
	db     *pebble.DB
	queued uint64
	err    error
}

type errorsOnlyLogger struct{ pebble.Logger }

func (errorsOnlyLogger) Infof(string, ...any) {}

func (s *scratch) recordError(err error) {
	if s.err == nil && err != nil {
		s.err = fmt.Errorf("cannot use a temporary directory; make room in it, or set TMPDIR: %w", err)
	}
}

func (s *scratch) set(key, value []byte) {
	if s.db == nil && s.err == nil {
		var err error
		if s.dir, err = os.MkdirTemp("", "lapse-import-"); err == nil {
			options := &pebble.Options{DisableWAL: true, Logger: errorsOnlyLogger{pebble.DefaultLogger}, MemTableSize: 8 << 20, CacheSize: 32 << 20}
			options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
			s.db, err = pebble.Open(s.dir, options)
		}
		s.recordError(err)
	}
	if s.err == nil {
		s.recordError(s.db.Set(key, value, pebble.NoSync))
	}
}

func (s *scratch) get(key []byte) (value []byte, found bool) {
	if s.db == nil || s.err != nil {
		return nil, false
	}
	value, closer, err := s.db.Get(key)
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			s.recordError(err)
		}
		return nil, false
	}
	defer func() { s.recordError(closer.Close()) }()
	return bytes.Clone(value), true
}

func (s *scratch) has(key []byte) bool {
	_, found := s.get(key)
	return found
}

// enqueue stores a record to be sent again in the given pass.
func (s *scratch) enqueue(pass int, r *record) {
	value, err := bson.Marshal(r)
	s.recordError(err)
	s.queued++
	s.set(binary.BigEndian.AppendUint64(waiting.inPass(pass, ""), s.queued), value)
	s.set(blocked.inPass(pass, r.Key), nil)
}

// drain visits the records that wait for a pass, in order, and then deletes them.
func (s *scratch) drain(pass int, visit func(*record) error) error {
	start, end := waiting.inPass(pass, ""), waiting.inPass(pass+1, "")
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: start, UpperBound: end})
	if s.recordError(err); err != nil {
		return s.err
	}
	for ok := it.First(); ok && err == nil && s.err == nil; ok = it.Next() {
		r := &record{}
		if s.recordError(bson.Unmarshal(bytes.Clone(it.Value()), r)); s.err == nil {
			err = visit(r)
		}
	}
	s.recordError(errors.Join(it.Close(), s.db.DeleteRange(start, end, pebble.NoSync)))
	return cmp.Or(err, s.err)
}

func (s *scratch) close() (err error) {
	if s.db != nil {
		err = s.db.Close()
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}
