package fsm

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

const (
	// slowRead is longer than a read from a cache takes.
	slowRead = 100 * time.Microsecond
	// slowReads of them, and one read in slowShare, show a disk at work. Fewer may
	// be a busy CPU, to which reading ahead would only add.
	slowReads, slowShare = 4, 8
	// readAheadWorkers is how many reads the disk is then given at once.
	readAheadWorkers = 16
)

// readAhead keeps an entry from waiting for the disk once for each record. When
// the entry's reads prove slow, it fetches the records that the entry names, several
// at a time and no more than the entry could handle, and drops them. The entry
// then finds them in Pebble's cache, so no result depends on it.
type readAhead struct {
	db    pebble.Reader
	entry *pb.Entry

	reads, slow int
	started     bool
	// budget is the bytes left to fetch.
	budget  atomic.Int64
	readers sync.WaitGroup
}

// noteRead is told of each record that the entry has had to ask Pebble for.
func (t *txn) noteRead(took time.Duration) {
	a := t.ahead
	if a == nil || a.started {
		return
	}
	if a.reads++; took >= slowRead {
		a.slow++
	}
	if a.started = a.slow >= slowReads && a.slow*slowShare >= a.reads; a.started {
		a.start(namedRecords(t.Catalog, a.entry), maxEntryWork)
	}
}

func (a *readAhead) start(recordKeys [][]byte, budget int64) {
	var taken atomic.Int64
	a.budget.Store(budget)
	for range min(readAheadWorkers, len(recordKeys)-slowReads) {
		a.readers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(recordKeys)) && a.budget.Load() > 0; i = taken.Add(1) - 1 {
				// The entry meets an error for itself, if it needs the record.
				a.budget.Add(-int64(storage.ValueSize(a.db, recordKeys[i])))
			}
		})
	}
}

func (a *readAhead) stop() {
	a.budget.Store(0)
	a.readers.Wait()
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

// readsPerReport is how many reads lie between two calls of OnProgress.
const readsPerReport = 64

// countingReader is the store as an entry reads it. It counts the reads, and reports them now and then.
type countingReader struct {
	pebble.Reader
	report func()
	reads  int
}

// countRead counts a read. It is safe on nil.
func (p *countingReader) countRead() {
	if p == nil || p.report == nil {
		return
	}
	if p.reads++; p.reads%readsPerReport == 0 {
		p.report()
	}
}

func (p *countingReader) Get(key []byte) ([]byte, io.Closer, error) {
	p.countRead()
	return p.Reader.Get(key)
}

func (p *countingReader) NewIter(o *pebble.IterOptions) (*pebble.Iterator, error) {
	p.countRead()
	return p.Reader.NewIter(o)
}
