package consensus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/model/errcode"
)

// ErrNotLeading is the error of work that only a leader can do, once this member's term has ended.
var ErrNotLeading = errcode.New(errcode.Unavailable, "the leader has changed; try again")

// Leadership is a period during which this member sees the same leader, or no leader. Its exported fields never
// change. When the leader changes, or Raft stops, trackLeader makes a new Leadership and ends the old one.
//
// The goroutines of two periods never overlap: those started with Go have all returned before the next period's
// begin. So a member runs the leader's tasks of at most one term at a time, however quickly the lead moves.
type Leadership struct {
	// Raft is nil while Raft is not running.
	Raft *Raft
	// Leader is the zero Member if no leader is known. Its Voter field is not set.
	Leader Member
	// OwnTerm is the term in which this member leads, or 0 if it does not lead.
	OwnTerm uint64

	ctx   context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup
	// confirmer is nil unless this member leads.
	confirmer *confirmer
	// blockedSince is when Raft began to refuse entries because of a transfer of the lead. Only Propose uses it.
	blockedSince time.Time
}

// NotRunning returns the Leadership of a member that is not running Raft.
func NotRunning() *Leadership {
	l := &Leadership{}
	l.ctx, l.end = context.WithCancel(context.Background())
	return l
}

// Context returns a context that ends with the period.
func (l *Leadership) Context() context.Context { return l.ctx }

// Go runs a task that must return once Context has ended. Call it only from the function that Config.OnChange
// returned, or from another such task.
func (l *Leadership) Go(task func()) { l.tasks.Go(task) }

// Sleep returns after d, or sooner if the period or ctx ends.
func (l *Leadership) Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-l.ctx.Done():
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// Wait receives from ready. It returns ErrNotLeading if the period ends first, and ctx's error if ctx does.
func (l *Leadership) Wait(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	case <-l.ctx.Done():
		return ErrNotLeading
	case <-ctx.Done():
		return ctx.Err()
	}
}

// trackLeader publishes each change of the leader, until the member stops or Raft must be restarted. It then stops
// Raft, and returns the Leadership that it has published last and the reason for the restart, if any.
//
// The library's LeaderCh drops changes, and a blocking observer would hold up its main loop. So an observation
// serves only as a signal to read Raft's state again, and nothing is lost if an observation is dropped.
func (r *Raft) trackLeader(current *Leadership) (stopped *Leadership, restartReason error) {
	observations := make(chan raft.Observation, 1)
	r.lib.RegisterObserver(raft.NewObserver(observations, false, nil))
	// If failStopStore has ended Raft's main loop, tasks that wait for Raft never return until it is stopped.
	// updateLeadership may be waiting for those tasks, so Raft is stopped from another goroutine.
	stop := sync.OnceFunc(r.stop)
	defer context.AfterFunc(r.stopping, stop)()
	stopped = NotRunning()
	defer func() {
		r.config.OnChange(stopped)
		current.end()
		stop()
		current.tasks.Wait()
	}()
	for {
		current = r.updateLeadership(current)
		select {
		case <-observations:
		case <-r.config.Log.Stale():
			return stopped, errors.New("a snapshot has replaced the end of its log")
		case <-r.stuck.Failed():
			return stopped, r.stuck.Err()
		case <-r.stopping.Done():
			return stopped, nil
		}
	}
}

// readLeader returns the leader and, if that is this member, its term. The library has no call that reads both
// together, so readLeader starts again if the term changes between its calls.
func (r *Raft) readLeader() (leader Member, ownTerm uint64) {
	for {
		term := r.Term()
		name, id := r.lib.LeaderWithID()
		leads := r.lib.State() == raft.Leader
		switch {
		case term != r.Term():
		case leads:
			return r.self, term
		// Raft still names this member as the leader, but the member is not in the leader's state. No leader is known.
		case string(id) == r.self.ID:
			return Member{}, 0
		default:
			return Member{ID: string(id), Name: string(name)}, 0
		}
	}
}

// updateLeadership returns old if the leader and OwnTerm have not changed. Otherwise it publishes a new Leadership,
// ends the old one and waits for its goroutines, and then starts those of the new one.
func (r *Raft) updateLeadership(old *Leadership) *Leadership {
	leader, ownTerm := r.readLeader()
	if old.Raft == r && old.Leader == leader && old.OwnTerm == ownTerm {
		return old
	}
	l := NotRunning()
	if l.Raft, l.Leader, l.OwnTerm = r, leader, ownTerm; ownTerm != 0 {
		l.confirmer = newConfirmer(l)
	}
	begin := r.config.OnChange(l)
	old.end()
	old.tasks.Wait()
	switch log := r.config.Logger; {
	case ownTerm != 0:
		log.Info("leading", "term", ownTerm)
		l.Go(l.confirmer.run)
	case leader.ID != "":
		log.Info("following", "leader", leader.Name, "term", r.Term())
		l.Go(l.watchLeaderTimeout)
	case old.Leader.ID != "":
		log.Info("no leader", "was", old.Leader.Name)
	}
	if leader.ID != "" {
		begin()
	}
	return l
}
