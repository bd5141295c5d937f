package apply

import (
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// storeToken stores a token, or deletes it if token is nil.
func (t *Txn) storeToken(id string, token *pb.Token) {
	if t.tokens == nil {
		t.tokens, t.mutableCatalog().Tokens = map[string]*pb.Token{}, maps.Clone(t.storedCatalog.Tokens)
	}
	if t.tokens[string(keys.Token(id))], t.Catalog.Tokens[id] = token, token; token == nil {
		delete(t.Catalog.Tokens, id)
	}
}

// createToken stores a new token, and returns its deadline.
func (t *Txn) createToken(given *pb.Token) (_ int64, err error) {
	token, deadline := proto.CloneOf(given), ttl.Never
	if token.Ttl != 0 {
		if deadline, err = ttl.After(t.now(), token.Ttl); err != nil {
			return 0, invalid("the token: %v", err)
		}
	}
	if t.Catalog.Tokens[token.Id] != nil {
		return 0, invalid("this request id has made a token before; draw a new one")
	}
	if len(t.Catalog.Tokens) >= limit.Tokens {
		if t.forgetExpiredTokens(); len(t.Catalog.Tokens) >= limit.Tokens {
			return 0, invalid("the cluster has %d tokens, which is the limit; revoke one first", limit.Tokens)
		}
	}
	token.CreatedAt, token.Deadline, token.Ttl = t.meta.Clock, int64(deadline), 0
	t.storeToken(token.Id, token)
	return token.Deadline, nil
}

func (t *Txn) forgetExpiredTokens() {
	for id, token := range t.Catalog.Tokens {
		if state.TokenExpired(token, t.now()) {
			t.storeToken(id, nil)
		}
	}
}

func (t *Txn) revokeToken(id string) error {
	if t.Catalog.Tokens[id] == nil {
		return errNoSuchToken
	}
	t.storeToken(id, nil)
	return nil
}

// errNoSuchToken does not repeat the id, in case the caller has pasted the token's secret with it.
var errNoSuchToken = errcode.New(errcode.NotFound, "there is no token with that id; see: lapse token list")

// resumeToken ends the suspension of a token, or of every token if id is empty.
func (t *Txn) resumeToken(id string) error {
	if id != "" && t.Catalog.Tokens[id] == nil {
		return errNoSuchToken
	}
	for _, token := range t.Catalog.Tokens {
		if id == "" || id == token.Id {
			t.setSuspended(token, false)
		}
	}
	return nil
}

// suspendTokens suspends every token of a restored or recovered state, because any of them may have been revoked
// since that state was current.
func (t *Txn) suspendTokens() error {
	if len(t.Catalog.Tokens) == 0 {
		return nil
	}
	for _, token := range t.Catalog.Tokens {
		t.setSuspended(token, true)
	}
	// A release that knows only format 1 would accept suspended tokens, so the format is raised to keep it out.
	return t.raiseFormat(&pb.RaiseFormat{To: 2})
}

func (t *Txn) setSuspended(token *pb.Token, suspended bool) {
	if token.Suspended != suspended {
		changed := proto.CloneOf(token)
		changed.Suspended = suspended
		t.storeToken(token.Id, changed)
	}
}
