package redis

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/lapse/lapse/internal/base/certs"
)

// endpoint says how to reach a server and log in to it.
type endpoint struct {
	address, user, password string
	// tls is nil for a connection without TLS.
	tls *tls.Config
}

// allDatabases stands for the database of a URL that names none.
const allDatabases = -1

var errBadURL = errors.New("the source must be redis://[[USER]:PASSWORD@]HOST[:PORT][/N], or rediss://… with the options " +
	"cacert, cert and key; write any of @ : / ? # % in a password as %XX, or put the password in LAPSE_SOURCE_PASSWORD")

// parseURL reads a source's URL. password is used if the URL has none. Its errors never quote the URL.
func parseURL(text, password string) (e endpoint, db int, _ error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Fragment != "" {
		return e, 0, errBadURL
	}
	if strings.Contains(u.Host, ",") {
		return e, 0, errors.New("the source must name one server; Redis Cluster and Sentinel are not supported")
	}
	db = allDatabases
	if path := strings.TrimPrefix(u.Path, "/"); path != "" {
		if db, err = strconv.Atoi(path); err != nil || db < 0 {
			return e, 0, errBadURL
		}
	}
	e.address, e.user, e.password = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6379")), u.User.Username(), password
	if inURL, given := u.User.Password(); given {
		e.password = cmp.Or(inURL, password)
	} else if password == "" {
		e.user, e.password = "", e.user // As in redis-cli, a single word before the @ is the password.
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return e, 0, errBadURL
	}
	for name := range options {
		if u.Scheme != "rediss" || name != "cacert" && name != "cert" && name != "key" {
			return e, 0, errBadURL
		}
	}
	if u.Scheme == "rediss" {
		e.tls, err = loadTLS(options)
	}
	return e, db, err
}

// loadTLS builds a TLS configuration from the files that the URL's options name. The options have the
// names of redis-cli's flags.
func loadTLS(options url.Values) (config *tls.Config, err error) {
	config = new(tls.Config)
	if options.Has("cacert") {
		if config, err = certs.Trusting(options.Get("cacert")); err != nil {
			return nil, fmt.Errorf("the source's cacert: %w", err)
		}
		config.MinVersion = tls.VersionTLS12 // Some hosted services support no later version of TLS.
	}
	if options.Has("cert") || options.Has("key") {
		pair, err := tls.LoadX509KeyPair(options.Get("cert"), options.Get("key"))
		if err != nil {
			return nil, fmt.Errorf("the source's cert and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
