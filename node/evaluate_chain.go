package node

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/keylock"
)

// Evaluations of the same keys wait in a queue. When the head of the queue has planned its write, it plans those behind
// it, each on the state that the writes before it would leave, and proposes them all as one chain (pb.Command.Chain).
// So a hot key costs one read and one log entry for many writes. These rules keep that linearizable:
//
//   - An evaluation joins a chain only if it arrived before the head's linearizable read began.
//   - A chained write applies only directly after the one before it, and only if its own conditions hold.
//   - If an evaluation was planned on the effects of earlier writes of the chain, it is answered only once
//     its own write has applied, which proves that they applied too. So if such an evaluation fails, or has
//     nothing to write, it is not answered, and stays in the queue.
//
// An evaluation that is left out of the chain, or whose write is refused, keeps its place in the queue, and is planned
// again. An evaluation waits for memory or for a tick, or is told of a refusal, only when it is the head of the queue.

// A chain takes no more writes once it has reached any of these bounds. chainBytes counts the commands and the work of
// their dry runs.
const (
	chainWrites   = 128
	chainBytes    = 512 << 10
	chainPlanTime = 10 * time.Millisecond
)

// queuedEvaluation is a call of Evaluate that waits in a queue. The head of the queue sets the fields after ctx.
type queuedEvaluation struct {
	Evaluation
	ctx context.Context

	plan    plan
	command *pb.Command
	reply   []byte
	err     error
}

type (
	evaluationTurn    = keylock.Turn[*queuedEvaluation]
	waitingEvaluation = keylock.Waiter[*queuedEvaluation]
)

// evaluateQueued waits until an evaluation has been applied in another's chain, or else runs it at the head of its queue.
func (n *Node) evaluateQueued(ctx context.Context, e Evaluation) ([]byte, error) {
	queued := &queuedEvaluation{Evaluation: e, ctx: ctx}
	turn, err := n.keyQueues.Wait(ctx, keylock.Hash(e.Keys), queued)
	if err != nil {
		return nil, err
	}
	if turn == nil {
		return queued.reply, queued.err
	}
	defer turn.End()
	return n.evaluate(ctx, e, turn)
}

// planChain plans waiting evaluations to follow head, which has been planned on r. It returns the evaluations that
// have joined the chain. They are still held (see keylock.Turn.Hold), so the caller must finish or release each.
func (n *Node) planChain(ctx context.Context, head *plan, r *query.Reader, turn *evaluationTurn, arrived uint64) (chained []*waitingEvaluation) {
	view, size := r.ForChain(), proto.Size(head.command)+len(head.reply)
	if view == nil || size > chainBytes {
		return nil
	}
	waiters := turn.Hold(arrived, chainWrites-1)
	if len(waiters) == 0 {
		return nil
	}
	admission.From(ctx).Suspend() // The other plans may need the processor time that the head has been granted.
	state, stopAt := apply.NewChainState(view, r.Now()), time.Now().Add(chainPlanTime)
	open := head.command == nil || n.checkCommand(ctx, head.command) == nil && state.Add(head.command)
	for _, w := range waiters {
		open = open && size+state.Work <= chainBytes && time.Now().Before(stopAt) && !state.Unreadable()
		if q := w.Request; open && q.planOn(n, query.At(state.View(), r.Now()), state, stopAt) {
			size += proto.Size(q.command)
			if open = size <= chainBytes && state.Add(q.command); open {
				chained = append(chained, w)
				continue
			}
		}
		w.Release()
	}
	return chained
}

// planOn plans the evaluation on a Reader of a chain's state, with its own caller's token, and charged to its own
// admission.Request. It reports whether the evaluation has a command that can join the chain. A long read is given
// up at stopAt.
func (q *queuedEvaluation) planOn(n *Node, r *query.Reader, state *apply.ChainState, stopAt time.Time) bool {
	if q.ctx.Err() != nil {
		return false
	}
	defer admission.From(q.ctx).Suspend()
	bounded, cancel := context.WithDeadline(q.ctx, stopAt)
	defer cancel()
	err := readMetered(bounded, r, func(r *query.Reader) error { return q.plan.make(q.ctx, n, q.Evaluation, r) })
	if err != nil || r.AheadOfClock() || state.Unreadable() || !q.plan.needsCommit() || q.plan.command == nil && state.Changed() {
		return false
	}
	q.command = n.commandOf(q.plan, q.Evaluation)
	return n.checkCommand(q.ctx, q.command) == nil
}

// doChain is Do for the command of a queue's head, with the commands of the chained evaluations. It gives each
// chained evaluation whose write has applied, or may have applied, its result. The others go back to waiting in the
// queue.
func (n *Node) doChain(ctx context.Context, head *pb.Command, chained []*waitingEvaluation) (*pb.Result, error) {
	result, err := n.proposeChain(ctx, head, chained)
	for i, w := range chained {
		q, refused := w.Request, false
		switch {
		case result != nil:
			q.reply, refused, q.err = q.plan.outcome(q.Evaluation, result.Chain[i], errcode.Decode(result.Chain[i].Failure))
		case errcode.Is(err, errcode.OutcomeUnknown):
			q.reply, q.err = nil, err
		default:
			refused = true
		}
		if refused {
			w.Release()
		} else {
			admission.From(q.ctx).Continue()
			w.Finish()
		}
	}
	if result == nil && errcode.Is(err, errcode.NoSpace) {
		// The disk may have room for the head alone, as it does for a delete.
		head.Chain = nil
		return n.Do(ctx, head)
	}
	return result, err
}

// proposeChain checks, admits and proposes a chain. The proposal is abandoned only once every caller has given up.
func (n *Node) proposeChain(ctx context.Context, head *pb.Command, chained []*waitingEvaluation) (*pb.Result, error) {
	if err := n.checkCommand(ctx, head); err != nil {
		return nil, err
	}
	commands, callers := []*pb.Command{head}, []context.Context{ctx}
	for _, w := range chained {
		commands, callers = append(commands, w.Request.command), append(callers, w.Request.ctx)
	}
	done, err := n.admitWrites(ctx, commands...)
	if err != nil {
		return nil, err
	}
	defer done()
	for _, command := range commands[1:] {
		head.Chain = append(head.Chain, command.Chained())
	}

	shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var gaveUp atomic.Int32
	for _, caller := range callers {
		defer context.AfterFunc(caller, func() {
			if int(gaveUp.Add(1)) == len(callers) {
				cancel()
			}
		})()
	}
	return n.proposeAdmitted(shared, head)
}
