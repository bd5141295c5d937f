package testcluster

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
)

// Keys is a directory of certificates, as lapse cert makes it. A nil Keys stands for a cluster without security.
type Keys struct {
	Dir string
	// TLS trusts its authority, and Root is its root token.
	TLS  *tls.Config
	Root string
}

// MakeKeys creates certificates and a root token in a directory.
func MakeKeys(dir string) (_ *Keys, err error) {
	k := &Keys{Dir: dir}
	if _, err = certs.Make(dir, nil, 365*24*time.Hour); err == nil {
		k.TLS, err = certs.Trusting(filepath.Join(dir, certs.AuthorityFile))
	}
	if err != nil {
		return nil, err
	}
	root, err := os.ReadFile(filepath.Join(dir, certs.RootTokenFile))
	k.Root = strings.TrimSpace(string(root))
	return k, err
}

// Options returns the options with which a client trusts the authority and uses the root token.
func (k *Keys) Options() []client.DialOption {
	if k == nil {
		return nil
	}
	return []client.DialOption{client.TLS(k.TLS), client.Token(k.Root)}
}

// Variables returns the environment variables with which the lapse command trusts the authority and uses the root
// token.
func (k *Keys) Variables() []string {
	if k == nil {
		return nil
	}
	return []string{"LAPSE_CA=" + filepath.Join(k.Dir, certs.AuthorityFile), "LAPSE_TOKEN_FILE=" + filepath.Join(k.Dir, certs.RootTokenFile)}
}
