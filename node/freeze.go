package node

import (
	"cmp"
	"context"
	"sync"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
)

// frozenBytes is the memory of an export or a backup: a few pages on their way, or a page and two of the largest records.
const frozenBytes = 2*limit.Body + 2<<20

// Freeze runs read once, for as long as it takes, on a linearizable view whose
// own clock is the present. The context that read gets ends with the caller's
// token, and when the node begins to stop, which has to wait for the view.
func (n *Node) Freeze(ctx context.Context, need access.Need, read func(context.Context, *fsm.View) error) error {
	if err := n.Permit(ctx, need); err != nil {
		return err
	}
	// A backup copies the state whatever the time is. An export leaves out what is due.
	if step := n.stepFilter.Doubted(); step > 0 && need.Collection != "" {
		return errDependsOnDoubt(step)
	}
	if err := n.limiters.exports.acquire(ctx); err != nil {
		return err
	}
	defer n.limiters.exports.release()
	if err := admission.From(ctx).MakeLongLived(ctx, frozenBytes); err != nil {
		return err
	}
	ticked, err := n.propose(ctx, tick())
	if err != nil {
		return err
	}
	view, err := n.awaitView(ctx, ticked.Index)
	if err != nil {
		return err
	}
	defer view.Release()
	if err := n.Permit(ctx); err != nil {
		return err
	}

	var guard sync.WaitGroup
	defer guard.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.serving, func() { cancel(errStopping) })()
	guard.Go(func() {
		for wait.For(ctx, watchHeartbeat) {
			if err := n.Permit(ctx); err != nil {
				cancel(err)
			}
		}
	})
	if err = read(ctx, view); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
