package fsm

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/model/pb"
)

const (
	// slowRead is longer than a read from a cache takes.
	slowRead = 100 * time.Microsecond
	// slowReads of them, and one read in slowShare, show a disk at work. Fewer may
	// be a busy CPU, to which reading ahead would only add.
	slowReads, slowShare = 4, 8
	// aheadReaders is how many reads the disk is then given at once.
	aheadReaders = 16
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
		a.start(t.catalog.namedRecords(a.entry), entryWork)
	}
}

func (a *readAhead) start(keys [][]byte, budget int64) {
	var taken atomic.Int64
	a.budget.Store(budget)
	for range min(aheadReaders, len(keys)-slowReads) {
		a.readers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(keys)) && a.budget.Load() > 0; i = taken.Add(1) - 1 {
				// The entry meets an error for itself, if it needs the record.
				if value, closer, err := a.db.Get(keys[i]); err == nil {
					a.budget.Add(-int64(len(value)))
					_ = closer.Close()
				}
			}
		})
	}
}

func (a *readAhead) stop() {
	a.budget.Store(0)
	a.readers.Wait()
}

// namedRecords returns the Pebble keys of the records that an entry names, in its order.
func (c *catalog) namedRecords(entry *pb.Entry) (keys [][]byte) {
	name := func(collection *pb.Collection, key []byte) {
		if collection != nil {
			keys = append(keys, recordKey(collection.Id, key))
		}
	}
	for _, command := range entry.Commands {
		for _, op := range slices.Concat(command.GetWrite().GetOperations(), command.GetImport().GetRows()) {
			name(c.byName[op.Collection], op.Key)
		}
		for _, key := range command.GetDeleteMatching().GetKeys() {
			name(c.byName[command.GetDeleteMatching().Collection], key)
		}
		for _, batch := range command.GetSweep().GetBatches() {
			for _, candidate := range batch.Candidates {
				name(c.byID[batch.CollectionId], candidate.Key)
			}
		}
	}
	return keys
}
