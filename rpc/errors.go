package rpc

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

var translations = map[errcode.Code]struct {
	code   codes.Code
	reason lapsev1.Reason
}{
	errcode.Internal:        {codes.Internal, lapsev1.Reason_REASON_INTERNAL},
	errcode.NotFound:        {codes.NotFound, lapsev1.Reason_REASON_NOT_FOUND},
	errcode.ConditionFailed: {codes.FailedPrecondition, lapsev1.Reason_REASON_CONDITION_FAILED},
	errcode.Duplicate:       {codes.AlreadyExists, lapsev1.Reason_REASON_DUPLICATE},
	errcode.Unauthenticated: {codes.Unauthenticated, lapsev1.Reason_REASON_UNAUTHENTICATED},
	errcode.Forbidden:       {codes.PermissionDenied, lapsev1.Reason_REASON_FORBIDDEN},
	errcode.NoSpace:         {codes.ResourceExhausted, lapsev1.Reason_REASON_NO_SPACE},
	// An older client would retry after a reason that it does not know, so CollectionFull shares the reason of
	// NoSpace.
	errcode.CollectionFull:   {codes.ResourceExhausted, lapsev1.Reason_REASON_NO_SPACE},
	errcode.Invalid:          {codes.InvalidArgument, lapsev1.Reason_REASON_INVALID},
	errcode.Trimmed:          {codes.OutOfRange, lapsev1.Reason_REASON_TRIMMED},
	errcode.Unavailable:      {codes.Unavailable, lapsev1.Reason_REASON_UNAVAILABLE},
	errcode.Overloaded:       {codes.ResourceExhausted, lapsev1.Reason_REASON_OVERLOADED},
	errcode.OutcomeUnknown:   {codes.Unknown, lapsev1.Reason_REASON_OUTCOME_UNKNOWN},
	errcode.RequestIDExpired: {codes.Aborted, lapsev1.Reason_REASON_REQUEST_ID_EXPIRED},
}

// fail translates the error of a request that is not a batch.
func (s service) fail(err error) error { return s.failAt(s.node.Now(), err) }

func (s service) failAt(now ttl.Time, err error) error { return s.status(now, err, nil) }

func (s service) failBatch(now ttl.Time, err error) error {
	return s.status(now, err, errcode.As(err).Operation)
}

func (s service) status(now ttl.Time, err error, operation *uint32) error {
	if ended := status.FromContextError(err); ended.Code() != codes.Unknown {
		return ended.Err()
	}
	failure := errcode.Encode(err)
	as, known := translations[errcode.Code(failure.Code)]
	if !known {
		as = translations[errcode.Internal]
	}
	if failure.ReplyLost {
		as.code = codes.DataLoss
	}
	if operation != nil {
		failure.Message = fmt.Sprintf("operation %d of the batch: %s", *operation, failure.Message)
	}
	detail := &lapsev1.ErrorDetail{Reason: as.reason, Operation: operation, CollectionFull: errcode.Code(failure.Code) == errcode.CollectionFull}
	// The header names the member, the leader and the cluster, so it is left out for a caller without a valid
	// token.
	if as.code != codes.Unauthenticated {
		detail.Header = s.header(now)
	}
	detailed, err := status.New(as.code, failure.Message).WithDetails(detail)
	if err != nil {
		return err
	}
	return codedStatus{detailed, errcode.Code(failure.Code), operation}
}

// codedStatus is a gRPC status that keeps the error code from which it was translated.
type codedStatus struct {
	status *status.Status
	code   errcode.Code
	// operation is the position of the operation that made a batch fail, or nil.
	operation *uint32
}

func (r codedStatus) Error() string              { return r.status.String() }
func (r codedStatus) GRPCStatus() *status.Status { return r.status }

// CodedError turns an error that the Service has returned back into an errcode.Error.
func CodedError(err error) error {
	if refused, ok := errors.AsType[codedStatus](err); ok {
		return &errcode.Error{Code: refused.code, Message: refused.status.Message(), Operation: refused.operation, ReplyLost: refused.status.Code() == codes.DataLoss}
	}
	return err
}

func invalid(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }
