package server

import (
	"io"
	"maps"
	"net/http"
	"net/http/pprof"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/rpc/web"
)

// routes returns the handlers of everything that the HTTP port serves besides the API, by pattern. Only the health
// checks and the console's files need no token.
func routes(config door.Config, metrics http.Handler) map[string]http.Handler {
	n, all := config.Node, web.Routes(config)
	profile := func(serve http.HandlerFunc) http.Handler {
		handler := requiringToken(n, access.Admin(""), serve)
		if config.Key == nil {
			return web.ByAddressOnly(handler)
		}
		return handler
	}
	if config.Key == nil {
		metrics = web.ForScrapersOnly(metrics)
	}
	maps.Copy(all, map[string]http.Handler{
		"GET /livez":               health(func() bool { return true }),
		"GET /readyz":              health(n.Ready),
		"GET /metrics":             requiringToken(n, access.Read(""), metrics),
		"GET /debug/pprof/":        profile(pprof.Index),
		"GET /debug/pprof/profile": profile(pprof.Profile),
		"GET /debug/pprof/trace":   profile(pprof.Trace),
	})
	return all
}

func router(routes map[string]http.Handler) http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, handler)
	}
	return mux
}

func health(ready func() bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
}

// requiringToken wraps a handler so that it serves only callers whose token has the given access.
func requiringToken(n *node.Node, need access.Need, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, err := n.Authenticate(r.Context(), access.Bearer(r.Header.Get("Authorization")))
		if err == nil {
			err = n.Permit(ctx, need)
		}
		switch {
		case err == nil:
			next.ServeHTTP(w, r.WithContext(ctx))
		case errcode.Is(err, errcode.Unauthenticated):
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, err.Error(), http.StatusUnauthorized)
		case errcode.Is(err, errcode.Forbidden):
			http.Error(w, err.Error(), http.StatusForbidden)
		default:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
}
