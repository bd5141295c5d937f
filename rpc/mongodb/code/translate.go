package code

import (
	"context"
	"errors"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/metrics"
)

var codes = map[errcode.Code]Code{
	errcode.NotFound: NamespaceNotFound, errcode.ConditionFailed: IllegalOperation, errcode.Invalid: BadValue,
	errcode.Trimmed: ChangeStreamHistoryLost, errcode.Duplicate: DuplicateKey, errcode.Conflict: WriteConflict,
	errcode.Unauthenticated: Unauthorized, errcode.Forbidden: Unauthorized, errcode.NoSpace: OutOfDiskSpace,
	errcode.CollectionFull: OutOfDiskSpace, errcode.Unavailable: NotWritablePrimary, errcode.Overloaded: ExceededTimeLimit,
	errcode.OutcomeUnknown: InterruptedDueToReplStateChange, errcode.RequestIDExpired: InterruptedDueToReplStateChange,
}

// Translate returns the form in which an error is sent to a driver. An *Error is returned as it is, and one of Lapse's
// codes that is not in codes becomes InternalError.
func Translate(err error) *Error {
	switch e, ours := errors.AsType[*Error](err); {
	case ours:
		return e
	case errors.Is(err, context.DeadlineExceeded):
		return &Error{Code: MaxTimeMSExpired, Message: "operation exceeded time limit"}
	case errors.Is(err, context.Canceled):
		return &Error{Code: InterruptedAtShutdown, Message: "this member is stopping, or the client has gone"}
	}
	f := errcode.As(err)
	e := &Error{Code: max(codes[f.Code], InternalError), Message: f.Message}
	switch f.Code {
	case errcode.Unauthenticated:
		e.Message = "the command requires authentication with a valid token: its id is the user name, and its secret the password"
	case errcode.Forbidden:
		// MongoDB Compass looks for the words "not authorized" to decide that it can carry on without this reply.
		e.Message = "not authorized: " + e.Message
	}
	return e
}

// Outcome returns how the metrics count a command that ends with err, which may be nil.
func Outcome(err error) metrics.Outcome {
	switch e, ours := errors.AsType[*Error](err); {
	case err == nil:
		return metrics.OK
	case errors.Is(err, context.DeadlineExceeded):
		return metrics.Timeout
	case errors.Is(err, context.Canceled):
		return metrics.Canceled
	case !ours || e.Code == InternalError:
		return metrics.Failed(errcode.As(err).Code)
	case e.Code == DuplicateKey:
		return metrics.Failed(errcode.Duplicate)
	case e.Code == AuthenticationFailed:
		return metrics.Failed(errcode.Unauthenticated)
	}
	return metrics.Failed(errcode.Invalid)
}
