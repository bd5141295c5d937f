package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/ttl"
)

// If the cluster has a key, every operation of a Node requires a context from Authenticate, and checks the token
// itself. A request from a door that forgot to authenticate it is therefore refused.
//
// A write's token is checked again when the write applies, and a linearizable read's token is checked against the
// state that it reads. So once a revocation has been acknowledged, no member accepts the token for either. A stale
// read relies on what its member knows, for up to staleTokenLimit.
//
// A token expires by the leader's time, so that a member whose own clock is wrong neither refuses it early nor accepts it late.
// If a token has expired by the member's own clock alone, the machine may have been suspended, so the leader is asked first.

// staleTokenLimit is how long a member that has lost contact with the leader goes on serving stale reads to tokens
// other than the root token.
const staleTokenLimit = 30 * time.Second

type callerKey struct{}

var errNoToken = errcode.New(errcode.Unauthenticated, "this cluster needs a token; give one, as with --token-file")

// Authenticate verifies a credential, and returns a context that carries its token to the Node's operations.
func (n *Node) Authenticate(ctx context.Context, claim access.Credential) (context.Context, error) {
	if n.root == nil {
		return ctx, nil
	}
	request := admission.From(ctx)
	token, err := n.verifyCredential(ctx, claim)
	if request.Authenticated(err == nil); err != nil {
		return nil, err
	}
	ctx = context.WithValue(ctx, callerKey{}, token)
	request.Identify(storedToken(ctx))
	return ctx, nil
}

func (n *Node) verifyCredential(ctx context.Context, claim access.Credential) (*pb.Token, error) {
	if claim.ID == "" {
		return nil, errNoToken
	}
	token, err := n.findToken(ctx, claim.ID)
	if err != nil {
		return nil, err
	}
	if token.GetSuspended() && claim.Proves(token) {
		return nil, state.ErrSuspendedToken
	}
	if !state.TokenValid(token, n.clock.LeaderTime()) || !claim.Proves(token) {
		return nil, state.ErrBadToken
	}
	return token, nil
}

// Verifier returns the SCRAM verifier of a token, or nil if there is no such token.
func (n *Node) Verifier(ctx context.Context, id string) (*pb.Scram, error) {
	token, err := n.findToken(ctx, id)
	return token.GetScram(), err
}

// findToken looks a token up. If the token is unknown, suspended or expired here, it catches up with the leader and
// looks again.
func (n *Node) findToken(ctx context.Context, id string) (*pb.Token, error) {
	if token, err := n.localToken(id); state.TokenValid(token, max(n.clock.LeaderTime(), n.Now())) || err != nil {
		return token, err
	}
	return n.tokenAfterCatchUp(ctx, id)
}

// localToken looks a token up in this member's own state. It returns nil if there is no such token.
func (n *Node) localToken(id string) (*pb.Token, error) {
	if id == access.RootID {
		return n.root, nil
	}
	view, err := n.machine.View()
	if err != nil {
		return nil, err
	}
	defer view.Release()
	return view.Token(id), nil
}

// tokenAfterCatchUp catches up with the leader and then looks a token up. It finds a token that was created or
// resumed so recently that this member had not yet applied the change.
func (n *Node) tokenAfterCatchUp(ctx context.Context, id string) (*pb.Token, error) {
	if err := n.limiters.unknownTokens.acquire(ctx); err != nil {
		return nil, err
	}
	defer n.limiters.unknownTokens.release()
	// The request's body has not been read yet. Reserve memory for as much of it as the client may send during the
	// wait.
	if err := admission.From(ctx).Buffer(admission.Window); err != nil {
		return nil, err
	}
	if err := n.catchUp(ctx); err != nil {
		return nil, err
	}
	return n.localToken(id)
}

// catchUp waits until this member has applied everything that was committed before the call.
func (n *Node) catchUp(ctx context.Context) error {
	_, err := n.catchUpAndReport(ctx)
	return err
}

// AsRoot returns a context that carries the root token, for requests that a door makes itself, and not for a
// client.
func (n *Node) AsRoot(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, n.root)
}

// caller returns the token that Authenticate has put into a context, or nil.
func caller(ctx context.Context) *pb.Token {
	token, _ := ctx.Value(callerKey{}).(*pb.Token)
	return token
}

// Permit returns an error unless the caller's token meets every need. It also refuses a token that, as far as this
// member knows, has expired or been revoked.
func (n *Node) Permit(ctx context.Context, needs ...access.Need) error {
	if n.root == nil {
		return nil
	}
	if caller(ctx) == nil {
		return errNoToken
	}
	token, err := n.localToken(caller(ctx).Id)
	if err == nil {
		err = n.checkValid(token)
	}
	for _, need := range needs {
		if err == nil {
			err = access.Check(token, need)
		}
	}
	return err
}

func (n *Node) checkValid(token *pb.Token) error {
	step, now := n.stepFilter.Doubted(), n.clock.LeaderTime()
	switch {
	case !state.TokenValid(token, now):
		return state.ErrBadToken
	case step > 0 && state.TokenExpired(token, now+ttl.Time(step.Milliseconds())):
		return errDependsOnDoubt(step)
	}
	return nil
}

// checkTokenIsCurrent refuses any token but the root token if this member has been out of contact for so long that
// it could have missed a revocation, or if it cannot tell by itself whether the token has expired.
func (n *Node) checkTokenIsCurrent(ctx context.Context) error {
	if token := caller(ctx); token != nil && state.TokenExpired(token, n.Now()) {
		if err := n.catchUp(ctx); err != nil {
			return err
		}
	}
	if at := n.confirmedAt.Load(); storedToken(ctx) == "" || at != nil && time.Since(*at) < staleTokenLimit {
		return nil
	}
	return errcode.New(errcode.Unavailable, "%s has not heard from a leader in the last %v, so it cannot tell whether the token "+
		"has been revoked; try another member, or use the root token", n.name, staleTokenLimit)
}

// beginAdminTask authorizes an administrative request that is not a command, and so is not checked when it
// applies. If it succeeds, the caller must call done.
func (n *Node) beginAdminTask(ctx context.Context) (done func(), err error) {
	if err := n.Permit(ctx, access.Admin("")); err != nil {
		return nil, err
	}
	if err := n.limiters.admin.acquire(ctx); err != nil {
		return nil, err
	}
	if n.root != nil {
		// Check the token again after catching up, in case it has been revoked without this member's knowing.
		if err := cmp.Or(n.catchUp(ctx), n.Permit(ctx)); err != nil {
			n.limiters.admin.release()
			return nil, err
		}
	}
	return n.limiters.admin.release, nil
}

// CreateToken stores a new token, and returns its secret. The caller sets the token's name, role, collections and
// TTL, and CreateToken fills in the rest.
func (n *Node) CreateToken(ctx context.Context, id *pb.RequestId, token *pb.Token) (secret string, result *pb.Result, err error) {
	if n.root == nil {
		return "", nil, errcode.New(errcode.Invalid, "this cluster has no security, and so no tokens; see lapse cert, and serve with --certs")
	}
	if err := n.Permit(ctx, access.Admin("")); err != nil {
		return "", nil, err
	}
	if id.GetUndated() {
		// The token is derived from the id, and an undated id can be used again. That would bring a revoked token back.
		return "", nil, errcode.New(errcode.Invalid, "a token cannot be created under an undated request id; give the id its time of issue")
	}
	seed := []byte(rand.Text())
	if id != nil {
		seed = fmt.Appendf(nil, "%s %d %x", caller(ctx).Id, id.IssuedAt, id.Id)
	}
	if secret, err = n.config.Key.Issue(token, seed); err != nil {
		return "", nil, err
	}
	if result, err = n.Do(ctx, &pb.Command{RequestId: id, Kind: &pb.Command_CreateToken{CreateToken: token}}); err != nil {
		return "", result, err
	}
	n.log.Info("created a token", "id", token.Id, "role", token.Role, "by", caller(ctx).Id)
	token.CreatedAt, token.Deadline = result.Clock, result.Deadline
	return secret, result, nil
}

// CreateAction stores a new action. For a webhook it returns the signing secret. The caller sets the target, the
// causes and any credentials, and CreateAction fills in the rest.
func (n *Node) CreateAction(ctx context.Context, id *pb.RequestId, collection, name string, d *pb.ActionDefinition) (secret string, result *pb.Result, err error) {
	seed := []byte(rand.Text())
	if id != nil {
		seed = fmt.Appendf(nil, "%s %d %x %q %q", caller(ctx).GetId(), id.IssuedAt, id.Id, collection, name)
	}
	d.HidesAncestors = n.Permit(ctx, access.Read("")) != nil
	actions.AssignIDAndSecret(d, n.config.Key, seed)
	change := &pb.ChangeAction{Collection: collection, Name: name, Change: &pb.ChangeAction_Create{Create: d}}
	command := &pb.Command{RequestId: id, Kind: &pb.Command_ChangeAction{ChangeAction: change}}
	// The token is checked first, so that only an admin can make the member resolve a name.
	if err := n.checkCommand(ctx, command); err != nil {
		return "", nil, err
	}
	if err := n.config.Actions.Check(ctx, d, n.config.Key); err != nil {
		return "", nil, errcode.New(errcode.Invalid, "the action %.80q: %v", name, err)
	}
	if result, err = n.admitAndPropose(ctx, command); err != nil || d.GetWebhook() == "" {
		return "", result, err
	}
	if id != nil {
		// The request may be a repeat, and then the action has the signing key that the first attempt chose.
		if d, err = n.createdAction(ctx, collection, name, d.Id); err != nil {
			return "", result, err
		}
	}
	secret, err = actions.SigningSecret(d, n.config.Key)
	return secret, result, err
}

// createdAction reads back the definition of an action whose creation has been applied.
func (n *Node) createdAction(ctx context.Context, collection, name, actionID string) (*pb.ActionDefinition, error) {
	var stored query.Action
	_, err := n.Read(ctx, Linearizable, access.Admin(collection), func(r *query.Reader) (err error) {
		stored, _, err = r.Action(collection, name)
		return err
	})
	switch {
	case errcode.Is(err, errcode.NotFound), err == nil && stored.Definition.Id != actionID:
		return nil, errcode.ReplyLost("the action was created, and has since been removed, together with its secret")
	case err != nil:
		return nil, errcode.New(errcode.OutcomeUnknown, "the action was created, but its secret could not be read; repeat the request: %v", err)
	}
	return stored.Definition, nil
}

// storedToken returns the id of the caller's token, as commands and stored replies record it. The id is empty for the
// root token, and if security is off.
func storedToken(ctx context.Context) string {
	if id := caller(ctx).GetId(); id != access.RootID {
		return id
	}
	return ""
}
