package txn

import (
	"bytes"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/ttl"
)

// recordOverhead is the approximate memory of one write or read of a transaction, in addition to its key and body.
const recordOverhead = 512

// Writes is the writes of a transaction up to some point. A cursor keeps the Writes that it began with.
type Writes struct {
	operations []*pb.Operation
	// latest has the record that the operations leave under each key, or nil for a key that they delete. A record is
	// replaced, never modified. Its revision is that of the stored record which it was computed from, or 0.
	latest map[name]*pb.Record
	guards []*pb.Guard
	// bytes is the size of the operations' keys and bodies.
	bytes int
}

// Len returns the number of writes.
func (w *Writes) Len() int { return len(w.operations) }

func (w *Writes) memory() int { return w.bytes + recordOverhead*len(w.operations) }

func (w *Writes) command() *pb.Command {
	return &pb.Command{Guards: w.guards, Kind: &pb.Command_Write{Write: &pb.Write{Operations: slices.Clip(w.operations)}}}
}

// Writes returns the transaction's writes so far. Add and Try modify that value in place, so a caller that wants it to
// stay unchanged must call ResetWritesTo first.
func (t *Transaction) Writes() *Writes { return t.writes }

// ResetWritesTo replaces the transaction's writes with a copy of from, which Add then extends. That discards any writes
// that were added after from.
func (t *Transaction) ResetWritesTo(from *Writes) {
	_ = t.memory.Take(from.memory() - t.writes.memory()) // This cannot fail, since Take refuses only growth.
	t.writes = &Writes{slices.Clip(from.operations), make(map[name]*pb.Record, len(from.latest)), slices.Clip(from.guards), from.bytes}
	maps.Copy(t.writes.latest, from.latest)
}

// Add adds a put or a delete to the transaction. The operation's condition must be query.Assume of the record that
// Get returns for its key.
func (t *Transaction) Add(op *pb.Operation) error {
	w, size := t.writes, len(op.Key)+len(op.GetPut().GetBody())
	if len(w.operations) == limit.BatchOperations || w.bytes+size > limit.BatchBytes {
		return code.TransactionTooLarge.Errorf("a transaction makes up to %d writes, of %d MiB in all; split it", limit.BatchOperations, limit.BatchBytes>>20)
	}
	old, err := t.Get(op.Collection, op.Key)
	if err != nil {
		return err
	}
	op = proto.CloneOf(op) // Without a copy, op would keep the client's whole message in memory.
	n := name{op.Collection, string(op.Key)}
	if _, again := w.latest[n]; again && old != nil {
		op.Condition = &pb.Condition{Exists: true, Assumed: true} // The earlier write has yet to be given a revision.
	}
	if w.latest[n] = nil; op.GetPut() != nil {
		// A new record counts as created after all those of the snapshot.
		next := &pb.Record{Key: op.Key, Body: op.GetPut().Body, Document: true, Deadline: int64(ttl.Never), CreatedRevision: math.MaxInt64 + uint64(len(w.operations))}
		if w.latest[n] = next; old != nil {
			next.CreatedRevision, next.Revision = old.CreatedRevision, old.Revision
		}
	}
	if !slices.ContainsFunc(w.guards, func(g *pb.Guard) bool { return g.Collection == op.Collection }) {
		w.guards = append(w.guards, t.past.Guard(op.Collection))
	}
	w.operations, w.bytes = append(w.operations, op), w.bytes+size
	return t.memory.Take(size + recordOverhead)
}

// Refusal is why one of a transaction's writes cannot be applied.
type Refusal struct {
	// Position is the index of the refused write among all of the transaction's writes.
	Position int
	Err      error
	// If the write was refused as a duplicate, Index is the unique index, Entry is the duplicate entry in it, and
	// Document is the document that was written.
	Index           *pb.IndexDefinition
	Entry, Document []byte
}

// Try does a dry run of the writes at position from and later against the present state, so that a command learns at
// once what the commit would refuse. It returns a Refusal if one of those writes is itself at fault, and a
// WriteConflict error if the cause is a change since the snapshot. If they succeed, the written records get the
// deadlines that the rules give them.
func (t *Transaction) Try(from int) (*Refusal, error) {
	w := t.writes
	if len(w.operations) == from {
		return nil, nil
	}
	positions, command := t.writesToTry(from), w.command()
	command.GetWrite().Operations = make([]*pb.Operation, len(positions))
	for i, position := range positions {
		command.GetWrite().Operations[i] = w.operations[position]
	}
	records, err := apply.TryWrite(t.present.ForDryRun(), command)
	if err != nil {
		position := from
		if i := errcode.As(err).Operation; i != nil {
			position = positions[*i]
		}
		return t.explain(&Refusal{Position: position, Err: err}, from)
	}
	for i, op := range command.GetWrite().Operations {
		n := name{op.Collection, string(op.Key)}
		if own, stored := w.latest[n], records[i]; own != nil && op.GetPut() != nil {
			next := &pb.Record{
				Key: own.Key, Body: own.Body, Document: true, CreatedRevision: own.CreatedRevision, Revision: own.Revision,
				Deadline: stored.Deadline, FieldDeadlines: stored.FieldDeadlines,
			}
			if w.latest[n] = next; !bytes.Equal(stored.Body, own.Body) {
				next.Body = stored.Body // A rule has unset fields that were due already.
			}
		}
	}
	return nil, nil
}

// writesToTry returns the positions of the writes at position from and later, and of the earlier writes that can
// affect them: those to the same key, those to the same collection if it has a size limit or a unique index, and all
// of them if a collection has parents or children. To try all the writes for each command would take time in
// proportion to the square of their number.
func (t *Transaction) writesToTry(from int) (positions []int) {
	operations, written, whole := t.writes.operations, map[name]bool{}, map[string]bool{}
	all := false
	for _, op := range operations[from:] {
		c := t.present.Settings(op.Collection)
		written[name{op.Collection, string(op.Key)}] = true
		whole[op.Collection] = c.GetMaxBytes() > 0 || slices.ContainsFunc(c.GetIndexes(), func(x *pb.Index) bool { return x.Definition.GetUnique() })
		all = all || len(c.GetParentCollections())+len(c.GetChildCollections()) > 0
	}
	for position, op := range operations {
		if all || whole[op.Collection] || written[name{op.Collection, string(op.Key)}] {
			positions = append(positions, position)
		}
	}
	return positions
}

// explain adds the index and the entry to the refusal of a duplicate. It returns an error in place of the refusal if
// the cause is not the write itself, such as a change since the snapshot.
func (t *Transaction) explain(refusal *Refusal, from int) (*Refusal, error) {
	err := refusal.Err
	e := errcode.As(err)
	switch {
	case e.Code == errcode.Internal || e.Code == errcode.Overloaded:
		return nil, err
	case e.Code == errcode.Conflict || refusal.Position < from:
		return nil, conflict("%s", e.Message)
	case e.Code != errcode.Duplicate:
		return refusal, nil
	}
	op := t.writes.operations[refusal.Position]
	refusal.Document = op.GetPut().GetBody()
	if refusal.Index, refusal.Entry = t.findOwnDuplicate(refusal.Position); refusal.Index != nil {
		return refusal, nil
	}
	if refusal.Index, refusal.Entry, err = t.past.FindDuplicate(op.Collection, op.Key, refusal.Document); refusal.Index != nil || err != nil {
		return refusal, err
	}
	return nil, conflict("%s", e.Message) // The conflicting document was written after the snapshot was taken.
}

// findOwnDuplicate returns a unique index, and an entry of it, that the write at a position shares with a document of
// an earlier write.
func (t *Transaction) findOwnDuplicate(position int) (*pb.IndexDefinition, []byte) {
	op := t.writes.operations[position]
	for _, stored := range t.present.Settings(op.Collection).GetIndexes() {
		x, err := index.Compile(stored.Definition)
		if err != nil || !x.Unique {
			continue
		}
		entriesOf := func(op *pb.Operation) index.Entries {
			entries, _ := x.Entries(op.Key, &pb.StoredRecord{Document: true, Body: op.GetPut().GetBody()}) // A document that cannot be indexed has no entries.
			return entries
		}
		own, passed := entriesOf(op), map[string]bool{string(op.Key): true}
		for _, earlier := range slices.Backward(t.writes.operations[:position]) {
			if earlier.Collection != op.Collection || passed[string(earlier.Key)] {
				continue
			}
			if passed[string(earlier.Key)] = true; earlier.GetPut() == nil {
				continue
			}
			if i := slices.IndexFunc(own.Values, entriesOf(earlier).Has); i >= 0 {
				return stored.Definition, own.Values[i]
			}
		}
	}
	return nil, nil
}
