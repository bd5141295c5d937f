package web

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ByAddressOnly refuses a request unless its Host is an IP address or localhost. That guards a cluster without security
// against DNS rebinding, where another site points its own name at this port so that the browser treats the two as the
// same origin. A cluster with security needs no such guard, since that site has neither the certificate nor a token.
func ByAddressOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !IsByAddress(r) {
			http.Error(w, "Without --certs this page answers only to localhost or an IP address. Open it by one of those.", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// IsByAddress reports whether a request names this machine by an IP address or as localhost.
func IsByAddress(r *http.Request) bool {
	host := hostOf(r)
	return isAddress(host) || strings.EqualFold(host, "localhost")
}

// ForScrapersOnly is like ByAddressOnly, but for metrics, which are often scraped by a host name. It also accepts
// a name without a dot, such as that of a Compose service, which no web site can register. It accepts Prometheus
// under any name.
func ForScrapersOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := hostOf(r); !isAddress(host) && strings.Contains(host, ".") && !fromPrometheus(r) {
			http.Error(w, "Without --certs only Prometheus, with compression on, may ask for metrics by a domain name. "+
				"Use an IP address, or a name without a dot.", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// fromPrometheus reports whether a request has Prometheus's headers. A script in a web page can forge the scrape
// timeout and the User-Agent, but it cannot set Accept-Encoding, and a browser never offers gzip alone.
func fromPrometheus(r *http.Request) bool {
	claimed := r.Header.Get("X-Prometheus-Scrape-Timeout-Seconds") != "" || strings.HasPrefix(r.UserAgent(), "Prometheus/")
	return claimed && slices.Equal(r.Header.Values("Accept-Encoding"), []string{"gzip"})
}

func hostOf(r *http.Request) string {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		return strings.Trim(r.Host, "[]")
	}
	return host
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
