package node

import (
	"cmp"
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm/estimate"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/proposer"
)

// Do applies a client's command, on whichever member leads. If the state machine refuses the command, Do returns a
// result as well as the error, and the result gives the time of the refusal.
//
// The command is checked (checkCommand), admitted against this member's memory (admitWrites), and sent to the
// leader (propose), whose proposer puts it into a log entry.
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

// proposeAdmitted applies a command that has passed checkCommand and admitWrites.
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

// checkCommand refuses a command that is malformed, is not permitted, or needs a later format than the cluster's.
// At format 1 it also refuses a command whose reply there is no room to store. It writes the id of the caller's
// token into the command.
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
	// Format 1 has no ClockEpoch. It is dropped, so that it does not get the command refused.
	if command.RequestId != nil && n.machine.Format() < 2 {
		command.RequestId.ClockEpoch = nil
	}
	if err := n.awaitFormatFor(ctx, command); err != nil {
		return err
	}
	return n.checkReplyRoom(command)
}

// propose sends a command to the leader's proposer, and returns its result. It tries again after an unknown
// outcome only if the command cannot apply twice, or changes nothing.
func (n *Node) propose(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	uncertain := false
	note := func(result *pb.Result, err error) (*pb.Result, error) {
		uncertain = uncertain || errcode.Is(err, errcode.OutcomeUnknown)
		return result, err
	}
	result, err := atLeader(ctx, n, leaderCall[*pb.Result]{
		repeatable: command.RequestId != nil || command.DoorReply != nil || changesNothing(command) || kinds.OfCommand(command).OnlyAudits,
		local: func(ctx context.Context, t *term) (*pb.Result, error) {
			return note(t.proposer.Submit(ctx, command, proposer.Ordinary))
		},
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.Result, error) {
			return note(forward(ctx, leader, command))
		},
	})
	if err == nil {
		err = errcode.Decode(result.Failure)
	}
	for _, chained := range result.GetChain() {
		if uncertain && isUnstoredRefusal(errcode.Decode(chained.Failure)) {
			chained.Failure = errcode.Encode(proposer.ErrUnknown)
		}
	}
	switch {
	case uncertain && isUnstoredRefusal(err):
		return result, proposer.ErrUnknown
	case changesNothing(command) && errcode.Is(err, errcode.OutcomeUnknown):
		return result, errNotLeading
	}
	return result, err
}

// isUnstoredRefusal reports whether err is a refusal that the state machine does not store as the request's reply.
// Such a refusal says nothing about an earlier attempt, which may have applied, or may still.
func isUnstoredRefusal(err error) bool {
	return errcode.Is(err, errcode.RequestIDExpired) || errcode.Is(err, errcode.Unauthenticated) || errcode.Is(err, errcode.Overloaded) ||
		errcode.Is(err, errcode.CollectionFull)
}

func changesNothing(command *pb.Command) bool {
	return kinds.OfCommand(command).ChangesNothing
}

// forward sends a command to the leader. A call that may have arrived, but got no answer, has an unknown outcome.
func forward(ctx context.Context, leader pb.PeerClient, command *pb.Command) (*pb.Result, error) {
	// gRPC fills in reached only if the call got as far as a connection. Otherwise the command was certainly not
	// sent.
	var reached peer.Peer
	result, err := leader.Propose(ctx, command, grpc.Peer(&reached))
	if err != nil && cluster.AnsweredError(err) == nil && reached.Addr != nil {
		return nil, proposer.ErrUnknown
	}
	return result, cluster.DecodeError(err)
}

// admitWrites waits until there is memory for the records that the commands may return, and until admission
// control lets the large commands through. If it succeeds, the caller must call done once the commands have been
// answered.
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
		request.Continue() // A request of several writes must not be refused after some have applied.
	}
	return done, err
}

// Change is one command of DoEach. The caller sets Command, and DoEach sets Result and Err as Do would return
// them.
type Change struct {
	Command *pb.Command

	Result *pb.Result
	Err    error
}

// DoEach applies independent commands, in no particular order. It skips a change whose Err is already set.
//
// It is not a loop over Do, because Do waits for its command's entry, and a bundle (one request that carries many
// calls) would then need an entry or a goroutine for each command. On the leader, DoEach queues all the commands before
// it waits for any, so that they share an entry. Nor can Do be implemented as DoEach of one command: Do tries again if
// the leader changes, whereas DoEach does not retry a command that it has queued. On a follower, DoEach forwards each
// command as Do does.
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
	queued := make([]*proposer.Proposal, len(changes))
	for i := range changes {
		c := &changes[i]
		switch c.Err = cmp.Or(c.Err, refusal); {
		case c.Err != nil:
		case t == nil || t.checkUsable() != nil || n.checkNotClaimed() != nil:
			forwarding.Go(func() { c.Result, c.Err = n.proposeAdmitted(ctx, c.Command) })
		default:
			queued[i], c.Err = t.proposer.Enqueue(ctx, c.Command)
		}
	}
	for i, next := range queued {
		if c := &changes[i]; next != nil {
			if c.Result, c.Err = t.proposer.Await(ctx, next); c.Err == nil {
				c.Err = errcode.Decode(c.Result.Failure)
			}
			if c.Err == nil {
				c.Err = n.awaitHolds(ctx, c.Command, c.Result.Index)
			}
		}
	}
}

// DoChecked applies a change to a whole collection, unless check refuses it. check is given the collection's
// settings from a linearizable read. A retry of a command that already has a stored reply is not checked again,
// and gets that reply.
//
// Changes to one collection through this member wait for each other, but a change through another member can apply
// between the check and the command. A guard in the command would catch some such changes. But a guard would make the
// command differ from one attempt to the next, and from what a member of format 1 proposes, and a retry would then be
// refused.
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

// HasReply reports whether a reply is stored under a command's request id, and whether that reply is for the same
// command. It differs from Reader.HasReply in that it adds the caller's token, as Do would.
func HasReply(ctx context.Context, r *query.Reader, command *pb.Command) (found, same bool, _ error) {
	return r.HasReply(&pb.Command{RequestId: command.RequestId, Kind: command.Kind, Token: storedToken(ctx)})
}

// replyRoom returns how much more room there is for the replies that are stored for retries. It is exact for the
// leader's next entry, because the leader has applied each entry before it builds another.
func (n *Node) replyRoom() *pb.ReplyRoom {
	usage, err := n.machine.ReplyUsage()
	if err != nil {
		return &pb.ReplyRoom{} // The state is closed or unreadable, so nothing is known to fit.
	}
	return usage.Room(n.config.ReplyBytes)
}

// checkReplyRoom refuses a command whose large reply would not fit. It is needed only at format 1, where the state
// machine cannot refuse a command for that reason. It runs on the member that receives the request, so it also
// works under a leader of release 1.0.0.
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
	return reply.CheckFormat1ReplyRoom(view, command, room)
}

// The sweeper carries a rescue, a hold or a release to a record's descendants, a few at a time. The rest of this
// file makes the request wait until that is done.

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
