package rpc

import (
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func (s service) changePolicy(ctx context.Context, id *lapsev1.RequestId, change *pb.ChangePolicy) (*lapsev1.Header, *lapsev1.Policy, error) {
	header, result, err := s.command(ctx, id, &pb.Command{Kind: &pb.Command_ChangePolicy{ChangePolicy: change}})
	return header, fromPolicy(result.GetPolicy()), err
}

func (s service) SetRule(ctx context.Context, req *lapsev1.SetRuleRequest) (*lapsev1.SetRuleResponse, error) {
	rule, err := toRule(req.Collection, req.Rule)
	if err != nil {
		return nil, s.fail(err)
	}
	set := &pb.ChangePolicy{Collection: req.Collection, Change: &pb.ChangePolicy_Set{Set: rule}}
	header, policy, err := s.changeRules(ctx, req.RequestId, set, func(c *pb.Collection) error { return checkSet(c, rule, req.Rule.GetName() != "") })
	return &lapsev1.SetRuleResponse{Header: header, Policy: policy}, err
}

func (s service) ClearRules(ctx context.Context, req *lapsev1.ClearRulesRequest) (*lapsev1.ClearRulesResponse, error) {
	change := &pb.ChangePolicy{Collection: req.Collection, Change: &pb.ChangePolicy_Clear{Clear: req.Name}}
	if req.Name != "" {
		header, policy, err := s.changePolicy(ctx, req.RequestId, change)
		return &lapsev1.ClearRulesResponse{Header: header, Policy: policy}, err
	}
	header, policy, err := s.changeRules(ctx, req.RequestId, change, checkClearOfAll)
	return &lapsev1.ClearRulesResponse{Header: header, Policy: policy}, err
}

func (s service) Pause(ctx context.Context, req *lapsev1.PauseRequest) (*lapsev1.PauseResponse, error) {
	header, _, err := s.changePolicy(ctx, req.RequestId, &pb.ChangePolicy{Collection: req.Collection, Change: &pb.ChangePolicy_Paused{Paused: true}})
	return &lapsev1.PauseResponse{Header: header}, err
}

func (s service) Resume(ctx context.Context, req *lapsev1.ResumeRequest) (*lapsev1.ResumeResponse, error) {
	header, _, err := s.changePolicy(ctx, req.RequestId, &pb.ChangePolicy{Collection: req.Collection, Change: &pb.ChangePolicy_Paused{}})
	return &lapsev1.ResumeResponse{Header: header}, err
}

func (s service) PreviewRule(ctx context.Context, req *lapsev1.PreviewRuleRequest) (*lapsev1.PreviewRuleResponse, error) {
	rule, err := toRule(req.Collection, req.Rule)
	var p query.Preview
	header, err := s.read(ctx, err, node.Linearizable, access.Read(req.Collection), func(r *query.Reader) (err error) {
		if err := checkSet(r.Settings(req.Collection), rule, req.Rule.GetName() != ""); err != nil {
			return err
		}
		p, err = r.Preview(ctx, req.Collection, rule)
		return err
	})
	bucket := func(b query.Bucket) *lapsev1.Bucket { return &lapsev1.Bucket{Count: b.Count, Samples: b.Samples} }
	return &lapsev1.PreviewRuleResponse{
		Header: header, Now: bucket(p.Now), WithinHour: bucket(p.Hour), WithinDay: bucket(p.Day), WithinWeek: bucket(p.Week),
		Later: bucket(p.Later), Never: bucket(p.Never), Invalid: bucket(p.Invalid), Problems: p.Problems, Cascaded: p.Cascaded,
	}, err
}

func toRescue(req *lapsev1.RescueRequest) (rescue *pb.Rescue, err error) {
	rescue = &pb.Rescue{Collection: req.Collection}
	if req.Filter != nil {
		rescue.Filter, err = toBSON("the filter", req.Filter)
	}
	if req.Ttl != nil && err == nil {
		rescue.Ttl, err = toPositiveMillis("the TTL of rescued records", req.Ttl)
	}
	if err != nil {
		return nil, invalid("%v", err)
	}
	rescue.After, err = decodeCursor(req.After)
	return rescue, err
}

func (s service) Rescue(ctx context.Context, req *lapsev1.RescueRequest) (*lapsev1.RescueResponse, error) {
	rescue, err := toRescue(req)
	if err != nil {
		return nil, s.fail(err)
	}
	result, now, err := s.do(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_Rescue{Rescue: rescue}})
	if err != nil {
		return nil, s.failAt(now, err)
	}
	rescued := result.Rescued
	childrenSkipped, err := s.node.AwaitRescue(ctx, req.Collection, result)
	if err != nil {
		// Any code but OutcomeUnknown would tell the client that nothing was rescued.
		return nil, s.fail(errcode.New(errcode.OutcomeUnknown, "the rescue has not yet reached every child: %v", err))
	}
	return &lapsev1.RescueResponse{
		Header: s.header(now), Rescued: rescued.GetRescued(), Skipped: rescued.GetSkipped(), Orphans: rescued.GetOrphans(),
		Cursor: encodeCursor(rescued.GetCursor()), ChildrenSkipped: childrenSkipped,
	}, nil
}
