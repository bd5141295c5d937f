package web_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/ttl"
)

type (
	doc     = map[string]any
	headers = map[string]string
)

// epoch is far from the browser's clock, so a countdown is right only by the cluster's.
var epoch = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// member is a running member. tls trusts its certificate, and is nil if security is off.
type member struct {
	*server.Server
	tls *tls.Config
}

// serve starts a member, and returns a client of it.
func serve(t testing.TB, config server.Config, options ...client.DialOption) (member, *client.DB) {
	s := must(server.Start(config))
	t.Cleanup(func() { check(s.Close()) })
	db := must(client.Dial(t.Context(), []string{s.Address}, options...))
	t.Cleanup(func() { check(db.Close()) })
	return member{Server: s}, db
}

// serveStopped starts a member whose clock stands until it is moved.
func serveStopped(t testing.TB) (member, *client.DB, *ttl.Manual) {
	config, clock := server.Ephemeral(t.TempDir()), ttl.NewManual(epoch)
	config.Time = clock
	s, db := serve(t, config)
	return s, db, clock
}

// serveSecured starts a member with security on. The client has the root token.
func serveSecured(t testing.TB) (_ member, _ *client.DB, root string) {
	config := server.Ephemeral(t.TempDir())
	config.Certs = t.TempDir()
	must(certs.Make(config.Certs, nil, time.Hour))
	root = strings.TrimSpace(string(must(os.ReadFile(filepath.Join(config.Certs, certs.RootTokenFile)))))
	trust := must(certs.Trusting(filepath.Join(config.Certs, certs.AuthorityFile)))
	s, db := serve(t, config, client.TLS(trust), client.Token(root))
	s.tls = trust
	return s, db, root
}

// bearer creates a token, and returns the header that presents it.
func bearer(t testing.TB, db *client.DB, role client.Role, collections ...string) headers {
	token, _, err := db.CreateToken(t.Context(), client.Grant{Role: role, Collections: collections})
	check(err)
	return headers{"Authorization": "Bearer " + token}
}

func post(t testing.TB, s member, call, body string, given headers) (status int, answer string) {
	scheme := "http://"
	if s.tls != nil {
		scheme = "https://"
	}
	req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, scheme+s.HTTPAddress+"/console/calls/"+call, strings.NewReader(body)))
	req.Header.Set("Content-Type", "application/json")
	for name, value := range given {
		req.Header.Set(name, value)
	}
	req.Host, req.Close = given["Host"], true
	resp, err := (&http.Transport{TLSClientConfig: s.tls}).RoundTrip(req)
	check(err)
	defer func() { check(resp.Body.Close()) }()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

// ask makes a call that has to succeed, and decodes its reply.
func ask[Reply any](t testing.TB, s member, call string, request doc, given headers) (reply Reply) {
	t.Helper()
	status, answer := post(t, s, call, string(must(json.Marshal(request))), given)
	if status != http.StatusOK {
		t.Fatalf("%s %v: %d %s", call, request, status, answer)
	}
	check(json.Unmarshal([]byte(answer), &reply))
	return reply
}

// stateOf says whether a record is "absent", "held" or only "live".
func stateOf(t testing.TB, c *client.Collection, key string) string {
	record, err := c.Get(t.Context(), key, nil)
	if errors.Is(err, client.ErrNotFound) {
		return "absent"
	}
	if check(err); record.Held {
		return "held"
	}
	return "live"
}
