package node

import (
	"github.com/lapse/lapse/model/pb"
)

// replyRoom returns how much more may be stored for retries. It is exact for the
// leader's next entry, because the leader has applied each entry before it builds another.
func (n *Node) replyRoom() *pb.ReplyRoom {
	usage, err := n.machine.ReplyUsage()
	if err != nil {
		return &pb.ReplyRoom{} // The state is closed or unreadable, so nothing is known to fit.
	}
	return usage.Room(n.config.ReplyBytes)
}

// checkReplyRoom bounds the large replies at format 1, where apply cannot. It runs on the
// member that receives the request, so it also holds under a leader of release 1.0.0.
func (n *Node) checkReplyRoom(command *pb.Command) error {
	if n.machine.Format() >= 2 {
		return nil
	}
	room := n.replyRoom()
	view, err := n.machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	return view.CheckReplyRoom(command, room)
}
