package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
)

// credentials is a client command's flags for the certificate authority that it trusts, and for its token.
type credentials struct {
	authority, token, tokenFile string
	// trust and loadedToken are set by options. Each is nil if it was not given.
	trust       *tls.Config
	loadedToken *string
}

func (c *credentials) addFlags(flags *pflag.FlagSet) {
	flags.Var(text("FILE")(&c.authority), "ca", "use TLS, and trust the authority in this file (or LAPSE_CA)")
	flags.Var(text("FILE")(&c.tokenFile), "token-file", "a file that holds a token (or LAPSE_TOKEN_FILE)")
	flags.Var(text("ID:SECRET")(&c.token), "token", "a token; other users of this machine can see it here, and not in LAPSE_TOKEN")
}

// load returns the TLS configuration, or nil if no authority was given, and the token, or nil if there is none.
func (c *credentials) load() (trust *tls.Config, token *string, err error) {
	if c.authority != "" {
		if trust, err = certs.Trusting(c.authority); err != nil {
			return nil, nil, fmt.Errorf("--ca: %w", err)
		}
	}
	// Either --token or --token-file overrides both LAPSE_TOKEN and LAPSE_TOKEN_FILE.
	if c.token == "" && c.tokenFile == "" {
		c.token, c.tokenFile = os.Getenv("LAPSE_TOKEN"), os.Getenv("LAPSE_TOKEN_FILE")
	}
	switch {
	case c.token != "" && c.tokenFile != "":
		return nil, nil, errors.New("there is a token and a token file; give one")
	case c.tokenFile != "":
		text, err := os.ReadFile(c.tokenFile)
		if err != nil {
			return nil, nil, fmt.Errorf("--token-file: %w", errors.Unwrap(err)) // The name is left out, since it may be a token.
		}
		// A token is ASCII, so removing zero bytes also decodes a file of UTF-16 that has no byte-order mark.
		token = new(strings.ReplaceAll(string(decodeText(text)), "\x00", ""))
	case c.token != "":
		token = &c.token
	}
	return trust, token, nil
}

// options reads the files, and returns the client's options. It keeps what it has read, since a file may be a pipe.
func (c *credentials) options() (options []client.DialOption, err error) {
	if c.trust, c.loadedToken, err = c.load(); c.trust != nil {
		options = append(options, client.TLS(c.trust))
	}
	if c.loadedToken != nil {
		options = append(options, client.Token(*c.loadedToken))
	}
	return options, err
}
