package mongodb

import (
	"context"
	"errors"
	"slices"

	"github.com/lapse/lapse/internal/fault"
	"github.com/lapse/lapse/internal/metrics"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

var codes = map[fault.Code]code.Code{
	fault.NotFound: code.NamespaceNotFound, fault.ConditionFailed: code.IllegalOperation, fault.Invalid: code.BadValue,
	fault.Trimmed: code.ChangeStreamHistoryLost, fault.Duplicate: code.DuplicateKey, fault.Conflict: code.WriteConflict,
	fault.Unauthenticated: code.Unauthorized, fault.Forbidden: code.Unauthorized, fault.NoSpace: code.OutOfDiskSpace,
	fault.CollectionFull: code.OutOfDiskSpace, fault.Unavailable: code.NotWritablePrimary, fault.Overloaded: code.ExceededTimeLimit,
	fault.OutcomeUnknown: code.InterruptedDueToReplStateChange, fault.RequestIDExpired: code.InterruptedDueToReplStateChange,
}

// passing are the codes after which a driver tries again.
var passing = []code.Code{code.NotWritablePrimary, code.ExceededTimeLimit, code.InterruptedDueToReplStateChange, code.InterruptedAtShutdown}

// translate is the one place where an error becomes MongoDB's.
func translate(err error) *code.Error {
	switch e, ours := errors.AsType[*code.Error](err); {
	case ours:
		return e
	case errors.Is(err, context.DeadlineExceeded):
		return &code.Error{Code: code.MaxTimeMSExpired, Message: "operation exceeded time limit"}
	case errors.Is(err, context.Canceled):
		return &code.Error{Code: code.InterruptedAtShutdown, Message: "this member is stopping, or the client has gone"}
	}
	f := fault.As(err)
	e := &code.Error{Code: max(codes[f.Code], code.InternalError), Message: f.Message}
	if f.Code == fault.Unauthenticated {
		e.Message = "the command requires authentication with a valid token: its id is the user name, and its secret the password"
	}
	return e
}

// notApplied reports whether a passing error says that this attempt has changed nothing.
func notApplied(err error) bool {
	return fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Overloaded)
}

func describe(e *code.Error) *value.Doc {
	return value.With("code", value.Int(int64(e.Code))).Add("errmsg", value.Text(e.Message)).Extend(e.Details)
}

func (c *call) failure(err error) *value.Doc {
	e := translate(err)
	reply := value.With("ok", value.Double(0)).Extend(describe(e).Raw()).Add("codeName", value.Text(e.Code.String()))
	switch {
	case !slices.Contains(passing, e.Code):
		return reply
	case c.request == nil:
		// Its message has not been read, and may have been any of those below.
		reply.Add("errorLabels", value.Texts("RetryableWriteError", "NoWritesPerformed", "ResumableChangeStreamError"))
	case c.attempt != nil && notApplied(err):
		// An earlier attempt may have applied. The second label has the driver report that attempt's error, and not this refusal.
		reply.Add("errorLabels", value.Texts("RetryableWriteError", "NoWritesPerformed"))
	case c.attempt != nil:
		reply.Add("errorLabels", value.Texts("RetryableWriteError"))
	case c.name == "getMore":
		reply.Add("errorLabels", value.Texts("ResumableChangeStreamError"))
	}
	// Without this a driver takes the error for news, and shuns the member until the
	// hello that it awaits returns: ten seconds later, if the members have settled.
	return reply.Add("topologyVersion", c.topology.version(c.topology.look()))
}

func outcome(err error) metrics.Outcome {
	switch e, ours := errors.AsType[*code.Error](err); {
	case err == nil:
		return metrics.OK
	case errors.Is(err, context.DeadlineExceeded):
		return metrics.Timeout
	case errors.Is(err, context.Canceled):
		return metrics.Canceled
	case !ours || e.Code == code.InternalError:
		return metrics.Failed(fault.As(err).Code)
	case e.Code == code.DuplicateKey:
		return metrics.Failed(fault.Duplicate)
	case e.Code == code.AuthenticationFailed:
		return metrics.Failed(fault.Unauthenticated)
	}
	return metrics.Failed(fault.Invalid)
}
