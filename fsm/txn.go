package fsm

import (
	"math"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// txn is the changes of one log entry, held in memory until commit. The indexes,
// the links to parents and the tallies are derived from the cells at
// commit, so no command can leave them at odds with the records.
type txn struct {
	db   pebble.Reader
	meta *pb.Meta
	state.Resolver
	// storedCatalog is the catalog as the entry found it.
	storedCatalog *state.Catalog
	inlineRecords int
	// iterator, while it is set, reads the records.
	iterator *pebble.Iterator
	// These are nil in a trial.
	reads *countingReader
	ahead *readAhead

	pending    map[string]*pendingRecord // by Pebble key
	events     []event
	stats      map[string]*pb.Tally // nil for one to delete
	childTasks []childTask
	queued     map[string]*pb.Departure // by Pebble key; nil for one to delete
	// expiredParents has, by created revision, whether a removed parent went by expiry.
	expiredParents map[uint64]bool
	members        []*pb.Standing
	consumers      map[string]*pb.Consumer // by Pebble key; nil for one to delete
	tokens         map[string]*pb.Token    // likewise
	// attached has the records that this entry may have given a parent, by the parent's created revision. Pebble lacks their links as yet.
	attached map[uint64][]attachedChild
	// reserved is the keys that may have gained each entry of a unique index, which Pebble lacks as yet.
	reserved     map[string][][]byte
	deletedSpans []keys.Span
	pinned       bool
	// eventTime is the clock before any reset, whose expiries would otherwise
	// seem to precede their deadlines.
	eventTime int64
	// wall is the leader's wall clock if the cluster's clock is ahead of it, and otherwise 0.
	wall ttl.Time
	// fromCompatibleDoor is set while the command is one of another system's door. Only those have guards.
	fromCompatibleDoor bool

	// replies has the changes to the stored replies.
	replies *reply.Txn

	// problemsLeft is how many more problems of rows the reply to the current import has room for.
	problemsLeft int64

	// sizeChanges is what the current command has yet to settle, by collection id.
	sizeChanges map[uint64][]sizeChange

	// undo reverses the changes to records, collections and replies that the current
	// command has made. Commands change the rest only when they cannot fail.
	undo []func()

	scheduled map[uint64]ttl.Time
	garbage   garbage
	removals  []Removal
}

// pendingRecord is a record that the entry has changed.
type pendingRecord struct {
	collection uint64
	key        []byte
	// stored is the record as Pebble has it. Each is nil if there is none, and
	// is replaced, never modified.
	stored, record *pb.Record
}

type event struct {
	collection string
	*pb.Event
	// oldImage and newImage are what is to be stored of each ImageKind, or nil.
	oldImage, newImage *pb.Change
	// endsChunk keeps later events out of its chunk, so that their images can be discarded separately.
	endsChunk bool
}

func newTxn(v *state.View, db pebble.Reader, index uint64) *txn {
	t := &txn{
		db: db, meta: proto.CloneOf(v.Meta), storedCatalog: v.Catalog, queued: map[string]*pb.Departure{},
		pending: map[string]*pendingRecord{}, stats: map[string]*pb.Tally{},
		consumers: map[string]*pb.Consumer{}, reserved: map[string][][]byte{}, expiredParents: map[uint64]bool{},
		problemsLeft: math.MaxInt64,
	}
	t.meta.Applied, t.Resolver = index, state.Resolver{Catalog: v.Catalog, LoadRecord: t.record, ParentExpired: t.removedParentExpired}
	t.replies = reply.NewTxn(db, t.meta, &t.Work, t.currentBody)

	return t
}

func (t *txn) now() ttl.Time { return ttl.Time(t.meta.Clock) }

// LoadStats returns a collection's tally, to be changed in place.
func (t *txn) loadStats(name string) (*pb.Tally, error) {
	stats, ok := t.stats[name]
	if stats != nil {
		return stats, nil
	}
	if ok {
		stats = state.NewStats(t.meta)
	} else {
		var err error
		if stats, err = state.LoadStats(t.db, t.meta, name); err != nil {
			return nil, err
		}
	}
	t.stats[name] = stats
	return stats, nil
}

// mutableCatalog returns the catalog, to be changed in place.
func (t *txn) mutableCatalog() *state.Catalog {
	if t.Catalog == t.storedCatalog {
		t.Catalog = t.storedCatalog.Clone()
	}
	return t.Catalog
}

// editCollection changes a collection's settings, other than its policies.
func (t *txn) editCollection(id uint64, change func(*pb.Collection)) {
	old := t.Catalog.ByID[id]
	edited := proto.CloneOf(old)
	change(edited)
	t.mutableCatalog().Set(edited)
	t.undo = append(t.undo, func() { t.Catalog.Set(old) })
}

type savepoint struct {
	revision                                   uint64
	events, childTasks, deletedSpans, removals int
}

func (t *txn) savepoint() savepoint {
	t.undo = t.undo[:0]
	return savepoint{revision: t.meta.Revision, events: len(t.events), childTasks: len(t.childTasks), deletedSpans: len(t.deletedSpans), removals: len(t.removals)}
}

func (t *txn) rollback(to savepoint) {
	for i := len(t.undo) - 1; i >= 0; i-- {
		t.undo[i]()
	}
	t.meta.Revision, t.events, t.childTasks, t.Parents = to.revision, t.events[:to.events], t.childTasks[:to.childTasks], nil
	t.deletedSpans, t.removals, t.sizeChanges = t.deletedSpans[:to.deletedSpans], t.removals[:to.removals], nil
}
