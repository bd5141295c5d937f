package target

// The container image has no root certificates. Go uses these, which are Mozilla's, only if the system has none.
import _ "golang.org/x/crypto/x509roots/fallback"
