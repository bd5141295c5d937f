package node

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// leaderState is who leads, as this member sees it. One goroutine, in trackLeader,
// replaces it; all others read it, and learn of its end from its context.
type leaderState struct {
	// engine is nil while Raft is not running.
	engine *engine
	// Leader is zero if there is none.
	Leader member
	// term is set if this member leads.
	term *term
	// caughtUp is set while linearizable reads work under this leader.
	caughtUp atomic.Bool

	ctx   context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup
}

func newLeaderState(e *engine) *leaderState {
	r := &leaderState{engine: e}
	r.ctx, r.end = context.WithCancel(context.Background())
	return r
}

// await returns when the regime or ctx has ended, or after the longest wait.
func (r *leaderState) await(ctx context.Context, longest time.Duration) {
	select {
	case <-r.ctx.Done():
	case <-ctx.Done():
	case <-time.After(longest):
	}
}

// trackLeader runs an engine until the node stops, or until it must be
// restarted for the reason returned. An observation is only a cue to look at
// Raft's state, so a dropped one loses nothing, and Raft never waits.
func (n *Node) trackLeader(e *engine) error {
	cues := make(chan raft.Observation, 1)
	e.raft.RegisterObserver(raft.NewObserver(cues, false, nil))
	// If a failed store has ended Raft's main loop, only this frees the tasks that updateRegime waits for.
	stop := sync.OnceFunc(e.stop)
	defer context.AfterFunc(n.ctx, stop)()
	defer func() {
		old := n.leaderState.Swap(newLeaderState(nil))
		old.end()
		stop()
		old.tasks.Wait()
	}()
	for {
		n.updateRegime(e)
		select {
		case <-cues:
		case <-n.store.Stale():
			return errors.New("a snapshot has replaced the end of its log")
		case <-e.wedged.Failed():
			return e.wedged.Err()
		case <-n.ctx.Done():
			return nil
		}
	}
}

// leadership returns the leader, and the term if that is this member.
func (e *engine) leadership() (leader member, ownTerm uint64) {
	for {
		term := e.raft.CurrentTerm()
		name, id := e.raft.LeaderWithID()
		leads := e.raft.State() == raft.Leader
		switch {
		case term != e.raft.CurrentTerm():
		case leads:
			return member{ID: e.node.id, Name: e.node.name}, term
		case string(id) == e.node.id:
			return member{}, 0
		default:
			return member{ID: string(id), Name: string(name)}, 0
		}
	}
}

func (n *Node) updateRegime(e *engine) {
	leader, ownTerm := e.leadership()
	old := n.leaderState.Load()
	if old.engine == e && old.Leader == leader && (old.term == nil || old.term.number == ownTerm) {
		return
	}
	r := newLeaderState(e)
	if r.Leader = leader; ownTerm != 0 {
		r.term = newTerm(n, r, ownTerm)
	}
	n.leaderState.Store(r)
	old.end()
	old.tasks.Wait()
	switch {
	case r.term != nil:
		n.log.Info("leading", "term", ownTerm)
		r.term.start()
	case leader.ID != "":
		n.log.Info("following", "leader", leader.Name, "term", e.raft.CurrentTerm())
		r.tasks.Go(func() { n.keepVigil(r) })
	case old.Leader.ID != "":
		n.log.Info("no leader", "was", old.Leader.Name)
	}
	if leader.ID != "" {
		n.leaderChanges.Add(1)
		r.tasks.Go(func() { n.monitorCatchUp(r) })
	}
}

// monitorCatchUp tries a read every so often. A member can hear from its leader, and
// still have stopped applying.
func (n *Node) monitorCatchUp(r *leaderState) {
	for r.ctx.Err() == nil {
		began := time.Now()
		ctx, cancel := context.WithTimeout(r.ctx, n.leaderWait())
		view, _, err := n.barrier(ctx)
		cancel()
		if err == nil {
			view.Release()
			n.confirmedAt.Store(&began)
			n.replayed.Store(true)
			r.caughtUp.Store(true)
			r.await(r.ctx, time.Second)
			continue
		}
		if r.ctx.Err() == nil && r.caughtUp.Swap(false) {
			n.log.Warn("no longer keeping up with the log", "error", err, "disk_stalled", n.stalled())
		}
		r.await(r.ctx, retryPause)
	}
}
