package target

import (
	"crypto/x509"
	"sync"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// roots returns nil, which stands for the system's root certificates, unless the system has none, as in the container
// image. It then returns Mozilla's. Importing golang.org/x/crypto/x509roots/fallback would do the same, but would
// parse them at the start of every command.
var roots = sync.OnceValue(func() *x509.CertPool {
	pool := x509.NewCertPool()
	if system, err := x509.SystemCertPool(); err == nil && !system.Equal(pool) {
		return nil
	}
	for root := range bundle.Roots() {
		if certificate, err := x509.ParseCertificate(root.Certificate); err == nil {
			pool.AddCertWithConstraint(certificate, root.Constraint)
		}
	}
	return pool
})
