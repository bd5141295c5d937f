package state

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// ErrBadToken refuses a token that is wrong, expired or revoked. It does not say which, so that it does not
// confirm that an id exists.
var ErrBadToken = errcode.New(errcode.Unauthenticated, "the token is wrong, has expired or has been revoked")

// ErrSuspendedToken refuses a suspended token. It is given only to a caller who has shown the token's secret.
var ErrSuspendedToken = errcode.New(errcode.Unauthenticated,
	"the token is suspended, because the cluster has been restored or recovered; an admin can resume it: lapse token resume")

// TokenValid reports whether a token, which may be nil, can be used at now.
func TokenValid(token *pb.Token, now ttl.Time) bool {
	return token != nil && !token.Suspended && !TokenExpired(token, now)
}

// TokenExpired reports whether a token's deadline has passed.
func TokenExpired(token *pb.Token, now ttl.Time) bool { return ttl.Due(ttl.Time(token.Deadline), now) }

func loadTokens(r pebble.Reader) (map[string]*pb.Token, error) {
	tokens := map[string]*pb.Token{}
	return tokens, storage.Walk(r, keys.SpaceSpan(keys.TokenSpace), storage.Decoding(func(_ []byte, token *pb.Token) error {
		tokens[token.Id] = token
		return nil
	}))
}

// Token returns the stored token with an id, or nil.
func (v *View) Token(id string) *pb.Token { return v.Catalog.Tokens[id] }

// TokenCount counts the stored tokens.
func (v *View) TokenCount() int { return len(v.Catalog.Tokens) }
