package node

import (
	"context"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// promotionLag is how many entries behind a member may be for its promotion to be tried.
const promotionLag = 64

func pending(format string, args ...any) *pb.JoinResponse {
	return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_PENDING, Reason: fmt.Sprintf(format, args...)}
}

// admit takes a node one step towards its place. It comes in without a vote, so
// that it never counts towards a majority that it cannot yet help to make.
func (t *term) admit(ctx context.Context, req *pb.JoinRequest) (*pb.JoinResponse, error) {
	admitted := &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_ADMITTED}
	if withID(t.engine.members(), req.Id).voter {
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
	case p.id == req.Id && (p.voter || p.replica):
		return admitted, nil
	case p.id == req.Id && req.Replica:
		return admitted, t.setStanding(&pb.Standing{Name: p.name, Replica: true, Removed: p.removed})
	case p.id != req.Id && p.removed:
		return &pb.JoinResponse{Verdict: pb.JoinResponse_VERDICT_REMOVED}, nil
	case p.id != req.Id && p.id != "" && req.Returning:
		return nil, errcode.New(errcode.Invalid, "this data directory is that of an earlier %s, which another has replaced; "+
			"to join anew, move the directory away and give another --name", p.name)
	}
	seen := t.node.sight(ctx, member{id: req.Id, name: req.Name})
	switch {
	case seen.answer == nil:
		return pending("the leader cannot reach %s; check its --advertise-peer: %v", req.Name, seen.err), nil
	case p.id == "":
		err = t.enrol(req, p)
	case p.id != req.Id:
		err = t.evict(ctx, p.member)
	case seen.answer.Applied+promotionLag >= t.engine.raft.CommitIndex():
		if err = t.promote(ctx, p); errcode.Is(err, errcode.ConditionFailed) {
			return pending("%v", err), nil
		}
		return admitted, err
	}
	return pending("%s is catching up", req.Name), err
}

// enrol settles the role first, so that no later leader takes a replica for a voter to be.
func (t *term) enrol(req *pb.JoinRequest, p place) error {
	if p.replica != req.Replica {
		if err := t.setStanding(&pb.Standing{Name: req.Name, Replica: req.Replica}); err != nil {
			return err
		}
	}
	return t.reconfigure("added a member", member{id: req.Id, name: req.Name},
		t.engine.raft.AddNonvoter(raft.ServerID(req.Id), raft.ServerAddress(req.Name), 0, sightingTimeout))
}

// evict removes a member whose name another has taken, as after a wiped disk.
func (t *term) evict(ctx context.Context, old member) error {
	if t.node.sight(ctx, old).answer != nil {
		return errcode.New(errcode.Invalid, "the cluster has a running member named %s, at %s; give this one another --name",
			old.name, t.node.cluster.Addresses(old.id).Peer)
	}
	if ctx.Err() != nil {
		return errNotLeading
	}
	return t.reconfigure("removed a member that has been replaced", old, t.engine.raft.RemoveServer(raft.ServerID(old.id), 0, sightingTimeout))
}
