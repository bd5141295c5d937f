package rpc

import (
	"cmp"
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

// watchPageBytes is the size of the pages in which a watch reads the feed. It is small, because a
// watcher that stops reading keeps one page in memory.
const watchPageBytes = 28 << 10

var bodies = map[lapsev1.Bodies]query.Bodies{
	lapsev1.Bodies_BODIES_UNSPECIFIED: query.KeptBodies, lapsev1.Bodies_BODIES_REQUIRED: query.RequiredBodies, lapsev1.Bodies_BODIES_NONE: query.NoBodies,
}

func (s service) Watch(req *lapsev1.WatchRequest, stream lapsev1.LapseService_WatchServer) error {
	as := recordOptions{format: req.Format}
	wanted, known := bodies[req.Bodies]
	if !known {
		return s.fail(invalid("there is no setting %d for bodies", req.Bodies))
	}
	if err := as.validate(); err != nil {
		return s.fail(err)
	}
	w := node.Watch{
		FeedQuery: query.FeedQuery{Collection: req.Collection, Prefix: req.Prefix, Bodies: wanted, PageBytes: watchPageBytes},
		Oldest:    req.GetOldest(), NoFollow: req.NoFollow, Flush: func() error { return flush(stream.Context()) },
	}
	// The HTTP API's stream has its own way to wait for its client.
	if own, ok := stream.(interface{ Flush() error }); ok {
		w.Flush = own.Flush
	}
	if after, ok := req.Start.(*lapsev1.WatchRequest_AfterRevision); ok {
		w.After = &after.AfterRevision
	}
	// The stored enum of causes has the same numbers as the public one.
	for _, cause := range req.Causes {
		if _, known := pb.Cause_name[int32(cause)]; !known || cause == lapsev1.Cause_CAUSE_UNSPECIFIED {
			return s.fail(invalid("there is no cause %d", cause))
		}
		w.Causes = append(w.Causes, pb.Cause(cause))
	}
	var sendErr error
	err := s.node.Watch(stream.Context(), w, func(page query.FeedPage) error {
		events := make([]*lapsev1.Event, len(page.Events))
		for i, e := range page.Events {
			events[i] = s.event(stream.Context(), as, req.Collection, e)
		}
		sendErr = stream.Send(&lapsev1.WatchResponse{Header: s.header(s.node.Now()), Events: events, Position: page.Position})
		return sendErr
	})
	if err == nil || sendErr != nil {
		return sendErr
	}
	return s.fail(err)
}

func (s service) event(ctx context.Context, as recordOptions, collection string, e query.Event) *lapsev1.Event {
	out := fromEvent(as, collection, e)
	out.Ancestor = s.ancestor(ctx, e.Ancestor)
	return out
}

// fromEvent converts an event, including the name of its ancestor. It does not check that the
// reader may see that name.
func fromEvent(as recordOptions, collection string, e query.Event) *lapsev1.Event {
	out := &lapsev1.Event{
		Revision: e.Revision, Collection: collection, Key: e.Key, Cause: lapsev1.Cause(e.Cause), Existed: e.Existed,
		Time: timestamp(e.Time), ExpiresAt: timestamp(ttl.Time(e.Deadline)), CreatedRevision: e.CreatedRevision,
		Rule: e.Rule, Ancestor: recordName(e.Ancestor), AncestorExpired: e.GetAncestorExpired(), Paused: e.Paused, Redacted: e.Redacted,
		Fields: e.Fields,
	}
	if e.Old != nil {
		out.OldValue = as.value(e.Old.Bytes, e.Old.Document)
	}
	if e.New != nil {
		out.NewValue = as.value(e.New.Bytes, e.New.Document)
	}
	if e.Cause == pb.Cause_CAUSE_POLICY {
		out.Policy = fromPolicy(e.Policy)
	}
	return out
}

func (s service) Why(ctx context.Context, req *lapsev1.WhyRequest) (*lapsev1.WhyResponse, error) {
	as := recordOptions{format: req.Format}
	var trace query.Trace
	header, err := s.read(ctx, cmp.Or(validate.Key(req.Collection, req.Key), as.validate()), node.Linearizable, access.Read(req.Collection), func(r *query.Reader) (err error) {
		trace, err = r.Why(ctx, req.Collection, req.Key)
		return err
	})
	if err != nil {
		return nil, err
	}
	response := &lapsev1.WhyResponse{Header: header, FeedAfterRevision: trace.FeedAfter, FeedSince: timestamp(trace.FeedSince), FeedOff: trace.FeedOff, FeedRedacted: trace.FeedRedacted}
	if trace.Record != nil {
		response.Answer = &lapsev1.WhyResponse_Record{Record: s.record(ctx, as, trace.Record)}
	} else if trace.Removal != nil {
		response.Answer = &lapsev1.WhyResponse_Removal{Removal: s.event(ctx, as, req.Collection, *trace.Removal)}
		response.BodyErasure, response.EraseBy = s.bodyErasure(ctx, trace)
	}
	return response, nil
}
