package rpc

import (
	"context"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/query/redaction"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

func (s service) Erase(ctx context.Context, req *lapsev1.EraseRequest) (*lapsev1.EraseResponse, error) {
	selection := redaction.Selection{Collection: req.Collection, Key: req.GetKey(), Cursor: req.Cursor}
	var where []byte
	id, err := toRequestID(req.RequestId)
	if err == nil && req.GetFilter() != nil {
		if where, err = toFilter(req.GetFilter()); err == nil {
			selection.Filter, err = validate.ParseFilter(where)
		}
	} else if err == nil {
		err = validate.Key(req.Collection, req.GetKey())
	}
	if err != nil {
		return nil, s.fail(err)
	}
	step, err := s.node.Erase(ctx, node.EraseRequest{ID: id, Selection: selection, Filter: where, Reason: req.Reason, Continues: req.Continues})
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.EraseResponse{
		Header: s.header(s.node.Now()), Erased: step.Erased, Held: step.Held, RedactedEvents: step.RedactedEvents, RedactedReplies: step.RedactedReplies,
		Cursor: step.Cursor, Done: step.Done, Revision: step.Revision, Index: step.Index,
	}, nil
}

func (s service) AwaitErasure(ctx context.Context, req *lapsev1.AwaitErasureRequest) (*lapsev1.AwaitErasureResponse, error) {
	if err := validate.Collection(req.Collection); err != nil {
		return nil, s.fail(err)
	}
	erased, waiting, err := s.node.AwaitErasure(ctx, req.Collection, req.Index)
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.AwaitErasureResponse{Header: s.header(s.node.Now()), Members: erased, Waiting: retainers(waiting)}, nil
}

func erasure(e node.Erasure) *lapsev1.Erasure {
	return &lapsev1.Erasure{ErasedThrough: knownTime(e.Through), Within: durationpb.New(e.Within), RetainedBy: retainers(e.Retained)}
}

func retainers(all []*pb.Retainer) (out []*lapsev1.Retainer) {
	for _, r := range all {
		out = append(out, &lapsev1.Retainer{Kind: r.Kind, Name: r.Name, Since: knownTime(ttl.Time(r.Since)), Description: r.Description})
	}
	return out
}

// knownTime converts a time to protobuf's form. It returns nil for 0, which means that the time is not known.
func knownTime(t ttl.Time) *timestamppb.Timestamp {
	if t == 0 {
		return nil
	}
	return timestamp(t)
}

// bodyErasure reports whether the body of a removed record has been erased from disk. If the erasure is pending, it
// also returns the time by which that should be done. trace is the result of Why for the record.
func (s service) bodyErasure(ctx context.Context, trace query.Trace) (lapsev1.BodyErasure, *timestamppb.Timestamp) {
	switch {
	case trace.BodyInFeed:
		return lapsev1.BodyErasure_BODY_ERASURE_KEPT_BY_FEED, nil
	case trace.ReleasedBy == ttl.Never:
		return lapsev1.BodyErasure_BODY_ERASURE_UNSPECIFIED, nil
	}
	if erased, due := s.node.HasErased(ctx, trace.ReleasedBy); !erased {
		return lapsev1.BodyErasure_BODY_ERASURE_PENDING, timestamp(due)
	}
	return lapsev1.BodyErasure_BODY_ERASURE_DONE, nil
}
