package node

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

var (
	errNoLeader = errcode.New(errcode.Unavailable,
		"there is no leader; check that a majority of the members run and reach each other: lapse status")
	errStopping = errcode.New(errcode.Unavailable, "this member is stopping; try another")
)

// retryPause is the wait before something that failed is tried again.
const retryPause = 20 * time.Millisecond

// leaderCall is something that only the leader can do, here or on another member.
type leaderCall[T any] struct {
	local  func(context.Context, *term) (T, error)
	remote func(context.Context, pb.PeerClient) (T, error)
	// repeatable is set if it may be tried again after an unknown outcome.
	repeatable bool
}

// leaderWait is how long a request waits for a leader: a failover and to spare.
func (n *Node) leaderWait() time.Duration { return 8 * n.config.ElectionTimeout }

// checkNotClaimed refuses a request that may be meant for another cluster, which has a member at this address.
func (n *Node) checkNotClaimed() error {
	if err := n.cluster.CheckNotClaimed(); err != nil {
		return errcode.New(errcode.Unavailable, "%v", err)
	}
	return nil
}

// atLeader runs an errand, and follows the leader through a change.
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
			err = errUnknown
		}
		return result, err
	}
}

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
	// A frozen leader never answers, so the call ends soon after it is deposed.
	// One that has handed over gets a moment to say what became of the call.
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.Context(), func() {
		wait.For(call, n.config.ElectionTimeout/4)
		cancel()
	})()
	result, err = e.remote(call, leader)
	if _, ours := errors.AsType[*errcode.Error](err); !ours {
		err = fromPeer(err)
	}
	return result, err
}
