package auditlog

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// recentNotes is how many ids of pb.AuditNote commands are remembered, so that a note which is proposed again
// is recorded once.
const recentNotes = 64

// writer changes the log through an indexed batch, so that it reads its own writes.
type writer struct {
	batch *pebble.Batch
	meta  *pb.Meta
	state *pb.AuditState
	// err is the first error.
	err error
}

func (w *writer) noteError(err error) { w.err = cmp.Or(w.err, err) }

func (w *writer) put(key []byte, message proto.Message) {
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	w.noteError(cmp.Or(err, w.batch.Set(key, value, nil)))
}

// Write adds the changes of one entry of the replicated log to a batch for db. It also writes the entries of the
// unfinished tasks that are due (see tasks.go), and may change meta.AuditDue. It reads nothing unless there is
// something to write.
func Write(db *pebble.DB, into *storage.Batch, meta *pb.Meta, changes []Change) error {
	if len(changes) == 0 && !TasksDue(meta, meta.Clock) {
		return nil
	}
	state, err := LoadState(db)
	if err != nil {
		return err
	}
	w := &writer{batch: db.NewIndexedBatch(), meta: meta, state: state}
	for _, change := range changes {
		switch {
		case change.Step:
			w.addStep(change)
		case change.Note == 0 || w.rememberNote(change.Note):
			w.add(change.Entry)
		}
	}
	w.endDueTasks()
	if state.Bytes > limit.AuditBytes {
		w.noteError(w.makeRoom())
	}
	w.put(keys.AuditState(), state)
	return errors.Join(w.err, into.Apply(w.batch, nil), w.batch.Close())
}

// rememberNote adds the id of a pb.AuditNote to the recent ones, and reports whether it is new.
func (w *writer) rememberNote(id uint64) bool {
	notes := w.state.RecentNotes
	if slices.Contains(notes, id) {
		return false
	}
	notes = append(notes, id)
	w.state.RecentNotes = notes[max(len(notes)-recentNotes, 0):]
	return true
}

// add gives an entry the next sequence number, and stores it.
func (w *writer) add(e *pb.AuditEntry) {
	if w.state.LastSequence == 0 {
		w.state.BeganAt = e.Time
	}
	e.Sequence = w.state.LastSequence + 1
	if e.Action == Restore || e.Action == Recover {
		// The old cluster may have given out later numbers, and a reader may continue after one of those. The revision
		// has just jumped beyond any number that the old cluster can have reached, so the sequence number jumps to it
		// too.
		e.Sequence = max(e.Sequence, e.Revision)
	}
	if len(e.Detail) > limit.AuditDetail {
		e.Detail = strings.ToValidUTF8(e.Detail[:limit.AuditDetail-len("...")], "") + "..."
	}
	name, share := shareOf(e), &pb.AuditShare{}
	_, err := storage.Load(w.batch, keys.AuditShare(name), share)
	w.noteError(err)
	share.Bytes, share.LastSequence = share.Bytes+chargedBytes(e), e.Sequence
	w.state.Bytes, w.state.LastSequence = w.state.Bytes+chargedBytes(e), e.Sequence
	w.put(keys.AuditEntry(e.Sequence), e)
	w.noteError(w.batch.Set(keys.AuditOrder(name, e.Sequence), nil, nil))
	w.put(keys.AuditShare(name), share)
}

func shareOf(e *pb.AuditEntry) string { return keys.AuditShareName(e.Action, e.Actor.GetTokenId()) }

// chargedBytes returns how many bytes an entry counts towards limit.AuditBytes. Even a small entry counts for
// a minimum size, which keeps the number of entries within limit.AuditEntries.
func chargedBytes(e *pb.AuditEntry) uint64 {
	return uint64(max(proto.Size(e), limit.AuditBytes/limit.AuditEntries))
}
