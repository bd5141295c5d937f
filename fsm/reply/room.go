package reply

import (
	"math"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// Stored replies are bounded in bytes, and none may be evicted inside its retry window. So a command whose reply
// does not fit is refused, as overloaded. That refusal is not stored, and applies only to the attempt that gets
// it, as when a full queue refuses a request. A client is never given an outcome that could not be stored, so a
// delayed attempt cannot contradict it.
//
// The number of bytes stored cannot be part of the replicated state, because replies hold the text of errors,
// which releases word differently. Each member counts its own (see UsageCounter), and the leader writes into each
// entry how much more that entry may store: its room. Within an entry, every member charges each text at its
// greatest possible length, so all members refuse the same commands.

// A reply is small if it takes no more than smallReplyBytes, plus smallOperationBytes for each operation of its
// command. A MongoDB session, whose replies have a Sequence, replaces its stored reply with each new write. So its
// allowance is smallSessionBytes in place of smallReplyBytes, which is enough for an error with its details.
const smallReplyBytes, smallSessionBytes, smallOperationBytes = 128, 512, 64

// largeMarkBytes is the size of the field that marks a stored reply as large.
const largeMarkBytes = 2

var (
	errRepliesFull = errcode.New(errcode.Overloaded,
		"the replies that are kept for retries have filled --reply-size, so this attempt was not applied; "+
			"room returns as they lapse, so slow down and try again, or raise --reply-size on every member")
	// ErrLargeRepliesFull refuses a command whose reply is large, when large replies have used up their share.
	ErrLargeRepliesFull = errcode.New(errcode.Overloaded,
		"the large replies that are kept for retries have filled their half of --reply-size, so this attempt was not applied; "+
			"have the write return less, try again once they have lapsed, or raise --reply-size on every member")
)

// Usage is the bytes of the keys and values that are stored for retries.
type Usage struct {
	// Large is the part of Total that is in large replies, and in the bases of their deltas (see base.go).
	Total, Large uint64
	// Format1 is the part of Total that was stored at format 1.
	Format1 uint64
}

// Room returns how much more may be stored under a bound, for each class of reply; kinds.ReplyClass explains their
// shares. Bodies that are still in their records are copied into replies only while large replies take less than an
// eighth of the bound (see reference.go). What format 1 has stored counts only against large replies. Format 1's small
// replies take several times the space of packed ones, so counting them would make a busy cluster refuse writes after
// an upgrade.
func (u Usage) Room(bound uint64) *pb.ReplyRoom {
	left := func(atMost, used uint64) uint64 { return atMost - min(atMost, used) }
	used := u.Total - u.Format1
	return &pb.ReplyRoom{
		Administrative: left(bound, used), Removal: left(bound-bound/64, used), Small: left(bound-bound/16, used),
		Large: left(bound/2, u.Large), Copies: left(bound/8, u.Large),
	}
}

// replyRoom is how many more bytes an entry may store, for each class of reply.
type replyRoom struct {
	byClass [kinds.LargeReply + 1]int64
	// copies is how many of those bytes may go to bodies that are still in their records. See reference.go.
	copies int64
}

// newReplyRoom returns the room that an entry starts with. If room is nil, there is no bound.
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

// check returns a refusal if a reply of a class does not fit. bytes is how much it adds to what is stored.
func (r *replyRoom) check(class kinds.ReplyClass, bytes int) error {
	switch {
	case bytes <= 0:
		return nil
	case int64(bytes) > r.byClass[min(class, kinds.SmallReply)]:
		return errRepliesFull
	case int64(bytes) > r.byClass[class]:
		return ErrLargeRepliesFull
	}
	return nil
}

// take subtracts a reply from the room of the three small classes, which share one bound. A large reply is also
// subtracted from the room for large replies and for copies.
func (r *replyRoom) take(class kinds.ReplyClass, bytes int) {
	for c := range max(class, kinds.SmallReply) + 1 {
		r.byClass[c] -= int64(bytes)
	}
	if class == kinds.LargeReply {
		r.copies -= int64(bytes)
	}
}

// maxSmallBytes returns the size up to which the reply to a number of operations is small, outside a session.
func maxSmallBytes(operations int) int { return smallReplyBytes + smallOperationBytes*operations }

// isLarge reports whether a command's reply of a given size is large.
func isLarge(command *pb.Command, size int) bool {
	if command.DoorReply.GetSequence() != 0 {
		size -= smallSessionBytes - smallReplyBytes
	}
	return size > maxSmallBytes(len(command.GetWrite().GetOperations()))
}

// replyCost is what storing a reply takes of an entry's room.
type replyCost struct {
	class kinds.ReplyClass
	bytes int
}
