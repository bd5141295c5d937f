package fsm

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// ErrBadToken does not say which, so that it confirms no id.
var ErrBadToken = errcode.New(errcode.Unauthenticated, "the token is wrong, has expired or has been revoked")

// ErrSuspendedToken is for a caller who has shown the secret of a suspended token.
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
	return tokens, walk(r, space(tokenSpace), func(_, value []byte) error {
		token := &pb.Token{}
		err := proto.Unmarshal(value, token)
		tokens[token.Id] = token
		return err
	})
}

// storeToken deletes for nil.
func (t *txn) storeToken(id string, token *pb.Token) {
	if t.tokens == nil {
		t.tokens, t.ownCatalog().tokens = map[string]*pb.Token{}, maps.Clone(t.stored.tokens)
	}
	if t.tokens[string(tokenKey(id))], t.catalog.tokens[id] = token, token; token == nil {
		delete(t.catalog.tokens, id)
	}
}

// createToken returns the token's deadline.
func (t *txn) createToken(given *pb.Token) (_ int64, err error) {
	token, deadline := proto.CloneOf(given), ttl.Never
	if token.Ttl != 0 {
		if deadline, err = ttl.After(t.now(), token.Ttl); err != nil {
			return 0, invalid("the token: %v", err)
		}
	}
	if t.catalog.tokens[token.Id] != nil {
		return 0, invalid("this request id has made a token before; draw a new one")
	}
	if len(t.catalog.tokens) >= limit.Tokens {
		if t.forgetExpiredTokens(); len(t.catalog.tokens) >= limit.Tokens {
			return 0, invalid("the cluster has %d tokens, which is the limit; revoke one first", limit.Tokens)
		}
	}
	token.CreatedAt, token.Deadline, token.Ttl = t.meta.Clock, int64(deadline), 0
	t.storeToken(token.Id, token)
	return token.Deadline, nil
}

func (t *txn) forgetExpiredTokens() {
	for id, token := range t.catalog.tokens {
		if TokenExpired(token, t.now()) {
			t.storeToken(id, nil)
		}
	}
}

func (t *txn) revokeToken(id string) error {
	if t.catalog.tokens[id] == nil {
		return errNoSuchToken
	}
	t.storeToken(id, nil)
	return nil
}

// errNoSuchToken does not repeat the id, in case it came with its secret.
var errNoSuchToken = errcode.New(errcode.NotFound, "there is no token with that id; see: lapse token list")

// resumeToken resumes every token if id is empty.
func (t *txn) resumeToken(id string) error {
	if id != "" && t.catalog.tokens[id] == nil {
		return errNoSuchToken
	}
	for _, token := range t.catalog.tokens {
		if id == "" || id == token.Id {
			t.setSuspended(token, false)
		}
	}
	return nil
}

// suspendTokens is for a new cluster. Its state may be older than the revocation of any of them.
func (t *txn) suspendTokens() error {
	if len(t.catalog.tokens) == 0 {
		return nil
	}
	for _, token := range t.catalog.tokens {
		t.setSuspended(token, true)
	}
	// A release that knows only format 1 would accept them.
	return t.raiseFormat(&pb.RaiseFormat{To: 2})
}

func (t *txn) setSuspended(token *pb.Token, suspended bool) {
	if token.Suspended != suspended {
		changed := proto.CloneOf(token)
		changed.Suspended = suspended
		t.storeToken(token.Id, changed)
	}
}

// Token returns nil if there is none.
func (v *View) Token(id string) *pb.Token { return v.catalog.tokens[id] }

// TokenCount counts the stored tokens.
func (v *View) TokenCount() int { return len(v.catalog.tokens) }

// Tokens returns every stored token, in order of creation.
func (r *Reader) Tokens() []*pb.Token {
	return slices.SortedFunc(maps.Values(r.catalog.tokens), func(a, b *pb.Token) int {
		return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.Id, b.Id))
	})
}

func validateToken(token *pb.Token) error {
	switch {
	case token.GetRole() < pb.Role_ROLE_READ || token.Role > pb.Role_ROLE_ADMIN:
		return invalid("a token needs a role: read, write or admin")
	case len(token.Name) > limit.TokenName || strings.ContainsFunc(token.Name, unicode.IsControl):
		return invalid("%.40q cannot name a token: use up to %d bytes of text without control characters", token.Name, limit.TokenName)
	case len(token.Collections) > limit.TokenCollections:
		return invalid("a token names up to %d collections; a name that ends with * stands for many", limit.TokenCollections)
	}
	for _, name := range token.Collections {
		if err := ValidateCollection(name); err != nil {
			return err
		}
	}
	return nil
}
