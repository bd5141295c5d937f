package txn

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/ttl"
)

// The stored reply of a commit is one of these bytes. For a refusal, its errcode.Code follows. The reply has no
// message, since that could name a record that is later erased.
const (
	replyCommitted = 'c'
	replyUnknown   = 'n'
	replyRefused   = 'r'
)

// Commit commits a transaction, or returns the outcome of an earlier commit of it on any member. applied is passed on
// as node.Evaluation.Applied.
func (r *Registry) Commit(ctx context.Context, s Session, number int64, applied func(*pb.Result)) error {
	t := r.latest(s)
	if t == nil || t.number != number {
		return r.commitOutcome(ctx, s, number, nil, applied)
	}
	t.mu.Lock()
	defer t.Release()
	switch {
	case t.phase == committed:
		return nil
	case t.phase == aborted:
		return r.commitOutcome(ctx, s, number, nil, applied) // Another request may have sent its commit before it was aborted.
	case t.writes.Len() == 0:
		t.end(committed)
		return nil
	}
	t.phase = committing
	return r.commitOutcome(ctx, s, number, t, applied)
}

// commitOutcome proposes the commit of a transaction, or the reason why it cannot commit, and returns the outcome that
// is stored. If an earlier attempt has stored an outcome, that one is returned. t is nil if this member does not have
// the transaction.
func (r *Registry) commitOutcome(ctx context.Context, s Session, number int64, t *Transaction, applied func(*pb.Result)) error {
	session := []byte("mongodb transaction " + s.ID)
	// refusal is why the latest run of Plan found that the transaction cannot commit. refusedByLog is why the state
	// machine refused the command of an earlier run.
	var refusal, refusedByLog error
	reply, err := r.Node.Evaluate(ctx, node.Evaluation{
		ID: binary.BigEndian.AppendUint64(slices.Clip(session), uint64(number)), Session: session, Sequence: number,
		Subjects: func([]byte) []*pb.Name { return nil }, Applied: applied,
		Plan: func(present *query.Reader) (command *pb.Command, _ []byte, _ error) {
			if t == nil {
				return nil, []byte{replyUnknown}, nil
			}
			if refusal = refusedByLog; refusal == nil {
				command, refusal = t.planCommit(present)
			}
			switch {
			case refusal == nil:
				return command, []byte{replyCommitted}, nil
			// These errors say nothing about the transaction, so they are not stored as its outcome.
			case errcode.Is(refusal, errcode.Internal) || errcode.Is(refusal, errcode.Overloaded):
				return nil, nil, refusal
			}
			return nil, []byte{replyRefused, byte(errcode.As(refusal).Code)}, nil
		},
		Refused: func(err error) error {
			if t == nil || refusal != nil {
				return err // Not even the outcome could be stored.
			}
			refusedByLog = err
			return nil
		},
	})
	switch {
	case errcode.Is(err, errcode.RequestIDExpired):
		return errTooOld(number)
	case errcode.Is(err, errcode.Conflict):
		return errcode.New(errcode.OutcomeUnknown, "the commit has not been decided: %v", err)
	case err != nil:
		return err
	}
	if t != nil && reply[0] == replyCommitted {
		t.end(committed)
	} else if t != nil {
		t.end(aborted)
	}
	return outcomeOf(reply, number, refusal)
}

// outcomeOf returns the error for the stored reply of a commit. The reply holds only a code, so the message comes from
// refusal if that has the same code.
func outcomeOf(reply []byte, number int64, refusal error) error {
	switch reply[0] {
	case replyCommitted:
		return nil
	case replyUnknown:
		return errNoSuchTransaction(number)
	}
	stored := errcode.Code(reply[1])
	if !errcode.Is(refusal, stored) {
		refusal = errcode.New(stored, "an earlier attempt to commit the transaction has been refused")
	}
	if stored == errcode.Conflict || stored == errcode.Duplicate {
		return conflict("%v", refusal)
	}
	return refusal
}

// planCommit returns the transaction's command, or the error with which the present state would refuse it. The command
// checks that the records which were read are still live. If the command has no room for all those checks, it has the
// checks for the records that expire first. For the other records, planCommit itself checks that their deadlines have
// not passed.
func (t *Transaction) planCommit(present *query.Reader) (*pb.Command, error) {
	command, unchecked, size := t.writes.command(), readSet{overflow: t.reads.overflow}, t.writes.bytes
	write, reads := command.GetWrite(), t.reads.records
	for _, n := range slices.SortedFunc(maps.Keys(reads), func(a, b name) int { return cmp.Compare(reads[a].deadline, reads[b].deadline) }) {
		if !t.writesOver(n) {
			if size += len(n.key); len(write.Operations) == limit.BatchOperations || size > limit.BatchBytes {
				unchecked.noteOverflow(reads[n].deadline)
				continue
			}
			condition, err := stillLive(present, n, reads[n].created)
			if err != nil {
				return nil, err
			}
			// The checks come first, since the transaction may itself remove a parent of one of these records.
			write.Operations = slices.Insert(write.Operations, 0, &pb.Operation{
				Collection: n.collection, Key: []byte(n.key), Condition: condition, Kind: &pb.Operation_Check{Check: &pb.Check{}},
			})
		}
	}
	if unchecked.overflow != 0 && ttl.Due(unchecked.overflow, present.Now()) {
		return nil, errcode.New(errcode.Conflict, "a document that the transaction has read has reached its deadline")
	}
	_, err := apply.TryWrite(present.ForDryRun(), command)
	return command, err
}

// stillLive returns the condition that the record with a created revision is live, and that no other has taken its key.
func stillLive(present *query.Reader, n name, created uint64) (*pb.Condition, error) {
	if present.Format() >= 2 {
		return &pb.Condition{Exists: true, CreatedRevision: created, Assumed: true}, nil
	}
	// Format 1 has no condition on the created revision, so the record must stay exactly as it is now.
	record, err := records.LookUp(present, n.collection, []byte(n.key))
	if err == nil && record.GetCreatedRevision() != created {
		err = errcode.New(errcode.Conflict, "%s has been removed since the transaction read it", errcode.Name(n.collection, []byte(n.key)))
	}
	return query.Assume(record), err
}

// writesOver reports whether the transaction's first write to a key has the condition that a record exists there. Such
// a record needs no separate check that it is still live.
func (t *Transaction) writesOver(n name) bool {
	if _, written := t.writes.latest[n]; !written {
		return false
	}
	first := slices.IndexFunc(t.writes.operations, func(op *pb.Operation) bool { return string(op.Key) == n.key && op.Collection == n.collection })
	return !t.writes.operations[first].Condition.GetAbsent()
}
