// Package httpapi is the HTTP/JSON API, under /v1/ on the HTTP port.
//
// It holds no operations of its own. Each route names a method of the gRPC service, and says which field of the
// method's request each parameter fills. The type of that field decides how the parameter is parsed, the method's
// response decides the JSON of the reply, and the OpenAPI document is generated from both. So roles, limits and errors
// are those of the gRPC door, and the document cannot differ from the routes.
//
// Start with routes.go, which lists the routes, and exchange.go, which serves a request. The package is internal to the
// server and not for import.
package httpapi

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/rpc/web"
)

const (
	pathPrefix = "/v1/"
	// doorName is the label of the API's requests in the metrics.
	doorName = "http"
)

type api struct {
	node    *node.Node
	service lapsev1.LapseServiceServer
	secured bool
	routes  []*route
	// metrics has the metrics of each route. The nil key has those of the requests that match no route.
	metrics map[*route]*metrics.Method
	origins *http.CrossOriginProtection
	openAPI func() object
}

// Handler serves the API, and passes the requests for any other path to next. It must not be registered in an
// http.ServeMux, because that would redirect a path whose key has an empty, a "." or a ".." segment.
func Handler(config door.Config, next http.Handler) http.Handler {
	a := &api{
		node: config.Node, service: rpc.Service(config.Node), secured: config.Key != nil, routes: allRoutes(),
		metrics: map[*route]*metrics.Method{nil: config.Requests.Method(doorName, "unknown")}, origins: http.NewCrossOriginProtection(),
	}
	a.openAPI = sync.OnceValue(func() object { return describeAPI(a.routes) })
	for _, r := range a.routes {
		a.metrics[r] = config.Requests.Method(doorName, cmp.Or(r.method.name, r.id))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, pathPrefix) {
			a.serve(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// checkOrigin refuses a request that a web page of another origin has caused.
func (a *api) checkOrigin(r *http.Request) error {
	if !a.secured && !web.IsByAddress(r) {
		return refuse(http.StatusMisdirectedRequest, "wrong_host", "without --certs the API answers only to localhost or an IP address; use one of those")
	}
	// http.CrossOriginProtection lets every GET pass, so each request is checked as if it were a POST. Another origin
	// cannot read the reply, but could tell from it whether a key exists, or hold a stream open.
	asWrite := http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}
	if a.origins.Check(&asWrite) != nil {
		return refuse(http.StatusForbidden, "cross_origin", "a web page of another origin cannot use the API; call it from your server")
	}
	return nil
}

// findRoute returns the route of a request, and the still escaped values of the route's path parameters.
func (a *api) findRoute(w http.ResponseWriter, r *http.Request) (*route, []string, error) {
	// The route is matched on the path as it was sent. net/url leaves RawPath empty if that is the default encoding of
	// Path, which EscapedPath then gives.
	path, verb := r.URL.RawPath, r.Method
	if path == "" {
		path = r.URL.EscapedPath()
	}
	var allowed []string
	for _, candidate := range a.routes {
		values, matches := candidate.match(path)
		switch {
		case !matches:
		case candidate.verb == verb, candidate.verb == http.MethodGet && verb == http.MethodHead && !candidate.streams:
			return candidate, values, nil
		default:
			allowed = append(allowed, candidate.verb)
		}
	}
	if len(allowed) == 0 {
		return nil, nil, refuse(http.StatusNotFound, "no_route", "there is no route %.200q; /v1/openapi.json lists them", path)
	}
	slices.Sort(allowed)
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return nil, nil, refuse(http.StatusMethodNotAllowed, "wrong_method", "this path takes %s, and not %.20s", strings.Join(allowed, ", "), verb)
}

// setSafetyHeaders keeps a browser from running or embedding a reply, and forbids all caching. A record or a field can
// expire without a new revision, so an unchanged ETag would not prove that a cached reply is still right.
func setSafetyHeaders(header http.Header) {
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
}
