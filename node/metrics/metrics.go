// Package metrics puts a member's vitals and its doors' requests into
// Prometheus's terms. The names here are promises; docs/monitoring.md lists them.
package metrics

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/node"
)

// mostScrapes bounds those in progress. One more is answered with 503.
const mostScrapes = 8

// Metrics is those of one server.
type Metrics struct {
	// Handler answers a scrape, and checks no token.
	Handler  http.Handler
	Requests *Requests
}

// New measures a node. The store is nil without security.
func New(n *node.Node, store *certs.Store, log *slog.Logger) Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		&collector{node: n, certs: store}, collectors.NewGoCollector(), collectors.NewBuildInfoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return Metrics{
		Requests: newRequests(registry),
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{
			MaxRequestsInFlight: mostScrapes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		}),
	}
}
