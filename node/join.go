package node

import (
	"context"
	"fmt"
	"time"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const joinPause = 100 * time.Millisecond

func (n *Node) errRemoved() error {
	return errcode.New(errcode.Unavailable,
		"%s has been removed from the cluster; stop it, or admit it again through another member with: lapse member add %[1]s", n.name)
}

// keepJoined asks the leader to make this member a voter or a replica. It asks at every start, and again whenever
// the member knows no leader or does not find its role in the configuration.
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

// knowsOwnRole reports whether this member has a leader, and knows that it is a voter or a replica. The leader is
// required because a removed member may notice nothing of its removal except that the leader falls silent.
func (n *Node) knowsOwnRole(r *leaderState) bool {
	self := r.Raft.Members().WithID(n.id)
	if r.Leader.ID == "" || self.ID == "" {
		return false
	}
	if self.Voter {
		return true
	}
	memberRecords, err := n.memberRecords()
	return err == nil && memberRecords[n.name].GetReplica()
}

// handleJoinResponse records the leader's answer to a request to join. It returns the reason why this member cannot
// serve yet, or nil. A refusal as Invalid is final, and stops the node.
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

// requestJoin asks the leader once to admit this member.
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
	// A node that is not in the configuration hears from no leader, so it asks every member that it knows.
	type result struct {
		answer *pb.JoinResponse
		err    error
	}
	ids := n.cluster.Known()
	results := make(chan result, len(ids))
	for _, id := range ids {
		go func() {
			answer, err := n.askToJoin(ctx, id)
			results <- result{answer, err}
		}()
	}
	// Take the first answer, or else the last refusal. An Unavailable error, such as a follower gives, is ignored.
	best := result{err: errNoLeader}
	for range ids {
		if next := <-results; best.err != nil && !errcode.Is(next.err, errcode.Unavailable) {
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
	return answer, cluster.DecodeError(err)
}

// promotionLag is how many entries a joining member may be behind when the leader tries to give it a vote.
const promotionLag = 64

func pending(format string, args ...any) *pb.JoinResponse {
	return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_PENDING, Reason: fmt.Sprintf(format, args...)}
}

// handleJoin answers a node's request to join, and makes at most one change to the configuration; the node repeats
// the request until it is admitted. A node is first added without a vote, and gets one only once it has caught up.
// So it never counts towards a majority that it cannot yet help to form.
func (t *term) handleJoin(ctx context.Context, req *pb.JoinRequest) (*pb.JoinResponse, error) {
	admitted := &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_ADMITTED}
	if t.Raft.Members().WithID(req.Id).Voter {
		return admitted, nil
	}
	if t.node.HasTestClock() {
		return nil, errcode.New(errcode.Invalid, "%s has a test clock, so no other node can join it; "+
			"remove the data directory of %s, and give another --join", t.node.name, req.Name)
	}
	p, done, err := t.beginChange(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	defer done()
	// The format may have been raised while this request waited for the lock.
	if err := t.node.checkJoiner(req); err != nil {
		return nil, err
	}
	switch {
	case p.ID == req.Id && (p.Voter || p.replica):
		return admitted, nil
	case p.ID == req.Id && req.Replica:
		return admitted, t.storeMemberRecord(&pb.MemberRecord{Name: p.Name, Replica: true, Removed: p.removed})
	case p.ID != req.Id && p.removed:
		return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_REMOVED}, nil
	case p.ID != req.Id && p.ID != "" && req.Returning:
		return nil, errcode.New(errcode.Invalid, "this data directory is that of an earlier %s, which another has replaced; "+
			"to join anew, move the directory away and give another --name", p.Name)
	}
	probed := t.node.probeOne(ctx, consensus.Member{ID: req.Id, Name: req.Name})
	switch {
	case probed.response == nil:
		return pending("the leader cannot reach %s; check its --advertise-peer: %v", req.Name, probed.err), nil
	case p.ID == "":
		err = t.addNonvoter(req, p)
	case p.ID != req.Id:
		err = t.removeReplaced(ctx, p.Member)
	case probed.response.Applied+promotionLag >= t.Raft.CommitIndex():
		if err = t.promote(ctx, p, nil); errcode.Is(err, errcode.ConditionFailed) {
			return pending("%v", err), nil
		}
		return admitted, err
	}
	return pending("%s is catching up", req.Name), err
}

// addNonvoter adds a node to the configuration without a vote. It first stores whether the node is a replica, so
// that a later leader does not mistake a replica for a member that is waiting for its vote.
func (t *term) addNonvoter(req *pb.JoinRequest, p memberInfo) error {
	detail := "to become a voter"
	if req.Replica {
		detail = "as a replica"
	}
	if err := t.recordInAuditLog(nil, auditlog.MemberJoin, req.Name, detail); err != nil {
		return err
	}
	if p.replica != req.Replica {
		if err := t.storeMemberRecord(&pb.MemberRecord{Name: req.Name, Replica: req.Replica}); err != nil {
			return err
		}
	}
	return t.reconfigure("added a member", consensus.Member{ID: req.Id, Name: req.Name}, t.AddNonvoter)
}

// removeReplaced removes a member whose name a new node has taken, as happens after a disk is wiped. It refuses if
// the old member still answers.
func (t *term) removeReplaced(ctx context.Context, old consensus.Member) error {
	if t.node.probeOne(ctx, old).response != nil {
		return errcode.New(errcode.Invalid, "the cluster has a running member named %s, at %s; give this one another --name",
			old.Name, t.node.cluster.Addresses(old.ID).Peer)
	}
	if ctx.Err() != nil {
		return errNotLeading
	}
	if err := t.recordInAuditLog(nil, auditlog.MemberRemove, old.Name, "replaced by a new node of the same name"); err != nil {
		return err
	}
	return t.reconfigure("removed a member that has been replaced", old, t.Remove)
}
