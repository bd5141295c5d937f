package node

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/ttl"
)

// conflictTimeout is how long an evaluation is retried after conflicts before it fails.
const conflictTimeout = 10 * time.Second

// Evaluation is an optimistic read-modify-write, for a write in a language that only its door understands. The
// door reads the state, and computes a command and the reply for its client. It lists what it has read in the
// command's conditions (query.Assume) and guards (Reader.Guard). If any of that has changed by the time the command
// applies, the command fails with a conflict, and Evaluate starts again.
type Evaluation struct {
	// ID, if set, identifies the request across the client's retries. The reply of the first attempt that applies
	// is stored for limit.DoorReplyWindow. Later attempts get that reply, and change nothing.
	ID []byte
	// Session, if set, is shared by successive requests of one client, and Sequence numbers those requests in order.
	// Only the latest request's reply is stored, and an earlier request is refused as errcode.RequestIDExpired.
	Session  []byte
	Sequence int64
	Needs    []access.Need
	// Keys are locked on this member for the whole evaluation, to avoid conflicts. They need not be keys of
	// records.
	Keys []*pb.Name
	// OnlyGets promises that Plan reads only by key, and that its command has a condition on every record and schema
	// that Plan read. The first attempt can then read this member's own copy without asking the leader.
	OnlyGets bool
	// MayEndUnknown is for an evaluation without an ID, whose client copes with an unknown outcome. On the leader its
	// command then goes without a request id, which saves every member storing a reply. The command is then not sent again
	// if the leader changes.
	MayEndUnknown bool
	// MayChain lets the evaluation share a read and a log entry with others that have the same Keys (see
	// evaluate_chain.go). Plan may then run on another goroutine, and see records that are not yet written. It must return
	// a write or no command, and must not rely on those records' revisions, times or deadlines, other than through
	// query.Assume. It cannot be combined with MayEndUnknown.
	MayChain bool
	// Plan computes the command and the reply, and may run many times. If the command is nil, nothing changes, but
	// the reply is still stored under ID.
	Plan func(*query.Reader) (command *pb.Command, reply []byte, err error)
	// Subjects names the records whose keys or bodies the reply of the last Plan may hold, so that an erase can find
	// the stored reply. A name without a key stands for any record of its collection. Subjects must be set if ID is.
	Subjects func(reply []byte) []*pb.Name
	// Refused, if set, is called when the command is refused for any reason but a conflict. If it returns nil,
	// Plan runs again, and must then produce a different command.
	Refused func(error) error
	// Applied, if set, is given the result of the command that has applied.
	Applied func(*pb.Result)
}

// Evaluate runs an Evaluation until an attempt succeeds, and returns that attempt's reply. For a retry of a
// request that has already applied, it returns the stored reply.
func (n *Node) Evaluate(ctx context.Context, e Evaluation) ([]byte, error) {
	if err := n.limiters.evaluations.acquire(ctx); err != nil {
		return nil, err
	}
	defer n.limiters.evaluations.release()
	if e.ID != nil {
		if e.Session == nil {
			e.Session = e.ID
		}
		id, session := sha256.Sum256(e.ID), sha256.Sum256(e.Session)
		e.ID, e.Session = id[:16], session[:reply.SessionBytes]
	}
	admission.From(ctx).Yield()
	if e.MayChain && len(e.Keys) > 0 && n.machine.Format() >= 2 {
		return n.evaluateQueued(ctx, e)
	}
	return n.evaluate(ctx, e, nil)
}

// evaluate locks an evaluation's keys, and makes its attempts. If turn is not nil, each attempt also plans the
// evaluations that are queued behind this one, and proposes them as a chain (see evaluate_chain.go).
func (n *Node) evaluate(ctx context.Context, e Evaluation, turn *evaluationTurn) ([]byte, error) {
	unlock, contended, err := n.keyLocks.Lock(ctx, e.Keys)
	defer unlock()
	if err != nil {
		return nil, err
	}
	if e.OnlyGets && !contended && !turn.Contended() {
		if reply, settled, err := n.evaluateUnconfirmed(ctx, e); settled {
			return reply, err
		}
	}
	for giveUp := time.Now().Add(conflictTimeout); ; {
		var p plan
		arrived := turn.Arrivals()
		if _, err := n.Read(ctx, Linearizable, access.Need{}, func(r *query.Reader) error {
			if arrived > 0 {
				r.ExpectChain()
			}
			err := p.make(ctx, n, e, r)
			if err == nil && arrived > 0 && p.needsCommit() {
				p.chained = n.planChain(ctx, &p, r, turn, arrived)
			}
			return err
		}); err != nil {
			return nil, err
		}
		if !p.needsCommit() {
			return p.reply, nil
		}
		reply, refused, err := n.commit(ctx, p, e)
		switch {
		case !refused:
			return reply, err
		case errcode.Is(err, errcode.Conflict):
			if time.Now().After(giveUp) {
				return nil, err
			}
		case e.Refused == nil:
			return nil, err
		default:
			if err := e.Refused(err); err != nil {
				return nil, err
			}
		}
	}
}

// evaluateUnconfirmed makes one attempt from this member's own copy, which may be stale. If the command applies,
// its conditions prove that the copy was current. If Plan fails or returns no command, or the command is refused,
// nothing is proved: settled is false, and the caller must try again with a linearizable read.
func (n *Node) evaluateUnconfirmed(ctx context.Context, e Evaluation) (reply []byte, settled bool, err error) {
	var p plan
	_, err = n.readStale(func(r *query.Reader) error {
		err := readMetered(ctx, r, func(r *query.Reader) error { return p.make(ctx, n, e, r) })
		if r.AheadOfClock() {
			p.command = nil // The plan may lack a field that is due only by this member's clock, and no condition shows that.
		}
		return err
	})
	if err != nil || p.command == nil {
		return nil, false, nil //nolint:nilerr // The confirmed read decides.
	}
	reply, refused, err := n.commit(ctx, p, e)
	// If this member's clock is wrong, so is the date of the request id. The caller then tries again with a
	// linearizable read, which has the cluster's time.
	return reply, !refused && !errcode.Is(err, errcode.RequestIDExpired), err
}

// plan is the outcome of one run of Evaluation.Plan.
type plan struct {
	command *pb.Command
	reply   []byte
	// doorReply is what the reply will be stored under. It is nil if the evaluation has no ID. commit adds the reply
	// to it.
	doorReply *pb.DoorReply
	// replayed is set if reply is the stored reply of an earlier attempt.
	replayed bool
	// readAt is the time of the read. It becomes the request id's time of issue, because this member's own clock
	// may be wrong.
	readAt ttl.Time
	// chained has the other evaluations that have been planned to follow this one.
	chained []*waitingEvaluation
}

// needsCommit reports whether the plan has a command to apply, or a reply to store.
func (p *plan) needsCommit() bool { return !p.replayed && (p.command != nil || p.doorReply != nil) }

func (p *plan) make(ctx context.Context, n *Node, e Evaluation, r *query.Reader) (err error) {
	*p = plan{readAt: r.Now()}
	if err := n.Permit(ctx, e.Needs...); err != nil {
		return err
	}
	if e.ID != nil {
		if p.doorReply = (&pb.DoorReply{Id: e.ID}); r.Format() >= 2 {
			p.doorReply.Session, p.doorReply.Sequence = e.Session, e.Sequence
		}
		if p.reply, err = r.DoorReply(storedToken(ctx), p.doorReply); p.reply != nil || err != nil {
			p.replayed = true
			return err
		}
	}
	if p.command, p.reply, err = e.Plan(r); err == nil && len(p.doorReply.GetSession()) > 0 {
		p.doorReply.Subjects = reply.SubjectsOf(e.Subjects(p.reply))
	}
	return err
}

// commit applies a plan's command, and returns the reply for the client. refused is set if the command certainly
// did not apply, because of its own contents or the state that it met.
func (n *Node) commit(ctx context.Context, p plan, e Evaluation) (reply []byte, refused bool, err error) {
	var result *pb.Result
	if command := n.commandOf(p, e); len(p.chained) > 0 {
		result, err = n.doChain(ctx, command, p.chained)
	} else {
		result, err = n.Do(ctx, command)
	}
	return p.outcome(e, result, err)
}

// commandOf returns a plan's command, with the door reply or the request id by which a retry is recognised.
func (n *Node) commandOf(p plan, e Evaluation) *pb.Command {
	command := p.command
	if command == nil {
		command = &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{}}}
	}
	if p.doorReply != nil {
		command.DoorReply, p.doorReply.Reply = p.doorReply, p.reply
	} else if !e.MayEndUnknown || n.leaderState.Load().term == nil {
		// With a request id, this member can send the command again to a new leader without its applying twice.
		command.RequestId = &pb.RequestId{Id: []byte(rand.Text()[:20]), IssuedAt: int64(p.readAt), ClockEpoch: new(n.ClockEpoch())}
	}
	return command
}

// outcome turns the result of a plan's command into the results of commit.
func (p *plan) outcome(e Evaluation, result *pb.Result, err error) (reply []byte, refused bool, _ error) {
	switch {
	case err == nil && result.EarlierReply != nil:
		return result.EarlierReply, false, nil
	case err == nil:
		if e.Applied != nil {
			e.Applied(result)
		}
		return p.reply, false, nil
	}
	switch errcode.As(err).Code {
	case errcode.Conflict, errcode.NotFound, errcode.ConditionFailed, errcode.Invalid, errcode.Duplicate, errcode.NoSpace, errcode.CollectionFull:
		return nil, true, err
	}
	return nil, false, err
}
