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
	// A read that takes slowRead or longer has probably not been served from a cache.
	slowRead = 100 * time.Microsecond
	// Reading ahead starts after slowReads slow reads, if at least one read in slowShare has been slow. Fewer may
	// be caused by a busy CPU, which reading ahead would only load further.
	slowReads, slowShare = 4, 8
	// readAheadWorkers is how many records are then read in parallel.
	readAheadWorkers = 16
)

// readAhead keeps an entry from waiting for the disk once for each record. When the entry's reads prove slow, it
// reads the records that the entry names in parallel, up to maxEntryWork bytes, and discards them. The entry still
// reads each record itself, and finds it in Pebble's cache, so no result depends on this.
type readAhead struct {
	db    pebble.Reader
	entry *pb.Entry

	reads, slow int
	started     bool
	// budget is the bytes left to fetch.
	budget  atomic.Int64
	readers sync.WaitGroup
}

// noteRead is called with the duration of each read of a record from Pebble. It starts reading ahead once enough
// of them have been slow.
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
				// An error is ignored here. The entry will get the same error if it needs the record.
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

// readsPerReport is how many reads an entry makes between two calls of Options.OnProgress.
const readsPerReport = 64

// countingReader wraps the store while an entry reads it, and calls report after every readsPerReport reads.
type countingReader struct {
	pebble.Reader
	report func()
	reads  int
}

// countRead counts one read. It does nothing on a nil receiver.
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
