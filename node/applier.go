package node

import (
	"io"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/pb"
)

// applier is the state machine as Raft sees it. Its snapshots are empty: the
// store makes the state durable before it records one, and state reaches a
// follower before the snapshot does.
type applier struct {
	machine *fsm.Machine
	watch   *stopwatch
}

// applyOutcome is the response of an entry's future.
type applyOutcome struct {
	results []*pb.Result
	err     error
}

func (a applier) Apply(entry *raft.Log) any {
	a.watch.start()
	defer a.watch.stop()
	results, err := a.machine.Apply(entry.Index, entry.Term, entry.Data)
	return applyOutcome{results, err}
}

// StoreConfiguration keeps the applied index up with the commit index, which reads wait for.
func (a applier) StoreConfiguration(index uint64, _ raft.Configuration) {
	_ = a.machine.Skip(index) // It is replayed, or the machine reports its own failure.
}

func (a applier) Snapshot() (raft.FSMSnapshot, error) { return a, a.machine.Err() }
func (applier) Restore(io.ReadCloser) error           { return nil }
func (applier) Persist(raft.SnapshotSink) error       { return nil }
func (applier) Release()                              {}

// applied is told of each new state.
func (n *Node) applied(a fsm.Applied) {
	n.clock.Observe(a.Clock)
	// A replay would show old removals as late ones.
	if len(a.Removals) > 0 && n.replayed.Load() {
		n.history.add(a.Removals, n.Now())
	}
	if t := n.leaderState.Load().term; t != nil {
		t.applied(a)
		if a.Term == t.number && len(a.Removals) > 0 {
			n.removals.add(a.Removals, n.Now(), n.machine)
		}
	}
}
