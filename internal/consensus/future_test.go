package consensus

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// This fails if a version of Raft takes away the field that await relies on.
func TestEveryKindOfFutureCanBeInterrupted(t *testing.T) {
	r := startLoneLeader(t)
	for kind, future := range map[string]raft.Future{
		"an entry":            r.lib.Barrier(0),
		"a snapshot":          r.lib.Snapshot(),
		"a change of members": r.lib.RemoveServer("nobody", 0, 0),
		"a transfer":          r.lib.LeadershipTransferToServer("nobody", "n9"),
	} {
		if !interruptOn(future, make(chan struct{})) {
			t.Errorf("the wait for %s cannot be interrupted", kind)
		}
	}
}

// abandonedFuture returns an instance of Raft that has stopped, and a future that it will never answer.
func abandonedFuture(t *testing.T) (stopped *Raft, future raft.Future) {
	stopped = startLoneLeader(t)
	stopped.stop()
	// After a shutdown, Raft either refuses a transfer or puts it in a queue that nothing reads.
	eventually(t, "Raft has queued a transfer", func() bool {
		future = stopped.lib.LeadershipTransferToServer("nobody", "n9")
		return interruptOn(future, nil)
	})
	return stopped, future
}

func TestWaitForAFutureEndsWithRaftAndLeavesNoGoroutine(t *testing.T) {
	stopped, future := abandonedFuture(t)
	if err := stopped.await(t.Context(), future); !errors.Is(err, raft.ErrRaftShutdown) {
		t.Fatalf("the wait ended with %v", err)
	}
	eventually(t, "nothing waits for the future", func() bool { return !anyGoroutineIn("consensus.(*Raft).await") })
}

func TestWaitForAFutureEndsWithItsContextAndLeavesNoGoroutine(t *testing.T) {
	_, future := abandonedFuture(t)
	running := &Raft{ctx: t.Context()}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := running.await(ctx, future); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the wait ended with %v", err)
	}
	eventually(t, "nothing waits for the future", func() bool { return !anyGoroutineIn("consensus.(*Raft).await") })
}
