package node

import (
	"cmp"
	"context"
	"time"

	"github.com/lapse/lapse/fsm/query/redaction"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions"
)

// EraseStep is what one step of an erase has done.
type EraseStep struct {
	Erased, Held, RedactedEvents, RedactedReplies uint64
	// Unless Done is set, the next step continues from Cursor.
	Done   bool
	Cursor []byte
	// Index and Revision describe a state that includes the step.
	Index, Revision uint64
}

// EraseRequest asks for one step of an erase.
type EraseRequest struct {
	ID        *pb.RequestId
	Selection redaction.Selection
	// Filter is the selection's filter, as BSON.
	Filter []byte
	// Reason and Continues are for the audit log, as in pb.Erase.
	Reason    string
	Continues bool
}

// Erase runs one step of an erase: it removes some of the selected records and their descendants, and redacts their
// events and stored replies. Package redaction explains the order of these actions. A step can be repeated safely.
// A repetition with the same request id erases nothing more, and reports how many records the first attempt erased.
func (n *Node) Erase(ctx context.Context, req EraseRequest) (step EraseStep, _ error) {
	s := req.Selection
	erase := &pb.Erase{Collection: s.Collection, Filter: req.Filter, Reason: req.Reason, Continues: req.Continues}
	command := &pb.Command{RequestId: req.ID, Kind: &pb.Command_Erase{Erase: erase}}
	if err := n.checkCommand(ctx, command); err != nil {
		return step, err
	}
	if err := n.limiters.erases.acquire(ctx); err != nil {
		return step, err
	}
	defer n.limiters.erases.release()

	redact := func(r *pb.Redact) error { return n.redact(ctx, r, req.Reason, &step) }
	var plan *redaction.Plan
	var earlier *pb.Result
	err := n.withLatestView(ctx, &step, func(view *state.View) (err error) {
		if earlier, err = reply.ResultByID(view, command); earlier != nil || err != nil {
			return err
		}
		if plan, err = redaction.Find(ctx, view, s); err != nil {
			return err
		}
		if err := actions.CheckDeletionsCanRun(n.machine, plan.Records, n.mayRead(ctx)); err != nil {
			return err
		}
		return plan.Redact(ctx, view, redact)
	})
	if err != nil || earlier != nil {
		step.Erased, step.Cursor = earlier.GetDeleted().GetDeleted(), s.Cursor
		return step, cmp.Or(err, errcode.Decode(earlier.GetFailure()))
	}

	erase.Records, erase.Held, erase.Last = plan.Records, plan.Held, plan.Done
	result, err := n.Do(ctx, command)
	if err != nil {
		return step, err
	}
	// The cursor moves on only if the command examined every record of the plan. Otherwise the next step searches from
	// the same cursor.
	if step.Erased, step.Cursor = result.Deleted.Deleted, s.Cursor; int(result.Deleted.Examined) == len(plan.Records) {
		step.Held, step.Cursor, step.Done = plan.Held+result.Deleted.Held, plan.Cursor, plan.Done
	}
	// Redact again, for the events that have been added since the search, including those of the removals themselves.
	searched := step.Revision
	err = n.withLatestView(ctx, &step, func(view *state.View) error { return plan.RedactAfter(ctx, view, searched, redact) })
	if err != nil {
		// Any other code would tell the client that the step was not applied.
		return step, errcode.New(errcode.OutcomeUnknown, "records have been erased, and some of their events may not be redacted yet: %v", err)
	}
	return step, nil
}

// withLatestView calls use with a linearizable view, and first notes the view's index and revision in step.
func (n *Node) withLatestView(ctx context.Context, step *EraseStep, use func(*state.View) error) error {
	view, _, err := n.barrier(ctx)
	if err != nil {
		return err
	}
	defer view.Release()
	step.Index, step.Revision = view.Index(), view.Revision()
	return use(view)
}

// redact redacts some events, once the actions that delete objects have finished them, or some stored replies. It adds
// their number to step.
func (n *Node) redact(ctx context.Context, r *pb.Redact, reason string, step *EraseStep) error {
	if err := actions.AwaitDeletions(ctx, n.machine, r.Feed, r.Events, n.mayRead(ctx)); err != nil {
		return err
	}
	for r.Reason = reason; len(r.Events)+len(r.Replies) > 0; {
		result, err := n.Do(ctx, &pb.Command{Kind: &pb.Command_Redact{Redact: r}})
		if err != nil {
			return err
		}
		if step.Index = max(step.Index, result.Index); len(r.Events) > 0 {
			r.Events, step.RedactedEvents = r.Events[result.Deleted.Examined:], step.RedactedEvents+result.Deleted.Deleted
		} else {
			r.Replies, step.RedactedReplies = r.Replies[result.Deleted.Examined:], step.RedactedReplies+result.Deleted.Deleted
		}
	}
	return nil
}

// mayRead returns a function that reports whether the caller may read a collection.
func (n *Node) mayRead(ctx context.Context) func(collection string) bool {
	return func(collection string) bool { return n.Permit(ctx, access.Read(collection)) == nil }
}

// AwaitErasure waits for up to awaitErasureFor, and asks the members again every awaitErasurePoll.
const awaitErasureFor, awaitErasurePoll = 2 * time.Second, 25 * time.Millisecond

// AwaitErasure asks every member to erase now the data that the log entries up to index have released, and waits for up
// to awaitErasureFor. It returns the names of the members that have done so, and says why each of the others has not.
// It waits for no more than a third of the time that ctx has left, so that the caller gets that answer.
func (n *Node) AwaitErasure(ctx context.Context, collection string, index uint64) (erased []string, waiting []*pb.Retainer, _ error) {
	if err := n.Permit(ctx, access.Admin(collection)); err != nil {
		return nil, nil, err
	}
	if err := n.limiters.admin.acquire(ctx); err != nil {
		return nil, nil, err
	}
	defer n.limiters.admin.release()
	// Catch up first, so that no member is missed.
	switch point, err := n.catchUpAndReport(ctx); {
	case err != nil:
		return nil, nil, err
	case index > point.Index:
		return nil, nil, errcode.New(errcode.Invalid, "the log has not reached index %d; give the index of the last step of an erase", index)
	}
	limit := awaitErasureFor
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/3)
	}
	for giveUp := time.Now().Add(limit); ; {
		erased, waiting = nil, nil
		for _, m := range n.askErasure(ctx, &pb.ErasureRequest{HurryIndex: index}).members {
			if m.report != nil && m.report.Index >= index {
				erased = append(erased, m.Name)
			} else {
				waiting = append(waiting, m.asRetainer())
			}
		}
		switch {
		case len(erased)+len(waiting) == 0:
			return nil, nil, errStopping
		case len(waiting) == 0 || time.Now().After(giveUp):
			return erased, waiting, nil
		case !wait.For(ctx, awaitErasurePoll):
			return nil, nil, ctx.Err()
		}
	}
}
