package node

import (
	"context"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
)

// DoChecked is Do for a change of a whole collection that check may refuse, after a
// linearizable read of its settings. A retry of a command that has been answered is
// not checked again, and gets its first answer.
//
// Changes of one collection through this member wait for each other, but one through
// another member can apply between the check and the command. A guard would prevent
// some of that. It would also make the command differ from one attempt to the next,
// and from what a member of format 1 proposes, and the retry would then be refused.
func (n *Node) DoChecked(ctx context.Context, collection string, command *pb.Command, check func(*pb.Collection) error) (*pb.Result, error) {
	if err := n.checkCommand(ctx, command); err != nil {
		return nil, err
	}
	done, _, err := n.keyLocks.take(ctx, []*pb.Name{{Collection: collection}})
	defer done()
	if err != nil {
		return nil, err
	}
	if err := n.Fetch(ctx, access.Need{}, func(r *fsm.Reader) error {
		if found, _, err := r.Answered(command); found || err != nil {
			return err
		}
		return check(r.Settings(collection))
	}); err != nil {
		return nil, err
	}
	return n.Do(ctx, command)
}

// Answered is Reader.Answered for a command that the caller has yet to send with its token.
func Answered(ctx context.Context, r *fsm.Reader, command *pb.Command) (found, same bool, _ error) {
	return r.Answered(&pb.Command{RequestId: command.RequestId, Kind: command.Kind, Token: storedToken(ctx)})
}

// LocalSettings returns a collection's settings as this member has applied them so far, or nil.
func (n *Node) LocalSettings(collection string) *pb.Collection {
	view, err := n.machine.View()
	if err != nil {
		return nil // The node is closed, and takes no command.
	}
	defer view.Release()
	return view.Settings(collection)
}
