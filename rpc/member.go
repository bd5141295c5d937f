package rpc

import (
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func members(status node.Status) (all []*lapsev1.Member) {
	for _, m := range status.Members {
		all = append(all, &lapsev1.Member{
			Name: m.Name, Id: m.ID, PeerAddress: m.PeerAddress, GossipAddress: m.GossipAddress, Voter: m.Voter, Replica: m.Replica,
			Healthy: m.Healthy, Reachable: m.Reachable, AppliedIndex: m.Applied, Lag: m.Lag, ClockOffset: durationpb.New(m.ClockOffset),
			Version: m.Version, MaxFormat: m.MaxFormat, KeepFormat: m.KeepFormat, Disk: disk(m.Space), ErasedThrough: knownTime(m.ErasedThrough),
		})
	}
	return all
}

func (s service) ListMembers(ctx context.Context, _ *lapsev1.ListMembersRequest) (*lapsev1.ListMembersResponse, error) {
	status, err := s.node.Members(ctx)
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.ListMembersResponse{Header: s.header(s.node.Now()), Members: members(status), Removed: status.Removed}, nil
}

func (s service) changeMembers(ctx context.Context, kind pb.MemberChange_Kind, name string) (*lapsev1.Header, error) {
	if err := s.node.ChangeMembers(ctx, &pb.MemberChange{Kind: kind, Name: name}); err != nil {
		return nil, s.fail(err)
	}
	return s.header(s.node.Now()), nil
}

func (s service) AddMember(ctx context.Context, req *lapsev1.AddMemberRequest) (*lapsev1.AddMemberResponse, error) {
	header, err := s.changeMembers(ctx, pb.MemberChange_KIND_ADD, req.Name)
	return &lapsev1.AddMemberResponse{Header: header}, err
}

func (s service) RemoveMember(ctx context.Context, req *lapsev1.RemoveMemberRequest) (*lapsev1.RemoveMemberResponse, error) {
	header, err := s.changeMembers(ctx, pb.MemberChange_KIND_REMOVE, req.Name)
	return &lapsev1.RemoveMemberResponse{Header: header}, err
}

func (s service) PromoteMember(ctx context.Context, req *lapsev1.PromoteMemberRequest) (*lapsev1.PromoteMemberResponse, error) {
	header, err := s.changeMembers(ctx, pb.MemberChange_KIND_PROMOTE, req.Name)
	return &lapsev1.PromoteMemberResponse{Header: header}, err
}

func (s service) TransferLead(ctx context.Context, req *lapsev1.TransferLeadRequest) (*lapsev1.TransferLeadResponse, error) {
	header, err := s.changeMembers(ctx, pb.MemberChange_KIND_TRANSFER, req.Name)
	return &lapsev1.TransferLeadResponse{Header: header}, err
}
