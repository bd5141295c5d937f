package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// The history has each token as a record of tokenCollection, so that checkLifetimes can check it. Creating the token is a
// put, and revoking it is a delete. A request that uses it is a read, which finds nothing if the token is refused.
const tokenCollection = "tokens"

// useTokens returns a worker that calls useToken again and again.
func (c *Clients) useTokens(ttl func(*rand.Rand) time.Duration) workerFunc {
	return func(ctx context.Context, _ int, rng *rand.Rand) {
		for wait.For(ctx, randomMillis(rng, 0, 50)) {
			c.useToken(ctx, rng, c.newPut(tokenCollection, ttl(rng)))
		}
	}
}

// useToken creates a token, and uses it through one member before and after it expires or is revoked.
func (c *Clients) useToken(ctx context.Context, rng *rand.Rand, create history.Request) {
	var secret string
	var info client.TokenInfo
	created := c.record(history.Op{Request: create, Via: c.Any.Name}, longTimeout, func(ctx context.Context) (_ client.Record, err error) {
		secret, info, err = c.Any.DB.CreateToken(ctx, client.Grant{Role: client.RoleWrite, Collections: []string{tokenCollection}, TTL: create.TTL})
		return client.Record{}, err
	})
	if created.Outcome != history.OK {
		return
	}
	use := func() {
		member := rng.IntN(len(c.Pinned))
		op := history.Op{Request: request([]history.Kind{history.Count, history.Check}[rng.IntN(2)], create), Via: c.Pinned[member].Name}
		c.record(op, shortTimeout, func(ctx context.Context) (client.Record, error) {
			return client.Record{}, c.tryToken(ctx, c.endpoints.GRPC[member], secret, op.Kind)
		})
	}
	use()
	wait.For(ctx, create.TTL/2)
	if use(); rng.IntN(2) == 0 {
		c.record(history.Op{Request: request(history.Delete, create), Via: c.Any.Name}, longTimeout, func(ctx context.Context) (client.Record, error) {
			return client.Record{}, c.Any.DB.RevokeToken(ctx, info.ID)
		})
	} else {
		wait.For(ctx, time.Until(created.Return.Add(create.TTL+randomMillis(rng, 0, 10))))
	}
	use()
	wait.For(ctx, randomMillis(rng, 0, 400))
	use()
}

// tryToken makes a linearizable read, or a write that changes nothing, with a token. It returns client.ErrNotFound if
// the token is refused.
func (c *Clients) tryToken(ctx context.Context, address, token string, kind history.Kind) error {
	db, err := client.Dial(ctx, []string{address}, append(c.endpoints.Options(), client.Token(token))...)
	if err == nil {
		defer func() { _ = db.Close() }() // Its one call has ended.
		if kind == history.Check {
			_, err = db.Batch().Check(tokenCollection, "none", client.IfAbsent()).Commit(ctx)
		} else if _, err = db.Collection(tokenCollection).Get(ctx, "none", nil); errors.Is(err, client.ErrNotFound) {
			err = nil
		}
	}
	if errors.Is(err, client.ErrUnauthenticated) {
		return client.ErrNotFound
	}
	return err
}
