package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"google.golang.org/grpc"

	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

const (
	eventStreamType = "text/event-stream"
	lastEventHeader = "Last-Event-ID"
)

var watchMethod = method{name: "Watch", request: (&lapsev1.WatchRequest{}).ProtoReflect().Type()}

// streamEvents serves a feed as server-sent events.
func streamEvents(x *exchange) (any, error) {
	request := x.request.Interface().(*lapsev1.WatchRequest)
	if last := x.r.Header.Get(lastEventHeader); last != "" {
		// A client that reconnects repeats its first URL, so the header overrides the query.
		revision, err := strconv.ParseUint(last, 10, 64)
		if err != nil {
			return nil, invalid("%s is %.60q; give the id of an event, which is a revision", lastEventHeader, last)
		}
		request.Start = &lapsev1.WatchRequest_AfterRevision{AfterRevision: revision}
	} else if request.Start != nil && request.GetAfterRevision() == 0 {
		request.Start = &lapsev1.WatchRequest_Oldest{Oldest: true}
	}
	return rawReply(nil), x.api.service.Watch(request, &eventStream{exchange: x})
}

// eventStream takes the place of the gRPC stream that the service's Watch writes to. Watch sends it a page of events,
// releases its own copy of the page, and calls Flush, which waits for the client. So a client that reads slowly keeps
// only one encoded page in memory, which is charged to its request.
type eventStream struct {
	// ServerStream is nil, and is embedded only to satisfy the interface. The service calls only the methods defined
	// below.
	grpc.ServerStream
	exchange *exchange
	unsent   []byte
}

func (s *eventStream) Context() context.Context { return s.exchange.ctx }

// Send encodes a page. If the page's position is beyond its last event, it adds a heartbeat: an id without data, which
// moves the client's Last-Event-ID on and is not an event.
func (s *eventStream) Send(page *lapsev1.WatchResponse) error {
	if x := s.exchange; x.stream == nil {
		// Until the first page, a failure is an ordinary reply with its own status.
		x.stream = s
		x.api.metrics[x.route].Opened()
		x.w.Header().Set("Content-Type", eventStreamType)
		x.w.Header().Set("X-Accel-Buffering", "no") // Without it, nginx holds events back.
		x.w.WriteHeader(http.StatusOK)
	}
	for _, event := range page.Events {
		encoded, err := jsonform.AppendLine(fmt.Appendf(s.unsent, "id: %d\ndata: ", event.Revision), jsonform.FromEvent(event))
		if err != nil {
			return err
		}
		s.unsent = fmt.Appendln(encoded)
	}
	if n := len(page.Events); n == 0 || page.Events[n-1].Revision < page.Position {
		s.unsent = fmt.Appendf(s.unsent, ": heartbeat\nid: %d\n\n", page.Position)
	}
	return nil
}

// Flush writes what has been encoded to the connection.
func (s *eventStream) Flush() (err error) {
	x := s.exchange
	x.admitted.Send(len(s.unsent))
	defer x.admitted.EndAwaitClient()
	if len(s.unsent) == 0 {
		return nil
	}
	x.setWriteDeadline()
	_, err = x.w.Write(s.unsent)
	if s.unsent = nil; err != nil {
		return err
	}
	return http.NewResponseController(x.w).Flush()
}

// ending returns the last bytes of the stream. failure is a line of JSON, or empty if the stream has ended well.
func (s *eventStream) ending(failure []byte) []byte {
	if len(failure) == 0 {
		return s.unsent
	}
	return slices.Concat(s.unsent, []byte("event: error\ndata: "), failure, []byte("\n"))
}
