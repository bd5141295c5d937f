package redis

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/lapse/lapse/internal/migrate"
)

// serverError is an error reply.
type serverError string

func (e serverError) Error() string { return string(e) }

// code returns the first word of the reply, which says what kind of error it is.
func (e serverError) code() string {
	code, _, _ := strings.Cut(string(e), " ")
	return code
}

// transientCodes report a server that is starting, is overloaded, or has no leader.
var transientCodes = []string{"LOADING", "BUSY", "MASTERDOWN", "TRYAGAIN"}

func hasCode(err error, codes ...string) bool {
	e, ok := errors.AsType[serverError](err)
	return ok && slices.Contains(codes, e.code())
}

// These two errors are transient.
var (
	errKeepsChanging  = errors.New("a key has another type each time that it is read")
	errSettingChanged = errors.New("notify-keyspace-events has changed")
)

func isTransient(err error) bool {
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return e.Op != "remote error" // A "remote error" is a TLS alert, such as for a missing certificate.
	}
	_, isNetwork := errors.AsType[net.Error](err)
	return isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, errKeepsChanging) || errors.Is(err, errSettingChanged) || hasCode(err, transientCodes...)
}

// explain is migrate.Explain for this side's errors.
func (s *server) explain(err error) error { return migrate.Explain(s.side, err, isTransient) }
