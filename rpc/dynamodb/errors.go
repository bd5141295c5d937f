package dynamodb

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/metrics"
)

// exception is one of DynamoDB's kinds of error. The SDKs retry after an exception whose status is 5xx, and
// after a ThrottlingException.
type exception struct {
	name   string
	status int
	code   errcode.Code
}

const (
	ofService  = "com.amazonaws.dynamodb.v20120810#"
	ofProtocol = "com.amazon.coral.service#"
)

var (
	validation       = exception{"com.amazon.coral.validate#ValidationException", http.StatusBadRequest, errcode.Invalid}
	unreadable       = exception{ofProtocol + "SerializationException", http.StatusBadRequest, errcode.Invalid}
	unknownOperation = exception{ofProtocol + "UnknownOperationException", http.StatusBadRequest, errcode.Invalid}
	notDynamoDB      = exception{unknownOperation.name, http.StatusNotFound, errcode.Invalid}
	tooLarge         = exception{ofProtocol + "RequestEntityTooLargeException", http.StatusRequestEntityTooLarge, errcode.Invalid}

	unsigned            = exception{ofProtocol + "MissingAuthenticationTokenException", http.StatusBadRequest, errcode.Unauthenticated}
	incompleteSignature = exception{ofProtocol + "IncompleteSignatureException", http.StatusBadRequest, errcode.Unauthenticated}
	badSignature        = exception{ofProtocol + "InvalidSignatureException", http.StatusBadRequest, errcode.Unauthenticated}
	unknownClient       = exception{ofProtocol + "UnrecognizedClientException", http.StatusBadRequest, errcode.Unauthenticated}
	accessDenied        = exception{ofProtocol + "AccessDeniedException", http.StatusBadRequest, errcode.Forbidden}

	notFound        = exception{ofService + "ResourceNotFoundException", http.StatusBadRequest, errcode.NotFound}
	tableNotFound   = exception{ofService + "TableNotFoundException", http.StatusBadRequest, errcode.NotFound}
	policyNotFound  = exception{ofService + "PolicyNotFoundException", http.StatusBadRequest, errcode.NotFound}
	inUse           = exception{ofService + "ResourceInUseException", http.StatusBadRequest, errcode.ConditionFailed}
	overLimit       = exception{ofService + "LimitExceededException", http.StatusBadRequest, errcode.Invalid}
	conditionFailed = exception{ofService + "ConditionalCheckFailedException", http.StatusBadRequest, errcode.ConditionFailed}
	canceled        = exception{ofService + "TransactionCanceledException", http.StatusBadRequest, errcode.ConditionFailed}
	tokenReused     = exception{ofService + "IdempotentParameterMismatchException", http.StatusBadRequest, errcode.Invalid}
	// This is not LimitExceededException, because the SDKs would retry that.
	tableFull = exception{ofService + "ItemCollectionSizeLimitExceededException", http.StatusBadRequest, errcode.CollectionFull}
	trimmed   = exception{ofService + "TrimmedDataAccessException", http.StatusBadRequest, errcode.Trimmed}

	throttled   = exception{"com.amazon.coral.availability#ThrottlingException", http.StatusBadRequest, errcode.Overloaded}
	unavailable = exception{ofProtocol + "ServiceUnavailable", http.StatusServiceUnavailable, errcode.Unavailable}
	serverError = exception{ofService + "InternalServerError", http.StatusInternalServerError, errcode.Internal}
)

// translations maps error codes to exceptions. A code that it lacks is a serverError. ConditionFailed maps to
// validation, because from the state machine it means a legal hold or the like, and not the client's own
// condition.
var translations = map[errcode.Code]exception{
	errcode.Invalid: validation, errcode.ConditionFailed: validation, errcode.Duplicate: validation, errcode.NotFound: notFound, errcode.Trimmed: trimmed,
	errcode.Unauthenticated: unknownClient, errcode.Forbidden: accessDenied, errcode.CollectionFull: tableFull,
	errcode.Overloaded: throttled, errcode.Conflict: throttled, errcode.Unavailable: unavailable, errcode.NoSpace: unavailable,
}

// refusal is an error in the form that is sent to the client.
type refusal struct {
	Type string `json:"__type"`
	// The error's text goes in either LowercaseMessage or Message, because DynamoDB calls the field "message" in some
	// exceptions, and "Message" in others.
	LowercaseMessage string `json:"message"`
	Message          string

	Item                dynamo.Item
	CancellationReasons []cancellation

	status  int
	outcome metrics.Outcome
	// stored is the encoded body, if this refusal is the stored reply of an earlier attempt.
	stored []byte
}

func (e exception) with(format string, args ...any) *refusal {
	r := &refusal{Type: e.name, status: e.status, outcome: metrics.Failed(e.code)}
	if text := strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"); e == canceled || e == tokenReused {
		r.Message = text
	} else {
		r.LowercaseMessage = text
	}
	return r
}

func (r *refusal) Error() string { return r.LowercaseMessage + r.Message }

func (r *refusal) body() []byte {
	if r.stored != nil {
		return r.stored
	}
	body, _ := encode(r) // This cannot fail: the text is UTF-8, and the items are valid.
	return body
}

func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	f := errcode.As(err)
	as, known := translations[f.Code]
	if !known {
		as = serverError
	}
	r := as.with("%s", f.Message)
	switch r.outcome = metrics.Failed(f.Code); {
	case errors.Is(err, context.DeadlineExceeded):
		r.LowercaseMessage, r.outcome = "the request has timed out; if it is a write, its outcome is unknown", metrics.Timeout
	case errors.Is(err, context.Canceled):
		r.outcome = metrics.Canceled
	}
	return r
}
