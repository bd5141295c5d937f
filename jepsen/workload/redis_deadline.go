package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// withDeadlines returns the function that performs the operations of door.followItems, each through any member. It
// sends the deadlines of every other item as TTLs.
func (r *Redis) withDeadlines(call redisCall) func(time.Duration, history.Request) history.Op {
	return func(timeout time.Duration, req history.Request) history.Op {
		if req.At != 0 && req.Value%2 == 0 {
			req.At, req.TTL = 0, time.Duration(max(req.At-r.clients.Timeline.Now(), 1))*time.Millisecond
		}
		return r.do(r.anyMember(), timeout, req, call)
	}
}

// expiryOf returns the suffix for PX, PEXPIRE or HPEXPIRE, and the argument, that give a request's deadline.
func expiryOf(req history.Request) (suffix string, millis int64) {
	if req.TTL != 0 {
		return "", req.TTL.Milliseconds()
	}
	return "at", req.At
}

// nilUnless returns redis.Nil for a command that has succeeded without finding its key.
func nilUnless(found bool, err error) error {
	if err == nil && !found {
		return redis.Nil
	}
	return err
}

// performOnKey treats an item as a key. A check is a script, which the door runs as it does a write.
func performOnKey(ctx context.Context, conn *redis.Conn, req history.Request) (int64, error) {
	key := redisKey(req)
	suffix, millis := expiryOf(req)
	switch req.Kind {
	case history.Put:
		return 0, conn.Do(ctx, "set", key, req.Value, "px"+suffix, millis).Err()
	case history.Touch:
		return 0, nilUnless(conn.Do(ctx, "pexpire"+suffix, key, millis).Bool())
	case history.Scan:
		keys, err := conn.Keys(ctx, key).Result()
		return 0, nilUnless(len(keys) > 0, err)
	case history.Check:
		return conn.Eval(ctx, "return redis.call('GET', KEYS[1])", []string{key}).Int64()
	}
	return conn.Get(ctx, key).Int64()
}

// followFields follows the fields of hashes, from when the cluster has format 2, which their deadlines need.
func (r *Redis) followFields(ctx context.Context, worker int, rng *rand.Rand) {
	for wait.For(ctx, 250*time.Millisecond) {
		if status, err := r.clients.Any.DB.Status(ctx); err == nil && status.Format >= 2 {
			door{Clients: r.clients, items: redisFields, do: r.withDeadlines(performOnField)}.followItems(ctx, worker, rng)
		}
	}
}

// performOnField treats an item as a field. The workers share two hashes, so a hash is often rewritten while a field of
// it is due, and sometimes expires with its last field.
func performOnField(ctx context.Context, conn *redis.Conn, req history.Request) (int64, error) {
	field, hash := req.Key, redisFields+":low"
	if field[len(field)-1] >= '5' {
		hash = redisFields + ":high"
	}
	suffix, millis := expiryOf(req)
	expire := []any{"hpexpire" + suffix, hash, millis, "fields", 1, field}
	switch req.Kind {
	case history.Put:
		_, err := conn.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			tx.HSet(ctx, hash, field, req.Value)
			tx.Do(ctx, expire...)
			return nil
		})
		return 0, err
	case history.Touch:
		const noSuchField = -2
		codes, err := conn.Do(ctx, expire...).Int64Slice()
		return 0, nilUnless(len(codes) == 1 && codes[0] != noSuchField, err)
	case history.Scan:
		fields, err := conn.HGetAll(ctx, hash).Result()
		return 0, nilUnless(fields[field] != "", err)
	case history.Check:
		return conn.Eval(ctx, "return redis.call('HGET', KEYS[1], ARGV[1])", []string{hash}, field).Int64()
	}
	return conn.HGet(ctx, hash, field).Int64()
}
