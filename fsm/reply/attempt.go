package reply

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Attempt is a command that has no stored reply, and so is to be executed. The caller need not know whether the
// reply will be stored by request id or as a door reply.
type Attempt struct {
	txn     *Txn
	command *pb.Command

	// key, bases and fingerprint are set for a command with a request id. key is where its reply is stored, and bases
	// is where the base of that reply's delta is. fingerprint is a checksum of the command, which tells a retry from a
	// reused id.
	key         []byte
	bases       basePeriod
	fingerprint uint32

	// period is the period to store the reply in, for a command from a door or with an undated id. earlier is what was
	// found under a door's session.
	period  int64
	earlier foundDoorReply
}

// Refused returns the result of a command that has been refused with an error.
func Refused(err error) *pb.Result { return &pb.Result{Failure: errcode.Encode(err)} }

// Begin looks for the stored reply to a command, which has a request id or a pb.DoorReply. If it returns a result,
// that is the command's result, and the command must not be executed: it is a retry, or cannot be distinguished from a
// retry. Otherwise the caller executes the command, and passes the result to Attempt.Store.
func (t *Txn) Begin(command *pb.Command) (a Attempt, result *pb.Result, err error) {
	a = Attempt{txn: t, command: command}
	if command.DoorReply != nil {
		result, err = a.findDoorReply()
	} else {
		result, err = a.findByID()
	}
	return a, result, err
}

// CheckRoom returns a refusal unless there is room for the largest reply that the command could have. It is called
// before a command that cannot be undone. The reply to an import also has a message for each row with a problem, so
// CheckRoom returns how many of those there is room for.
func (a *Attempt) CheckRoom(catalog *state.Catalog) (maxProblems int64, refusal error) {
	const overhead = 256 // The key, and the numbers of a result.
	command, room, policyBytes := a.command, &a.txn.room, 0
	if change := command.GetChangePolicy(); change != nil {
		policyBytes = proto.Size(state.PolicyOf(catalog.ByName[change.Collection])) + proto.Size(change)
	}
	size := overhead + textCharge + limit.Key + policyBytes + len(command.GetImport().GetRows()) + len(command.DoorReply.GetReply())
	class := kinds.OfCommand(command).ReplyClass(command, nil)
	if policyBytes > limit.Key {
		class = kinds.LargeReply
	}
	left := min(room.byClass[kinds.SmallReply], room.byClass[kinds.LargeReply]) - int64(size)
	return left / textCharge, room.check(class, size)
}

// Store stores the reply of a command that has been executed. If the command can be undone and there is no room for
// its reply, Store stores nothing and returns a refusal. The caller must then undo the command.
//
// Some refusals of the command itself are not stored:
//
//   - A refusal for lack of room, among the replies or in a collection, applies only to the attempt that gets it.
//     If it were stored, the writers of a full collection would use up the room that all other writers need for
//     their replies.
//   - No refusal of a door's command is stored. The door evaluates the request again, under the same id.
func (a *Attempt) Store(result *pb.Result) (refusal, err error) {
	t, fromDoor, first := a.txn, a.command.DoorReply != nil, len(a.txn.changes)
	var cost replyCost
	switch code := errcode.Code(result.Failure.GetCode()); {
	case code == errcode.Overloaded || code == errcode.CollectionFull || fromDoor && result.Failure != nil:
		return nil, nil
	case fromDoor:
		cost, err = a.storeDoorReply(result)
	default:
		cost, err = a.storeByID(result)
	}
	if err != nil {
		return nil, err
	}
	if refusal := t.room.check(cost.class, cost.bytes); refusal != nil && kinds.OfCommand(a.command).Undoable {
		t.undo(first)
		return refusal, nil
	}
	// The bytes that a replaced reply frees are not added back to the room, since that reply may have been of
	// another class.
	t.room.take(cost.class, max(cost.bytes, 0))
	hasBodies := slices.ContainsFunc(result.Records, func(r *pb.Record) bool { return len(r.Body) > 0 })
	if a.period != 0 {
		t.meta.DoorRepliesFrom, t.meta.DoorRepliesUntil = cmp.Or(t.meta.DoorRepliesFrom, a.period), a.period
		if len(a.command.DoorReply.GetSubjects()) > 0 || !fromDoor && hasBodies {
			t.noteBodiesKeptUntil(t.meta.Clock + maxDoorReplyAge)
		}
	} else {
		t.Recent.add(a.key, a.command.RequestId.IssuedAt)
		t.meta.IdRepliesUntil = max(t.meta.IdRepliesUntil, a.command.RequestId.IssuedAt)
		if t.hasFormat(2) && hasBodies {
			t.noteBodiesKeptUntil(t.meta.Clock + maxIDReplyAge)
		}
	}
	return nil, nil
}
