package node

import (
	"cmp"
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/lapse/lapse/fsm/estimate"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
)

// Do applies a client's command. If the state machine refused it, there is a
// result as well as the error, which gives the time of the refusal.
func (n *Node) Do(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	if err := n.checkCommand(ctx, command); err != nil {
		return nil, err
	}
	return n.admitAndPropose(ctx, command)
}

// admitAndPropose applies a command that has passed checkCommand.
func (n *Node) admitAndPropose(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	done, err := n.admitWrites(ctx, command)
	if err != nil {
		return nil, err
	}
	defer done()
	return n.proposeAdmitted(ctx, command)
}

// proposeAdmitted is Do for a command that has been vetted and admitted.
func (n *Node) proposeAdmitted(ctx context.Context, command *pb.Command) (*pb.Result, error) {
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
	if err := kinds.Validate(command); err != nil {
		return err
	}
	if n.root != nil {
		if err := n.Permit(ctx, kinds.Needs(command)...); err != nil {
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
	return kinds.OfCommand(command).ChangesNothing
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

// admitWrites waits until there is memory for the records that some commands may
// return, and until it is the turn of those that are large. Unless it fails, it
// must be followed by done once they have been answered.
func (n *Node) admitWrites(ctx context.Context, commands ...*pb.Command) (done func(), err error) {
	request := admission.From(ctx)
	request.Suspend()
	view, err := n.machine.View()
	if err != nil {
		return nil, err
	}
	large, stored := 0, 0
	for _, command := range commands {
		weight := estimate.Weigh(view, command)
		if stored += weight.Stored; weight.Sent+weight.Stored > admission.Small {
			large += weight.Sent + weight.Stored
		}
	}
	view.Release()
	if err := request.AwaitRoom(ctx, min(stored, len(commands)*limit.BatchBytes)); err != nil {
		return nil, err
	}
	if done, err = n.admission.AdmitWrite(ctx, large); err == nil {
		request.Continue() // A request of several writes is not to be refused when some have applied.
	}
	return done, err
}

// Change is one command, and what Do would return for it.
type Change struct {
	Command *pb.Command

	Result *pb.Result
	Err    error
}

// DoEach applies commands in no order. The leader queues them together; unlike
// Do, it leaves it to the caller to follow the lead if that moves meanwhile.
func (n *Node) DoEach(ctx context.Context, changes []Change) {
	var commands []*pb.Command
	for i := range changes {
		if c := &changes[i]; c.Err == nil {
			if c.Err = n.checkCommand(ctx, c.Command); c.Err == nil {
				commands = append(commands, c.Command)
			}
		}
	}
	done, refusal := n.admitWrites(ctx, commands...)
	if refusal == nil {
		defer done()
	}
	t := n.leaderState.Load().term
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	queued := make([]*proposal, len(changes))
	for i := range changes {
		c := &changes[i]
		switch c.Err = cmp.Or(c.Err, refusal); {
		case c.Err != nil:
		case t == nil || t.checkUsable() != nil || n.checkNotClaimed() != nil:
			forwarding.Go(func() { c.Result, c.Err = n.proposeAdmitted(ctx, c.Command) })
		default:
			queued[i], c.Err = t.proposer.enqueue(ctx, c.Command)
		}
	}
	for i, next := range queued {
		if c := &changes[i]; next != nil {
			if c.Result, c.Err = t.proposer.await(ctx, next); c.Err == nil {
				c.Err = errcode.Decode(c.Result.Failure)
			}
			if c.Err == nil {
				c.Err = n.awaitHolds(ctx, c.Command, c.Result.Index)
			}
		}
	}
}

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
	unlock, _, err := n.keyLocks.Lock(ctx, []*pb.Name{{Collection: collection}})
	defer unlock()
	if err != nil {
		return nil, err
	}
	if _, err := n.Read(ctx, Linearizable, access.Need{}, func(r *query.Reader) error {
		if found, _, err := r.HasReply(command); found || err != nil {
			return err
		}
		return check(r.Settings(collection))
	}); err != nil {
		return nil, err
	}
	return n.admitAndPropose(ctx, command)
}

// Answered is Reader.Answered for a command that the caller has yet to send with its token.
func Answered(ctx context.Context, r *query.Reader, command *pb.Command) (found, same bool, _ error) {
	return r.HasReply(&pb.Command{RequestId: command.RequestId, Kind: command.Kind, Token: storedToken(ctx)})
}

// replyRoom returns how much more may be stored for retries. It is exact for the
// leader's next entry, because the leader has applied each entry before it builds another.
func (n *Node) replyRoom() *pb.ReplyRoom {
	usage, err := n.machine.ReplyUsage()
	if err != nil {
		return &pb.ReplyRoom{} // The state is closed or unreadable, so nothing is known to fit.
	}
	return usage.Room(n.config.ReplyBytes)
}

// checkReplyRoom bounds the large replies at format 1, where apply cannot. It runs on the
// member that receives the request, so it also holds under a leader of release 1.0.0.
func (n *Node) checkReplyRoom(command *pb.Command) error {
	if n.machine.Format() >= 2 {
		return nil
	}
	room := n.replyRoom()
	view, err := n.machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	return reply.CheckReplyRoom(view, command, room)
}
