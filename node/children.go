package node

import (
	"context"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// A rescue, a hold and a release reach a record's descendants through the
// sweeper, a few at a time. Their callers are answered once that is done.

// AwaitRescue returns once the children of the records of one step of a rescue
// have been seen to, with the number of them that could not be rescued.
func (n *Node) AwaitRescue(ctx context.Context, collection string, step *pb.Result) (left uint64, _ error) {
	if err := n.limiters.requests.acquire(ctx); err != nil {
		return 0, err
	}
	defer n.limiters.requests.release()
	view, err := n.awaitIdle(ctx, step.Index, collection, (*state.View).Rescuing)
	if err != nil {
		return 0, err
	}
	defer view.Release()
	total, err := view.ChildrenNotRescued(collection)
	return total - min(total, step.Rescued.GetChildrenNotRescuedBefore()), err
}

// awaitHolds returns once descendants follow every hold and release of a command that applied at index.
func (n *Node) awaitHolds(ctx context.Context, command *pb.Command, index uint64) error {
	for _, op := range command.GetWrite().GetOperations() {
		if op.GetHold() == nil {
			continue
		}
		view, err := n.awaitIdle(ctx, index, op.Collection, (*state.View).PropagatingHolds)
		if err != nil {
			// Any other error would say that the command was not applied.
			return errcode.New(errcode.OutcomeUnknown, "the hold or release has not yet reached every child: %v", err)
		}
		view.Release()
	}
	return nil
}

// awaitIdle returns the first view, from the entry at index on, in which a collection is not busy.
func (n *Node) awaitIdle(ctx context.Context, index uint64, collection string, busy func(*state.View, string) (bool, error)) (*state.View, error) {
	for {
		view, err := n.awaitView(ctx, index)
		if err != nil {
			return nil, err
		}
		isBusy, err := busy(view, collection)
		if err == nil && !isBusy {
			return view, nil
		}
		index = view.Index() + 1
		if view.Release(); err != nil {
			return nil, err
		}
	}
}
