package reply

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// The request ids of the MongoDB and DynamoDB protocols carry no time. So the reply to a receipt is stored under
// the period in which its command was applied, and is looked for in each period that is still kept. A whole period
// is evicted in one range deletion.
//
// From format 2 the reply is stored in the slot that the receipt names, where it replaces a reply with a lower
// sequence number. So for a protocol that numbers the requests of a session, only the latest reply of each session
// is kept. A slot's sequence never falls while the slot is kept, so no request is applied twice.
const (
	earlierPeriods = 2
	receiptPeriod  = int64(limit.ReceiptWindow/1e6) / earlierPeriods
)

// SlotBytes is how many bytes of a hash a door should use to name a slot. It is most of the size of a small stored
// reply. Among ten million slots of one token, the odds of a collision are 1 in 10^15.
const SlotBytes = 12

// receiptPeriodOf returns the period that a time is in, which is never 0. Periods go on rising when the clock is
// lowered.
func receiptPeriodOf(meta *pb.Meta, clock int64) int64 {
	return max(clock+meta.LoweredTotal, 0)/receiptPeriod + 1
}

var (
	// ErrSuperseded refuses a request whose slot holds the reply to a later request.
	ErrSuperseded = errcode.New(errcode.RequestIDExpired, "a later request of the same session has been applied, so the outcome of this one is forgotten")
	// errNoSlot refuses a receipt without a slot in format 2. It could not be matched with another attempt that
	// has a slot, and both would be applied.
	errNoSlot = errcode.New(errcode.Conflict, "the cluster's format has been raised since the request was evaluated")
)

func receiptBases(period int64) basePeriod { return basePeriod{keys.ReceiptBaseSpace, period} }

// findByReceipt looks for the stored reply to a command that has a receipt. It returns the result that the command
// gets without being executed, or nil if this is a first attempt and may be executed.
func (a *Attempt) findByReceipt() (_ *pb.Result, err error) {
	t := a.txn
	a.earlier, err = t.findReceipt(t.meta, a.command.Token, a.command.Receipt)
	switch *t.work += len(a.earlier.reply); {
	case errors.Is(err, ErrErased):
		return Refused(err), nil
	case a.earlier.reply != nil || err != nil:
		return &pb.Result{EarlierReply: a.earlier.reply}, err
	case a.earlier.superseded:
		return Refused(ErrSuperseded), nil
	case t.hasFormat(2) && len(a.command.Receipt.Slot) == 0:
		return Refused(errNoSlot), nil
	}
	a.period = t.currentPeriod()
	return nil, nil
}

// currentPeriod returns the period in which a new reply is stored. After the clock is lowered in format 1, new replies
// join the latest period, and so are kept longer.
func (t *Txn) currentPeriod() int64 {
	return max(t.meta.ReceiptsUntil, receiptPeriodOf(t.meta, t.meta.Clock))
}

// storeByReceipt stores the reply that the command's receipt carries, in place of an earlier one in the same slot.
func (a *Attempt) storeByReceipt(result *pb.Result) (_ replyCost, err error) {
	t, command, period, earlier := a.txn, a.command, a.period, a.earlier
	receipt, first := command.Receipt, len(t.changes)
	if !t.hasFormat(2) {
		t.setReply(keys.ReceiptReply(keys.Format1ReceiptSpace, period, command.Token, receipt.Id), nil, append([]byte{}, receipt.Reply...))
		return replyCost{}, nil
	}
	key, stored := keys.ReceiptReply(keys.ReceiptReplySpace, period, command.Token, receipt.Slot), &pb.StoredReceipt{Sequence: receipt.Sequence, Reply: receipt.Reply, Subjects: receipt.Subjects}
	// An erase finds a base by its one subject, so a reply about several records is stored whole.
	if len(receipt.Reply) >= MinDeltaBytes && len(receipt.Subjects) <= recordHashBytes && isLarge(command, proto.Size(stored)) {
		// A base stays when the reply that made it is replaced, so a slot makes at most one base in a period. A
		// session that goes through many large records then takes the room of only one or two.
		encode := t.encodeAsDelta
		if bytes.Equal(key, earlier.key) {
			encode = t.encodeAgainstExistingBase
		}
		subject := receipt.Subjects
		if operations := command.GetWrite().GetOperations(); len(subject) == 0 && len(operations) > 0 {
			subject = recordHash(operations[0].Collection, operations[0].Key)
		} else if len(subject) == 0 {
			subject = recordHash("", nil)
		}
		if stored.Delta, err = encode(receiptBases(period), subject, receipt.Reply); err != nil {
			return replyCost{}, err
		}
	}
	if stored.Delta != nil {
		stored.Reply = nil
	}
	class := kinds.OfCommand(command).ReplyClass(command, result)
	if isLarge(command, t.replyGrowth(first)+proto.Size(stored)) || t.hasStoredBase(first) {
		class, stored.Large = kinds.LargeReply, true
	}
	if earlier.key != nil {
		t.setReply(earlier.key, earlier.value, nil)
	}
	err = t.setMessage(key, nil, stored)
	return replyCost{class, t.replyGrowth(first)}, err
}

// foundReceipt is what is stored for a receipt.
type foundReceipt struct {
	// reply is the stored reply to this same request, or nil.
	reply []byte
	// superseded is set if the receipt's slot has a higher sequence.
	superseded bool
	// key and value are the stored pair, if the receipt's slot has a lower sequence, and otherwise nil.
	key, value []byte
}

func (r replyReader) findReceipt(meta *pb.Meta, token string, receipt *pb.Receipt) (found foundReceipt, err error) {
	oldest, lastPlain := max(meta.ReceiptsFrom, 1), meta.ReceiptsUntil
	if meta.Format >= 2 {
		lastPlain = min(lastPlain, meta.PlainReceiptsUntil)
	}
	for period := lastPlain; period >= oldest; period-- {
		if found.reply, err = r.get(keys.ReceiptReply(keys.Format1ReceiptSpace, period, token, receipt.Id)); string(found.reply) == erasedFormat1Reply {
			return foundReceipt{}, ErrErased
		} else if found.reply != nil || err != nil {
			return found, err
		}
	}
	for period := meta.ReceiptsUntil; period >= oldest && len(receipt.Slot) > 0; period-- {
		key, stored := keys.ReceiptReply(keys.ReceiptReplySpace, period, token, receipt.Slot), &pb.StoredReceipt{}
		value, err := r.getMessage(key, stored)
		if err != nil {
			return found, err
		}
		switch {
		case value == nil:
			continue
		case stored.Sequence < receipt.Sequence:
			found.key, found.value = key, value
		case stored.Sequence > receipt.Sequence:
			found.superseded = true
		case stored.Erased:
			err = ErrErased
		case stored.Delta != nil:
			found.reply, err = r.expand(receiptBases(period), stored.Delta)
		default:
			found.reply = append([]byte{}, stored.Reply...)
		}
		return found, err
	}
	return found, nil
}

// FindByReceipt returns the reply that is stored for a token's request, or nil. It fails if the reply to a later
// request of the same session has replaced it, or if it has been erased.
func FindByReceipt(v *state.View, token string, request *pb.Receipt) ([]byte, error) {
	found, err := replyReader{db: v.Snapshot}.findReceipt(v.Meta, token, request)
	if found.superseded {
		return nil, ErrSuperseded
	}
	return found.reply, err
}
