package fsm

import (
	"math"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// txn is the changes of one log entry, held in memory until commit. The indexes,
// the links to parents and the tallies are derived from the cells at
// commit, so no command can leave them at odds with the records.
type txn struct {
	db   pebble.Reader
	meta *pb.Meta
	judge
	// stored is the catalog as the entry found it.
	stored    *catalog
	firstStep int
	recent    *recentAnswers
	// cursor, while it is set, reads the records.
	cursor *pebble.Iterator
	// These are nil in a trial.
	progress *progress
	ahead    *readAhead

	cells      map[string]*cell // by Pebble key
	events     []event
	tallies    map[string]*pb.Tally // nil for one to delete
	answers    map[string][]byte    // by Pebble key, with receipts and bases; nil for one to delete
	departures []childTask
	queued     map[string]*pb.Departure // by Pebble key; nil for one to delete
	// expiredParents has, by created revision, whether a removed parent went by expiry.
	expiredParents map[uint64]bool
	standings      []*pb.Standing
	consumers      map[string]*pb.Consumer // by Pebble key; nil for one to delete
	tokens         map[string]*pb.Token    // likewise
	// attached has the records that this entry may have given a parent, by the parent's created revision. Pebble lacks their links as yet.
	attached map[uint64][]attachedChild
	// claimed is the keys that may have gained each entry of a unique index, which Pebble lacks as yet.
	claimed map[string][][]byte
	cleared []span
	pinned  bool
	// eventTime is the clock before any reset, whose expiries would otherwise
	// seem to precede their deadlines.
	eventTime int64
	// wall is the leader's wall clock if the cluster's clock is ahead of it, and otherwise 0.
	wall ttl.Time
	// fromOtherDoor is set while the command is one of another system's door. Only those have guards.
	fromOtherDoor bool

	// replyChanges is the changes to answers, in order, and room how much more they may add.
	replyChanges []replyChange
	room         replyRoom
	// problemRoom is how much of the room is left for the problems of the current import.
	problemRoom int64

	// resizes is what the current command has yet to settle, by collection id.
	resizes map[uint64][]resize

	// undo reverses the changes to records, collections and replies that the current
	// command has made. Commands change the rest only when they cannot fail.
	undo []func()

	scheduled map[uint64]ttl.Time
	garbage   garbage
	removals  []Removal
}

// cell is a record that the entry has changed.
type cell struct {
	collection uint64
	key        []byte
	// stored is the record as Pebble has it. Each is nil if there is none, and
	// is replaced, never modified.
	stored, record *pb.Record
}

type event struct {
	collection string
	*pb.Event
	// oldImage and newImage are what is to be stored of each imageKind, or nil.
	oldImage, newImage *pb.Change
	// endsChunk keeps later events out of its chunk, so that their images can be discarded separately.
	endsChunk bool
}

func newTxn(v *View, db pebble.Reader, index uint64) *txn {
	t := &txn{
		db: db, meta: proto.CloneOf(v.meta), stored: v.catalog, queued: map[string]*pb.Departure{},
		cells: map[string]*cell{}, tallies: map[string]*pb.Tally{}, answers: map[string][]byte{},
		consumers: map[string]*pb.Consumer{}, claimed: map[string][][]byte{}, expiredParents: map[uint64]bool{},
		room: newReplyRoom(nil), problemRoom: math.MaxInt64,
	}
	t.meta.Applied, t.judge = index, judge{catalog: v.catalog, load: t.record, parentExpired: t.removedParentExpired}
	return t
}

// trialTxn returns a txn for the next entry, at the Reader's time. It must never be committed.
func (r *Reader) trialTxn() *txn {
	t := newTxn(r.view, r.view.snapshot, r.view.Index()+1)
	if t.meta.Clock = int64(r.now); r.metered != nil {
		r.metered.keepsGets = true
	}
	return t
}

func (t *txn) now() ttl.Time { return ttl.Time(t.meta.Clock) }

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

// edit changes a collection's settings, other than its policies.
func (t *txn) edit(id uint64, change func(*pb.Collection)) {
	old := t.catalog.byID[id]
	edited := proto.CloneOf(old)
	change(edited)
	t.ownCatalog().set(edited)
	t.undo = append(t.undo, func() { t.catalog.set(old) })
}

type savepoint struct {
	revision                              uint64
	events, departures, cleared, removals int
}

func (t *txn) savepoint() savepoint {
	t.undo = t.undo[:0]
	return savepoint{revision: t.meta.Revision, events: len(t.events), departures: len(t.departures), cleared: len(t.cleared), removals: len(t.removals)}
}

func (t *txn) rollback(to savepoint) {
	for i := len(t.undo) - 1; i >= 0; i-- {
		t.undo[i]()
	}
	t.meta.Revision, t.events, t.departures, t.ancestors = to.revision, t.events[:to.events], t.departures[:to.departures], nil
	t.cleared, t.removals, t.resizes = t.cleared[:to.cleared], t.removals[:to.removals], nil
}
