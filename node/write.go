package node

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// Do applies a client's command. If the state machine refused it, there is a
// result as well as the error, which gives the time of the refusal.
func (n *Node) Do(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	if err := n.checkCommand(ctx, command); err != nil {
		return nil, err
	}
	done, err := n.admitWrites(ctx, command)
	if err != nil {
		return nil, err
	}
	defer done()
	return n.doAdmitted(ctx, command)
}

// doAdmitted is Do for a command that has been vetted and admitted.
func (n *Node) doAdmitted(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	if err := n.limiters.requests.acquire(ctx); err != nil {
		return nil, err
	}
	defer n.limiters.requests.release()
	result, err := n.propose(ctx, command)
	if err == nil {
		err = n.awaitHolds(ctx, command, result.Index)
	}
	return result, err
}

// checkCommand refuses a command that is malformed, not allowed, beyond the cluster's format or,
// at format 1, short of room for its reply. It names the caller's token in the command.
func (n *Node) checkCommand(ctx context.Context, command *pb.Command) error {
	if err := fsm.Validate(command); err != nil {
		return err
	}
	if n.root != nil {
		if err := n.Permit(ctx, access.Needs(command)...); err != nil {
			return err
		}
		command.Token = storedToken(ctx)
	}
	if command.RequestId != nil && n.machine.Format() < 2 {
		command.RequestId.ClockEpoch = nil
	}
	if err := n.awaitFormatFor(ctx, command); err != nil {
		return err
	}
	return n.checkReplyRoom(command)
}

// storedToken is the id of the caller's token; empty for the root token, or without security.
func storedToken(ctx context.Context) string {
	if id := caller(ctx).GetId(); id != access.RootID {
		return id
	}
	return ""
}

func (n *Node) propose(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	uncertain := false
	note := func(result *pb.Result, err error) (*pb.Result, error) {
		uncertain = uncertain || errcode.Is(err, errcode.OutcomeUnknown)
		return result, err
	}
	result, err := atLeader(ctx, n, leaderCall[*pb.Result]{
		repeatable: command.RequestId != nil || command.Receipt != nil || changesNothing(command),
		local: func(ctx context.Context, t *term) (*pb.Result, error) {
			return note(t.proposer.submit(ctx, command, ordinary))
		},
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.Result, error) {
			return note(forward(ctx, leader, command))
		},
	})
	if err == nil {
		err = errcode.Decode(result.Failure)
	}
	switch {
	case uncertain && isUnstoredRefusal(err):
		return result, errUnknown
	case changesNothing(command) && errcode.Is(err, errcode.OutcomeUnknown):
		return result, errNotLeading
	}
	return result, err
}

// isUnstoredRefusal reports whether apply gives an error without storing it, so that an earlier attempt may have applied, or may yet.
func isUnstoredRefusal(err error) bool {
	return errcode.Is(err, errcode.RequestIDExpired) || errcode.Is(err, errcode.Unauthenticated) || errcode.Is(err, errcode.Overloaded) ||
		errcode.Is(err, errcode.CollectionFull)
}

func changesNothing(command *pb.Command) bool {
	return command.GetTick() != nil || command.GetPin() != nil
}

func forward(ctx context.Context, leader pb.PeerClient, command *pb.Command) (*pb.Result, error) {
	// gRPC fills this in only if the call got as far as a connection.
	var reached peer.Peer
	result, err := leader.Propose(ctx, command, grpc.Peer(&reached))
	if err != nil && peerFailure(err) == nil && reached.Addr != nil {
		return nil, errUnknown
	}
	return result, fromPeer(err)
}
