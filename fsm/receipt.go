package fsm

import (
	"bytes"
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// The ids of other protocols carry no time, so a receipt is stored under the
// period in which it applied, and looked for in each that is still kept. A whole
// period then goes in one range deletion.
//
// From format 2 a receipt is stored in a slot, where it replaces one with a lower sequence.
// A protocol that numbers the requests of a session thus keeps only the latest of each.
// A slot's sequence never falls while it is kept, so no request applies twice.
const (
	earlierPeriods = 2
	receiptPeriod  = int64(limit.ReceiptWindow/1e6) / earlierPeriods
)

// SlotBytes is how much of a hash should name a slot. It is most of a small receipt's
// size, and among ten million receipts of one token the odds of a collision are 1 in 10^15.
const SlotBytes = 12

// periodOf is never 0. Periods go on counting when the clock is lowered.
func periodOf(meta *pb.Meta, clock int64) int64 {
	return max(clock+meta.LoweredTotal, 0)/receiptPeriod + 1
}

var (
	errSuperseded = errcode.New(errcode.RequestIDExpired, "a later request of the same session has been applied, so the outcome of this one is forgotten")
	// A command without a slot could not be matched with an attempt that has one, and both would apply.
	errNoSlot = errcode.New(errcode.Conflict, "the cluster's format has been raised since the request was evaluated")
)

func receiptBases(period int64) basePeriod { return basePeriod{receiptBaseSpace, period} }

// withReceipt executes a command unless its receipt's id has been answered. A
// refusal leaves no receipt: the door evaluates the request again, under the same id.
func (t *txn) withReceipt(command *pb.Command) (*pb.Result, error) {
	found, err := t.replies().findReceipt(t.meta, command.Token, command.Receipt)
	switch t.work += len(found.reply); {
	case found.reply != nil || err != nil:
		return &pb.Result{EarlierReply: found.reply}, err
	case found.superseded:
		return &pb.Result{Failure: errcode.Encode(errSuperseded)}, nil
	case t.hasFormat(2) && len(command.Receipt.Slot) == 0:
		return &pb.Result{Failure: errcode.Encode(errNoSlot)}, nil
	}
	// After the clock is lowered in format 1, receipts join the latest, and so stay longer.
	period := max(t.meta.ReceiptsUntil, periodOf(t.meta, t.meta.Clock))
	result, err := t.executeAndStore(command, func(result *pb.Result) (replyCost, error) {
		if result.Failure != nil {
			return replyCost{}, nil
		}
		return t.storeReceipt(command, result, period, found)
	})
	if err == nil && result.Failure == nil {
		t.meta.ReceiptsFrom, t.meta.ReceiptsUntil = cmp.Or(t.meta.ReceiptsFrom, period), period
	}
	return result, err
}

// storeReceipt replaces what findReceipt has found in the slot, if anything.
func (t *txn) storeReceipt(command *pb.Command, result *pb.Result, period int64, earlier foundReceipt) (_ replyCost, err error) {
	receipt, first := command.Receipt, len(t.replyChanges)
	if !t.hasFormat(2) {
		t.setReply(receiptKey(plainReceiptSpace, period, command.Token, receipt.Id), nil, append([]byte{}, receipt.Reply...))
		return replyCost{}, nil
	}
	key, stored := receiptKey(receiptSpace, period, command.Token, receipt.Slot), &pb.StoredReceipt{Sequence: receipt.Sequence, Reply: receipt.Reply}
	if len(receipt.Reply) >= leastShared && isLarge(command, proto.Size(stored)) {
		// A base outlives the receipt that made it, so a slot makes at most one in a period. A session
		// that goes through many large records then takes the room of one or two.
		share := t.share
		if bytes.Equal(key, earlier.key) {
			share = t.shareExisting
		}
		var op *pb.Operation
		if operations := command.GetWrite().GetOperations(); len(operations) > 0 {
			op = operations[0]
		}
		if stored.Delta, err = share(receiptBases(period), subjectOf(op.GetCollection(), op.GetKey()), receipt.Reply); err != nil {
			return replyCost{}, err
		}
	}
	if stored.Delta != nil {
		stored.Reply = nil
	}
	class := classIfSmall(command, result)
	if isLarge(command, t.replyGrowth(first)+proto.Size(stored)) || t.hasStoredBase(first) {
		class, stored.Large = largeReply, true
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, stored)
	if earlier.key != nil {
		t.setReply(earlier.key, earlier.value, nil)
	}
	t.setReply(key, nil, encoded)
	return replyCost{class, t.replyGrowth(first)}, err
}

// foundReceipt is what is kept for a request.
type foundReceipt struct {
	// reply is nil unless the request has been answered.
	reply []byte
	// superseded is set if its slot has a higher sequence.
	superseded bool
	// key and value are those of a receipt in its slot with a lower sequence, or nil.
	key, value []byte
}

func (r replyReader) findReceipt(meta *pb.Meta, token string, receipt *pb.Receipt) (found foundReceipt, err error) {
	oldest, lastPlain := max(meta.ReceiptsFrom, 1), meta.ReceiptsUntil
	if meta.Format >= 2 {
		lastPlain = min(lastPlain, meta.PlainReceiptsUntil)
	}
	for period := lastPlain; period >= oldest; period-- {
		if found.reply, err = r.get(receiptKey(plainReceiptSpace, period, token, receipt.Id)); found.reply != nil || err != nil {
			return found, err
		}
	}
	for period := meta.ReceiptsUntil; period >= oldest && len(receipt.Slot) > 0; period-- {
		key, stored := receiptKey(receiptSpace, period, token, receipt.Slot), &pb.StoredReceipt{}
		value, err := r.get(key)
		if err = cmp.Or(err, proto.Unmarshal(value, stored)); err != nil {
			return found, err
		}
		switch {
		case value == nil:
			continue
		case stored.Sequence < receipt.Sequence:
			found.key, found.value = key, value
		case stored.Sequence > receipt.Sequence:
			found.superseded = true
		case stored.Delta != nil:
			found.reply, err = r.expand(receiptBases(period), stored.Delta)
		default:
			found.reply = append([]byte{}, stored.Reply...)
		}
		return found, err
	}
	return found, nil
}

// evictReceipts runs before an entry's commands, so that none of them looks through more periods than are kept.
func (t *txn) evictReceipts() {
	oldest := periodOf(t.meta, t.meta.Clock) - earlierPeriods
	if t.meta.ReceiptsFrom == 0 || t.meta.ReceiptsFrom >= oldest {
		return
	}
	t.cleared, t.garbage.receipts = append(t.cleared, receiptSpan(oldest)), true
	if t.hasFormat(2) {
		t.cleared = append(t.cleared, periodsBefore(receiptSpace, oldest), periodsBefore(receiptBaseSpace, oldest))
	}
	if t.meta.ReceiptsFrom = oldest; oldest > t.meta.ReceiptsUntil {
		t.meta.ReceiptsFrom, t.meta.ReceiptsUntil = 0, 0
	}
}

// Receipt returns the reply that is kept for a token's request, or nil. It fails if a later request has replaced that.
func (r *Reader) Receipt(token string, request *pb.Receipt) ([]byte, error) {
	found, err := replyReader{db: r.view.snapshot}.findReceipt(r.view.meta, token, request)
	if found.superseded {
		return nil, errSuperseded
	}
	return found.reply, err
}

func validateReceipt(command *pb.Command) error {
	switch r := command.Receipt; {
	case r == nil:
		return nil
	case command.RequestId != nil:
		return invalid("a command has a request id or a receipt, not both")
	case len(r.Reply) > limit.Reply:
		return overLimit("the reply to this request comes to", limit.Reply)
	case len(r.Slot) > 0:
		return cmp.Or(validateID(r.Id), validateID(r.Slot))
	default:
		return validateID(r.Id)
	}
}
