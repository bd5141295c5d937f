package dynamodb

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/lapse/lapse/internal/migrate"
)

// apiError is a refusal by DynamoDB or by the door. code is the name of its exception.
type apiError struct {
	status        int
	code, message string
}

func (e *apiError) Error() string { return e.code + ": " + e.message }

var errDamagedReply = errors.New("the reply does not match its checksum")

func hasCode(err error, codes ...string) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && slices.Contains(codes, e.code)
}

func isNotFound(err error) bool { return hasCode(err, "ResourceNotFoundException") }

// isTransient reports whether a request is worth repeating: the server has throttled it or has failed, the connection
// has failed, or the reply was late, cut short or damaged.
func isTransient(err error) bool {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e.status >= http.StatusInternalServerError || e.status == http.StatusTooManyRequests ||
			hasCode(err, "ThrottlingException", "ProvisionedThroughputExceededException", "RequestLimitExceeded", "LimitExceededException")
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	}
	_, connectionFailed := errors.AsType[*net.OpError](err)
	return connectionFailed || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errDamagedReply)
}

// explain is migrate.Explain for this side's errors.
func (s service) explain(err error) error { return migrate.Explain(s.side, err, isTransient) }

// refusalOf returns the refusal that an error stands for, if the request was invalid or is not supported.
func refusalOf(err error) (migrate.Refusal, bool) {
	if e, ok := errors.AsType[*apiError](err); ok && hasCode(err, "ValidationException", "SerializationException", "UnknownOperationException") {
		return migrate.Refusal{Reason: e.message}, true
	}
	return migrate.Refusal{}, false
}
