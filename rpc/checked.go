package rpc

import (
	"context"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
)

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
