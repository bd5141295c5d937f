package fsm

import (
	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/ttl"
)

// txn is the changes of one log entry, held in memory until commit. The expiry
// index and the tallies of records are derived from the cells at commit, so no
// command can leave them at odds with the records.
type txn struct {
	db      *pebble.DB
	meta    *pb.Meta
	catalog *catalog
	// stored is the catalog as the entry found it.
	stored *catalog

	cells   map[string]*cell // by Pebble key
	events  []event
	tallies map[string]*pb.Tally // nil for one to delete
	answers map[string][]byte    // by Pebble key
	cleared []span
	pinned  bool
	// eventTime is the clock before any reset, whose expiries would otherwise
	// seem to precede their deadlines.
	eventTime int64

	// undo reverses the changes to records and collections that the current
	// command has made. Commands change the rest only when they cannot fail.
	undo []func()
	// work is the bytes of bodies read and written so far.
	work int

	// Set by commit.
	scheduled map[uint64]ttl.Time
	garbage   garbage
}

// cell is a record that the entry has changed.
type cell struct {
	collection uint64
	key        []byte
	// The record as Pebble has it; a size of 0 if it has none.
	storedSize int
	storedSlot ttl.Time
	// record is nil if it was removed. It is replaced, never modified.
	record *pb.Record
}

type event struct {
	collection string
	*pb.Event
}

func newTxn(v *View, index uint64) *txn {
	t := &txn{
		db: v.store.db, meta: proto.CloneOf(v.meta), catalog: v.catalog, stored: v.catalog,
		cells: map[string]*cell{}, tallies: map[string]*pb.Tally{}, answers: map[string][]byte{},
	}
	t.meta.Applied = index
	return t
}

func (t *txn) now() ttl.Time { return ttl.Time(t.meta.Clock) }

func recordSize(key []byte, r *pb.Record) int { return len(key) + len(r.Body) }

// record returns what is stored under a key, due or not, or nil.
func (t *txn) record(collection uint64, key []byte) (*pb.Record, error) {
	k := recordKey(collection, key)
	var r *pb.Record
	if c, ok := t.cells[string(k)]; ok {
		r = c.record
	} else {
		stored := &pb.Record{}
		found, err := load(t.db, k, stored)
		if err != nil {
			return nil, err
		}
		if found {
			r = stored
		}
	}
	t.work += len(r.GetBody())
	return r, nil
}

// change replaces old, which record returned, with next, under a new revision
// and with its event. Either may be nil.
func (t *txn) change(collection *pb.Collection, key []byte, old, next *pb.Record, cause pb.Cause) {
	t.meta.Revision++
	subject := old
	if next != nil {
		subject = next
		next.Revision, next.UpdatedAt, next.Deadline = t.meta.Revision, t.meta.Clock, next.OwnDeadline
		next.Slot = int64(ttl.Slot(ttl.Time(next.Deadline), t.now()))
		if old == nil {
			next.CreatedRevision, next.CreatedAt = next.Revision, next.UpdatedAt
		}
		t.work += len(next.Body)
	}
	if collection.Feed != pb.Feed_FEED_OFF {
		t.events = append(t.events, event{collection.Name, &pb.Event{
			Revision: t.meta.Revision, Cause: cause, Key: key, Existed: old != nil,
			Deadline: subject.Deadline, CreatedRevision: subject.CreatedRevision,
		}})
	}

	k := string(recordKey(collection.Id, key))
	if c, ok := t.cells[k]; ok {
		t.undo = append(t.undo, func() { c.record = old })
		c.record = next
		return
	}
	c := &cell{collection: collection.Id, key: key, storedSlot: ttl.Never, record: next}
	if old != nil {
		c.storedSize, c.storedSlot = recordSize(key, old), ttl.Time(old.Slot)
	}
	t.cells[k] = c
	t.undo = append(t.undo, func() { delete(t.cells, k) })
}

// tally returns a collection's tally, to be changed in place.
func (t *txn) tally(name string) (*pb.Tally, error) {
	tally, ok := t.tallies[name]
	if tally != nil {
		return tally, nil
	}
	if ok {
		tally = newTally(t.meta)
	} else {
		var err error
		if tally, err = loadTally(t.db, t.meta, name); err != nil {
			return nil, err
		}
	}
	t.tallies[name] = tally
	return tally, nil
}

// newTally is the tally of a name that has none. It may have had a feed that
// has since been forgotten.
func newTally(meta *pb.Meta) *pb.Tally { return &pb.Tally{FeedAfter: meta.FeedFloor} }

func loadTally(r pebble.Reader, meta *pb.Meta, name string) (*pb.Tally, error) {
	tally := newTally(meta)
	_, err := load(r, tallyKey(name), tally)
	return tally, err
}

// ownCatalog returns the catalog, to be changed in place.
func (t *txn) ownCatalog() *catalog {
	if t.catalog == t.stored {
		t.catalog = t.stored.clone()
	}
	return t.catalog
}

type savepoint struct {
	revision uint64
	events   int
}

func (t *txn) savepoint() savepoint {
	t.undo = t.undo[:0]
	return savepoint{revision: t.meta.Revision, events: len(t.events)}
}

func (t *txn) rollback(to savepoint) {
	for i := len(t.undo) - 1; i >= 0; i-- {
		t.undo[i]()
	}
	t.meta.Revision, t.events = to.revision, t.events[:to.events]
}
