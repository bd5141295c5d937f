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
)

// conflictTimeout is how long an evaluation goes on losing races before it is refused.
const conflictTimeout = 10 * time.Second

// Evaluation is a write in a language that only its front door knows. The door
// reads, works out a command and its reply, and names what it has read in the
// command's conditions (fsm.Assume) and guards (Reader.Guard). If any of that has
// changed when the command applies, it is worked out again.
type Evaluation struct {
	// ID is what the client's retries have in common, if anything. For limit.ReceiptWindow,
	// whichever attempt applies first gives its reply to all, and they change nothing more.
	ID []byte
	// Slot, if set, is shared by requests of one client that follow each other, in the order of their
	// Sequence. Only the reply of the latest is kept, and an earlier one is refused as errcode.RequestIDExpired.
	Slot     []byte
	Sequence int64
	Needs    []access.Need
	// Keys are those to take turns at. They need not be those of records.
	Keys []*pb.Name
	// Closed says that Plan makes only gets, and that its command assumes all that
	// they and the schemas showed. The first attempt then saves confirming its read.
	Closed bool
	// Plan may run many times. A nil command changes nothing, and its reply is kept all the same.
	Plan func(*query.Reader) (command *pb.Command, reply []byte, err error)
	// Refused, if set, is told why the last command was refused, unless for a conflict.
	// If it returns nil, Plan runs again, and must not come to the same.
	Refused func(error) error
}

// Evaluate returns the reply of the attempt that counts.
func (n *Node) Evaluate(ctx context.Context, e Evaluation) ([]byte, error) {
	if err := n.limiters.evaluations.acquire(ctx); err != nil {
		return nil, err
	}
	defer n.limiters.evaluations.release()
	if e.ID != nil {
		if e.Slot == nil {
			e.Slot = e.ID
		}
		id, slot := sha256.Sum256(e.ID), sha256.Sum256(e.Slot)
		e.ID, e.Slot = id[:16], slot[:reply.SlotBytes]
	}
	admission.From(ctx).Yield()
	unlock, contended, err := n.keyLocks.Lock(ctx, e.Keys)
	defer unlock()
	if err != nil {
		return nil, err
	}
	if e.Closed && !contended {
		if reply, settled, err := n.evaluateUnconfirmed(ctx, e); settled {
			return reply, err
		}
	}
	for giveUp := time.Now().Add(conflictTimeout); ; {
		var p plan
		if _, err := n.Read(ctx, Linearizable, access.Need{}, func(r *query.Reader) error { return p.make(ctx, n, e, r) }); err != nil {
			return nil, err
		}
		if p.replayed || p.command == nil && e.ID == nil {
			return p.reply, nil
		}
		reply, refused, err := n.commit(ctx, p)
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

// evaluateUnconfirmed plans by this member's copy. That is as good as a
// linearizable read if the command then applies, and proves nothing otherwise.
func (n *Node) evaluateUnconfirmed(ctx context.Context, e Evaluation) (reply []byte, settled bool, err error) {
	var p plan
	_, err = n.readStale(func(r *query.Reader) error {
		return readMetered(ctx, r, func(r *query.Reader) error { return p.make(ctx, n, e, r) })
	})
	if err != nil || p.command == nil {
		return nil, false, nil //nolint:nilerr // The confirmed read decides.
	}
	reply, refused, err := n.commit(ctx, p)
	return reply, !refused, err
}

type plan struct {
	command *pb.Command
	reply   []byte
	// receipt is nil without an ID, and lacks its reply.
	receipt *pb.Receipt
	// replayed is set if the reply is that of a receipt.
	replayed bool
}

func (p *plan) make(ctx context.Context, n *Node, e Evaluation, r *query.Reader) (err error) {
	*p = plan{}
	if err := n.Permit(ctx, e.Needs...); err != nil {
		return err
	}
	if e.ID != nil {
		if p.receipt = (&pb.Receipt{Id: e.ID}); r.Format() >= 2 {
			p.receipt.Slot, p.receipt.Sequence = e.Slot, e.Sequence
		}
		if p.reply, err = r.ReplyByReceipt(storedToken(ctx), p.receipt); p.reply != nil || err != nil {
			p.replayed = true
			return err
		}
	}
	p.command, p.reply, err = e.Plan(r)
	return err
}

// commit reports whether the command was refused for what it is, or for the state that it met.
func (n *Node) commit(ctx context.Context, p plan) (reply []byte, refused bool, err error) {
	command := p.command
	if command == nil {
		command = &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{}}}
	}
	if p.receipt != nil {
		command.Receipt, p.receipt.Reply = p.receipt, p.reply
	} else {
		// So that this member can follow the lead without applying it twice.
		command.RequestId = &pb.RequestId{Id: []byte(rand.Text()[:20]), IssuedAt: int64(n.Now()), ClockEpoch: new(n.ClockEpoch())}
	}
	result, err := n.Do(ctx, command)
	switch {
	case err == nil && result.EarlierReply != nil:
		return result.EarlierReply, false, nil
	case err == nil:
		return p.reply, false, nil
	}
	switch errcode.As(err).Code {
	case errcode.Conflict, errcode.NotFound, errcode.ConditionFailed, errcode.Invalid, errcode.Duplicate, errcode.NoSpace, errcode.CollectionFull:
		return nil, true, err
	}
	return nil, false, err
}
