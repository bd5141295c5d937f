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

// The request ids of the MongoDB and DynamoDB protocols carry no time. So a door's reply is stored under the period, of
// five minutes, in which its command was applied, and is looked for in each period that is still kept. A whole period
// is evicted in one range deletion.
//
// From format 2 the reply is stored under the session that the door names, where it replaces a reply with a lower
// sequence number. For a request that belongs to no session, the door names a session that only this request uses. So
// for a protocol that numbers the requests of a session, only the latest reply of each session is kept. A session's
// sequence never falls while its reply is kept, so no request is applied twice.
const (
	// earlierPeriods is how many periods are kept before the current one.
	earlierPeriods = 2
	doorPeriod     = int64(limit.DoorReplyWindow/1e6) / earlierPeriods
)

// SessionBytes is how many bytes of a hash a door should use to name a session. That name is most of the size of a
// small stored reply. Among ten million sessions of one token, the odds of a collision are 1 in 10^15.
const SessionBytes = 12

// doorPeriodOf returns the period that a time is in, which is never 0. Periods go on rising when the clock is
// lowered.
func doorPeriodOf(meta *pb.Meta, clock int64) int64 {
	return max(clock+meta.LoweredTotal, 0)/doorPeriod + 1
}

var (
	// ErrSuperseded refuses a request whose session holds the reply to a later request.
	ErrSuperseded = errcode.New(errcode.RequestIDExpired, "a later request of the same session has been applied, so the outcome of this one is forgotten")
	// errNoSession refuses a door's command without a session in format 2. It could not be matched with another attempt
	// that has a session, and both would be applied.
	errNoSession = errcode.New(errcode.Conflict, "the cluster's format has been raised since the request was evaluated")
)

func doorBases(period int64) basePeriod { return basePeriod{keys.DoorBaseSpace, period} }

// findDoorReply looks for the stored reply to a command that has a pb.DoorReply. It returns the result that the command
// gets without being executed, or nil if this is a first attempt and may be executed.
func (a *Attempt) findDoorReply() (_ *pb.Result, err error) {
	t := a.txn
	a.earlier, err = t.lookUpDoorReply(t.meta, a.command.Token, a.command.DoorReply)
	switch *t.work += len(a.earlier.reply); {
	case errors.Is(err, ErrErased):
		return Refused(err), nil
	case a.earlier.reply != nil || err != nil:
		return &pb.Result{EarlierReply: a.earlier.reply}, err
	case a.earlier.superseded:
		return Refused(ErrSuperseded), nil
	case t.hasFormat(2) && len(a.command.DoorReply.Session) == 0:
		return Refused(errNoSession), nil
	}
	a.period = t.currentPeriod()
	return nil, nil
}

// currentPeriod returns the period in which a new reply is stored. After the clock is lowered in format 1, new replies
// join the latest period, and so are kept longer.
func (t *Txn) currentPeriod() int64 {
	return max(t.meta.DoorRepliesUntil, doorPeriodOf(t.meta, t.meta.Clock))
}

// storeDoorReply stores the command's pb.DoorReply, in place of an earlier reply of the same session.
func (a *Attempt) storeDoorReply(result *pb.Result) (_ replyCost, err error) {
	t, command, period, earlier := a.txn, a.command, a.period, a.earlier
	doorReply, first := command.DoorReply, len(t.changes)
	if !t.hasFormat(2) {
		t.setReply(keys.DoorReply(keys.Format1DoorReplySpace, period, command.Token, doorReply.Id), nil, append([]byte{}, doorReply.Reply...))
		return replyCost{}, nil
	}
	key, stored := keys.DoorReply(keys.DoorReplySpace, period, command.Token, doorReply.Session), &pb.StoredDoorReply{Sequence: doorReply.Sequence, Reply: doorReply.Reply, Subjects: doorReply.Subjects}
	// An erase finds a base by its one subject, so a reply about several records is stored whole.
	if len(doorReply.Reply) >= MinDeltaBytes && len(doorReply.Subjects) <= recordHashBytes && isLarge(command, proto.Size(stored)) {
		// A base stays when the reply that made it is replaced, so a session makes at most one base in a period. A
		// session whose replies return many different large records then takes only as much room as one or two of
		// those records.
		encode := t.encodeAsDelta
		if bytes.Equal(key, earlier.key) {
			encode = t.encodeAgainstExistingBase
		}
		subject := doorReply.Subjects
		if operations := command.GetWrite().GetOperations(); len(subject) == 0 && len(operations) > 0 {
			subject = recordHash(operations[0].Collection, operations[0].Key)
		} else if len(subject) == 0 {
			subject = recordHash("", nil)
		}
		if stored.Delta, err = encode(doorBases(period), subject, doorReply.Reply); err != nil {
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

// foundDoorReply is the result of looking for a door's stored reply.
type foundDoorReply struct {
	// reply is the stored reply to this same request, or nil.
	reply []byte
	// superseded is set if the session's stored reply has a higher sequence.
	superseded bool
	// key and value are the session's stored reply, if that has a lower sequence, and otherwise nil.
	key, value []byte
}

func (r replyReader) lookUpDoorReply(meta *pb.Meta, token string, doorReply *pb.DoorReply) (found foundDoorReply, err error) {
	oldest, lastFormat1 := max(meta.DoorRepliesFrom, 1), meta.DoorRepliesUntil
	if meta.Format >= 2 {
		lastFormat1 = min(lastFormat1, meta.Format1DoorRepliesUntil)
	}
	for period := lastFormat1; period >= oldest; period-- {
		if found.reply, err = r.get(keys.DoorReply(keys.Format1DoorReplySpace, period, token, doorReply.Id)); string(found.reply) == erasedFormat1Reply {
			return foundDoorReply{}, ErrErased
		} else if found.reply != nil || err != nil {
			return found, err
		}
	}
	for period := meta.DoorRepliesUntil; period >= oldest && len(doorReply.Session) > 0; period-- {
		key, stored := keys.DoorReply(keys.DoorReplySpace, period, token, doorReply.Session), &pb.StoredDoorReply{}
		value, err := r.getMessage(key, stored)
		if err != nil {
			return found, err
		}
		switch {
		case value == nil:
			continue
		case stored.Sequence < doorReply.Sequence:
			found.key, found.value = key, value
		case stored.Sequence > doorReply.Sequence:
			found.superseded = true
		case stored.Erased:
			err = ErrErased
		case stored.Delta != nil:
			found.reply, err = r.expand(doorBases(period), stored.Delta)
		default:
			found.reply = append([]byte{}, stored.Reply...)
		}
		return found, err
	}
	return found, nil
}

// FindDoorReply returns the reply that is stored for a token's request, or nil. It fails if the reply to a later
// request of the same session has replaced it, or if it has been erased.
func FindDoorReply(v *state.View, token string, request *pb.DoorReply) ([]byte, error) {
	found, err := replyReader{db: v.Snapshot}.lookUpDoorReply(v.Meta, token, request)
	if found.superseded {
		return nil, ErrSuperseded
	}
	return found.reply, err
}
