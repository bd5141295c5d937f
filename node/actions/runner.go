package actions

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const (
	minBackOff, maxBackOff = 100 * time.Millisecond, 30 * time.Second
	// reportEvery is the least time between two reports of a running action.
	reportEvery = 200 * time.Millisecond
	// maxErrorBytes bounds the text of an error, which is stored for each event that is set aside.
	maxErrorBytes = 200
)

// backOff returns the pause after a number of failures. It doubles each time, up to maxBackOff. Up to a fifth is added
// at random, so that events which failed together are not retried together.
func backOff(failures int) time.Duration {
	// The limit of 16 doublings keeps the shift from overflowing.
	pause := minBackOff << min(max(failures, 1)-1, 16)
	return min(pause+rand.N(pause/5), maxBackOff)
}

func errorText(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "")
}

// runner runs one version of an action.
type runner struct {
	Config
	Leader
	version
	// term ends with the leader's term. It outlasts the runner's own context, so that a runner which is stopped can
	// still make its last report.
	term context.Context
	// stored is the action as it was last loaded.
	stored state.StoredAction
}

// errActionChanged means that the action has been paused, changed or removed.
var errActionChanged = errors.New("the action has changed")

// run runs the action until ctx ends, or the action is paused, changed or removed. After any other error it begins
// again from the replicated state.
func (r *runner) run(ctx context.Context) {
	for failures := 1; ; failures++ {
		before := r.stored.GetAction().GetCursor()
		err := r.runOnce(ctx)
		switch {
		case ctx.Err() != nil || errors.Is(err, errActionChanged):
			return
		case errcode.Is(err, errcode.Trimmed):
			// The feed has dropped events that the action needs. The runner still tries again, because its last report
			// may have moved the action's position past those events.
			if failures == 1 {
				r.Log.Error("an action has stopped", "error", err)
			}
		default:
			if r.stored.GetAction().GetCursor() != before {
				failures = 1
			}
			r.Log.Warn("an action has failed", "error", err)
			// If this report fails too, the next failure makes another.
			_ = r.report(&pb.ActionProgress{Failures: 1, Failing: true, Error: errorText(err)})
		}
		if !wait.For(ctx, backOff(failures)) {
			return
		}
	}
}

func (r *runner) runOnce(ctx context.Context) error {
	if err := r.load(); err != nil {
		return err
	}
	feedGrew, unsubscribe := r.Machine.Subscribe(r.collection)
	defer unsubscribe()
	if r.stored.Action.Definition.GetArchive() != "" {
		return r.archive(ctx, feedGrew)
	}
	handle, closeTarget, err := r.openHandler()
	if err != nil {
		return err
	}
	defer closeTarget()
	return r.dispatch(ctx, feedGrew, handle)
}

// withView calls use with this member's current state.
func (r *runner) withView(use func(*state.View) error) error {
	view, err := r.Machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	return use(view)
}

// load reads the action's stored state.
func (r *runner) load() error {
	return r.withView(func(v *state.View) error {
		a, err := v.Action(r.collection, r.name)
		if errcode.Is(err, errcode.NotFound) || err == nil && (versionOf(a) != r.version || a.Action.Paused != "") {
			return errActionChanged
		}
		if err == nil {
			r.stored = a
		}
		return err
	})
}

// readPage returns the action's next events after a revision, and pb.Meta.Redactions as of that read.
func (r *runner) readPage(after uint64) (page query.FeedPage, redactions uint64, _ error) {
	err := r.withView(func(v *state.View) (err error) {
		redactions = v.Meta.Redactions
		page, err = query.ReadForAction(v, r.stored, after)
		return err
	})
	return page, redactions, err
}

// redactions returns the current pb.Meta.Redactions.
func (r *runner) redactions() (count uint64, _ error) {
	err := r.withView(func(v *state.View) error {
		count = v.Meta.Redactions
		return nil
	})
	return count, err
}

// report commits what the action has done.
func (r *runner) report(p *pb.ActionProgress) error {
	p.Collection, p.Name, p.Id = r.collection, r.name, r.id
	return r.Propose(r.term, &pb.Command{Kind: &pb.Command_ActionProgress{ActionProgress: p}})
}

// appendEvent appends an event as a line of JSON. If the action has HidesAncestors set, it leaves out an ancestor that
// is in another collection.
func (c Config) appendEvent(line []byte, collection string, d *pb.ActionDefinition, e query.Event) []byte {
	if d.HidesAncestors && e.Ancestor.GetCollection() != collection {
		e.Ancestor = nil
	}
	return c.AppendEvent(line, collection, e)
}
