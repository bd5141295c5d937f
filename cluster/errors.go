package cluster

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// This file carries the errors of package errcode across a call between members.

// EncodeError encodes an error as a gRPC status that keeps its code and details.
func EncodeError(err error) error {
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

// AnsweredError returns the error that another member answered with. It returns nil if there was no answer, because
// the call itself failed.
func AnsweredError(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if failure, ok := detail.(*pb.Failure); ok {
			return errcode.Decode(failure)
		}
	}
	return nil
}

// DecodeError decodes an error that EncodeError encoded. A call that got no answer becomes an Unavailable error.
func DecodeError(err error) error {
	if err == nil {
		return nil
	}
	if failure := AnsweredError(err); failure != nil {
		return failure
	}
	return errcode.New(errcode.Unavailable, "another member did not answer: %s", status.Convert(err).Message())
}
