package node

import (
	"context"
	"sync"
	"time"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
)

// The Redis door's messages go straight from member to member, and not through the log. As in Redis, a message is stored
// nowhere, and reaches only those who are listening.

// publishTimeout is how long a publisher waits for another member. It matters only until gossip finds that member gone.
const publishTimeout = 500 * time.Millisecond

// ReceiveMessages passes messages to this member's subscribers, and returns how many subscriptions each has reached. It must
// not wait for them.
type ReceiveMessages func([]*pb.Message) []uint32

// OnMessages sets the function that gets what is published through any member.
func (n *Node) OnMessages(receive ReceiveMessages) { n.receiveMessages.Store(&receive) }

func (n *Node) deliverMessages(messages []*pb.Message) []uint32 {
	if receive := n.receiveMessages.Load(); receive != nil {
		return (*receive)(messages)
	}
	return nil
}

// Publish sends messages to every running member that has a Redis door, and returns how many subscriptions they have
// reached in all. It waits for the members' answers, so one caller's messages arrive in order. The caller must have
// checked its token.
func (n *Node) Publish(ctx context.Context, messages []*pb.Message) (reached int) {
	admission.From(ctx).Suspend()
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	members := n.leaderState.Load().Raft.Members()
	// The last element is this member's, which may not be among the members yet.
	receivers := make([][]uint32, len(members)+1)
	var sending sync.WaitGroup
	for i, m := range members {
		if m.ID == n.id || !n.cluster.Alive(m.ID) || n.cluster.Addresses(m.ID).Redis == "" {
			continue
		}
		sending.Go(func() {
			if peer, err := n.cluster.Peer(m.ID); err == nil {
				answer, _ := peer.Publish(ctx, &pb.PublishRequest{Messages: messages}) // The subscribers of a member that does not answer are not counted.
				receivers[i] = answer.GetReceivers()
			}
		})
	}
	receivers[len(members)] = n.deliverMessages(messages)
	sending.Wait()
	for _, counts := range receivers {
		for _, count := range counts {
			reached += int(count)
		}
	}
	return reached
}
