package workload

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
)

// targetServer is an HTTP server on loopback, to which actions send their requests.
type targetServer struct {
	url     string
	server  *http.Server
	serving sync.WaitGroup
}

func (c *Clients) serveTarget(handler http.Handler) (*targetServer, error) {
	listener, err := c.endpoints.Network.Listen("127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	t := &targetServer{url: "http://" + listener.Addr().String(), server: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	t.serving.Go(func() { _ = t.server.Serve(listener) }) // It ends only when it is closed.
	return t, nil
}

// Close stops the server.
func (t *targetServer) Close() error {
	defer t.serving.Wait()
	return t.server.Close()
}

// decodeEvent reads an event as an action sends it.
func decodeEvent(decoder *json.Decoder) (event, error) {
	var e struct {
		Revision        uint64
		CreatedRevision uint64 `json:"created_revision"`
		Collection, Key string
		Cause           client.Cause
		Existed         bool
		Time            time.Time
		ExpiresAt       time.Time `json:"expires_at"`
		Old             body
	}
	err := decoder.Decode(&e)
	return event{e.Revision, e.CreatedRevision, e.Collection, e.Key, e.Cause, e.Existed, e.Time, e.ExpiresAt, e.Old.Value, 0}, err
}

// awaitActions has some actions retry what has failed, and waits for up to a minute until they have no lag. If one is
// still behind then, its checker says which events are missing.
func awaitActions(ctx context.Context, c *client.Collection, names ...string) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, name := range names {
		_ = c.RetryAction(ctx, name)
		for wait.For(ctx, 50*time.Millisecond) {
			if info, _, err := c.Action(ctx, name); err == nil && info.Lag == 0 {
				break
			}
		}
	}
}
