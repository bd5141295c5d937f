package rpc

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/rpc/mongodb/validator"
	"github.com/lapse/lapse/ttl"
)

// bundle collects the answers to the calls of one Bundle request.
type bundle struct {
	service
	began time.Time
	// bytes is the size of the bodies so far.
	bytes int
}

func (s service) Bundle(ctx context.Context, req *lapsev1.BundleRequest) (*lapsev1.BundleResponse, error) {
	if calls := len(req.Gets) + len(req.Writes); calls == 0 || calls > limit.BundleCalls {
		return nil, s.fail(invalid("a bundle has 1 to %d calls, not %d", limit.BundleCalls, calls))
	}
	b := &bundle{service: s, began: time.Now()}
	gets, writes := b.get(ctx, req.Gets), b.write(ctx, req.Writes)
	return &lapsev1.BundleResponse{Header: s.header(s.node.Now()), Gets: gets, Writes: writes}, nil
}

func (b *bundle) get(ctx context.Context, gets []*lapsev1.GetRequest) []*lapsev1.Answer {
	lookups := make([]node.Lookup, len(gets))
	for i, get := range gets {
		lookups[i] = node.Lookup{Collection: get.Collection, Key: get.Key, Err: cmp.Or(validate.Key(get.Collection, get.Key), recordOptions{format: get.Format}.validate())}
		if get.Stale {
			lookups[i].Err = invalid("a stale get cannot be in a bundle")
		}
	}
	now := b.node.GetEach(ctx, lookups, limit.BundleBytes)
	answers := make([]*lapsev1.Answer, len(gets))
	for i, l := range lookups {
		answers[i] = b.response(ctx, lapsev1.LapseService_Get_FullMethodName, now, l.Record, recordOptions{withValue: true, format: gets[i].Format}, l.Err)
	}
	return answers
}

func (b *bundle) write(ctx context.Context, ops []*lapsev1.Operation) []*lapsev1.Answer {
	changes, options, methods := make([]node.Change, len(ops)), make([]recordOptions, len(ops)), make([]string, len(ops))
	for i, op := range ops {
		one, method := anyOperation(op)
		c := &changes[i]
		if methods[i], c.Err = method, one.err; c.Err == nil && method == "" {
			c.Err = invalid("a check or an acknowledgement belongs in a batch")
		} else if c.Err == nil {
			c.Command, options[i] = writeCommand(one.op), one.options
			c.Command.RequestId, c.Err = toRequestID(one.id)
		}
		if c.Err == nil {
			c.Err = validator.CheckCommand(ctx, b.node, c.Command)
		}
	}
	b.node.DoEach(ctx, changes)
	answers := make([]*lapsev1.Answer, len(ops))
	for i, c := range changes {
		var record *pb.Record
		if c.Err == nil {
			record = c.Result.Records[0]
		}
		answers[i] = b.response(ctx, methods[i], b.timeOf(c.Result), record, options[i], c.Err)
	}
	return answers
}

// response returns the answer to one call, and records its metrics under the method that it would have used outside a
// bundle. If the bundle's limit on bytes leaves no room for the call's record, the answer has neither a record nor a
// failure, and no metrics are recorded.
func (b *bundle) response(ctx context.Context, method string, now ttl.Time, record *pb.Record, as recordOptions, err error) *lapsev1.Answer {
	response := &lapsev1.Answer{Now: timestamp(now)}
	switch {
	case err != nil:
		err = b.failAt(now, err)
		response.Kind = &lapsev1.Answer_Failure{Failure: failureOf(status.Convert(err))}
	case record == nil || len(record.Body) > 0 && b.bytes >= limit.BundleBytes:
		return response
	default:
		response.Kind, b.bytes = &lapsev1.Answer_Record{Record: b.record(ctx, as, record)}, b.bytes+len(record.Body)
	}
	if measured := b.methods[method]; measured != nil {
		measured.Answered(outcome(err), time.Since(b.began))
	}
	return response
}

func failureOf(s *status.Status) *lapsev1.Failure {
	failure := &lapsev1.Failure{Code: int32(s.Code()), Message: s.Message()}
	for _, detail := range s.Details() {
		failure.Detail, _ = detail.(*lapsev1.ErrorDetail)
	}
	return failure
}
