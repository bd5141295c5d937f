package fsm

import (
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// CheckReplyRoom refuses a write whose reply would be large and would not fit, unless it repeats one that has been
// answered. It is for format 1, whose entries cannot carry the room, and it overlooks the commands in progress.
func (v *View) CheckReplyRoom(command *pb.Command, room *pb.ReplyRoom) error {
	// No reply is larger than limit.Reply, so most commands need no read.
	if command.RequestId == nil && command.Receipt == nil || room.Large >= limit.Reply {
		return nil
	}
	size, err := v.estimateReply(command)
	if err != nil || !isLargeAtFormat1(command, size) || uint64(size) <= room.Large {
		return err
	}
	if answered, err := v.At(v.Clock()).answeredBefore(command); answered || err != nil {
		return err
	}
	return errLargeRepliesFull
}

// isLargeAtFormat1 agrees with ReplyUsage.add, which cannot tell how many operations a door's reply was for.
func isLargeAtFormat1(command *pb.Command, estimate int) bool {
	if command.Receipt != nil {
		return estimate > mostSmall(1)
	}
	return isLarge(command, estimate)
}

// estimateReply returns the size of a door's reply, or of the bodies that a write would return.
func (v *View) estimateReply(command *pb.Command) (size int, _ error) {
	if command.Receipt != nil {
		return len(command.Receipt.Reply), nil
	}
	for _, op := range command.GetWrite().GetOperations() {
		if !op.ReturnBody {
			continue
		}
		stored, err := loadRecord(v.snapshot, v.Settings(op.Collection).GetId(), op.Key)
		if err != nil {
			return 0, err
		}
		size += len(stored.GetBody()) + len(op.GetPatch().GetMerge())
	}
	return size, nil
}

func (r *Reader) answeredBefore(command *pb.Command) (bool, error) {
	if command.Receipt != nil {
		reply, err := r.Receipt(command.Token, command.Receipt)
		return reply != nil, err
	}
	found, _, err := r.Answered(command)
	return found, err
}
