package fsm

import (
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Stored replies are bounded in bytes, and none may be evicted inside its window. So a
// command whose reply does not fit is refused, as overloaded. That refusal is not stored,
// and speaks only for its own attempt, as that of a full queue does. An outcome that could
// not be stored is never given, so a delayed attempt cannot contradict it.
//
// The bytes stored cannot be part of the replicated state, because answers hold the text of
// errors, which releases word differently. Each member counts its own (see replyUsage), and the
// leader writes into each entry how much more it may store. Within an entry, every replica
// charges each text at the most that it can take, and so refuses the same commands.

// replyClass says how much of the bound a reply may use.
type replyClass int

const (
	// An administrative reply is a small one of a command that needs the role admin. It may use all of the
	// bound, so that an operator can still stop whoever has filled the rest.
	administrativeReply replyClass = iota
	// A removal's reply is a small one of a command that has deleted a record. It may use all but a 64th.
	removalReply
	// Any other small reply may use all but a sixteenth.
	smallReply
	// Large replies together may use half.
	largeReply
)

// A reply is small if it takes no more than smallReplyBytes, and smallOperationBytes for each operation of its command.
// A session keeps only one reply, so that may take smallSessionBytes, which is enough for an error with its details.
const smallReplyBytes, smallSessionBytes, smallOperationBytes = 128, 512, 64

// largeMarkBytes is the size of the field that marks a stored reply as large.
const largeMarkBytes = 2

var (
	errRepliesFull = errcode.New(errcode.Overloaded,
		"the replies that are kept for retries have filled --reply-size, so this attempt was not applied; "+
			"room returns as they lapse, so slow down and try again, or raise --reply-size on every member")
	errLargeRepliesFull = errcode.New(errcode.Overloaded,
		"the large replies that are kept for retries have filled their half of --reply-size, so this attempt was not applied; "+
			"have the write return less, try again once they have lapsed, or raise --reply-size on every member")
)

// ReplyUsage is the bytes of the keys and values that are stored for retries.
type ReplyUsage struct {
	// Large is the part of Total that is in large replies and their bases.
	Total, Large uint64
	// Format1 is the part of Total that was stored at format 1.
	Format1 uint64
}

// Room returns how much more may be stored under a bound. What format 1 has stored holds back only large
// replies. Its small ones take several times the space, and a busy cluster would be refused writes by an upgrade.
func (u ReplyUsage) Room(bound uint64) *pb.ReplyRoom {
	left := func(most, used uint64) uint64 { return most - min(most, used) }
	used := u.Total - u.Format1
	return &pb.ReplyRoom{
		Administrative: left(bound, used), Removal: left(bound-bound/64, used), Small: left(bound-bound/16, used),
		Large: left(bound/2, u.Large), Copies: left(bound/8, u.Large),
	}
}

// replyRoom is what an entry has left.
type replyRoom struct {
	byClass [largeReply + 1]int64
	// copies is how much may go to bodies that are still in their records. See answer_reference.go.
	copies int64
}

// newReplyRoom has no bound for nil.
func newReplyRoom(room *pb.ReplyRoom) replyRoom {
	const unbounded = math.MaxInt64 / 2
	left := func(bytes uint64) int64 {
		if room == nil {
			return unbounded
		}
		return int64(min(bytes, unbounded))
	}
	return replyRoom{
		byClass: [...]int64{left(room.GetAdministrative()), left(room.GetRemoval()), left(room.GetSmall()), left(room.GetLarge())},
		copies:  left(room.GetCopies()),
	}
}

// check returns the refusal of a reply that adds so many bytes, if it does not fit.
func (r *replyRoom) check(class replyClass, bytes int) error {
	switch {
	case bytes <= 0:
		return nil
	case int64(bytes) > r.byClass[min(class, smallReply)]:
		return errRepliesFull
	case int64(bytes) > r.byClass[class]:
		return errLargeRepliesFull
	}
	return nil
}

func (r *replyRoom) take(class replyClass, bytes int) {
	for c := range max(class, smallReply) + 1 {
		r.byClass[c] -= int64(bytes)
	}
	if class == largeReply {
		r.copies -= int64(bytes)
	}
}

// mostSmall is the size up to which the reply to so many operations is small, outside a session.
func mostSmall(operations int) int { return smallReplyBytes + smallOperationBytes*operations }

// isLarge reports whether a command's reply of a given size is large.
func isLarge(command *pb.Command, size int) bool {
	if command.Receipt.GetSequence() != 0 {
		size -= smallSessionBytes - smallReplyBytes
	}
	return size > mostSmall(len(command.GetWrite().GetOperations()))
}

// hasStoredBase reports whether the changes from the first on include a base. The reply that stores one is large.
func (t *txn) hasStoredBase(first int) bool {
	return slices.ContainsFunc(t.replyChanges[first:], func(c replyChange) bool { return isBaseKey(c.key) })
}

// classIfSmall is given a nil result for a command that has yet to be executed.
func classIfSmall(command *pb.Command, result *pb.Result) replyClass {
	switch c := command.Kind.(type) {
	case *pb.Command_Write:
		// A delete that has found no record answers with no revision.
		if slices.ContainsFunc(result.GetRecords(), func(r *pb.Record) bool { return r.Revision != 0 }) &&
			!slices.ContainsFunc(c.Write.Operations, func(op *pb.Operation) bool { return op.GetDelete() == nil }) {
			return removalReply
		}
	case *pb.Command_DeleteMatching:
		if result.GetDeleted().GetDeleted() > 0 {
			return removalReply
		}
	case *pb.Command_ChangeConsumer:
		if c.ChangeConsumer.GetClaim() == nil {
			return administrativeReply
		}
	case *pb.Command_Import, *pb.Command_RenewChangeStream:
	default:
		return administrativeReply
	}
	return smallReply
}

// worstReply returns the most that the reply of a command other than a write or a delete by filter can take,
// without the problems of an import's rows. Those commands cannot be undone, so their room is checked first.
func (t *txn) worstReply(command *pb.Command) (replyClass, int) {
	const overhead = 256 // The key, and the numbers of a result.
	policy := 0
	if change := command.GetChangePolicy(); change != nil {
		policy = proto.Size(PolicyOf(t.catalog.byName[change.Collection])) + proto.Size(change)
	}
	size := overhead + textCharge + limit.Key + policy + len(command.GetImport().GetRows()) + len(command.Receipt.GetReply())
	if policy > limit.Key {
		return largeReply, size
	}
	return classIfSmall(command, nil), size
}

// replyChange is one change to the key spaces of replies.
type replyChange struct {
	key []byte
	// Either is nil if there is no value.
	old, value []byte
}

func pairSize(key, value []byte) int {
	if value == nil {
		return 0
	}
	return len(key) + len(value)
}

// setReply replaces a value that the caller has read. It is undone with its command.
func (t *txn) setReply(key, old, value []byte) {
	earlier, changed := t.answers[string(key)]
	t.answers[string(key)], t.replyChanges = value, append(t.replyChanges, replyChange{key, old, value})
	t.undo = append(t.undo, func() {
		t.replyChanges = t.replyChanges[:len(t.replyChanges)-1]
		if t.answers[string(key)] = earlier; !changed {
			delete(t.answers, string(key))
		}
	})
}

// replyGrowth returns by how much the changes from the first on have grown the stored replies.
func (t *txn) replyGrowth(first int) (bytes int) {
	for _, change := range t.replyChanges[first:] {
		bytes += pairSize(change.key, change.value) - pairSize(change.key, change.old)
	}
	return bytes
}

// replyCost is what storing a reply takes of an entry's room.
type replyCost struct {
	class replyClass
	bytes int
}

// executeAndStore executes a command and has store keep its reply, or does neither if there is no room for that.
func (t *txn) executeAndStore(command *pb.Command, store func(*pb.Result) (replyCost, error)) (*pb.Result, error) {
	undoable := command.GetWrite() != nil || command.GetDeleteMatching() != nil
	if !undoable {
		class, size := t.worstReply(command)
		if err := t.room.check(class, size); err != nil {
			return &pb.Result{Failure: errcode.Encode(err)}, nil
		}
		t.problemRoom = min(t.room.byClass[smallReply], t.room.byClass[largeReply]) - int64(size)
		defer func() { t.problemRoom = math.MaxInt64 }()
	}
	before := t.savepoint()
	result, err := t.execute(command)
	if err != nil {
		return nil, err
	}
	// A full collection's refusals are not stored either, or its writers would use up the room of all the others.
	if code := errcode.Code(result.Failure.GetCode()); code == errcode.Overloaded || code == errcode.CollectionFull {
		return result, nil
	}
	if result.Failure != nil {
		before = t.savepoint() // The command has been undone already.
	}
	cost, err := store(result)
	if err != nil {
		return nil, err
	}
	if err := t.room.check(cost.class, cost.bytes); err != nil && undoable {
		t.rollback(before)
		return &pb.Result{Failure: errcode.Encode(err)}, nil
	}
	// What a replaced receipt frees is not counted, since it may have been of another class.
	t.room.take(cost.class, max(cost.bytes, 0))
	return result, nil
}
