package node

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/consensus"
)

// leaderState is what this member knows about the current leader. It is replaced as a whole at each change, so a
// caller loads it once, and learns from its Context when it is out of date.
type leaderState struct {
	*consensus.Leadership
	// term is nil unless this member leads.
	term *term
	// caughtUp is set while linearizable reads succeed under this leader.
	caughtUp atomic.Bool
}

// runRaft runs Raft until the node stops.
func (n *Node) runRaft() {
	n.failure.Fail(consensus.Run(n.ctx, consensus.Config{
		Cluster: n.cluster, Log: n.store, State: n.machine, Timers: &n.diskTimers, Logger: n.log,
		ElectionTimeout: n.config.ElectionTimeout,
		AskTermTimeout:  n.leaderWait() / 2, // This leaves a read the time for a second try.
		AskTerm: func(ctx context.Context, id string) (uint64, error) {
			response, err := n.probe(ctx, id)
			return response.GetTerm(), err
		},
		SendState: n.sendState, OnStart: n.stepFilter.SetLone, OnChange: n.leaderChanged,
	}, n.leaderState.Load().Leadership))
}

// leaderChanged publishes a new leaderState, and returns the function that starts its goroutines.
func (n *Node) leaderChanged(l *consensus.Leadership) (begin func()) {
	r := &leaderState{Leadership: l}
	if l.OwnTerm != 0 {
		r.term = newTerm(n, l)
	}
	n.leaderState.Store(r)
	return func() {
		if r.term != nil {
			r.term.start()
		}
		n.leaderChanges.Add(1)
		r.Go(func() { n.monitorCatchUp(r) })
	}
}

// monitorCatchUp tries a read every so often. A member can hear from its leader, and
// still have stopped applying.
func (n *Node) monitorCatchUp(r *leaderState) {
	for r.Context().Err() == nil {
		began := time.Now()
		ctx, cancel := context.WithTimeout(r.Context(), n.leaderWait())
		view, _, err := n.barrier(ctx)
		cancel()
		if err == nil {
			view.Release()
			n.confirmedAt.Store(&began)
			n.replayed.Store(true)
			r.caughtUp.Store(true)
			r.Sleep(r.Context(), time.Second)
			continue
		}
		if r.Context().Err() == nil && r.caughtUp.Swap(false) {
			n.log.Warn("no longer keeping up with the log", "error", err, "disk_stalled", n.stalled())
		}
		r.Sleep(r.Context(), retryPause)
	}
}
