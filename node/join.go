package node

import (
	"context"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const admissionPause = 100 * time.Millisecond

func (n *Node) errRemoved() error {
	return errcode.New(errcode.Unavailable,
		"%s has been removed from the cluster; stop it, or admit it again through another member with: lapse member add %[1]s", n.name)
}

// keepAdmitted asks the leader for this member's place: at every start, and
// whenever that is in doubt.
func (n *Node) keepAdmitted() {
	reported := time.Now()
	for r := n.regime.Load(); n.ctx.Err() == nil; r = n.regime.Load() {
		if !n.admitted.Load() || !n.inPlace(r) {
			waiting := n.heed(n.askAdmission(r))
			if waiting != nil && r.engine != nil && !n.admitted.Load() && time.Since(reported) > 10*time.Second {
				n.log.Warn("not serving", "reason", waiting)
				reported = time.Now()
			}
		}
		r.await(n.ctx, admissionPause)
	}
}

// inPlace reports whether this member knows itself for a voter or a replica.
// That its leader falls silent may be all that it notices of its removal.
func (n *Node) inPlace(r *regime) bool {
	self := withID(r.engine.members(), n.id)
	if r.leader.id == "" || self.id == "" {
		return false
	}
	if self.voter {
		return true
	}
	standings, err := n.standings()
	return err == nil && standings[n.name].GetReplica()
}

// heed acts on a leader's answer, and returns what the member is waiting for.
func (n *Node) heed(answer *pb.JoinResponse, err error) error {
	if errcode.Is(err, errcode.Invalid) {
		n.failure.Fail(err)
	}
	if err != nil {
		return err
	}
	removed := answer.Verdict == pb.JoinResponse_VERDICT_REMOVED
	n.admitted.Store(answer.Verdict == pb.JoinResponse_VERDICT_ADMITTED)
	switch was := n.removed.Swap(removed); {
	case removed && !was:
		n.current.Store(false)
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

func (n *Node) askAdmission(r *regime) (*pb.JoinResponse, error) {
	ctx, cancel := context.WithTimeout(n.ctx, 5*sightingTimeout)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	switch {
	case r.term != nil:
		return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_ADMITTED}, nil
	case r.leader.id != "":
		return n.askToJoin(ctx, r.leader.id)
	case r.engine == nil:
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
