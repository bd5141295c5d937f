package node

import (
	"cmp"
	"context"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/proposer"
)

// peerService answers the other members' calls. It never forwards a call, so a request cannot go round in a
// circle.
type peerService struct {
	pb.UnimplementedPeerServer
	node *Node
}

func (s peerService) Propose(ctx context.Context, command *pb.Command) (*pb.Result, error) {
	return asLeader(s.node, func(t *term) (*pb.Result, error) {
		if !changesNothing(command) {
			if err := kinds.Validate(command); err != nil {
				return nil, err
			}
		}
		result, err := t.proposer.Submit(ctx, command, proposer.Ordinary)
		s.node.keyLocks.NoteForwarded(command, result)
		return result, err
	})
}

func (s peerService) ReadPoint(ctx context.Context, req *pb.ReadPointRequest) (*pb.ReadPointResponse, error) {
	return asLeader(s.node, func(t *term) (*pb.ReadPointResponse, error) {
		if req.ShortOfSpace != "" {
			t.space.NoteShortage(req.ShortOfSpace)
		}
		return t.readPoint(ctx)
	})
}

func (s peerService) Join(ctx context.Context, req *pb.JoinRequest) (*pb.JoinResponse, error) {
	// Followers also refuse a release that is too old, because the cluster may be unable to elect a leader without
	// that node's vote. A follower's refusal is never wrong, since the format never falls.
	if err := cmp.Or(s.node.checkJoiner(req), s.node.checkNotClaimed()); err != nil {
		return nil, cluster.EncodeError(err)
	}
	return asLeader(s.node, func(t *term) (*pb.JoinResponse, error) { return t.handleJoin(ctx, req) })
}

func (s peerService) ChangeMembers(ctx context.Context, change *pb.MemberChange) (*pb.MemberChanged, error) {
	return asLeader(s.node, func(t *term) (*pb.MemberChanged, error) { return t.changeMembers(ctx, change) })
}

func (s peerService) LowerClock(ctx context.Context, req *pb.LowerClockRequest) (*pb.Result, error) {
	return asLeader(s.node, func(t *term) (*pb.Result, error) { return t.lowerClock(ctx, req.Requester) })
}

func (s peerService) AcceptClock(_ context.Context, req *pb.AcceptClockRequest) (*pb.AcceptClockResponse, error) {
	return asLeader(s.node, func(t *term) (*pb.AcceptClockResponse, error) { return t.acceptClock(req.Requester) })
}

func (s peerService) Probe(context.Context, *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	answer, err := s.node.answerProbe()
	return answer, cluster.EncodeError(err)
}

func (s peerService) Space(_ context.Context, req *pb.SpaceRequest) (*pb.SpaceResponse, error) {
	answer, err := s.node.disk.Report(req)
	return answer, cluster.EncodeError(err)
}

func (s peerService) Erasure(_ context.Context, req *pb.ErasureRequest) (*pb.ErasureReport, error) {
	return s.node.erasureReport(req), nil
}

func (s peerService) Publish(_ context.Context, req *pb.PublishRequest) (*pb.PublishResponse, error) {
	return &pb.PublishResponse{Receivers: s.node.deliverMessages(req.Messages)}, nil
}

// Audit is one member's part of Verify, and has nothing to do with the audit log. Release 1.0.0 calls it by this name.
func (s peerService) Audit(ctx context.Context, req *pb.AuditRequest) (*pb.AuditResponse, error) {
	report, err := s.node.verifyState(ctx, req.Index)
	return report, cluster.EncodeError(err)
}

func (s peerService) Install(stream pb.Peer_InstallServer) error {
	return cluster.EncodeError(s.node.receiver.Receive(stream))
}

// asLeader runs another member's call on this member's term, or refuses the call if this member does not lead.
func asLeader[T any](n *Node, do func(*term) (T, error)) (result T, err error) {
	t := n.leaderState.Load().term
	if t == nil {
		return result, cluster.EncodeError(errNotLeading)
	}
	if err = t.checkUsable(); err == nil {
		result, err = do(t)
	}
	return result, cluster.EncodeError(err)
}
