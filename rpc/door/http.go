package door

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
)

const (
	headerBytes = 32 << 10
	// bodyCopies is how many times over a request holds its body: as JSON, decoded, and in a command and a log entry.
	bodyCopies = 5
)

// HTTPOverhead is the memory of a connection (two goroutines, their buffers and a request's headers) and of a
// request, which reuses most of that.
var HTTPOverhead = admission.Overhead{Connection: 48 << 10, Request: 4 << 10}

type clientKey struct{}

// HTTPServer returns a server with the bounds that the doors over HTTP share. Its handlers may call BeginHTTP.
func HTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, MaxHeaderBytes: headerBytes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, admission.ClientAt(conn.RemoteAddr()))
		},
	}
}

// BeginHTTP admits a request, as admission.Client.Begin does, for the connection that it arrived on.
func BeginHTTP(req *http.Request) (*admission.Request, error) {
	client, _ := req.Context().Value(clientKey{}).(*admission.Client)
	return client.Begin()
}

// ReceiveHTTP reserves memory for a request's JSON body, as admission.Request.Receive does. The caller reads no
// more than most bytes of the body.
func ReceiveHTTP(request *admission.Request, req *http.Request, most int) error {
	size := most
	if req.ContentLength >= 0 {
		size = int(min(req.ContentLength, int64(most)))
	}
	return request.Receive(req.Context(), size, bodyCopies*size)
}

// DiscardIfOverloaded reads past the body of a request that has been refused as overloaded. A client
// that is still sending would otherwise see a broken connection, and could not tell that nothing was applied.
func DiscardIfOverloaded(request *admission.Request, req *http.Request, err error) {
	if errcode.Is(err, errcode.Overloaded) {
		request.Send(0)
		_, _ = io.CopyN(io.Discard, req.Body, limit.Message) // Whatever is left, the refusal follows.
	}
}
