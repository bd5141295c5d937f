package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// Every key is in database 0, which is the collection redisDatabase. The door's other collections have the same prefix.
const redisPrefix, redisDatabase = "redis.", "redis.0"

// The history has these names in place of a collection. Each is also the prefix of its workload's keys.
const redisKeys, redisFields, redisCounters, redisLocks = "redis-keys", "redis-fields", "redis-counters", "redis-locks"

const (
	// pingTimeout is how long a client waits for a member before it tries another.
	pingTimeout = 200 * time.Millisecond
	// failurePause is how long a client waits after an operation has failed.
	failurePause = 50 * time.Millisecond
)

// Redis is the workload of the Redis door. Its clients never retry, because the protocol has no request ids: a write
// without a reply has an unknown outcome, and a write with an error reply has not applied.
//
// It needs no door to be open when it starts, since release 1.0.0 has none.
type Redis struct {
	clients *Clients
	members []redisMember
	// subscribers ends once each member's subscriber has been told of the expiry of lastKey.
	subscribers sync.WaitGroup
	stop        context.CancelFunc
	// events is the feeds of all the door's collections, read at the end.
	events []event

	mu            sync.Mutex
	subscriptions []subscription
}

// redisMember is a pool of connections to one member.
type redisMember struct {
	name string
	*redis.Client
}

// StartRedis starts a subscriber on each member, which ends with ctx, Finish or Close.
func (c *Clients) StartRedis(ctx context.Context) *Redis {
	logging.Disable() // The library logs every refused connection.
	ctx, stop := context.WithCancel(ctx)
	r := &Redis{clients: c, stop: stop}
	var token string
	if keys := c.endpoints.Keys; keys != nil {
		token = keys.Root
	}
	for i, address := range c.endpoints.Redis {
		m := redisMember{c.Pinned[i].Name, redis.NewClient(&redis.Options{
			Addr: address, Dialer: c.endpoints.DialContext, Password: token, Protocol: 2, DisableIdentity: true, PoolSize: 64,
			MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, ReadTimeout: longTimeout,
		})}
		r.members = append(r.members, m)
		r.subscribers.Go(func() { r.subscribeRepeatedly(ctx, m) })
	}
	return r
}

// Close closes every connection, and waits for the subscribers.
func (r *Redis) Close() (err error) {
	r.stop()
	defer r.subscribers.Wait()
	for _, m := range r.members {
		err = errors.Join(err, m.Close())
	}
	return err
}

// Run runs the workers until ctx ends.
func (r *Redis) Run(ctx context.Context, seed uint64) {
	// The seed is changed so that these workers do not repeat the choices of those of Clients.Run.
	workers := workerGroup{ctx: ctx, seed: seed + 1<<32}
	workers.spawn(4, door{Clients: r.clients, items: redisKeys, do: r.withDeadlines(performOnKey)}.followItems)
	workers.spawn(4, r.followFields)
	workers.spawn(3, r.count)
	workers.spawn(3, r.contendForLock)
	workers.Wait()
}

// redisCall makes a request on one connection, and returns the value in the reply if there is one. The error redis.Nil
// means that the key was not found, and redis.TxFailedErr that a condition has failed.
type redisCall func(context.Context, *redis.Conn, history.Request) (int64, error)

// errNotSent marks a failure that came before the request's write was sent.
var errNotSent = errors.New("the write was not sent")

// do performs and records one operation through the first member that answers a ping, starting with number first. If
// none does, it records nothing.
func (r *Redis) do(first int, timeout time.Duration, req history.Request, call redisCall) history.Op {
	op := history.Op{Request: req, Outcome: history.NotApplied}
	if conn, name := r.connect(first); conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		op.Via, op.Call = name, time.Now()
		value, err := call(ctx, conn, req)
		op.Return, op.Answer.Value = time.Now(), value
		if op.Outcome = redisOutcome(err, req.Kind); op.Outcome == history.Unexpected {
			op.Error = err.Error()
		}
		r.clients.History.Add(op)
		_ = conn.Close() // This only returns the connection to its pool.
	}
	if !op.Outcome.Answered() {
		time.Sleep(failurePause)
	}
	return op
}

// connect returns a connection that has just answered a ping, and the name of its member. Without the ping, every write
// to a member that is down would have an unknown outcome, and the checkers could conclude less.
func (r *Redis) connect(first int) (*redis.Conn, string) {
	for i := range r.members {
		m := r.members[(first+i)%len(r.members)]
		ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
		conn := m.Conn()
		err := conn.Ping(ctx).Err()
		if cancel(); err == nil {
			return conn, m.name
		}
		_ = conn.Close() // The ping has failed already.
	}
	return nil, ""
}

func (r *Redis) anyMember() int { return rand.IntN(len(r.members)) }

// faultPrefixes begin the error replies that a fault may cause: no leader, an overload, and a full disk.
var faultPrefixes = []string{"MASTERDOWN", "BUSY", "OOM"}

func redisOutcome(err error, kind history.Kind) history.Outcome {
	reply, replied := errors.AsType[redis.Error](err)
	switch {
	case err == nil:
		return history.OK
	case errors.Is(err, redis.Nil):
		return history.NotFound
	case errors.Is(err, redis.TxFailedErr):
		return history.Refused
	case refusedForClock(err):
		return history.ClockAhead
	case replied && !slices.Contains(faultPrefixes, strings.Fields(reply.Error())[0]):
		return history.Unexpected
	case replied, kind.Reads(), errors.Is(err, errNotSent):
		return history.NotApplied
	}
	return history.Unknown
}

func redisKey(req history.Request) string { return req.Collection + ":" + req.Key }

// readFeeds writes endKey to each of the door's collections, and reads its feed up to that.
func (r *Redis) readFeeds(ctx context.Context) error {
	db := r.clients.Any.DB
	all, err := db.Collections(ctx)
	if err != nil {
		return err
	}
	for _, info := range all {
		if !strings.HasPrefix(info.Name, redisPrefix) {
			continue
		}
		var t transcript
		if _, err := db.Collection(info.Name).Put(ctx, endKey, body{}); err != nil {
			return err
		}
		if err := t.follow(ctx, db.Collection(info.Name)); err != nil {
			return err
		}
		r.events = append(r.events, t.events...)
	}
	return nil
}

// AwaitEvidence waits, for up to ten seconds, until no checker of the history is short of cases. It is for an upgrade,
// which may end after a single round at the format that the deadlines of fields need.
func (r *Redis) AwaitEvidence(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	inconclusive := func(v history.Verdict) bool { return v.Result == history.Inconclusive }
	for slices.ContainsFunc(r.Check(r.clients.History.Ops(), r.clients.Timeline), inconclusive) && wait.For(ctx, time.Second) {
		continue
	}
}

// Check runs the checkers that need only the history. Feed.Check checks the notifications.
func (*Redis) Check(ops []history.Op, timeline *history.Timeline) []history.Verdict {
	return []history.Verdict{
		checkWritten("Redis TTL", ops, redisKeys, timeline), checkWritten("Redis fields", ops, redisFields, timeline),
		checkSums("Redis counters", ops, redisCounters), checkExclusion(ops, timeline),
	}
}
