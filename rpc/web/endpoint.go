package web

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
)

const (
	// requestBytes has room for a filter that is several times the size of its BSON.
	requestBytes = 8 * limit.Filter
	// The client has readTimeout to send a request's body, and writeTimeout to read the reply.
	readTimeout, writeTimeout = 10 * time.Second, time.Minute
)

// call answers one request of the console's page. The request and the reply are JSON.
type call func(ctx context.Context, request []byte) ([]byte, error)

// endpoint serves one call.
type endpoint struct {
	node   *node.Node
	method *metrics.Method
	answer call
}

var statuses = map[errcode.Code]int{
	errcode.NotFound: http.StatusNotFound, errcode.ConditionFailed: http.StatusConflict, errcode.Duplicate: http.StatusConflict,
	errcode.Invalid: http.StatusBadRequest, errcode.Unauthenticated: http.StatusUnauthorized, errcode.Forbidden: http.StatusForbidden,
	errcode.CollectionFull: http.StatusInsufficientStorage,
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	_ = http.NewResponseController(w).SetReadDeadline(began.Add(readTimeout)) // This bounds the time spent discarding a refused request's body.
	serve := func(request *admission.Request) ([]byte, error) { return e.serve(request, w, r) }
	door.ServeHTTP(w, r, serve, func(reply []byte, err error) (int, []byte) {
		outcome, status := metrics.OK, http.StatusOK
		if err != nil {
			failure := errcode.As(err)
			outcome, status = metrics.Failed(failure.Code), cmp.Or(statuses[failure.Code], http.StatusServiceUnavailable)
			reply, _ = json.Marshal(map[string]string{"error": failure.Message}) // Strings always encode.
		}
		if r.Context().Err() != nil {
			outcome = metrics.Canceled
		}
		e.method.Answered(outcome, time.Since(began))
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
		w.Header().Set("Content-Type", "application/json")
		return status, reply
	})
}

func (e endpoint) serve(request *admission.Request, w http.ResponseWriter, r *http.Request) ([]byte, error) {
	ctx, err := e.node.Authenticate(request.Context(r.Context()), access.Bearer(r.Header.Get("Authorization")))
	if err != nil {
		return nil, err
	}
	// An HTML form cannot send this content type, and a script of another origin can send it only after a CORS
	// preflight request. That holds even in a browser that sends no Origin header.
	if r.Header.Get("Content-Type") != "application/json" {
		return nil, errcode.New(errcode.Invalid, "a call of the console has the type application/json")
	}
	if err := door.ReceiveHTTP(request, r, requestBytes); err != nil {
		return nil, err
	}
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(readTimeout)) // The wait for memory does not count against the client.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, requestBytes))
	if request.EndAwaitClient(); err != nil {
		return nil, errcode.New(errcode.Invalid, "the request has to arrive within %v, and have up to %d KiB", readTimeout, requestBytes>>10)
	}
	_ = connection.SetReadDeadline(time.Time{})
	return e.answer(ctx, body)
}
