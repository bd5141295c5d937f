package node

import (
	"context"
	"fmt"

	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// promotionLag is how many entries behind a member may be for its promotion to be tried.
const promotionLag = 64

func pending(format string, args ...any) *pb.JoinResponse {
	return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_PENDING, Reason: fmt.Sprintf(format, args...)}
}

// handleJoin takes a node one step towards its place. It comes in without a vote, so
// that it never counts towards a majority that it cannot yet help to make.
func (t *term) handleJoin(ctx context.Context, req *pb.JoinRequest) (*pb.JoinResponse, error) {
	admitted := &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_ADMITTED}
	if t.Raft.Members().WithID(req.Id).Voter {
		return admitted, nil
	}
	p, done, err := t.beginChange(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	defer done()
	// The format may have been raised while this waited for its turn.
	if err := t.node.checkJoiner(req); err != nil {
		return nil, err
	}
	switch {
	case p.ID == req.Id && (p.Voter || p.replica):
		return admitted, nil
	case p.ID == req.Id && req.Replica:
		return admitted, t.setStanding(&pb.Standing{Name: p.Name, Replica: true, Removed: p.removed})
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
		if err = t.promote(ctx, p); errcode.Is(err, errcode.ConditionFailed) {
			return pending("%v", err), nil
		}
		return admitted, err
	}
	return pending("%s is catching up", req.Name), err
}

// addNonvoter settles the role first, so that no later leader takes a replica for a voter to be.
func (t *term) addNonvoter(req *pb.JoinRequest, p memberRecord) error {
	if p.replica != req.Replica {
		if err := t.setStanding(&pb.Standing{Name: req.Name, Replica: req.Replica}); err != nil {
			return err
		}
	}
	return t.reconfigure("added a member", consensus.Member{ID: req.Id, Name: req.Name}, t.AddNonvoter)
}

// removeReplaced removes a member whose name another has taken, as after a wiped disk.
func (t *term) removeReplaced(ctx context.Context, old consensus.Member) error {
	if t.node.probeOne(ctx, old).response != nil {
		return errcode.New(errcode.Invalid, "the cluster has a running member named %s, at %s; give this one another --name",
			old.Name, t.node.cluster.Addresses(old.ID).Peer)
	}
	if ctx.Err() != nil {
		return errNotLeading
	}
	return t.reconfigure("removed a member that has been replaced", old, t.Remove)
}
