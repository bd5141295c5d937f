// Package certs owns a member's directory of certificates. Make creates or renews one, and a Store serves TLS from
// it, picking up changes to its files without a restart.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lapse/lapse/model/access"
)

// These are the files of a directory of certificates. The first three have the names that Kubernetes gives them in
// a TLS secret.
const (
	AuthorityFile    = "ca.crt"
	certificateFile  = "tls.crt"
	keyFile          = "tls.key"
	authorityKeyFile = "ca.key"
	// ClusterKeyFile is read once, when a member starts. RootTokenFile is for the operator, and a member never
	// reads it.
	ClusterKeyFile = "cluster.key"
	RootTokenFile  = "root.token"
)

// MemberName is the name that a certificate must have to be used between members. A signature by the authority is
// not enough, since the authority may sign other certificates too. A host name cannot be used, since members'
// addresses change.
const MemberName = "lapse-member"

// recheckAfter is how often the files are read again.
const recheckAfter = time.Second

// Store provides TLS configurations from the current files of a directory.
type Store struct {
	dir string
	log *slog.Logger

	mu        sync.Mutex
	current   *set
	texts     [3][]byte // the files as they were last read, valid or not
	refused   bool      // set if texts were not valid
	checkedAt time.Time
}

// set is a certificate, with the authorities that it was verified against.
type set struct {
	certificate tls.Certificate
	authorities *x509.CertPool
	expiry      time.Time
}

// Open reads a directory, and fails unless its certificate is valid for use between members.
func Open(dir string, log *slog.Logger) (_ *Store, err error) {
	s := &Store{dir: dir, log: log, checkedAt: time.Now()}
	if s.texts, err = read(dir); err == nil {
		s.current, err = parse(s.texts)
	}
	if err != nil {
		return nil, fmt.Errorf("the certificates in %s: %w; lapse cert makes a working set", dir, err)
	}
	return s, nil
}

func read(dir string) (texts [3][]byte, err error) {
	for i, name := range []string{AuthorityFile, certificateFile, keyFile} {
		if texts[i], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			break
		}
	}
	return texts, err
}

func parse(texts [3][]byte) (_ *set, err error) {
	s := &set{authorities: x509.NewCertPool()}
	if !s.authorities.AppendCertsFromPEM(texts[0]) {
		return nil, fmt.Errorf("%s holds no certificate in PEM", AuthorityFile)
	}
	if s.certificate, err = tls.X509KeyPair(texts[1], texts[2]); err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certificateFile, keyFile, err)
	}
	intermediates := x509.NewCertPool()
	intermediates.AppendCertsFromPEM(texts[1])
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		chains, err := s.certificate.Leaf.Verify(x509.VerifyOptions{DNSName: MemberName, Roots: s.authorities, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{usage}})
		if err != nil {
			return nil, fmt.Errorf("%s must be signed by %s, for the name %s, as server and client: %w", certificateFile, AuthorityFile, MemberName, err)
		}
		s.expiry = slices.MinFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
	}
	return s, nil
}

// latest returns the current certificates. While the files are being replaced, or are invalid, it returns the last
// valid ones.
func (s *Store) latest() *set {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.checkedAt) < recheckAfter {
		return s.current
	}
	s.checkedAt = time.Now()
	texts, err := read(s.dir)
	// Files that were refused are parsed again even if they have not changed, since their certificate may not have
	// been valid yet.
	same := slices.EqualFunc(texts[:], s.texts[:], bytes.Equal)
	if same && !s.refused {
		return s.current
	}
	var next *set
	if s.texts = texts; err == nil {
		next, err = parse(texts)
	}
	if s.refused = err != nil; s.refused {
		if !same {
			s.log.Warn("keeping the old certificates", "dir", s.dir, "error", err)
		}
		return s.current
	}
	s.log.Info("loaded new certificates", "expires", next.expiry)
	s.current = next
	return next
}

// Expiry is when the certificate in use, or one that signs it, expires.
func (s *Store) Expiry() time.Time { return s.latest().expiry }

// ForClients returns the TLS configuration of a port for clients. It asks for no client certificate, since clients
// authenticate with tokens.
func (s *Store) ForClients() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &s.latest().certificate, nil
	}}
}

// ForMember returns the TLS configuration for either end of one connection between members.
func (s *Store) ForMember() *tls.Config {
	now := s.latest()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{now.certificate}, SessionTicketsDisabled: true,
		RootCAs: now.authorities, ServerName: MemberName, ClientCAs: now.authorities, ClientAuth: tls.RequireAndVerifyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error { return state.PeerCertificates[0].VerifyHostname(MemberName) },
	}
}

// Trusting returns the TLS configuration of a client that trusts the authorities in a file, and no others.
func Trusting(file string) (*tls.Config, error) {
	text, err := os.ReadFile(file)
	// An editor or PowerShell may have saved the file with a byte-order mark, or as UTF-16.
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // This cannot fail, since the decoder is given the whole input.
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(text) {
		err = fmt.Errorf("%s holds no certificate in PEM; give the cluster's %s", file, AuthorityFile)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: pool}, err
}

// ReadKey reads a file with a cluster key.
func ReadKey(file string) (*access.Key, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("the cluster key: %w", err)
	}
	key, err := access.ParseKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return key, nil
}
