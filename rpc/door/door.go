// Package door is what the front doors for other protocols share.
//
// It is the server's inside and not for import: it may change in any release.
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

// Server is a door, as an http.Server would be. Its listener does the TLS.
type Server interface {
	// Serve rides out passing errors of its listener, and ends only when it is stopped.
	Serve(net.Listener) error
	// Shutdown lets the requests in progress finish, and Close does not.
	Shutdown(context.Context) error
	Close() error
}
