package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/lapse/lapse/model/access"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	// backdating is how long before its creation a certificate becomes valid. It allows for a machine whose
	// clock is behind.
	backdating = time.Hour
)

var hostPattern = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?$`)

// Made reports what Make has done.
type Made struct {
	// Renewed is set if the directory had an authority, which has been kept.
	Renewed bool
	// NewKey is set if the cluster key is new. The root token is then new too.
	NewKey bool
	Hosts  []string
	Expiry time.Time
}

// Make fills a directory with a certificate authority, a certificate for loopback and the given hosts, a cluster
// key and its root token. In a directory that it has filled before, it keeps the authority and the cluster key,
// and replaces the certificate with one that also covers the old one's hosts.
func Make(dir string, hosts []string, life time.Duration) (made Made, err error) {
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: MemberName}, NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	made.Hosts = slices.Compact(slices.Sorted(slices.Values(slices.Concat([]string{MemberName, "localhost", "127.0.0.1", "::1"}, hostsOf(dir), hosts))))
	for _, host := range made.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else if leaf.DNSNames = append(leaf.DNSNames, host); !hostPattern.MatchString(host) {
			return made, fmt.Errorf("%q is not a host; give a name or an IP address, without a port", host)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return made, err
	}
	var authority tls.Certificate
	if authority, made.Renewed, err = authorityOf(dir); err != nil {
		return made, err
	}
	if leaf.NotAfter.After(authority.Leaf.NotAfter) {
		leaf.NotAfter = authority.Leaf.NotAfter
	}
	made.Expiry = leaf.NotAfter
	if err := issue(dir, certificateFile, keyFile, leaf, &authority); err != nil {
		return made, err
	}
	made.NewKey, err = makeClusterKey(dir)
	return made, err
}

// hostsOf returns the hosts of a directory's certificate, if it has one that can be read.
func hostsOf(dir string) (hosts []string) {
	text, _ := os.ReadFile(filepath.Join(dir, certificateFile)) // After an error there is no block.
	block, _ := pem.Decode(text)
	if block == nil {
		return nil
	}
	old, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil
	}
	for _, ip := range old.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return append(hosts, old.DNSNames...)
}

func authorityOf(dir string) (_ tls.Certificate, existed bool, err error) {
	certificate := filepath.Join(dir, AuthorityFile)
	if existed = hasFile(dir, AuthorityFile); !existed && hasFile(dir, authorityKeyFile) {
		err = fmt.Errorf("%s has a %s without its %s; put that back, or give an empty directory", dir, authorityKeyFile, AuthorityFile)
	} else if !existed && (hasFile(dir, certificateFile) || hasFile(dir, keyFile)) {
		err = fmt.Errorf("%s has a %s or a %s from another authority, which would be replaced; give an empty directory", dir, certificateFile, keyFile)
	} else if !existed {
		err = issue(dir, AuthorityFile, authorityKeyFile, &x509.Certificate{
			Subject: pkix.Name{CommonName: "Lapse authority " + rand.Text()[:8]}, NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(authorityLife),
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil)
	}
	if err != nil {
		return tls.Certificate{}, existed, err
	}
	authority, err := tls.LoadX509KeyPair(certificate, filepath.Join(dir, authorityKeyFile))
	if err != nil {
		err = fmt.Errorf("%s has an authority that cannot sign (%w); renew where its %s is, or give an empty directory", dir, err, authorityKeyFile)
	}
	return authority, existed, err
}

// issue writes a new key and its certificate, which is self-signed if signer is nil.
func issue(dir, certificateName, keyName string, template *x509.Certificate, signer *tls.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err == nil {
		err = write(dir, keyName, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600)
	}
	if err != nil {
		return err
	}
	return write(dir, certificateName, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644)
}

func hasFile(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

// makeClusterKey writes a cluster key, unless there is one, and the root token that is derived from it. If the
// directory has a root token and no key, the operator keeps the key elsewhere, and nothing is written.
func makeClusterKey(dir string) (isNew bool, err error) {
	if isNew = !hasFile(dir, ClusterKeyFile); isNew && hasFile(dir, RootTokenFile) {
		return false, nil
	} else if isNew {
		if err := write(dir, ClusterKeyFile, access.NewKeyText(), 0o600); err != nil {
			return false, err
		}
	}
	return isNew, writeRootToken(dir)
}

func writeRootToken(dir string) error {
	key, err := ReadKey(filepath.Join(dir, ClusterKeyFile))
	if err != nil {
		return err
	}
	root, secret, err := key.Root()
	if err != nil {
		return err
	}
	return write(dir, RootTokenFile, []byte(root.Id+":"+secret+"\n"), 0o600)
}

// write replaces a file atomically, since a member may be reading it.
func write(dir, name string, text []byte, mode fs.FileMode) error {
	file, err := os.CreateTemp(dir, "."+name)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), filepath.Join(dir, name))
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
