package node

import (
	"context"
	"testing"
	"time"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// startSecured returns a cluster with the record ada, one of its followers, and a context with the root token.
func startSecured(t *testing.T) (*testCluster, *testMember, context.Context) {
	key, err := access.ParseKey(access.NewKeyText())
	must(t, err)
	_, rootSecret, err := key.Root()
	must(t, err)
	r := startTestCluster(t, 3, func(c *Config) { c.Key = key })
	s := r.others(r.leader())[0]
	root, err := s.Authenticate(t.Context(), access.Bearer("Bearer root:"+rootSecret))
	must(t, err)
	must(t, failure(s.Do(root, writeOf(putOp("ada", nil, nil)))))
	return r, s, root
}

func TestMemberThatIsCutOffStopsServingStaleReadsToStoredTokens(t *testing.T) {
	t.Parallel()
	r, s, root := startSecured(t)
	token := &pb.Token{Role: pb.Role_ROLE_READ}
	secret, _, err := s.CreateToken(root, nil, token)
	must(t, err)
	reader, err := s.Authenticate(t.Context(), access.Bearer("Bearer "+token.Id+":"+secret))
	must(t, err)

	r.isolate(s)
	eventually(t, "it has no leader", func() bool { return s.Leader() == "" })
	_, _, err = s.Get(reader, Stale, collection, []byte("ada"))
	must(t, err)

	s.confirmedAt.Store(new(time.Now().Add(-staleTokenLimit)))
	if _, _, err := s.Get(reader, Stale, collection, []byte("ada")); !errcode.Is(err, errcode.Unavailable) {
		t.Fatalf("after %v, the token's read gave %v", staleTokenLimit, err)
	}
	_, _, err = s.Get(root, Stale, collection, []byte("ada"))
	must(t, err)

	r.isolate()
	eventually(t, "the token is served again", func() bool {
		_, _, err := s.Get(reader, Stale, collection, []byte("ada"))
		return err == nil
	})
}

func TestTokenExpiresByTheLeadersClock(t *testing.T) {
	t.Parallel()
	r, s, root := startSecured(t)
	token := &pb.Token{Role: pb.Role_ROLE_READ, Ttl: time.Hour.Milliseconds()}
	secret, _, err := s.CreateToken(root, nil, token)
	must(t, err)
	read := func() error {
		reader, err := s.Authenticate(t.Context(), access.Bearer("Bearer "+token.Id+":"+secret))
		if err == nil {
			_, _, err = s.Get(reader, Linearizable, collection, []byte("ada"))
		}
		return err
	}

	s.wall.Set(2 * time.Hour)
	must(t, read())

	// A member that is cut off cannot tell such a step from a suspend.
	reader, err := s.Authenticate(t.Context(), access.Bearer("Bearer "+token.Id+":"+secret))
	must(t, err)
	r.isolate(s)
	if _, _, err := s.Get(reader, Stale, collection, []byte("ada")); !errcode.Is(err, errcode.Unavailable) {
		t.Errorf("a stale read gave %v", err)
	}
	r.isolate()

	s.wall.Set(0)
	for _, other := range r.others(s) {
		other.wall.Set(2 * time.Hour)
	}
	eventually(t, "the token is refused", func() bool { return errcode.Is(read(), errcode.Unauthenticated) })
}

func TestTokenIsNotCreatedUnderAnIDThatCanBeUsedAgain(t *testing.T) {
	t.Parallel()
	key, err := access.ParseKey(access.NewKeyText())
	must(t, err)
	_, rootSecret, err := key.Root()
	must(t, err)
	s := startTestCluster(t, 1, func(c *Config) { c.Key = key }).leader()
	root, err := s.Authenticate(t.Context(), access.Bearer("Bearer root:"+rootSecret))
	must(t, err)
	id := &pb.RequestId{Id: make([]byte, 16), Undated: true}
	if _, _, err := s.CreateToken(root, id, &pb.Token{Role: pb.Role_ROLE_READ}); !errcode.Is(err, errcode.Invalid) {
		t.Fatalf("got %v, want a refusal of the undated id", err)
	}
}
