package dynamodb

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/lapse/lapse/internal/dynamo"
	"github.com/lapse/lapse/internal/fault"
	"github.com/lapse/lapse/internal/metrics"
)

// exception is one of DynamoDB's kinds of error. The SDKs retry those whose status is 5xx, and throttling.
type exception struct {
	name   string
	status int
	code   fault.Code
}

const (
	ofService  = "com.amazonaws.dynamodb.v20120810#"
	ofProtocol = "com.amazon.coral.service#"
)

var (
	validation       = exception{"com.amazon.coral.validate#ValidationException", http.StatusBadRequest, fault.Invalid}
	unreadable       = exception{ofProtocol + "SerializationException", http.StatusBadRequest, fault.Invalid}
	unknownOperation = exception{ofProtocol + "UnknownOperationException", http.StatusBadRequest, fault.Invalid}
	notDynamoDB      = exception{unknownOperation.name, http.StatusNotFound, fault.Invalid}
	tooLarge         = exception{ofProtocol + "RequestEntityTooLargeException", http.StatusRequestEntityTooLarge, fault.Invalid}

	unsigned      = exception{ofProtocol + "MissingAuthenticationTokenException", http.StatusBadRequest, fault.Unauthenticated}
	halfSigned    = exception{ofProtocol + "IncompleteSignatureException", http.StatusBadRequest, fault.Unauthenticated}
	badSignature  = exception{ofProtocol + "InvalidSignatureException", http.StatusBadRequest, fault.Unauthenticated}
	unknownClient = exception{ofProtocol + "UnrecognizedClientException", http.StatusBadRequest, fault.Unauthenticated}
	accessDenied  = exception{ofProtocol + "AccessDeniedException", http.StatusBadRequest, fault.Forbidden}

	notFound        = exception{ofService + "ResourceNotFoundException", http.StatusBadRequest, fault.NotFound}
	inUse           = exception{ofService + "ResourceInUseException", http.StatusBadRequest, fault.ConditionFailed}
	overLimit       = exception{ofService + "LimitExceededException", http.StatusBadRequest, fault.Invalid}
	conditionFailed = exception{ofService + "ConditionalCheckFailedException", http.StatusBadRequest, fault.ConditionFailed}
	canceled        = exception{ofService + "TransactionCanceledException", http.StatusBadRequest, fault.ConditionFailed}
	tokenReused     = exception{ofService + "IdempotentParameterMismatchException", http.StatusBadRequest, fault.Invalid}
	// The SDKs would retry LimitExceededException.
	tableFull = exception{ofService + "ItemCollectionSizeLimitExceededException", http.StatusBadRequest, fault.CollectionFull}
	trimmed   = exception{ofService + "TrimmedDataAccessException", http.StatusBadRequest, fault.Trimmed}

	throttled   = exception{"com.amazon.coral.availability#ThrottlingException", http.StatusBadRequest, fault.Overloaded}
	unavailable = exception{ofProtocol + "ServiceUnavailable", http.StatusServiceUnavailable, fault.Unavailable}
	serverError = exception{ofService + "InternalServerError", http.StatusInternalServerError, fault.Internal}
)

// translations leaves out what is a serverError. The state machine's own failed
// conditions are legal holds and the like, which no client's condition has asked about.
var translations = map[fault.Code]exception{
	fault.Invalid: validation, fault.ConditionFailed: validation, fault.Duplicate: validation, fault.NotFound: notFound, fault.Trimmed: trimmed,
	fault.Unauthenticated: unknownClient, fault.Forbidden: accessDenied, fault.CollectionFull: tableFull,
	fault.Overloaded: throttled, fault.Conflict: throttled, fault.Unavailable: unavailable, fault.NoSpace: unavailable,
}

// refusal is an error as the client is told it.
type refusal struct {
	Type string `json:"__type"`
	// DynamoDB's model spells the one field in both ways, by the exception.
	Lower   string `json:"message"`
	Message string

	Item                dynamo.Item
	CancellationReasons []cancellation

	status  int
	outcome metrics.Outcome
	// kept is the body, if this is what an earlier attempt was told.
	kept []byte
}

func (e exception) with(format string, args ...any) *refusal {
	r := &refusal{Type: e.name, status: e.status, outcome: metrics.Failed(e.code)}
	if text := strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"); e == canceled || e == tokenReused {
		r.Message = text
	} else {
		r.Lower = text
	}
	return r
}

func (r *refusal) Error() string { return r.Lower + r.Message }

func (r *refusal) body() []byte {
	if r.kept != nil {
		return r.kept
	}
	body, _ := encode(r) // Its text is UTF-8, and its items are valid.
	return body
}

func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	f := fault.As(err)
	as, known := translations[f.Code]
	if !known {
		as = serverError
	}
	r := as.with("%s", f.Message)
	switch r.outcome = metrics.Failed(f.Code); {
	case errors.Is(err, context.DeadlineExceeded):
		r.Lower, r.outcome = "the request has timed out; if it is a write, its outcome is unknown", metrics.Timeout
	case errors.Is(err, context.Canceled):
		r.outcome = metrics.Canceled
	}
	return r
}
