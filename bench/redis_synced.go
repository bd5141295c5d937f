package main

import (
	"context"
	"errors"
	"time"
)

// syncedRedis is a redisGroup whose servers sync their append-only files before they answer, and whose puts wait for a
// replica.
type syncedRedis struct{ *redisGroup }

func startSyncedRedis(ctx context.Context, dir string) (syncedRedis, error) {
	r, err := startRedisGroup(ctx, dir, "--appendonly", "yes", "--appendfsync", "always", "--save", "")
	if err != nil {
		return syncedRedis{}, err
	}
	if err := r.awaitReplication(ctx); err != nil {
		return syncedRedis{}, errors.Join(err, r.close())
	}
	return syncedRedis{r}, nil
}

func (r syncedRedis) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	return waitingRedisClient{r.redisClient}.put(ctx, i, ttl)
}

func (r syncedRedis) dial(context.Context) (writer, error) {
	return waitingRedisClient{newRedisClient(r.nodes[0].address)}, nil
}

// waitingRedisClient pipelines WAIT behind each SET, so that a put returns once two of the three servers have it.
type waitingRedisClient struct{ redisClient }

func (r waitingRedisClient) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	deadline := time.Now().Add(ttl).Truncate(time.Millisecond)
	pipeline := r.client.Pipeline()
	pipeline.Do(ctx, "set", key(i), value(i), "pxat", deadline.UnixMilli())
	replicas := pipeline.Do(ctx, "wait", 1, 0)
	_, err := pipeline.Exec(ctx)
	if err == nil && replicas.Val() == int64(0) {
		err = errors.New("no replica has confirmed a write")
	}
	return deadline, err
}
