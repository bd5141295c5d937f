package node

import (
	"cmp"
	"context"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// The sweeper carries a rescue, a hold or a release to a record's descendants, a few at a time. The functions in
// this file make the request wait until that is done.

// AwaitRescue is given the result of one command of a rescue. It waits until the sweeper has processed the
// children of the rescued records, and returns the number of children that could not be rescued.
func (n *Node) AwaitRescue(ctx context.Context, collection string, rescue *pb.Result) (left uint64, _ error) {
	if err := n.limiters.requests.acquire(ctx); err != nil {
		return 0, err
	}
	defer n.limiters.requests.release()
	view, err := n.awaitIdle(ctx, rescue.Index, collection, (*state.View).Rescuing)
	if err != nil {
		return 0, err
	}
	defer view.Release()
	total, err := view.ChildrenNotRescued(collection)
	return total - min(total, rescue.Rescued.GetChildrenNotRescuedBefore()), err
}

// awaitHolds waits until every hold and release in a command, which applied at index, has reached all its records
// and their descendants.
func (n *Node) awaitHolds(ctx context.Context, command *pb.Command, index uint64) error {
	if hold, release := command.GetHoldMatching(), command.GetReleaseMatter(); hold != nil || release != nil {
		return n.awaitHold(ctx, index, cmp.Or(hold.GetCollection(), release.GetCollection()), func(v *state.View, collection string) (bool, error) {
			return v.StoringHolds(collection, release != nil)
		})
	}
	for _, op := range command.GetWrite().GetOperations() {
		if op.GetHold() == nil {
			continue
		}
		if err := n.awaitHold(ctx, index, op.Collection, (*state.View).PropagatingHolds); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) awaitHold(ctx context.Context, index uint64, collection string, busy func(*state.View, string) (bool, error)) error {
	view, err := n.awaitIdle(ctx, index, collection, busy)
	if err != nil {
		// Any other code would tell the client that the command was not applied.
		return errcode.New(errcode.OutcomeUnknown, "the hold or release has not yet reached every child: %v", err)
	}
	view.Release()
	return nil
}

// awaitIdle returns the first view that has applied index and for which busy reports false. The caller must
// release it.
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
