package certs

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T) *Store {
	dir := t.TempDir()
	must(Make(dir, []string{"db.example.com"}, time.Hour))
	return must(Open(dir, slog.New(slog.DiscardHandler)))
}

// accepts reports whether a member takes a connection from a client.
func accepts(t *testing.T, member *Store, client *tls.Config) bool {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	near := must(net.Dial("tcp", listener.Addr().String()))
	far := must(listener.Accept())
	defer func() { _, _, _ = near.Close(), far.Close(), listener.Close() }()
	go func() { _ = tls.Client(near, client).HandshakeContext(t.Context()) }() // The member's verdict is the one that counts.
	return tls.Server(far, member.ForMember()).HandshakeContext(t.Context()) == nil
}

func TestMemberAcceptsOnlyAMemberOfItsAuthority(t *testing.T) {
	s, other := open(t), t.TempDir()
	authority, _, err := authorityOf(s.dir)
	must(0, err)
	must(0, issue(other, certificateFile, keyFile, &x509.Certificate{
		DNSNames: []string{"web.example.com"}, NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, &authority))
	for name, certificate := range map[string]tls.Certificate{
		"member": s.current.certificate, "nobody": {}, "another authority's member": open(t).current.certificate,
		"another name": must(tls.LoadX509KeyPair(filepath.Join(other, certificateFile), filepath.Join(other, keyFile))),
	} {
		client := s.ForMember()
		client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		if got := accepts(t, s, client); got != (name == "member") {
			t.Errorf("%s is accepted: %t", name, got)
		}
	}
}

func TestStoreKeepsTheLastSoundSet(t *testing.T) {
	s := open(t)
	recheck := func() *set {
		s.checkedAt = time.Time{}
		return s.latest()
	}
	first := recheck()
	for _, name := range []string{keyFile, certificateFile, AuthorityFile} {
		file := filepath.Join(s.dir, name)
		sound := must(os.ReadFile(file))
		for _, text := range [][]byte{nil, sound[:len(sound)/2], must(os.ReadFile(filepath.Join(open(t).dir, name)))} {
			must(0, os.WriteFile(file, text, 0o600))
			if _, err := Open(s.dir, s.log); recheck() != first || err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("with %s as %q, a start gives %v, or the set has changed", name, text, err)
			}
		}
		must(0, os.WriteFile(file, sound, 0o600))
	}
	key := must(os.ReadFile(filepath.Join(s.dir, ClusterKeyFile)))
	made := must(Make(s.dir, []string{"10.0.0.1"}, 48*time.Hour))
	leaf := recheck().certificate.Leaf
	if !made.Renewed || time.Until(s.Expiry()) < 24*time.Hour || leaf.VerifyHostname("db.example.com") != nil || leaf.VerifyHostname("10.0.0.1") != nil {
		t.Errorf("the renewal gave %+v, and the store has one for %v and %v", made, leaf.DNSNames, leaf.IPAddresses)
	}
	if string(key) != string(must(os.ReadFile(filepath.Join(s.dir, ClusterKeyFile)))) {
		t.Error("the renewal has replaced the cluster key")
	}
}

func TestOnlyCertificatesAreReadableByOthers(t *testing.T) {
	dir := open(t).dir
	for _, entry := range must(os.ReadDir(dir)) {
		if mode := must(entry.Info()).Mode(); (mode&0o077 != 0) != strings.HasSuffix(entry.Name(), ".crt") {
			t.Errorf("%s has the mode %v", entry.Name(), mode)
		}
	}
}

func TestCertificateThatCameEarlyIsTakenUpOnceItIsValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t)
		authority, _, err := authorityOf(s.dir)
		must(0, err)
		first, next := s.current, *s.current.certificate.Leaf
		next.NotBefore, next.PublicKey = time.Now().Add(time.Minute), nil
		must(0, issue(s.dir, certificateFile, keyFile, &next, &authority))
		if time.Sleep(recheckAfter); s.latest() != first {
			t.Fatal("it was taken up before its time")
		}
		if time.Sleep(time.Minute); s.latest() == first {
			t.Fatal("it was not taken up")
		}
	})
}

func TestRenewalOverwritesNoKeyAndNoTokenThatIsStillNeeded(t *testing.T) {
	dir := open(t).dir
	text := func(name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))) }
	remove := func(name string) { must(0, os.Remove(filepath.Join(dir, name))) }
	root, authorityKey := text(RootTokenFile), text(authorityKeyFile)
	remove(RootTokenFile)
	if made := must(Make(dir, nil, time.Hour)); made.NewKey || text(RootTokenFile) != root {
		t.Error("a lost root token has not come back from its key")
	}
	remove(ClusterKeyFile)
	if made := must(Make(dir, nil, time.Hour)); made.NewKey || hasFile(dir, ClusterKeyFile) || text(RootTokenFile) != root {
		t.Error("a cluster key that is kept elsewhere has been replaced")
	}
	remove(RootTokenFile)
	if made := must(Make(dir, nil, time.Hour)); !made.NewKey || text(RootTokenFile) == root {
		t.Error("the cluster key has not been replaced")
	}
	remove(AuthorityFile)
	if _, err := Make(dir, nil, time.Hour); err == nil || text(authorityKeyFile) != authorityKey {
		t.Errorf("without %s it gave %v, or has overwritten the authority's key", AuthorityFile, err)
	}
}

func TestMakeKeepsAnotherAuthoritysKeyAndTheHostsOfACertificateWithoutItsKey(t *testing.T) {
	dir := t.TempDir()
	key := filepath.Join(dir, keyFile)
	must(0, os.WriteFile(key, []byte("theirs"), 0o600))
	if _, err := Make(dir, nil, time.Hour); err == nil || string(must(os.ReadFile(key))) != "theirs" {
		t.Fatalf("over another key, it gave: %v", err)
	}
	must(0, os.Remove(key))
	must(Make(dir, []string{"db1.example.com"}, time.Hour))
	must(0, os.Remove(key))
	if hosts := must(Make(dir, nil, time.Hour)).Hosts; !slices.Contains(hosts, "db1.example.com") {
		t.Errorf("the renewed certificate is for %v", hosts)
	}
}
