// Package target reaches what lies outside the cluster on behalf of actions: webhooks, S3 and a directory. It knows
// nothing of feeds, and makes one attempt for each call.
//
// Every connection goes through a Guard, and no redirect is followed. An error's text is stored in the cluster and
// shown to anyone who may read the collection, so it never has a URL's path, an object's key, or a response's body.
package target

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

// Failure is an attempt that has failed.
type Failure struct {
	Message string
	// Unavailable is set if the target did not answer, or said that it is overloaded. Other events would then
	// probably fail too.
	Unavailable bool
	// RetryAfter is how long the target has asked to get no requests, or 0.
	RetryAfter time.Duration
	// Gone is set if the target has asked for no more requests.
	Gone bool
}

func (f *Failure) Error() string { return f.Message }

// unreachable describes an error of the HTTP client. It copies the error's text only for the kinds of error that quote
// neither the request nor the answer. The client's other errors may quote a line of the answer, which may in turn
// repeat the request.
func unreachable(err error) *Failure {
	f := &Failure{Message: "the request failed, or the answer was not valid HTTP", Unavailable: true}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if timeout, ok := errors.AsType[net.Error](err); errors.Is(err, context.DeadlineExceeded) || ok && timeout.Timeout() {
		f.Message = "there was no answer in time"
	} else if network, ok := errors.AsType[*net.OpError](err); ok {
		f.Message = network.Error()
	} else if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		f.Message = lookup.Error()
	} else if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		f.Message = certificate.Error()
	} else if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		f.Message = "the URL starts with https://, and the target does not answer with TLS"
	} else if errors.Is(err, ErrForbidden) || errors.Is(err, http.ErrSchemeMismatch) {
		f.Message = err.Error()
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		f.Message = "the target closed the connection without an answer"
	}
	return f
}
