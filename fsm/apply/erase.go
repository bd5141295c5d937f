package apply

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keyfilter"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
)

// An erase is a series of commands, which a member proposes from what package query/redaction finds. A Redact takes
// keys and bodies out of what is already stored, and an Erase removes records. Both trust the proposer to have found
// the right things. They check for themselves that no protected record is removed, and that no event is redacted
// while a protected record has its key.

// maxEraseWork bounds the stored bytes that one such command handles.
const maxEraseWork = MaxEntryWork / 4

// erase removes the command's records in order, and stops when it has done maxEraseWork, or at a record that still has
// a child to erase.
func (t *Txn) erase(e *pb.Erase) (_ *pb.Deleted, err error) {
	var where *filter.Filter
	if len(e.Filter) > 0 {
		if where, err = filter.Parse(e.Filter); err != nil {
			return nil, invalid("%s: %v", e.Collection, err)
		}
	}
	outcome, workLimit := &pb.Deleted{}, t.Work+maxEraseWork
	for _, record := range e.Records {
		if t.Work > workLimit {
			break
		}
		if err := t.eraseRecord(record, where, outcome); errors.Is(err, errHasChild) {
			break
		} else if err != nil {
			return nil, err
		}
		outcome.Examined++
	}
	if c := t.Catalog.ByName[e.Collection]; c != nil {
		for _, related := range t.Catalog.WithDescendants(c) {
			stats, err := t.loadStats(related.Name)
			if err != nil {
				return nil, err
			}
			stats.Erases++
			t.redactIndexProblems(related)
			if err := t.rewindCascade(related, stats); err != nil {
				return nil, err
			}
		}
	}
	return outcome, nil
}

// rewindCascade makes a collection's current cascade start again from the parent's first child. The cascade's cursor is
// the key of a child that it has removed, and that child may be among the erased. While the collection is paused, the
// cursor would keep that key on the disk.
func (t *Txn) rewindCascade(c *pb.Collection, stats *pb.CollectionStats) error {
	if !state.HasTasks(stats.Cascades) {
		return nil
	}
	key := keys.Queue(c.Id, byte(state.CascadeQueue), stats.Cascades.First)
	task, err := t.loadQueueValue(key)
	if len(task.GetCursor()) > 0 {
		task = proto.CloneOf(task)
		task.Cursor = nil
		t.storeQueueValue(string(key), task)
	}
	return err
}

// redactIndexProblems replaces the texts that say why a collection's indexes have failed. They name records, which
// may be among those that are being erased.
func (t *Txn) redactIndexProblems(c *pb.Collection) {
	for _, x := range c.Indexes {
		if x.State == pb.Index_STATE_FAILED && x.Problem != state.ErasedProblem {
			t.editIndex(c.Id, x.Id, func(x *pb.Index) { x.Problem = state.ErasedProblem })
		}
	}
}

// errHasChild means that a record has been given a child since the proposer looked. The cascade that would remove
// the child would write the keys of both into a feed.
var errHasChild = errors.New("the record has a child to erase first")

// eraseRecord removes one record, if it is still to be erased, and counts it in outcome.
func (t *Txn) eraseRecord(record *pb.Erase_Record, where *filter.Filter, outcome *pb.Deleted) error {
	o, err := t.loadRecordOp(&pb.Operation{Collection: record.Name.Collection, Key: record.Name.Key})
	if err != nil || o.stored == nil {
		return err
	}
	if record.MustMatch {
		matched, work, err := state.MatchRecord(where, o.collection.Name, o.key, o.stored)
		if t.Work += int(work); !matched {
			return err
		}
	}
	if t.Protected(o.collection.Id, o.stored, t.now()) {
		outcome.Held++
		return nil
	}
	if err := t.checkNoChildToErase(o.collection, o.stored); err != nil {
		return err
	}
	cause, first := pb.Cause_CAUSE_DELETED, len(t.events)
	if o.live == nil {
		cause = o.before.RemovalCause(t.now())
	}
	t.remove(o.collection, o.key, o.stored, o.before, cause)
	for i := first; i < len(t.events); i++ {
		redactEvent(t.events[i].Event)
		t.events[i].oldImage, t.events[i].newImage = nil, nil
	}
	if last := len(t.events) - 1; last >= first && o.stored.Document && state.DeletesObjects(o.collection) {
		// Only the actions that delete objects can read this image. The proposer redacts it once they have finished.
		t.events[last].AwaitsDeletion, t.events[last].oldImage = true, &pb.Change{Old: bodyOf(o.stored), ErasedKey: o.key}
	}
	outcome.Deleted++
	return nil
}

// checkNoChildToErase returns errHasChild if a record has a child that is not protected. It stops looking after
// maxEraseWork.
func (t *Txn) checkNoChildToErase(c *pb.Collection, r *pb.StoredRecord) error {
	if r.Height == 0 {
		return nil
	}
	workLimit := t.Work + maxEraseWork
	for _, children := range c.ChildCollections {
		err := t.eachChild(children, c.Id, r.CreatedRevision, func(_ []byte, child *pb.StoredRecord) error {
			switch {
			case !t.Protected(children, child, t.now()):
				return errHasChild
			case t.Work > workLimit:
				return errLeftToSweeper
			}
			return nil
		})
		if errors.Is(err, errLeftToSweeper) {
			return nil // So many children are held that the rest are not checked again.
		} else if err != nil {
			return err
		}
	}
	return nil
}

func redactEvent(e *pb.Event) {
	e.Key, e.KeyFields, e.Ancestor, e.Notifications, e.Redacted = nil, nil, nil, nil, true
	if e.Rule == "" {
		e.Fields = nil // No rule names these fields, so their names are the record's data.
	}
}

// redact redacts the command's events or stored replies in order, and stops when it has done maxEraseWork. The command
// is alone in its entry, so Pebble has everything that it names.
func (t *Txn) redact(r *pb.Redact) (*pb.Deleted, error) {
	outcome, workLimit := &pb.Deleted{}, t.Work+maxEraseWork
	if len(r.Events) > 0 {
		t.meta.Redactions++
	}
	for len(r.Events) > int(outcome.Examined) && t.Work <= workLimit {
		if err := t.redactChunk(r.Feed, r.Events[outcome.Examined:], outcome); err != nil {
			return nil, err
		}
	}
	for ; len(r.Replies) > int(outcome.Examined) && t.Work <= workLimit; outcome.Examined++ {
		found, err := t.replies.Redact(r.Replies[outcome.Examined])
		if err != nil {
			return nil, err
		}
		if found {
			outcome.Deleted++
		}
	}
	return outcome, nil
}

// redactChunk finds the chunk that has revisions[0], redacts each of the revisions that is in that chunk, and counts
// them in outcome. The chunk's offsets are not changed, so the feed's size in the statistics still includes the
// redacted bytes.
func (t *Txn) redactChunk(feed string, revisions []uint64, outcome *pb.Deleted) error {
	var chunk *pb.Chunk
	var key []byte
	rest := keys.Between(keys.Feed(feed, revisions[0]), keys.Feed(feed, t.meta.Revision+1))
	err := storage.Walk(t.db, rest, storage.Decoding(func(k []byte, first *pb.Chunk) error {
		key, chunk = bytes.Clone(k), first
		return storage.ErrStop
	}))
	if chunk == nil {
		outcome.Examined += uint32(len(revisions)) // The feed has been discarded.
		return err
	}
	var positions []int
	at := 0
	for _, revision := range revisions {
		if revision > state.LastRevision(chunk) {
			break
		}
		for outcome.Examined++; chunk.Events[at].Revision < revision; {
			at++
		}
		e := chunk.Events[at]
		if e.Revision == revision && e.AwaitsDeletion {
			// The actions that delete objects have finished with this event's image, which is now removed. The event is
			// not counted in outcome.Deleted, because it has been redacted for all other readers since it was written.
			e.AwaitsDeletion, positions = false, append(positions, at)
		}
		if e.Revision != revision || len(e.Key) == 0 {
			continue
		}
		if o, err := t.loadRecordOp(&pb.Operation{Collection: feed, Key: e.Key}); err != nil {
			return err
		} else if o.stored == nil || !t.Protected(o.collection.Id, o.stored, t.now()) {
			redactEvent(e)
			positions = append(positions, at)
			outcome.Deleted++
		}
	}
	if t.Work += len(chunk.Events) * state.RecordOverhead; len(positions) == 0 {
		return nil
	}
	t.redactedChunks = append(t.redactedChunks, storedMessage{key, chunk})
	if err := t.noteStaleFilter(feed, state.LastRevision(chunk)); err != nil {
		return err
	}
	return t.redactImages(feed, state.LastRevision(chunk), positions)
}

// redactImages takes out the images of the events at some positions of the chunk that ends at a revision.
func (t *Txn) redactImages(feed string, last uint64, positions []int) error {
	for _, kind := range state.ImageKinds {
		key, bodies := keys.Images(byte(kind), feed, last), &pb.Bodies{}
		found, err := storage.Load(t.db, key, bodies)
		if err != nil {
			return err
		}
		if !found {
			continue
		}
		t.Work += proto.Size(bodies)
		for _, i := range positions {
			bodies.Changes[i] = &pb.Change{}
		}
		t.redactedChunks = append(t.redactedChunks, storedMessage{key, bodies})
	}
	return nil
}

// storedMessage is a message, and the Pebble key to store it under.
type storedMessage struct {
	key     []byte
	message proto.Message
}

// staleFilter is a stored key filter (see package keyfilter) whose segment has a chunk that the entry has
// redacted.
type staleFilter struct {
	feed string
	*pb.KeyFilter
}

// noteStaleFilter notes the key filter, if there is one, that covers the chunk that ends at a revision, so
// that writeRedactions rebuilds it.
func (t *Txn) noteStaleFilter(feed string, revision uint64) error {
	stats, err := t.loadStats(feed)
	if err != nil {
		return err
	}
	filter, err := keyfilter.LoadCovering(t.db, feed, stats, revision)
	// A command names its events in order, so the chunks of one segment come one after another.
	if last := len(t.staleFilters) - 1; filter != nil && (last < 0 || t.staleFilters[last].After != filter.After) {
		t.staleFilters = append(t.staleFilters, staleFilter{feed, filter})
		t.Work += int(filter.Bytes)
	}
	return err
}

// writeRedactions adds the redacted chunks and images to a batch, with the filters that they change.
func (t *Txn) writeRedactions(b *storage.Batch) error {
	if len(t.redactedChunks) == 0 {
		return nil
	}
	redacted := storage.OverlayOf(t.db)
	for _, m := range t.redactedChunks {
		value, err := proto.MarshalOptions{Deterministic: true}.Marshal(m.message)
		if err != nil {
			return err
		}
		b.PutBytes(m.key, value)
		redacted.Set(m.key, value)
	}
	for _, stale := range t.staleFilters {
		filter, err := keyfilter.Rebuild(redacted, stale.feed, stale.KeyFilter)
		if err != nil {
			return err
		}
		b.Put(keys.KeyFilter(stale.feed, stale.After), filter)
	}
	return nil
}
