package node

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/proposer"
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
		SendState: n.sender.Send, OnStart: n.stepFilter.SetLone, OnChange: n.leaderChanged,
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

// monitorCatchUp makes a linearizable read once a second, and sets r.caughtUp by the outcome. Hearing from the
// leader is not enough, because a member can hear from the leader and still have stopped applying entries.
func (n *Node) monitorCatchUp(r *leaderState) {
	for r.Context().Err() == nil {
		began := time.Now()
		ctx, cancel := context.WithTimeout(r.Context(), n.leaderWait())
		point, err := n.catchUpAndReport(ctx)
		cancel()
		if err == nil {
			n.eraser.Confirmed(point)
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

var (
	errNoLeader = errcode.New(errcode.Unavailable,
		"there is no leader; check that a majority of the members run and reach each other: lapse status")
	errStopping = errcode.New(errcode.Unavailable, "this member is stopping; try another")
)

// retryPause is the wait before something that failed is tried again.
const retryPause = 20 * time.Millisecond

// leaderCall is an operation that only the leader can perform. local runs it if this member leads, and remote
// sends it to the leader otherwise.
type leaderCall[T any] struct {
	local  func(context.Context, *term) (T, error)
	remote func(context.Context, pb.PeerClient) (T, error)
	// repeatable is set if the operation is safe to try again after an unknown outcome.
	repeatable bool
}

// leaderWait returns how long a request waits for a leader. It is enough for a failover, with a margin.
func (n *Node) leaderWait() time.Duration { return 8 * n.config.ElectionTimeout }

// checkNotClaimed refuses requests while this node, which founded a cluster alone, may really be a wiped member of
// another cluster. See cluster/claim.go.
func (n *Node) checkNotClaimed() error {
	if err := n.cluster.CheckNotClaimed(); err != nil {
		return errcode.New(errcode.Unavailable, "%v", err)
	}
	return nil
}

// atLeader runs a call on the leader. If there is no leader, or the leader changes, it tries again for up to
// leaderWait. If the call fails in the end, and any attempt had an unknown outcome, the error is proposer.ErrUnknown.
func atLeader[T any](ctx context.Context, n *Node, e leaderCall[T]) (result T, err error) {
	var giveUp time.Time
	uncertain := false
	for {
		r := n.leaderState.Load()
		result, err = attempt(ctx, n, r, e)
		if err == nil {
			return result, nil
		}
		unknown := errcode.Is(err, errcode.OutcomeUnknown)
		uncertain = uncertain || unknown
		if giveUp.IsZero() {
			giveUp = time.Now().Add(n.leaderWait())
		}
		if (unknown && e.repeatable || errcode.Is(err, errcode.Unavailable) && !mustReportDoubt(ctx, err)) && time.Now().Before(giveUp) && n.ctx.Err() == nil && !n.removed.Load() {
			if r.Sleep(ctx, retryPause); ctx.Err() == nil {
				continue
			}
		}
		if uncertain {
			err = proposer.ErrUnknown
		}
		return result, err
	}
}

// attempt runs a call once, on the leader that r names.
func attempt[T any](ctx context.Context, n *Node, r *leaderState, e leaderCall[T]) (result T, err error) {
	if err := n.checkNotClaimed(); err != nil {
		return result, err
	}
	switch {
	case r.term != nil:
		if err := r.term.checkUsable(); err != nil {
			return result, err
		}
		return e.local(ctx, r.term)
	case n.ctx.Err() != nil:
		return result, errStopping
	case n.removed.Load():
		return result, n.errRemoved()
	case r.Leader.ID == "":
		return result, errNoLeader
	}
	leader, err := n.cluster.Peer(r.Leader.ID)
	if err != nil {
		return result, errStopping
	}
	// A frozen leader never answers, so the call is cancelled soon after this member sees the leader change. The
	// short delay lets a leader that has handed over report the call's outcome.
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.Context(), func() {
		wait.For(call, n.config.ElectionTimeout/4)
		cancel()
	})()
	result, err = e.remote(call, leader)
	if _, ours := errors.AsType[*errcode.Error](err); !ours {
		err = cluster.DecodeError(err)
	}
	return result, err
}

var errNotLeading = consensus.ErrNotLeading
