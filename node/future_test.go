package node

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// This fails if a version of Raft takes away the field that await relies on.
func TestEveryKindOfFutureCanBeInterrupted(t *testing.T) {
	r := startTestCluster(t, 1)
	e := r.makeLeader(r.leader()).engine
	for kind, future := range map[string]raft.Future{
		"an entry":            e.raft.Barrier(0),
		"a snapshot":          e.raft.Snapshot(),
		"a change of members": e.raft.RemoveServer("nobody", 0, 0),
		"a transfer":          e.raft.LeadershipTransferToServer("nobody", "n9"),
	} {
		if !interruptOn(future, make(chan struct{})) {
			t.Errorf("the wait for %s cannot be interrupted", kind)
		}
	}
}

// abandonedFuture returns an engine that has stopped, and a future that it will never answer.
func abandonedFuture(t *testing.T) (stopped *engine, future raft.Future) {
	r := startTestCluster(t, 1)
	s := r.leader()
	stopped = r.makeLeader(s).engine
	s.halt()
	// After a shutdown, Raft either refuses a transfer or puts it in a queue that nothing reads.
	eventually(t, "Raft has queued a transfer", func() bool {
		future = stopped.raft.LeadershipTransferToServer("nobody", "n9")
		return interruptOn(future, nil)
	})
	return stopped, future
}

func TestWaitForAFutureEndsWithItsEngineAndLeavesNoGoroutine(t *testing.T) {
	stopped, future := abandonedFuture(t)
	if err := stopped.await(t.Context(), future); !errors.Is(err, raft.ErrRaftShutdown) {
		t.Fatalf("the wait ended with %v", err)
	}
	eventually(t, "nothing waits for the future", func() bool { return !anyGoroutineIn("node.(*engine).await") })
}

func TestWaitForAFutureEndsWithItsContextAndLeavesNoGoroutine(t *testing.T) {
	_, future := abandonedFuture(t)
	running := &engine{ctx: t.Context()}
	if err := running.await(within(t, time.Millisecond), future); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the wait ended with %v", err)
	}
	eventually(t, "nothing waits for the future", func() bool { return !anyGoroutineIn("node.(*engine).await") })
}
