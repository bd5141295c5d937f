package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"
)

// system is a product to measure.
type system struct {
	name string
	// program is a path, or a name to find on PATH. It is empty for Lapse.
	program string
	start   func(ctx context.Context, o options, dir string) (store, error)
}

var systems = []system{
	{"lapse", "", func(ctx context.Context, o options, dir string) (store, error) { return startLapse(ctx, o, dir) }},
	{"etcd", etcdProgram, startEtcd},
	{"nats", natsProgram, startNATS},
	{"redis-synced", "redis-server", func(ctx context.Context, _ options, dir string) (store, error) { return startSyncedRedis(ctx, dir) }},
	{"redis", "redis-server", startRedis},
	{"mongodb", "mongod", startMongo},
}

// writer is a client that puts and gets. Records are known by their numbers.
type writer interface {
	// put writes one record with a TTL of whole seconds, and returns its deadline. A ttl of 0 means no deadline, but
	// redisClient, redisGenerator and dynamoTable do not support that.
	put(ctx context.Context, i int, ttl time.Duration) (time.Time, error)
	get(ctx context.Context, i int) ([]byte, error)
	close() error
}

// store is three running nodes of a system, and a client of them.
type store interface {
	writer
	version(context.Context) (string, error)
	// load writes count records with one deadline, starting with record number from, in the system's quickest way. If
	// together is set, records may share an etcd lease. Otherwise it must be possible to renew each record by itself.
	load(ctx context.Context, from, count int, deadline time.Time, together bool) error
	// watch calls seen for each expiry until ctx ends. It returns once the watch has begun.
	watch(ctx context.Context, seen func(key string)) (ended <-chan error, _ error)
}

// electing is a store that elects its leader.
type electing interface {
	term(context.Context) (uint64, error)
	// leader waits until all three nodes serve, and returns a function that kills the leader.
	leader(context.Context) (kill func(), _ error)
}

const valueSize = 256

// key returns the key of record i. The keys are scattered over the key space, as session ids would be. The multiplier
// is 2^64 divided by the golden ratio. It is odd, so no two records have the same key.
func key(i int) string { return fmt.Sprintf("%016x", uint64(i)*0x9e3779b97f4a7c15) }

// value returns a record's value, which is derived from its number and does not compress.
func value(i int) []byte { return valueOfSize(i, valueSize) }

// valueOfSize is value for another size, which is a multiple of 8.
func valueOfSize(i, size int) []byte {
	source, v := rand.NewPCG(uint64(i), 0), make([]byte, 0, size)
	for len(v) < size {
		v = binary.LittleEndian.AppendUint64(v, source.Uint64())
	}
	return v
}

// background runs do in a goroutine, and returns a channel for its error.
func background(do func() error) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- do() }()
	return ended
}
