package actions

import (
	"context"
	"log/slog"
	"sync"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
)

// Leader is what actions need of a member during one term as the leader.
type Leader struct {
	Machine *fsm.Machine
	// Key is the cluster key, or nil.
	Key *access.Key
	Log *slog.Logger
	// Propose commits one of the leader's own commands.
	Propose func(context.Context, *pb.Command) error
	// LatestView returns a view that has every write which was acknowledged before the call.
	LatestView func(context.Context) (*state.View, error)
}

// Supervisor starts a runner for each version of each action. The runner of a paused action ends at once.
type Supervisor struct {
	config  Config
	leader  Leader
	changed chan struct{}
}

// NewSupervisor returns the Supervisor of one term.
func NewSupervisor(config Config, leader Leader) *Supervisor {
	return &Supervisor{config, leader, make(chan struct{}, 1)}
}

// Notify says that an action has been created, changed or removed. It does not block.
func (s *Supervisor) Notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// version identifies one version of an action. It changes whenever the action is created, paused, resumed,
// retried, or told to skip an event.
type version struct {
	collection, name, id string
	generation           uint64
	// createdAt tells apart two actions that have one id, because they were created under the same undated request id.
	createdAt int64
}

func versionOf(a state.StoredAction) version {
	return version{a.Collection, a.Name, a.Action.Definition.Id, a.Action.Generation, a.Action.CreatedAt}
}

// runnerHandle lets the Supervisor stop the goroutine of a runner, and wait for it.
type runnerHandle struct {
	version
	stop  context.CancelFunc
	ended chan struct{}
}

// Run runs the actions until the term's context ends, and waits for them. It fails only if the state cannot be read.
func (s *Supervisor) Run(term context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	term, cancel := context.WithCancel(term)
	defer cancel()
	running := map[[2]string]*runnerHandle{}
	for {
		all, err := s.stored()
		if err != nil {
			return err
		}
		next := map[[2]string]*runnerHandle{}
		for _, a := range all {
			name := [2]string{a.Collection, a.Name}
			if next[name] = running[name]; next[name] == nil || next[name].version != versionOf(a) {
				next[name] = s.start(term, &tasks, a, running[name])
			}
		}
		for name, r := range running {
			if next[name] != r {
				r.stop()
			}
		}
		running = next
		select {
		case <-s.changed:
		case <-term.Done():
			return nil
		}
	}
}

func (s *Supervisor) stored() ([]state.StoredAction, error) {
	view, err := s.leader.Machine.View()
	if err != nil {
		return nil, err
	}
	defer view.Release()
	if view.Meta.Actions == 0 {
		return nil, nil
	}
	return state.Actions(view.Snapshot, "", nil)
}

// start runs an action once its previous runner, if any, has made its last report.
func (s *Supervisor) start(term context.Context, tasks *sync.WaitGroup, a state.StoredAction, previous *runnerHandle) *runnerHandle {
	ctx, stop := context.WithCancel(term)
	next := &runnerHandle{versionOf(a), stop, make(chan struct{})}
	tasks.Go(func() {
		defer close(next.ended)
		if previous != nil {
			<-previous.ended
		}
		r := &runner{Config: s.config, Leader: s.leader, term: term, version: next.version}
		r.Log = r.Log.With("collection", a.Collection, "action", a.Name)
		r.run(ctx)
	})
	return next
}
