// Package web is the console: a page of static files, and the calls that it makes. Start with calls.go.
//
// The calls serve only the page of the same release, and are not a public API. The package is internal to the
// server and not for import: it may change in any release.
package web

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/lapse/lapse/rpc/door"
)

//go:embed page
var embedded embed.FS

// contentPolicy is the Content-Security-Policy. It lets the page load only its own files, forbids it to turn
// text into markup, and forbids other pages to frame it.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Routes returns the console's handlers, by pattern. The files need no token, and each call does.
func Routes(config door.Config) map[string]http.Handler {
	page, _ := fs.Sub(embedded, "page") // This cannot fail, since the name is valid.
	files := http.FileServerFS(page)
	routes := map[string]http.Handler{"GET /{$}": files, "GET /console/{file}": http.StripPrefix("/console", files)}
	for name, answer := range calls(config.Node) {
		routes["POST /console/calls/"+name] = endpoint{config.Node, config.Requests.Method("console", name), answer}
	}
	for pattern, handler := range routes {
		if handler = http.NewCrossOriginProtection().Handler(handler); config.Key == nil {
			handler = ByAddressOnly(handler)
		}
		routes[pattern] = withSecurityHeaders(handler)
	}
	return routes
}

func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
