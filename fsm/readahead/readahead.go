// Package readahead reads the records that a log entry names, before the entry is applied. It reads them in order of key
// through one iterator, which is several times quicker than a lookup for each. If the reads prove slow, it also asks the
// disk for many at once. The store does not change while an entry is applied, so no result depends on this package.
package readahead

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
)

const (
	// A read that takes slowRead or longer has probably not been served from a cache.
	slowRead = 100 * time.Microsecond
	// Reading in parallel starts after slowReads slow reads, if at least one read in slowShare has been slow. Fewer
	// slow reads may be caused by a busy CPU, and reading in parallel would only add to its load.
	slowReads, slowShare = 4, 8
	// Workers is how many records are then read in parallel.
	Workers = 16
	// maxBytes bounds the bodies that are read ahead for one entry.
	maxBytes = 8 << 20
)

// Records has what has been read for one entry. A nil Records has nothing.
type Records struct {
	// byKey has nil for a key without a record.
	byKey map[string]*pb.StoredRecord
}

// Take returns the record under a Pebble key, or nil if there is none. It reports false if it does not know. It gives each
// record out only once, since the caller may change it.
func (r *Records) Take(key []byte) (record *pb.StoredRecord, known bool) {
	if r == nil {
		return nil, false
	}
	if record, known = r.byKey[string(key)]; record != nil {
		delete(r.byKey, string(key))
	}
	return record, known
}

// Read reads the records that an entry names, until it has maxBytes of them. It calls progressed after each. If a read fails,
// Read ends, and the entry gets the same error if it needs that record.
func Read(db pebble.Reader, catalog *state.Catalog, entry *pb.Entry, progressed func()) *Records {
	recordKeys := namedRecords(catalog, entry)
	if len(recordKeys) == 0 {
		return nil
	}
	slices.SortFunc(recordKeys, bytes.Compare)
	recordKeys = slices.CompactFunc(recordKeys, bytes.Equal)
	it, err := newIterator(db)
	if err != nil {
		return nil
	}
	defer func() { _ = it.Close() }() // It only repeats the error of a read.
	records, cache := &Records{byKey: make(map[string]*pb.StoredRecord, len(recordKeys))}, &cacheFiller{db: db}
	defer cache.stop()
	for i, size := 0, 0; i < len(recordKeys) && size < maxBytes; i++ {
		began := time.Now()
		record, err := state.SeekRecord(it, recordKeys[i])
		if err != nil {
			break
		}
		records.byKey[string(recordKeys[i])], size = record, size+len(record.GetBody())
		cache.noteRead(time.Since(began), recordKeys[i+1:])
		progressed()
	}
	return records
}

// newIterator returns an iterator for looking records up. A new key is the usual case, and without the Bloom filters
// of Pebble's bottom level, each lookup of a new key would read a block from the disk. Pebble's Get does not use
// those filters.
func newIterator(db pebble.Reader) (*pebble.Iterator, error) {
	all := keys.SpaceSpan(keys.RecordSpace)
	return db.NewIter(&pebble.IterOptions{LowerBound: all.Start, UpperBound: all.End, UseL6Filters: true})
}

// cacheFiller reads records into Pebble's cache in parallel, once the reads have proved slow.
type cacheFiller struct {
	db          pebble.Reader
	reads, slow int
	started     bool
	// budget is the bytes left to fetch.
	budget  atomic.Int64
	readers sync.WaitGroup
}

// noteRead is called with the duration of each read, and the keys that are left to read.
func (c *cacheFiller) noteRead(took time.Duration, left [][]byte) {
	if c.reads++; took >= slowRead {
		c.slow++
	}
	if c.started || c.slow < slowReads || c.slow*slowShare < c.reads {
		return
	}
	c.started = true
	c.budget.Store(maxBytes)
	var taken atomic.Int64
	for range min(Workers, len(left)) {
		c.readers.Go(func() {
			it, err := newIterator(c.db)
			if err != nil {
				return
			}
			defer func() { _ = it.Close() }() // Read meets the same error.
			for i := taken.Add(1) - 1; i < int64(len(left)) && c.budget.Load() > 0; i = taken.Add(1) - 1 {
				if it.SeekPrefixGE(left[i]) {
					value := it.LazyValue()
					c.budget.Add(-int64(value.Len()))
				}
			}
		})
	}
}

func (c *cacheFiller) stop() {
	c.budget.Store(0)
	c.readers.Wait()
}

// namedRecords returns the Pebble keys of the records that an entry names, in its order.
func namedRecords(c *state.Catalog, entry *pb.Entry) (recordKeys [][]byte) {
	name := func(collection *pb.Collection, key []byte) {
		if collection != nil {
			recordKeys = append(recordKeys, keys.Record(collection.Id, key))
		}
	}
	for _, command := range entry.Commands {
		for _, op := range kinds.Operations(command) {
			name(c.ByName[op.Collection], op.Key)
		}
		for _, batch := range command.GetSweep().GetBatches() {
			for _, candidate := range batch.Candidates {
				name(c.ByID[batch.CollectionId], candidate.Key)
			}
		}
	}
	return recordKeys
}
