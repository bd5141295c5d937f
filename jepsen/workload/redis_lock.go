package workload

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// contendForLock acquires a lock with SET NX PX. It then releases it, sometimes only after its deadline.
func (r *Redis) contendForLock(ctx context.Context, worker int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 10, 60)) {
		claim := history.Request{Kind: history.Put, Collection: redisLocks, Key: lockKey, Value: r.clients.unique(), TTL: lockTTL, IfAbsent: true}
		if r.do(worker, shortTimeout, claim, claimLock).Outcome != history.OK {
			continue
		}
		holdFor := randomMillis(rng, 10, 80)
		if rng.IntN(4) == 0 {
			holdFor += lockTTL
		}
		if wait.For(ctx, holdFor) {
			release := request(history.Delete, claim)
			release.IfValue = claim.Value
			r.do(r.anyMember(), shortTimeout, release, releaseLock)
		}
	}
}

func claimLock(ctx context.Context, conn *redis.Conn, req history.Request) (int64, error) {
	return 0, refusedUnless(conn.SetNX(ctx, redisKey(req), req.Value, req.TTL).Result())
}

func releaseLock(ctx context.Context, conn *redis.Conn, req history.Request) (int64, error) {
	const script = `
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])`
	return 0, refusedUnless(conn.Eval(ctx, script, []string{redisKey(req)}, req.IfValue).Bool())
}

// refusedUnless returns redis.TxFailedErr for a command that has succeeded without applying.
func refusedUnless(applied bool, err error) error {
	if err == nil && !applied {
		return redis.TxFailedErr
	}
	return err
}

// lockGrant is one acknowledged claim of the Redis lock.
type lockGrant struct {
	// ops is the claim, and its release if there was one.
	ops []history.Op
	// latestGrant is the latest time at which the claim can have applied, and earliestDeadline the earliest at which it
	// can have lapsed.
	latestGrant, earliestDeadline int64
	// released is when a release that may have applied began; zero if there was none.
	released time.Time
}

// mayPrecede reports whether g can have ended before next began.
func (g *lockGrant) mayPrecede(next *lockGrant) bool {
	granted := next.ops[0].Return
	return g.ops[0].Call.Before(granted) && (!g.released.IsZero() && g.released.Before(granted) || g.earliestDeadline <= next.latestGrant)
}

// checkExclusion checks that of any two holders of the Redis lock one can have ended before the other began, and that
// no holder loses the lock before its deadline. Unlike checkLocks, it has no fencing tokens to order the holders by.
func checkExclusion(ops []history.Op, timeline *history.Timeline) history.Verdict {
	v := history.Verdict{Checker: "Redis lock"}
	var all []*lockGrant
	byValue, lapsed := map[int64]*lockGrant{}, 0
	for _, op := range history.ByKey(ops, redisLocks)[lockKey] {
		earliestTime, latestTime := timeline.Bounds(op.Call, op.Return)
		if op.Kind == history.Put && op.Outcome == history.OK {
			byValue[op.Value] = &lockGrant{ops: []history.Op{op}, latestGrant: latestTime, earliestDeadline: earliestTime + op.TTL.Milliseconds()}
			all = append(all, byValue[op.Value])
		}
		g := byValue[op.IfValue]
		if g == nil {
			continue
		}
		switch g.ops = append(g.ops, op); {
		case op.Outcome == history.OK, op.Outcome == history.Unknown:
			g.released = op.Call
		case op.Outcome == history.Refused && latestTime < g.earliestDeadline:
			history.Fail(&v, g.ops, "a holder had lost the lock before its deadline")
		case op.Outcome == history.Refused:
			lapsed++
		}
	}
	for i, g := range all {
		for _, other := range all[:i] {
			if !other.mayPrecede(g) && !g.mayPrecede(other) {
				history.Fail(&v, slices.Concat(other.ops, g.ops), "two clients held the lock at once")
			}
		}
	}
	return v.Conclude(len(all) >= minEvidence && lapsed > 0, "%d holders, of which %d let it lapse; tolerance %s", len(all), lapsed, history.Tolerance)
}
