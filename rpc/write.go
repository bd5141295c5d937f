package rpc

import (
	"cmp"
	"context"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/rpc/mongodb/validator"
	"github.com/lapse/lapse/ttl"
)

// do applies a command, and returns the time of its result or refusal.
func (s service) do(ctx context.Context, id *lapsev1.RequestId, command *pb.Command) (*pb.Result, ttl.Time, error) {
	var err error
	if command.RequestId, err = toRequestID(id); err == nil {
		err = validator.CheckCommand(ctx, s.node, command)
	}
	if err != nil {
		return nil, s.node.Now(), err
	}
	result, err := s.node.Do(ctx, command)
	return result, s.timeOf(result), err
}

// timeOf returns the time at which a result was applied, or the present if there is no result.
func (s service) timeOf(result *pb.Result) ttl.Time {
	if result == nil {
		return s.node.Now()
	}
	return ttl.Time(result.Clock)
}

// toRequestID converts a request id. It returns nil for nil.
func toRequestID(id *lapsev1.RequestId) (*pb.RequestId, error) {
	if id == nil {
		return nil, nil
	}
	if id.Undated {
		if id.IssuedAt != nil || id.ClockEpoch != nil {
			return nil, invalid("an undated request id has no time of issue and no clock epoch")
		}
		return &pb.RequestId{Id: id.Id, Undated: true}, nil
	}
	if id.IssuedAt.CheckValid() != nil {
		return nil, invalid("a request id needs the time at which it was issued")
	}
	return &pb.RequestId{Id: id.Id, IssuedAt: int64(ttl.At(id.IssuedAt.AsTime())), ClockEpoch: id.ClockEpoch}, nil
}

// command applies a command that is not a batch, and translates its error.
func (s service) command(ctx context.Context, id *lapsev1.RequestId, command *pb.Command) (*lapsev1.Header, *pb.Result, error) {
	result, now, err := s.do(ctx, id, command)
	if err != nil {
		return nil, nil, s.failAt(now, err)
	}
	return s.header(now), result, nil
}

func writeCommand(ops ...*pb.Operation) *pb.Command {
	return &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{Operations: ops}}}
}

func (s service) write(ctx context.Context, one *operation) (*lapsev1.Header, *lapsev1.Record, error) {
	if one.err != nil {
		return nil, nil, s.fail(one.err)
	}
	header, result, err := s.command(ctx, one.id, writeCommand(one.op))
	if err != nil {
		return nil, nil, err
	}
	return header, s.record(ctx, one.options, result.Records[0]), nil
}

func (s service) Put(ctx context.Context, req *lapsev1.PutRequest) (*lapsev1.PutResponse, error) {
	header, record, err := s.write(ctx, putOperation(req))
	return &lapsev1.PutResponse{Header: header, Record: record}, err
}

func (s service) Add(ctx context.Context, req *lapsev1.AddRequest) (*lapsev1.AddResponse, error) {
	header, record, err := s.write(ctx, addOperation(req))
	return &lapsev1.AddResponse{Header: header, Record: record}, err
}

func (s service) Touch(ctx context.Context, req *lapsev1.TouchRequest) (*lapsev1.TouchResponse, error) {
	header, record, err := s.write(ctx, touchOperation(req))
	return &lapsev1.TouchResponse{Header: header, Record: record}, err
}

func (s service) Patch(ctx context.Context, req *lapsev1.PatchRequest) (*lapsev1.PatchResponse, error) {
	header, record, err := s.write(ctx, patchOperation(req))
	return &lapsev1.PatchResponse{Header: header, Record: record}, err
}

func (s service) Increment(ctx context.Context, req *lapsev1.IncrementRequest) (*lapsev1.IncrementResponse, error) {
	header, record, err := s.write(ctx, incrementOperation(req))
	return &lapsev1.IncrementResponse{Header: header, Record: record}, err
}

func (s service) Take(ctx context.Context, req *lapsev1.TakeRequest) (*lapsev1.TakeResponse, error) {
	header, record, err := s.write(ctx, takeOperation(req))
	return &lapsev1.TakeResponse{Header: header, Record: record}, err
}

func (s service) Delete(ctx context.Context, req *lapsev1.DeleteRequest) (*lapsev1.DeleteResponse, error) {
	header, record, err := s.write(ctx, deleteOperation(req))
	return &lapsev1.DeleteResponse{Header: header, Record: record}, err
}

func (s service) DeleteMatching(ctx context.Context, req *lapsev1.DeleteMatchingRequest) (*lapsev1.DeleteMatchingResponse, error) {
	filter, err := toFilter(req.Filter)
	if err != nil {
		return nil, s.fail(err)
	}
	matching := &pb.DeleteMatching{Collection: req.Collection, Keys: req.Keys, Filter: filter}
	header, result, err := s.command(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_DeleteMatching{DeleteMatching: matching}})
	done := result.GetDeleted()
	return &lapsev1.DeleteMatchingResponse{Header: header, Deleted: done.GetDeleted(), Held: done.GetHeld(), Examined: done.GetExamined()}, err
}

func (s service) TouchMatching(ctx context.Context, req *lapsev1.TouchMatchingRequest) (*lapsev1.TouchMatchingResponse, error) {
	each := touchOperation(&lapsev1.TouchRequest{Collection: req.Collection, Expiry: req.Expiry, ExtendOnly: req.ExtendOnly, Renew: req.Renew})
	filter, err := toFilter(req.Filter)
	if err = cmp.Or(each.err, err); err != nil {
		return nil, s.fail(err)
	}
	matching := &pb.TouchMatching{Collection: req.Collection, Keys: req.Keys, Filter: filter, Expiry: each.op.Expiry, Touch: each.op.GetTouch()}
	header, result, err := s.command(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_TouchMatching{TouchMatching: matching}})
	done := result.GetTouched()
	return &lapsev1.TouchMatchingResponse{Header: header, Touched: done.GetTouched(), Examined: done.GetExamined()}, err
}

func (s service) Batch(ctx context.Context, req *lapsev1.BatchRequest) (*lapsev1.BatchResponse, error) {
	if err := validate.BatchSize(len(req.Operations)); err != nil {
		return nil, s.fail(err)
	}
	ops, options := make([]*pb.Operation, len(req.Operations)), make([]recordOptions, len(req.Operations))
	for i, op := range req.Operations {
		one := batchOperation(op)
		if one.err != nil {
			return nil, s.failBatch(s.node.Now(), errcode.At(i, one.err))
		}
		ops[i], options[i] = one.op, one.options
	}
	result, now, err := s.do(ctx, req.RequestId, writeCommand(ops...))
	if err != nil {
		return nil, s.failBatch(now, err)
	}
	records := make([]*lapsev1.Record, len(ops))
	for i, record := range result.Records {
		records[i] = s.record(ctx, options[i], record)
	}
	return &lapsev1.BatchResponse{Header: s.header(now), Records: records}, nil
}

// checkedCommand applies a command that is not a batch, unless check refuses it. check is given the collection's
// settings, or nil if it does not exist.
func (s service) checkedCommand(ctx context.Context, id *lapsev1.RequestId, collection string, command *pb.Command,
	check func(*pb.Collection) error,
) (_ *lapsev1.Header, _ *pb.Result, err error) {
	if command.RequestId, err = toRequestID(id); err != nil {
		return nil, nil, s.fail(err)
	}
	result, err := s.node.DoChecked(ctx, collection, command, check)
	if err != nil {
		return nil, nil, s.failAt(s.timeOf(result), err)
	}
	return s.header(s.timeOf(result)), result, nil
}
