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
	// bodyCopies is the memory to reserve for a request, as a multiple of its body's size. The body is held as JSON,
	// in decoded form, in a command and in a log entry.
	bodyCopies = 5
)

// HTTPOverhead is the memory of a connection (two goroutines, their buffers and a request's headers) and of a
// request, which mostly reuses the connection's memory.
var HTTPOverhead = admission.Overhead{Connection: 48 << 10, Request: 4 << 10}

type clientKey struct{}

// HTTPServer returns a server with the bounds that the doors over HTTP share. It puts each connection's
// admission.Client into the request's context, where this package's ServeHTTP finds it.
func HTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, MaxHeaderBytes: headerBytes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, admission.ClientAt(conn.RemoteAddr()))
		},
	}
}

// StatusSent is the status that the finish function of ServeHTTP returns if the reply's headers have already been
// written, as they have for a stream.
const StatusSent = 0

// ServeHTTP admits a request, calls serve to answer it, and writes the reply. finish is given the results of serve,
// or the error with which admission refused the request. finish must set the reply's headers, and return its status
// and its body.
func ServeHTTP(w http.ResponseWriter, req *http.Request,
	serve func(*admission.Request) ([]byte, error), finish func(reply []byte, err error) (status int, body []byte),
) {
	client, _ := req.Context().Value(clientKey{}).(*admission.Client)
	request, err := client.Begin()
	defer request.End()
	var reply []byte
	if err == nil {
		reply, err = serve(request)
	}
	if errcode.Is(err, errcode.Overloaded) {
		// Read and discard the body. A client that is still sending would otherwise see a broken connection, and
		// could not tell that nothing was applied.
		request.Send(0)
		_, _ = io.CopyN(io.Discard, req.Body, limit.Message) // The refusal is sent even if this fails.
	}
	status, body := finish(reply, err)
	if status != StatusSent {
		w.WriteHeader(status)
	}
	request.Send(len(body))
	_, _ = w.Write(body) // It fails only if the client has gone.
}

// ReceiveHTTP reserves memory for a request's JSON body, as admission.Request.Receive does. The caller reads no more
// than maxBytes of the body.
func ReceiveHTTP(request *admission.Request, req *http.Request, maxBytes int) error {
	size := maxBytes
	if req.ContentLength >= 0 {
		size = int(min(req.ContentLength, int64(maxBytes)))
	}
	return request.Receive(req.Context(), size, bodyCopies*size)
}
