// Package errcode is the server's one set of error codes. Each door maps them to its own protocol in one place.
package errcode

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/lapse/lapse/model/pb"
)

// Code is a kind of error. The numbers are stored and sent between members.
type Code uint32

const (
	// Internal is any error that has no code of its own.
	Internal Code = 1
	// NotFound means that there is no live record, or no such collection.
	NotFound Code = 2
	// ConditionFailed means that the record is there and the condition does not hold.
	ConditionFailed Code = 3
	// Invalid means that the request is malformed or over a limit.
	Invalid Code = 4
	// Trimmed means that the feed no longer holds the events asked for.
	Trimmed Code = 5
	// Unavailable means that this attempt was not applied and never will be.
	Unavailable Code = 6
	// Overloaded means that this attempt was not applied, because a queue is full.
	Overloaded Code = 7
	// OutcomeUnknown means that the write may have been applied, or may yet be.
	OutcomeUnknown Code = 8
	// RequestIDExpired means that this attempt was not applied, and that the reply to any earlier attempt is no
	// longer stored.
	RequestIDExpired Code = 9
	// Duplicate means that another live record has the same entry in a unique index.
	Duplicate Code = 10
	// Unauthenticated means that the token is missing, wrong, expired or revoked.
	Unauthenticated Code = 11
	// Forbidden means that the token does not allow the request.
	Forbidden Code = 12
	// NoSpace means that this attempt was not applied, because a disk is nearly full.
	NoSpace Code = 13
	// Conflict means that this attempt was not applied, because what it had read has changed since.
	Conflict Code = 14
	// CollectionFull means that the request would take a collection above its maximum size.
	CollectionFull Code = 15
)

// Error is an error with a code.
type Error struct {
	Code    Code
	Message string
	// Operation is the position of the operation that failed a write, if one did.
	Operation *uint32
	// ReplyLost marks an OutcomeUnknown as final: the write was applied, and no retry will get its reply.
	ReplyLost bool
}

func (e *Error) Error() string { return e.Message }

// ErrIDReused refuses a request whose id belongs to another request. Once it has been stored or sent, only its message
// distinguishes it from other Invalid errors.
var ErrIDReused = New(Invalid, "this request id was used for a different request; draw a new one for each")

// New returns an Error with a formatted message.
func New(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// ReplyLost returns the error for a retry of a write that was applied, and whose reply cannot be given again.
// Its code is OutcomeUnknown, so that a caller which does not check Error.ReplyLost does not mistake it for a
// refusal.
func ReplyLost(format string, args ...any) error {
	return &Error{Code: OutcomeUnknown, Message: fmt.Sprintf(format, args...), ReplyLost: true}
}

// As returns the Error in err's chain, or err as an Internal one.
func As(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: Internal, Message: err.Error()}
}

// Is reports whether err is an error of the given kind.
func Is(err error, code Code) bool {
	return err != nil && As(err).Code == code
}

// At returns err marked with the position, in its batch, of the operation that caused it.
func At(operation int, err error) error {
	e := *As(err)
	e.Operation = new(uint32(operation))
	return &e
}

// Encode returns err in the form that is stored and sent.
func Encode(err error) *pb.Failure {
	e := As(err)
	// Protobuf refuses to carry a string that is not UTF-8.
	message := strings.ToValidUTF8(e.Message, "\uFFFD")
	return &pb.Failure{Code: uint32(e.Code), Message: message, Operation: e.Operation, ReplyLost: e.ReplyLost}
}

// Decode is the inverse of Encode. It returns nil for nil.
func Decode(f *pb.Failure) error {
	if f == nil {
		return nil
	}
	return &Error{Code: Code(f.Code), Message: f.Message, Operation: f.Operation, ReplyLost: f.ReplyLost}
}

// Name formats a record's collection and key for a message, shortened and safe to print.
func Name(collection string, key []byte) string {
	const most = 80
	text, more := string(key), ""
	if len(key) > most {
		cut := most
		for cut > most-utf8.UTFMax && !utf8.RuneStart(key[cut]) {
			cut--
		}
		text, more = text[:cut], "…"
	}
	// The key is quoted only if it needs escaping. In that case Quote adds more than its two quotation marks.
	if quoted := strconv.Quote(text); len(quoted) != len(text)+2 {
		text = quoted
	}
	return collection + "/" + text + more
}
