package httpapi

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/jsonform"
)

// failure is the reply to a request that has failed.
type failure struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Operation is the position, from 0, of the operation that made a batch fail.
	Operation *uint32 `json:"operation,omitempty"`

	status int
	code   errcode.Code
}

func (f *failure) Error() string { return f.Message }

// refuse returns an error for which HTTP has a more exact status than that of errcode.Invalid.
func refuse(status int, reason, format string, args ...any) error {
	return &failure{Reason: reason, Message: fmt.Sprintf(format, args...), status: status, code: errcode.Invalid}
}

func invalid(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }

type translation struct {
	status int
	reason string
}

var translations = map[errcode.Code]translation{
	errcode.Invalid:          {http.StatusBadRequest, "invalid"},
	errcode.Unauthenticated:  {http.StatusUnauthorized, "unauthenticated"},
	errcode.Forbidden:        {http.StatusForbidden, "forbidden"},
	errcode.NotFound:         {http.StatusNotFound, "not_found"},
	errcode.ConditionFailed:  {http.StatusConflict, "condition_failed"},
	errcode.Duplicate:        {http.StatusConflict, "duplicate"},
	errcode.Trimmed:          {http.StatusGone, "trimmed"},
	errcode.Overloaded:       {http.StatusTooManyRequests, "overloaded"},
	errcode.Internal:         {http.StatusInternalServerError, "internal"},
	errcode.Unavailable:      {http.StatusServiceUnavailable, "unavailable"},
	errcode.Conflict:         {http.StatusServiceUnavailable, "unavailable"},
	errcode.RequestIDExpired: {http.StatusServiceUnavailable, "unavailable"},
	errcode.OutcomeUnknown:   {http.StatusGatewayTimeout, "outcome_unknown"},
	errcode.NoSpace:          {http.StatusInsufficientStorage, "no_space"},
	errcode.CollectionFull:   {http.StatusInsufficientStorage, "collection_full"},
}

var (
	errWriteCanceled = errcode.New(errcode.OutcomeUnknown, "the client closed the connection before the reply, so the request may or may not have been applied")
	errReadCanceled  = errcode.New(errcode.Unavailable, "the client closed the connection before the reply")
)

// toFailure translates an error of the service, of the node or of this package.
func (x *exchange) toFailure(err error) *failure {
	if own, ok := errors.AsType[*failure](err); ok {
		return own
	}
	e := errcode.As(rpc.CodedError(err))
	if e.Code == errcode.Internal && x.r.Context().Err() != nil {
		// A client that has closed only its own side of the connection still reads the reply.
		if e = errcode.As(errWriteCanceled); x.r.Method == http.MethodGet {
			e = errcode.As(errReadCanceled)
		}
	}
	as, known := translations[e.Code]
	message := e.Message
	switch {
	case !known:
		as = translations[errcode.Internal]
	case e.Code == errcode.Unauthenticated && x.r.Header.Get("Authorization") == "":
		message = "this cluster needs a token; send it in the header Authorization: Bearer ID:SECRET"
	case e.ReplyLost:
		as = translation{http.StatusGone, "reply_lost"}
	case isKeyReused(message):
		as = translation{http.StatusUnprocessableEntity, "idempotency_key_reused"}
		message = fmt.Sprintf("this %s was used for a different request, and is remembered for at least %.0f minutes; give each request its own",
			idempotencyHeader, limit.DoorReplyWindow.Minutes())
	case e.Code == errcode.ConditionFailed && x.conditional,
		e.Code == errcode.NotFound && x.route.verb != http.MethodGet && x.r.Header.Get("If-Match") != "":
		as.status = http.StatusPreconditionFailed
	}
	return &failure{Reason: as.reason, Message: message, Operation: e.Operation, status: as.status, code: e.Code}
}

func (f *failure) setHeaders(header http.Header) {
	switch f.status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	}
}

// line returns the failure as a line of JSON.
func (f *failure) line() []byte {
	line, _ := jsonform.AppendLine(nil, f) // Strings and numbers always encode.
	return line
}
