package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// count increments two counters in bursts. A burst goes to one member on several connections, so that the member merges
// it into one write. Each worker prefers another member, so that those writes conflict.
func (r *Redis) count(ctx context.Context, worker int, rng *rand.Rand) {
	calls := []redisCall{incrementByCommand, incrementByScript, incrementByTransaction}
	for wait.For(ctx, randomMillis(rng, 20, 100)) {
		req := history.Request{Kind: history.Increment, Collection: redisCounters, Key: fmt.Sprint(counterKey(), "-", rng.IntN(2))}
		var burst sync.WaitGroup
		for range 1 + rng.IntN(4) {
			call := calls[rng.IntN(len(calls))]
			burst.Go(func() { r.do(worker, longTimeout, req, call) })
		}
		burst.Wait()
	}
}

func incrementByCommand(ctx context.Context, conn *redis.Conn, req history.Request) (int64, error) {
	return conn.Incr(ctx, redisKey(req)).Result()
}

func incrementByScript(ctx context.Context, conn *redis.Conn, req history.Request) (int64, error) {
	const script = `
local sum = tonumber(redis.call('GET', KEYS[1]) or 0) + 1
redis.call('SET', KEYS[1], sum)
return sum`
	return conn.Eval(ctx, script, []string{redisKey(req)}).Int64()
}

// incrementByTransaction computes the sum in the client, so only WATCH keeps it from losing another's increment.
func incrementByTransaction(ctx context.Context, conn *redis.Conn, req history.Request) (sum int64, err error) {
	key := redisKey(req)
	if err = conn.Do(ctx, "watch", key).Err(); err == nil {
		sum, err = conn.Get(ctx, key).Int64()
	}
	if err != nil && !errors.Is(err, redis.Nil) {
		conn.Do(ctx, "unwatch") // The connection goes back to the pool, unless it has failed.
		return 0, fmt.Errorf("%w: %w", errNotSent, err)
	}
	if _, err = conn.TxPipelined(ctx, func(tx redis.Pipeliner) error { return tx.Set(ctx, key, sum+1, 0).Err() }); err != nil {
		return 0, err
	}
	return sum + 1, nil
}
