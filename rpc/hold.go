package rpc

import (
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

func holdOperation(collection string, key []byte, c *lapsev1.Condition, id *lapsev1.RequestId, hold *pb.Hold) *operation {
	s := newOperation(collection, key, c, id)
	s.op.Kind = &pb.Operation_Hold{Hold: hold}
	return s
}

func (s service) Hold(ctx context.Context, req *lapsev1.HoldRequest) (*lapsev1.HoldResponse, error) {
	header, record, err := s.write(ctx, holdOperation(req.Collection, req.Key, req.Condition, req.RequestId, &pb.Hold{Name: req.Name, Reason: req.Reason}))
	return &lapsev1.HoldResponse{Header: header, Record: record}, err
}

func (s service) Release(ctx context.Context, req *lapsev1.ReleaseRequest) (*lapsev1.ReleaseResponse, error) {
	header, record, err := s.write(ctx, holdOperation(req.Collection, req.Key, req.Condition, req.RequestId, &pb.Hold{Release: true, Name: req.Name}))
	return &lapsev1.ReleaseResponse{Header: header, Record: record}, err
}

func (s service) HoldMatching(ctx context.Context, req *lapsev1.HoldMatchingRequest) (_ *lapsev1.HoldMatchingResponse, err error) {
	hold := &pb.HoldMatching{Collection: req.Collection, Name: req.Name, Reason: req.Reason}
	if req.Filter != nil {
		if hold.Filter, err = toBSON("the filter", req.Filter); err != nil {
			return nil, s.fail(invalid("%v", err))
		}
	}
	header, _, err := s.command(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_HoldMatching{HoldMatching: hold}})
	return &lapsev1.HoldMatchingResponse{Header: header}, err
}

func (s service) ReleaseMatter(ctx context.Context, req *lapsev1.ReleaseMatterRequest) (*lapsev1.ReleaseMatterResponse, error) {
	release := &pb.ReleaseMatter{Collection: req.Collection, Name: req.Name}
	header, _, err := s.command(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_ReleaseMatter{ReleaseMatter: release}})
	return &lapsev1.ReleaseMatterResponse{Header: header}, err
}

func fromHold(h *pb.LegalHold) *lapsev1.LegalHold {
	out := &lapsev1.LegalHold{Name: h.Name, Reason: h.Reason, SetAt: knownTime(ttl.Time(h.SetAt)), ByFilter: h.ByFilter, Imported: h.Imported}
	if by := h.SetBy; by != nil {
		out.SetBy = &lapsev1.Actor{Root: by.Root, TokenId: by.TokenId, TokenName: by.TokenName}
	}
	return out
}

// toHolds translates the holds of a row of an import.
func toHolds(holds []*lapsev1.LegalHold) (out []*pb.LegalHold) {
	for _, h := range holds {
		hold := &pb.LegalHold{Name: h.GetName(), Reason: h.GetReason()}
		if h.GetSetAt() != nil {
			hold.SetAt = int64(ttl.At(h.SetAt.AsTime()))
		}
		if by := h.GetSetBy(); by != nil {
			hold.SetBy = &pb.Actor{Root: by.Root, TokenId: by.TokenId, TokenName: by.TokenName}
		}
		out = append(out, hold)
	}
	return out
}

// describeProtection adds a collection's holds and its minimum retention to its description.
func describeProtection(s query.Summary, c *lapsev1.Collection) {
	if c.RetainedUntil = knownTime(s.RetainedUntil); s.Settings.MinRetention != 0 {
		c.MinRetention = duration(s.Settings.MinRetention)
	}
	for _, stored := range state.PolicyOf(s.Settings).GetFilterHolds() {
		hold := fromHold(stored.Hold)
		hold.Filter, c.FilterHolds = fromFilter(stored.Filter), append(c.FilterHolds, hold)
	}
	for _, m := range s.Matters {
		c.Matters = append(c.Matters, &lapsev1.Matter{Name: m.Name, Records: m.Records, Since: knownTime(ttl.Time(m.Since))})
	}
}
