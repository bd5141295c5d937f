package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// redisGroup is a primary and two replicas. By default a write waits for neither a disk nor a replica. Active
// expiry runs at the highest effort, 100 times a second.
type redisGroup struct {
	processGroup
	redisClient
}

// redisClient is a client of Redis, or of Lapse's Redis door.
type redisClient struct{ client *redis.Client }

func newRedisClient(address string) redisClient {
	return redisClient{redis.NewClient(&redis.Options{Addr: address, PoolSize: clients})}
}

func startRedis(ctx context.Context, _ options, dir string) (store, error) {
	return startRedisGroup(ctx, dir)
}

// startRedisGroup gives flags to each of the three servers.
func startRedisGroup(ctx context.Context, dir string, flags ...string) (*redisGroup, error) {
	t, err := newProcessGroup(dir)
	if err != nil {
		return nil, err
	}
	for i, p := range t.nodes {
		p.command = []string{
			"redis-server", "--bind", "127.0.0.1", "--port", p.port(), "--dir", p.dir, "--repl-diskless-sync-delay", "0",
			"--notify-keyspace-events", "Ex", "--active-expire-effort", "10", "--hz", "100",
		}
		if p.command = append(p.command, flags...); i > 0 {
			p.command = append(p.command, "--replicaof", "127.0.0.1", t.nodes[0].port())
		}
	}
	r := &redisGroup{t, newRedisClient(t.nodes[0].address)}
	if err = t.start(); err == nil {
		time.Sleep(200 * time.Millisecond) // The client logs each refused connection.
		err = retry(ctx, func(ctx context.Context) error {
			if info, err := r.client.Info(ctx, "replication").Result(); strings.Count(info, "state=online") != 2 {
				return errors.Join(err, errors.New("the replicas are not online"))
			}
			return nil
		})
	}
	if err != nil {
		return nil, t.abandon(errors.Join(err, r.client.Close()))
	}
	return r, nil
}

// awaitReplication waits until a write has reached both replicas. A replica is listed as online up to a second before
// the primary begins to send it writes.
func (r *redisGroup) awaitReplication(ctx context.Context) error {
	return retry(ctx, func(ctx context.Context) error {
		pipeline := r.client.Pipeline()
		pipeline.Set(ctx, "replicated", 1, 0)
		confirmed := pipeline.Do(ctx, "wait", 2, 1000)
		if _, err := pipeline.Exec(ctx); err != nil || confirmed.Val() != int64(2) {
			return errors.Join(err, errors.New("the replicas do not confirm a write"))
		}
		return nil
	})
}

func (r *redisGroup) dial(context.Context) (writer, error) {
	return newRedisClient(r.nodes[0].address), nil
}

func (r *redisGroup) close() error { return errors.Join(r.client.Close(), r.stop()) }

func (r redisClient) close() error { return r.client.Close() }

func (r redisClient) version(ctx context.Context) (string, error) {
	info := r.client.InfoMap(ctx, "server")
	return info.Item("Server", "redis_version"), info.Err()
}

func (r redisClient) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	deadline := time.Now().Add(ttl).Truncate(time.Millisecond)
	return deadline, r.client.Do(ctx, "set", key(i), value(i), "pxat", deadline.UnixMilli()).Err()
}

func (r redisClient) get(ctx context.Context, i int) ([]byte, error) {
	return r.client.Get(ctx, key(i)).Bytes()
}

func (r redisClient) load(ctx context.Context, from, count int, deadline time.Time, _ bool) error {
	return inChunks(4, 250, from, count, func(first, end int) error {
		pipeline := r.client.Pipeline()
		for i := first; i < end; i++ {
			pipeline.Do(ctx, "set", key(i), value(i), "pxat", deadline.UnixMilli())
		}
		return errorOf(pipeline.Exec(ctx))
	})
}

func (r redisClient) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	subscription := r.client.Subscribe(ctx, "__keyevent@0__:expired")
	context.AfterFunc(ctx, func() { _ = subscription.Close() })
	_, err := subscription.Receive(ctx)
	return background(func() error {
		for {
			message, err := subscription.ReceiveMessage(ctx)
			if err != nil {
				return err
			}
			seen(message.Payload)
		}
	}), err
}
