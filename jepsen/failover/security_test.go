package failover

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

func (s *scene) grant(grant client.Grant) string {
	s.t.Helper()
	token, _, err := s.db.CreateToken(s.ctx, grant)
	s.must(err)
	return token
}

// holding returns a client that knows of one member, and so never leaves it for the leader.
func (s *scene) holding(token string, m *testcluster.Member) *client.DB {
	s.t.Helper()
	db := need(client.Dial(s.ctx, []string{m.Address}, client.TLS(s.Keys.TLS), client.Token(token)))(s.t)
	s.t.Cleanup(func() { s.must(db.Close()) })
	return db
}

func (s *scene) refused(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("got %v, want %v", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestTokenWorksAndEndsOnEveryMemberAtOnce(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true})
	for _, m := range s.Members {
		token := s.grant(client.Grant{Role: client.RoleWrite, Collections: []string{"sessions"}})
		db := s.holding(token, m)
		sessions := db.Collection("sessions")
		first := need(sessions.Put(s.ctx, "ada", "body"))(t)
		s.refused(errOf(db.Collection("other").Put(s.ctx, "ada", "body")), client.ErrForbidden)
		s.refused(errOf(sessions.Drop(s.ctx)), client.ErrForbidden)

		var ended error
		for event, err := range sessions.Watch(s.ctx, client.AfterRevision(first.Revision-1)) {
			if ended = err; err == nil && event.Revision != first.Revision {
				t.Fatalf("a revoked token was shown %+v", event)
			} else if err == nil {
				s.lapse("token revoke "+token, "revoked")
				s.refused(errOf(sessions.Get(s.ctx, "ada", nil)), client.ErrUnauthenticated)
				s.refused(errOf(sessions.Put(s.ctx, "bob", "body")), client.ErrUnauthenticated)
				s.lapse("put sessions cy body")
			}
		}
		s.refused(ended, client.ErrUnauthenticated)
	}
	s.exits(1, "get sessions bob")
	s.verify()
}

func TestNoSecretOrBodyReachesALogAndNoSecretADisk(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true, Flags: []string{"--log-level", "debug", "--trailing-log", "16KiB"}})
	const body = "do-not-log-me"
	token := s.grant(client.Grant{Role: client.RoleAdmin})
	for _, m := range s.Members {
		as := " --addr " + m.Address + " --token " + token
		s.lapse("index create c v --unique" + as)
		s.lapse("policy set c --field v --on-invalid keep --yes" + as)
		s.lapse(`put c a {"v":"` + body + `"}` + as)
		s.exits(1, `put c b {"v":"`+body+`"}`+as)
		s.exits(2, "incr c a v"+as)
		s.exits(2, "get c a"+as+"X", "the token is wrong")
		s.lapse("put c brief " + body + " --ttl 1ms" + as)
		s.lapse("verify" + as)
	}
	s.leader().Kill()
	s.verify()
	s.lapse("token revoke " + token)

	_, secret, _ := strings.Cut(token, ":")
	key := need(os.ReadFile(filepath.Join(s.Keys.Dir, "cluster.key")))(t)
	secrets := []string{secret, strings.TrimPrefix(s.Keys.Root, "root:"), string(bytes.TrimSpace(key))}
	lacks := func(file string, texts ...string) {
		content := need(os.ReadFile(file))(t)
		for _, text := range texts {
			if bytes.Contains(content, []byte(text)) {
				t.Errorf("%s holds %q", file, text)
			}
		}
	}
	for _, m := range s.Members {
		m.Kill()
		lacks(m.LogPath, append(secrets, body)...)
		s.must(filepath.WalkDir(m.DataDir, func(file string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				lacks(file, secrets...)
			}
			return err
		}))
	}
}

func (s *scene) copyKeys(from, to string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.must(os.WriteFile(filepath.Join(to, name), need(os.ReadFile(filepath.Join(from, name)))(s.t), 0o600))
	}
}

func TestNodeWithoutTheKeyOrTheCertificateIsKeptOut(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true, Alone: true})
	s.lapse("put c ada body")
	foreign := need(testcluster.MakeKeys(t.TempDir()))(t).Dir
	strangers := map[*testcluster.Member]string{
		s.Joiner("n2", "--certs", "", "--insecure"):                                                   "only one of the two has --certs",
		s.Joiner("n3", "--cluster-key", filepath.Join(foreign, "cluster.key")):                        "has another cluster key",
		s.Joiner("n4", "--certs", foreign, "--cluster-key", filepath.Join(s.Keys.Dir, "cluster.key")): "certificate signed by unknown authority",
	}
	for m := range strangers {
		s.must(m.Start())
	}
	for m, reason := range strangers {
		s.await(m.Name+" logs "+reason, func() bool { return strings.Contains(m.Log(), reason) })
	}
	s.roles("n1")
	s.admit(s.Joiner("n5"))
}

func TestClientWithoutTLSOrTrustIsToldSo(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true, Alone: true})
	foreign := need(testcluster.MakeKeys(t.TempDir()))(t)
	s.exits(3, "status --timeout 300ms --ca "+filepath.Join(foreign.Dir, "ca.crt"), "certificate signed by unknown authority")
	s.exits(2, "status --token "+foreign.Root, "the token is wrong")
	keys := s.Keys
	s.Keys = nil
	s.exits(3, "status --timeout 300ms", "TLS")
	s.exits(2, "status --ca "+filepath.Join(keys.Dir, "ca.crt"), "needs a token")
}

// served reports whether every port for clients shows the certificate that is in the directory.
func (s *scene) served() bool {
	want := need(tls.LoadX509KeyPair(filepath.Join(s.Keys.Dir, "tls.crt"), filepath.Join(s.Keys.Dir, "tls.key")))(s.t).Leaf
	config := s.Keys.TLS.Clone()
	config.NextProtos = []string{"h2", "http/1.1"}
	for _, m := range s.Members {
		for _, address := range []string{m.Address, m.HTTPAddress} {
			conn, err := (&tls.Dialer{Config: config}).DialContext(s.ctx, "tcp", address)
			if err != nil {
				return false
			}
			got := conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
			if _ = conn.Close(); !got.Equal(want) {
				return false
			}
		}
	}
	return true
}

func TestCertificatesAndThenTheirAuthorityAreReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true})
	next := need(testcluster.MakeKeys(t.TempDir()))(t)
	s.count(func(progress func()) {
		s.lapse("cert "+s.Keys.Dir+" --hosts db.example.com", "renewed", "db.example.com")
		s.await("the renewed certificate is served", s.served)
		progress()
	})

	// Everyone trusts both, then the members change, then the old one goes.
	trusted := filepath.Join(s.Keys.Dir, "ca.crt")
	both := append(need(os.ReadFile(trusted))(t), need(os.ReadFile(filepath.Join(next.Dir, "ca.crt")))(t)...)
	s.must(os.WriteFile(trusted, both, 0o600))
	s.Keys.TLS.RootCAs = s.Keys.TLS.RootCAs.Clone()
	s.Keys.TLS.RootCAs.AppendCertsFromPEM(both)
	s.copyKeys(next.Dir, s.Keys.Dir, "tls.crt", "tls.key")
	s.await("the new authority's certificate is served", s.served)
	s.copyKeys(next.Dir, s.Keys.Dir, "ca.crt", "ca.key")
	s.Keys.TLS = next.TLS
	s.db = s.dial(s.Addresses()...)
	s.leader().Kill()
	need(s.db.Collection("c").Put(s.ctx, "ada", "body", client.TTL(time.Hour)))(t)
	s.verify()
}

func TestSecurityIsTurnedOnAndItsKeyReplacedByARestartOfAll(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.lapse("put c ada body")
	s.exits(2, "token create --role read", "has no security")
	var token string
	dir := t.TempDir()
	for range 2 {
		for _, m := range s.Members {
			s.must(m.Terminate())
		}
		old := s.Keys
		if old != nil {
			s.must(errors.Join(os.Remove(filepath.Join(dir, "cluster.key")), os.Remove(filepath.Join(dir, "root.token"))))
			s.lapse("cert "+dir, "cluster.key and root.token are new")
		}
		s.Keys = need(testcluster.MakeKeys(dir))(t)
		for _, m := range s.Members {
			s.must(m.Start("--certs", s.Keys.Dir))
		}
		s.lapse("get c ada --raw", "body")
		if s.db = s.dial(s.Addresses()...); old == nil {
			token = s.grant(client.Grant{Role: client.RoleRead})
			continue
		}
		s.exits(2, "get c ada --token "+old.Root, "the token is wrong")
		s.lapse("get c ada --token " + token)
	}
}
