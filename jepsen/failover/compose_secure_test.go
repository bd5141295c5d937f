//go:build compose

package failover

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/testcluster"
)

func TestComposeSecuredNeedsATokenFailsOverAndRenews(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	s, keys := &scene{t: t, ctx: ctx}, filepath.Join(t.TempDir(), "keys")
	compose := need(testcluster.NewCompose(ctx))(t).Secured(keys)
	s.must(compose.Destroy(ctx))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose.Run(context.Background(), "logs", "--tail", "40"))
		}
		s.must(compose.Destroy(context.Background()))
	})
	s.must(compose.Make(ctx, "up-secure"))
	checkMountedKeys(s, compose, keys)

	trust := need(certs.Trusting(filepath.Join(keys, certs.AuthorityFile)))(t)
	dial := func(options ...client.DialOption) (*client.DB, error) {
		db, err := client.Dial(ctx, compose.Addresses(), append(options, client.TLS(trust))...)
		if err == nil {
			t.Cleanup(func() { s.must(db.Close()) })
			_, err = db.Status(ctx)
		}
		return db, err
	}
	if _, err := dial(); !errors.Is(err, client.ErrUnauthenticated) {
		t.Fatalf("a client without a token got %v", err)
	}
	root := strings.TrimSpace(string(need(os.ReadFile(filepath.Join(keys, certs.RootTokenFile)))(t)))
	db := need(dial(client.Token(root)))(t)
	stranger := redis.NewClient(&redis.Options{Addr: compose.RedisAddresses()[0], TLSConfig: trust})
	t.Cleanup(func() { s.must(stranger.Close()) })
	if err := stranger.Get(ctx, "visits").Err(); !redis.IsAuthError(err) {
		t.Fatalf("a Redis client without a token got %v", err)
	}
	counter := redisThroughSentinel(s, compose, root, trust)
	wantRedisSum(s, counter, 1)
	reader, _, err := db.CreateToken(ctx, client.Grant{Role: client.RoleRead})
	s.must(err)
	if resp, _ := scrape(s, trust, ""); resp.StatusCode != http.StatusUnauthorized {
		t.Fatalf("a scrape without a token got %s", resp.Status)
	}
	first, text := scrape(s, trust, reader)
	if !strings.Contains(text, "\nlapse_raft_voters 3\n") {
		t.Fatalf("a scrape got %s: %s", first.Status, text)
	}

	renewed := need(certs.Make(keys, nil, 48*time.Hour))(t)
	s.must(compose.Make(ctx, "up-secure"))
	for resp := first; resp.TLS.PeerCertificates[0].NotAfter.Unix() != renewed.Expiry.Unix(); resp, _ = scrape(s, trust, reader) {
		if !wait.For(ctx, 100*time.Millisecond) {
			t.Fatal("the renewed certificate was never served")
		}
	}

	sessions, leader := db.Collection("sessions"), need(db.Status(ctx))(t).Leader
	code := need(sessions.Put(ctx, "code", "481516", client.TTL(2*time.Second)))(t)
	need(compose.Docker(ctx, leader, "kill"))(t)
	for event, err := range sessions.Watch(ctx, client.AfterRevision(code.Revision)) {
		if s.must(err); event.Key != "code" || event.Cause != client.Expired {
			t.Fatalf("after the kill came %+v", event)
		}
		break
	}
	need(sessions.Put(ctx, "bob", "after the kill"))(t)
	wantRedisSum(s, counter, 2)
}

// checkMountedKeys demands that a container has no more keys than it needs, and other users of the host none.
func checkMountedKeys(s *scene, compose *testcluster.Compose, keys string) {
	t, member := s.t, filepath.Join(keys, "member")
	const setup = `{{.Config.User}}{{range .Mounts}}{{if eq .Type "bind"}} {{.Source}} {{.RW}}{{end}}{{end}}`
	if got := need(compose.Docker(s.ctx, "n1", "inspect", "--format", setup))(t); got != "65532:65532 "+member+" false" {
		t.Fatalf("the user and the mounts of n1 are %q", got)
	}
	var names []string
	for _, file := range need(os.ReadDir(member))(t) {
		if names = append(names, file.Name()); need(file.Info())(t).Mode().Perm() != 0o640 {
			t.Errorf("%s has the mode %v", file.Name(), need(file.Info())(t).Mode())
		}
	}
	if mode := need(os.Stat(keys))(t).Mode().Perm(); mode != 0o700 || !slices.Equal(names, []string{"ca.crt", "cluster.key", "tls.crt", "tls.key"}) {
		t.Fatalf("the containers have %q, in a directory of mode %v", names, mode)
	}
}

// scrape asks n1 over a new connection.
func scrape(s *scene, trust *tls.Config, token string) (http.Response, string) {
	req := need(http.NewRequestWithContext(s.ctx, http.MethodGet, "https://127.0.0.1:7481/metrics", nil))(s.t)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Transport{TLSClientConfig: trust.Clone(), DisableKeepAlives: true}).RoundTrip(req)
	s.must(err)
	defer func() { s.must(resp.Body.Close()) }()
	return *resp, string(need(io.ReadAll(resp.Body))(s.t))
}
