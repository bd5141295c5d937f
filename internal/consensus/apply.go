package consensus

import (
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/model/pb"
)

// StateMachine is the state to which committed entries are applied.
type StateMachine interface {
	// Apply applies an entry of commands, and returns their results.
	Apply(index, term uint64, data []byte) ([]*pb.Result, error)
	// Skip advances the applied index over an entry that holds no commands.
	Skip(index uint64) error
	// Applied returns the index of the last entry in the state.
	Applied() uint64
	// Err returns the failure that has stopped the state machine, or nil.
	Err() error
}

// ApplyResult is what StateMachine.Apply returned for a committed entry.
type ApplyResult struct {
	Results []*pb.Result
	Err     error
}

// ErrNotAppended means that Raft refused an entry before it reached the log, so it can safely be proposed again.
var ErrNotAppended = errors.New("the entry was not appended to the log")

// Propose appends an entry to the log, and waits until this member has applied it. After any error but
// ErrNotAppended, the entry may or may not commit. Calls of Propose must not overlap.
func (l *Leadership) Propose(data []byte) (ApplyResult, error) {
	r := l.Raft
	future := r.lib.Apply(data, 0)
	// The wait is not bounded by l.ctx, because Raft may still deliver the result after the term has ended.
	err := r.await(r.ctx, future)
	transferring := errors.Is(err, raft.ErrLeadershipTransferInProgress)
	l.noteTransferring(transferring)
	switch {
	case transferring, errors.Is(err, raft.ErrNotLeader):
		return ApplyResult{}, ErrNotAppended
	case err != nil:
		return ApplyResult{}, err
	}
	result, ok := future.Response().(ApplyResult)
	if !ok {
		result.Err = errors.New("the entry has no result")
	}
	return result, nil
}

// noteTransferring records whether Raft has refused an entry because a transfer of the lead is in progress. If that
// lasts for four election timeouts, which is longer than a transfer can take, it asks for Raft to be restarted. A
// transfer that is interrupted can stay in progress for ever, and Raft then refuses every write.
func (l *Leadership) noteTransferring(transferring bool) {
	switch {
	case !transferring:
		l.blockedSince = time.Time{}
	case l.blockedSince.IsZero():
		l.blockedSince = time.Now()
	case time.Since(l.blockedSince) > 4*l.Raft.config.ElectionTimeout:
		l.Raft.stuck.Fail(errors.New("a transfer of the lead has not ended"))
	}
}

// AnnounceCommit tells the followers that the entry at index, which must be of this member's own term, has
// committed. If busy is set, the announcement waits briefly, because the next append will probably carry the same
// commit index.
func (l *Leadership) AnnounceCommit(index uint64, busy bool) {
	l.Raft.transport.announceCommit(l.OwnTerm, index, busy)
}

// applier adapts the state machine to raft.FSM. Its snapshots are empty. The log store makes the state durable
// before it records a snapshot, and the transport sends a follower the state before it sends the snapshot.
type applier struct {
	state StateMachine
	timer *WriteTimer
}

func (a applier) Apply(entry *raft.Log) any {
	a.timer.start()
	defer a.timer.stop()
	results, err := a.state.Apply(entry.Index, entry.Term, entry.Data)
	return ApplyResult{results, err}
}

// StoreConfiguration advances the applied index over a change of members. A read waits until the applied index
// reaches the commit index, and would otherwise wait for the next write.
func (a applier) StoreConfiguration(index uint64, _ raft.Configuration) {
	_ = a.state.Skip(index) // An error means that the entry is being replayed, or is a failure that the state machine reports itself.
}

func (a applier) Snapshot() (raft.FSMSnapshot, error) { return a, a.state.Err() }
func (applier) Restore(io.ReadCloser) error           { return nil }
func (applier) Persist(raft.SnapshotSink) error       { return nil }
func (applier) Release()                              {}
