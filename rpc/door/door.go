// Package door has what the MongoDB, DynamoDB and Redis doors, the HTTP API and the console share: their
// configuration, the accepting of connections, and the handling of requests over HTTP. A door is a listener that
// translates one client protocol into a node's operations.
//
// It is internal to the server and not for import: it may change in any release.
package door

import (
	"context"
	"log/slog"
	"net"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/metrics"
)

// Config is what a door is opened with.
type Config struct {
	Node     *node.Node
	Requests *metrics.Requests
	Logger   *slog.Logger
	// Key is nil without security.
	Key *access.Key
}

// Server is a running door. Its methods are those of an http.Server. The listener that it is given does any TLS.
type Server interface {
	// Serve accepts connections until the server is stopped. It retries after a temporary error of the listener.
	Serve(net.Listener) error
	// Shutdown lets the requests in progress finish, and Close does not.
	Shutdown(context.Context) error
	Close() error
}
