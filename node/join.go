package node

import (
	"context"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const joinPause = 100 * time.Millisecond

func (n *Node) errRemoved() error {
	return errcode.New(errcode.Unavailable,
		"%s has been removed from the cluster; stop it, or admit it again through another member with: lapse member add %[1]s", n.name)
}

// keepJoined asks the leader for this member's place: at every start, and
// whenever that is in doubt.
func (n *Node) keepJoined() {
	reported := time.Now()
	for r := n.leaderState.Load(); n.ctx.Err() == nil; r = n.leaderState.Load() {
		if !n.joined.Load() || !n.knowsOwnRole(r) {
			waiting := n.handleJoinResponse(n.requestJoin(r))
			if waiting != nil && r.Raft != nil && !n.joined.Load() && time.Since(reported) > 10*time.Second {
				n.log.Warn("not serving", "reason", waiting)
				reported = time.Now()
			}
		}
		r.Sleep(n.ctx, joinPause)
	}
}

// knowsOwnRole reports whether this member knows itself for a voter or a replica.
// That its leader falls silent may be all that it notices of its removal.
func (n *Node) knowsOwnRole(r *leaderState) bool {
	self := r.Raft.Members().WithID(n.id)
	if r.Leader.ID == "" || self.ID == "" {
		return false
	}
	if self.Voter {
		return true
	}
	standings, err := n.standings()
	return err == nil && standings[n.name].GetReplica()
}

// handleJoinResponse acts on a leader's answer, and returns what the member is waiting for.
func (n *Node) handleJoinResponse(answer *pb.JoinResponse, err error) error {
	if errcode.Is(err, errcode.Invalid) {
		n.failure.Fail(err)
	}
	if err != nil {
		return err
	}
	removed := answer.Verdict == pb.JoinResponse_VERDICT_REMOVED
	n.joined.Store(answer.Verdict == pb.JoinResponse_VERDICT_ADMITTED)
	switch was := n.removed.Swap(removed); {
	case removed && !was:
		n.replayed.Store(false)
		n.log.Warn("not serving", "reason", n.errRemoved())
	case was && !removed:
		n.log.Info("joining the cluster again")
	}
	switch {
	case removed:
		return n.errRemoved()
	case answer.Reason != "":
		return errcode.New(errcode.Unavailable, "%s", answer.Reason)
	}
	return nil
}

func (n *Node) requestJoin(r *leaderState) (*pb.JoinResponse, error) {
	ctx, cancel := context.WithTimeout(n.ctx, 5*probeTimeout)
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	switch {
	case r.term != nil:
		return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_ADMITTED}, nil
	case r.Leader.ID != "":
		return n.askToJoin(ctx, r.Leader.ID)
	case r.Raft == nil:
		return nil, errNoLeader
	}
	// One who is not a member hears from no leader, and has to ask around.
	type reply struct {
		answer *pb.JoinResponse
		err    error
	}
	ids := n.cluster.Known()
	replies := make(chan reply, len(ids))
	for _, id := range ids {
		go func() {
			answer, err := n.askToJoin(ctx, id)
			replies <- reply{answer, err}
		}()
	}
	best := reply{err: errNoLeader}
	for range ids {
		if next := <-replies; best.err != nil && !errcode.Is(next.err, errcode.Unavailable) {
			best = next
			cancel()
		}
	}
	return best.answer, best.err
}

func (n *Node) askToJoin(ctx context.Context, id string) (*pb.JoinResponse, error) {
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return nil, errStopping
	}
	last, _ := n.store.LastIndex()
	answer, err := peer.Join(ctx, &pb.JoinRequest{Id: n.id, Name: n.name, Replica: n.config.Replica, Returning: last > 0, Release: n.release()})
	return answer, fromPeer(err)
}
