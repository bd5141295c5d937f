package apply

import (
	"math"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/readahead"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Txn holds the changes of one log entry in memory until commit. The indexes, the links to parents and the counts
// of records are derived from the pending records at commit, so no command can leave them at odds with the
// records.
//
// The embedded Resolver has the catalog as the entry has changed it, and counts the entry's work. That count
// decides where an entry or a walk ends, so every member must count alike.
type Txn struct {
	db   pebble.Reader
	meta *pb.Meta
	state.Resolver
	// storedCatalog is the catalog as the entry found it.
	storedCatalog *state.Catalog
	inlineRecords int
	// While iterator is set, records are read through it. See withIterator.
	iterator *pebble.Iterator
	// reads and ahead are nil in a dry run.
	reads *countingReader
	ahead *readahead.Records

	pending    map[string]*pendingRecord // by Pebble key
	events     []event
	stats      map[string]*pb.CollectionStats // by collection name; nil for one to delete
	childTasks []childTask
	queued     map[string]*pb.ChildTask // by Pebble key; nil for one to delete
	// expiredParents says, by created revision, whether the removal of a parent began with an expiry.
	expiredParents map[uint64]bool
	members        []*pb.MemberRecord
	consumers      map[string]*pb.Consumer // by Pebble key; nil for one to delete
	tokens         map[string]*pb.Token    // by Pebble key; nil for one to delete
	// attached has the records that this entry may have given a parent, by the parent's created revision. Their
	// links are not yet in Pebble.
	attached map[uint64][]attachedChild
	// reserved has, for a value of a unique index, the keys of the records that this entry may have given that
	// value. Their index entries are not yet in Pebble.
	reserved     map[string][][]byte
	deletedSpans []keys.Span
	// redactedChunks has the chunks of feeds, and their images, that the entry has redacted.
	redactedChunks []storedMessage
	// staleFilters are the key filters that cover redactedChunks, and have to be rebuilt. keyFilterBytes is how many
	// bytes of chunks the entry has read to build new key filters.
	staleFilters   []staleFilter
	keyFilterBytes uint64
	// pinned is Outcome.Pinned.
	pinned bool
	// audited has the changes that the audit log is to record.
	audited []auditlog.Change
	// eventTime is the time of the entry's events. It is the clock before any reset, because the expiries that a
	// reset causes would otherwise seem to precede their deadlines.
	eventTime int64
	// wall is the leader's wall clock if the cluster's clock is ahead of it, and otherwise 0.
	wall ttl.Time
	// hasGuards is set while the current command has guards. Among writes, only those from the MongoDB,
	// DynamoDB and Redis doors have them.
	hasGuards bool
	// secured is set if the entry says that the cluster has security on, and token is the id of the current command's
	// token.
	secured bool
	token   string
	// refusal is set once storeRecord has refused a change of the current command. See takeRefusal.
	refusal error
	// executed is set once the current command has reached execute, which a retry does not. chainBroken is set if the
	// current command is a chained write that must be refused. See executeChain.
	executed, chainBroken bool

	// unsets names the records whose fields the current command has unset. See repeatUnsets.
	unsets []*pb.Name
	// replies has the changes to the stored replies.
	replies *reply.Txn
	// replyUsage is nil in a dry run.
	replyUsage *reply.UsageCounter

	// problemsLeft is how many more messages about its rows (pb.Imported.Problems) fit in the stored reply of the
	// current import.
	problemsLeft int64

	// sizeChanges has the current command's changes that are not yet in the usage, by collection id.
	sizeChanges map[uint64][]sizeChange

	// grownCapped has the capped collections in which the current command has created records, by id, each with the
	// created revision of the last of those.
	grownCapped map[uint64]uint64
	// databaseWatches has the watches on databases that the entry has added or renewed, by Pebble key.
	databaseWatches map[string]*pb.DatabaseWatch

	// undo has the functions that reverse the current command's changes to records, collections, consumers and
	// usage. A command that makes any other change, and may fail afterwards, has to add its own function.
	undo []func()

	// scheduled, garbage and removals become the fields of Outcome with those names.
	scheduled map[uint64]ttl.Time
	garbage   Garbage
	removals  []Removal
	// actionsChanged is Outcome.ActionsChanged.
	actionsChanged bool
	// releases is set if the entry has a command for which mayReleaseData is true. It becomes Outcome.ReleasesData.
	releases bool
}

// pendingRecord is a record that the entry has changed.
type pendingRecord struct {
	collection uint64
	key        []byte
	// stored is the record as Pebble has it, and record is the record as the entry has left it. Each is nil if
	// there is none. A record is replaced, never modified.
	stored, record *pb.StoredRecord
}

// event is an event that the entry has added to a feed, and that has yet to be written.
type event struct {
	collection string
	*pb.Event
	// oldImage and newImage are the images to store with the event, or nil.
	oldImage, newImage *pb.Change
	// endsChunk keeps later events out of this event's chunk, so that the earlier images can be discarded by
	// themselves.
	endsChunk bool
}

// Options has what a Txn needs beside the state, and what its caller keeps from one entry to the next.
type Options struct {
	// DB holds the state of the view that is given to Begin.
	DB pebble.Reader
	// OnProgress, if set, is called at intervals while the entry makes many reads.
	OnProgress func()
	RecentIDs  *reply.RecentIDs
	ReplyUsage *reply.UsageCounter
	// InlineRecords is DefaultInlineRecords, except in tests, which lower it so that a few records make a long rebuild.
	InlineRecords int
	// Removals is a buffer for Outcome.Removals.
	Removals []Removal
}

// Begin starts the transaction of the log entry at index, which follows a view.
func Begin(v *state.View, index uint64, o Options) (*Txn, error) {
	db := &countingReader{Reader: o.DB, report: o.OnProgress}
	t := newTxn(v, db, index)
	t.reads, t.replies.Recent, t.replyUsage, t.inlineRecords, t.removals = db, o.RecentIDs, o.ReplyUsage, o.InlineRecords, o.Removals[:0]
	return t, t.replyUsage.Load(db, db.countRead)
}

func newTxn(v *state.View, db pebble.Reader, index uint64) *Txn {
	t := &Txn{
		db: db, meta: proto.CloneOf(v.Meta), storedCatalog: v.Catalog, queued: map[string]*pb.ChildTask{},
		pending: map[string]*pendingRecord{}, stats: map[string]*pb.CollectionStats{},
		consumers: map[string]*pb.Consumer{}, reserved: map[string][][]byte{}, expiredParents: map[uint64]bool{},
		problemsLeft: math.MaxInt64,
	}
	t.meta.Applied, t.Resolver = index, state.Resolver{Catalog: v.Catalog, LoadRecord: t.record, LoadLiveParentNote: t.loadQueueValue, ParentExpired: t.removedParentExpired}
	t.InheritsHolds = t.hasFormat(2)
	t.replies = reply.NewTxn(db, t.meta, &t.Work, t.currentBody)
	return t
}

func (t *Txn) now() ttl.Time { return ttl.Time(t.meta.Clock) }

// loadStats returns the statistics under a collection's name, for the caller to change in place. Commit stores
// them.
func (t *Txn) loadStats(name string) (*pb.CollectionStats, error) {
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

// mutableCatalog returns the entry's own copy of the catalog, for the caller to change in place.
func (t *Txn) mutableCatalog() *state.Catalog {
	if t.Catalog == t.storedCatalog {
		t.Catalog = t.storedCatalog.Clone()
	}
	return t.Catalog
}

// editCollection changes a collection's settings, other than its policies. It is undone if the command fails.
func (t *Txn) editCollection(id uint64, change func(*pb.Collection)) {
	old := t.Catalog.ByID[id]
	edited := proto.CloneOf(old)
	change(edited)
	t.mutableCatalog().Set(edited)
	t.undo = append(t.undo, func() { t.Catalog.Set(old) })
}

type savepoint struct {
	revision                                            uint64
	events, childTasks, deletedSpans, removals, audited int
}

// savepoint marks the point to which rollback returns. It forgets how to undo anything earlier, so only the latest
// savepoint can be used.
func (t *Txn) savepoint() savepoint {
	t.undo = t.undo[:0]
	return savepoint{
		revision: t.meta.Revision, events: len(t.events), childTasks: len(t.childTasks), deletedSpans: len(t.deletedSpans),
		removals: len(t.removals), audited: len(t.audited),
	}
}

func (t *Txn) rollback(to savepoint) {
	for i := len(t.undo) - 1; i >= 0; i-- {
		t.undo[i]()
	}
	t.meta.Revision, t.events, t.childTasks, t.Parents = to.revision, t.events[:to.events], t.childTasks[:to.childTasks], nil
	t.deletedSpans, t.removals, t.sizeChanges = t.deletedSpans[:to.deletedSpans], t.removals[:to.removals], nil
	t.audited, t.grownCapped = t.audited[:to.audited], nil
}
