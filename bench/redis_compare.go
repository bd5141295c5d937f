package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"time"
)

// redisSystems are Lapse's Redis door at the leader, and a Redis that also syncs and replicates each write before the
// client goes on. Each start returns a *redisGenerator.
var redisSystems = []system{
	{"lapse", "", func(ctx context.Context, o options, dir string) (store, error) {
		l, err := startLapse(ctx, o, dir)
		if err != nil {
			return nil, err
		}
		door, err := l.dialRedis(ctx)
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
		return newRedisGenerator(ctx, redisDoorCluster{door, l}, door.client.Options().Addr)
	}},
	{"redis", "redis-server", func(ctx context.Context, _ options, dir string) (store, error) {
		r, err := startSyncedRedis(ctx, dir)
		if err != nil {
			return nil, err
		}
		return newRedisGenerator(ctx, r, r.nodes[0].address, "WAIT", "1", "0")
	}},
}

// redisDoorCluster is a Lapse cluster that is used through its Redis door.
type redisDoorCluster struct {
	redisClient
	cluster *lapse
}

func (c redisDoorCluster) version(ctx context.Context) (string, error) { return c.cluster.version(ctx) }

func (c redisDoorCluster) close() error { return errors.Join(c.redisClient.close(), c.cluster.close()) }

// compareRedis measures each workload on each of redisSystems in turn. Their order alternates with each round.
func compareRedis(ctx context.Context, o options) error {
	if _, err := installedSystems([]string{"redis"}); err != nil {
		return err
	}
	plan, err := chosen(redisWorkloads(o), o.only, func(w workload) string { return w.name })
	if err != nil {
		return err
	}
	r := newReport(redisSystems, o.rounds)
	for round := range o.rounds {
		for _, w := range plan {
			for turn := range redisSystems {
				s := redisSystems[(round+turn)%len(redisSystems)]
				fmt.Fprintf(os.Stderr, "round %d of %d: %s, %s\n", round+1, o.rounds, w.name, s.name)
				if err := within(ctx, workloadTimeout, func(ctx context.Context) error { return w.run(ctx, o, s, r.Systems[s.name], round) }); err != nil {
					return fmt.Errorf("%s, %s: %w", w.name, s.name, err)
				}
			}
		}
	}
	result := newRedisReport(r)
	fmt.Printf("%s\n\n%s", result.Machine, result.table())
	return writeJSON(o.json, result)
}

func redisWorkloads(o options) []workload {
	timed := func(measure func(context.Context, *redisGenerator, time.Duration, figures) error) func(context.Context, store, figures) error {
		return func(ctx context.Context, s store, f figures) error {
			return measure(ctx, s.(*redisGenerator), o.duration, f)
		}
	}
	return []workload{
		{name: "throughput", measure: timed(setsAndGets)}, {name: "counter", measure: timed(hotCounter)},
		{name: "limiter", measure: timed(hotLimiter)}, {name: "lag", measure: lag},
	}
}

// setsAndGets measures SET with EX on scattered keys, and then GET until every key has been read back.
func setsAndGets(ctx context.Context, g *redisGenerator, duration time.Duration, f figures) error {
	written, rate, err := saturateFor(duration, func(i int) error {
		_, err := g.write("SET", key(i), string(value(i)), "EX", strconv.Itoa(3600+rand.N(3600)))
		return err
	})
	if f["set"] = rate; err != nil {
		return err
	}
	f["get"], err = readBack(ctx, g, written, duration)
	return err
}

// hotCounter measures INCR on one key, and checks that every increment has counted once.
func hotCounter(_ context.Context, g *redisGenerator, duration time.Duration, f figures) error {
	done, rate, err := saturateFor(duration, func(int) error {
		_, err := g.write("INCR", "counter")
		return err
	})
	if f["incr"] = rate; err != nil {
		return err
	}
	sum, err := g.read("GET", "counter")
	if err == nil && string(sum) != strconv.Itoa(done) {
		err = fmt.Errorf("%d increments came to %s", done, sum)
	}
	return err
}

// limiterScript is a rate limiter by the generic cell rate algorithm (GCRA). The key holds the theoretical arrival time.
// The arguments are the interval between requests and the burst tolerance, and all three are in microseconds. It returns
// 1 if it allows the request.
const limiterScript = `
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local arrival = math.max(tonumber(redis.call('GET', KEYS[1]) or now), now)
if arrival - now > tonumber(ARGV[2]) then return 0 end
arrival = arrival + tonumber(ARGV[1])
redis.call('SET', KEYS[1], string.format('%.0f', arrival), 'PX', math.ceil((arrival - now) / 1000))
return 1`

// hotLimiter measures limiterScript on one key. The tolerance is so large that every request is allowed, and so writes.
func hotLimiter(_ context.Context, g *redisGenerator, duration time.Duration, f figures) error {
	const interval, tolerance = "10000", "1000000000000"
	digest, err := g.read("SCRIPT", "LOAD", limiterScript)
	if err != nil {
		return err
	}
	command := []string{"EVALSHA", string(digest), "1", "limiter", interval, tolerance}
	_, f["limiter"], err = saturateFor(duration, func(int) error {
		allowed, err := g.write(command...)
		if err == nil && string(allowed) != "1" {
			err = fmt.Errorf("the limiter answered %s", allowed)
		}
		return err
	})
	return err
}
