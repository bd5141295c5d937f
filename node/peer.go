package node

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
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
		result, err := t.proposer.submit(ctx, command, ordinary)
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
		return nil, toPeer(err)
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
	return answer, toPeer(err)
}

func (s peerService) Space(_ context.Context, req *pb.SpaceRequest) (*pb.SpaceResponse, error) {
	answer, err := s.node.spaceReport(req)
	return answer, toPeer(err)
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
	return report, toPeer(err)
}

func (s peerService) Install(stream pb.Peer_InstallServer) error {
	return toPeer(s.node.receiveState(stream))
}

// asLeader runs another member's call on this member's term, or refuses the call if this member does not lead.
func asLeader[T any](n *Node, do func(*term) (T, error)) (result T, err error) {
	t := n.leaderState.Load().term
	if t == nil {
		return result, toPeer(errNotLeading)
	}
	if err = t.checkUsable(); err == nil {
		result, err = do(t)
	}
	return result, toPeer(err)
}

// toPeer encodes an error as a gRPC status that keeps its code and details.
func toPeer(err error) error {
	if err == nil {
		return nil
	}
	if ended := status.FromContextError(err); ended.Code() != codes.Unknown {
		return ended.Err()
	}
	failure := errcode.Encode(err)
	detailed, detailErr := status.New(codes.Aborted, failure.Message).WithDetails(failure)
	if detailErr != nil {
		return detailErr
	}
	return detailed.Err()
}

// peerFailure returns the error that another member answered with. It returns nil if there was no answer, because
// the call itself failed.
func peerFailure(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if failure, ok := detail.(*pb.Failure); ok {
			return errcode.Decode(failure)
		}
	}
	return nil
}

// fromPeer decodes an error that toPeer encoded. A call that got no answer becomes an Unavailable error.
func fromPeer(err error) error {
	if err == nil {
		return nil
	}
	if failure := peerFailure(err); failure != nil {
		return failure
	}
	return errcode.New(errcode.Unavailable, "another member did not answer: %s", status.Convert(err).Message())
}
