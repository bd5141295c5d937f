package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/lapse/lapse/client"
)

// door is one of Lapse's client protocols, and the function that opens a client for it.
type door struct {
	name string
	open func(context.Context, *lapse) (writer, error)
}

var allDoors = []door{
	{"grpc", func(ctx context.Context, l *lapse) (writer, error) { return l.redial(ctx, true) }},
	{"grpc, unbundled", func(ctx context.Context, l *lapse) (writer, error) { return l.redial(ctx, false) }},
	{"http", openHTTPDoor},
	{"mongodb", openMongoDoor},
	{"dynamodb", openDynamoDoor},
	{"redis", func(ctx context.Context, l *lapse) (writer, error) { return l.dialRedis(ctx) }},
}

// doors measures the throughput through each door, on a cluster of its own.
func doors(ctx context.Context, o options) error {
	fmt.Println(machine())
	plan, err := chosen(allDoors, o.only, func(d door) string { return d.name })
	if err != nil {
		return err
	}
	rounds := map[string][]float64{}
	for round := range o.rounds {
		for turn := range plan {
			d, f := plan[(round+turn)%len(plan)], figures{}
			if err := within(ctx, workloadTimeout, func(ctx context.Context) error { return d.measure(ctx, o, f) }); err != nil {
				return fmt.Errorf("%s: %w", d.name, err)
			}
			for name, value := range f {
				rounds[d.name+": "+name] = append(rounds[d.name+": "+name], value)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rounds)) {
		values := slices.Sorted(slices.Values(rounds[name]))
		fmt.Printf("%-28s %s (%s to %s)\n", name, number(values[len(values)/2]), number(values[0]), number(values[len(values)-1]))
	}
	return writeJSON(o.json, rounds)
}

func (d door) measure(ctx context.Context, o options, f figures) (err error) {
	dir, err := os.MkdirTemp(o.dir, "door")
	if err != nil {
		return err
	}
	l, err := startLapse(ctx, o, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	w, err := d.open(ctx, l)
	if err != nil {
		return err
	}
	return errors.Join(countingElections(ctx, l, f, func() error {
		if err := putsAndGets(ctx, w, f); err != nil {
			return err
		}
		return contention(ctx, w, f)
	}), w.close())
}

// secondClient is an additional client of a cluster. Closing it leaves the cluster running.
type secondClient struct{ *lapse }

func (c secondClient) close() error { return c.db.Close() }

func (l *lapse) redial(ctx context.Context, bundling bool) (writer, error) {
	db, err := l.cluster.Dial(ctx, client.Bundling(bundling))
	if err != nil {
		return nil, err
	}
	return secondClient{&lapse{db: db, records: db.Collection(l.records.Name())}}, nil
}

// dialRedis returns a client of the leader's Redis door. It turns on the notifications of expiries, as redisGroup does.
func (l *lapse) dialRedis(ctx context.Context) (redisClient, error) {
	leader, err := l.cluster.Leader(ctx)
	if err != nil {
		return redisClient{}, err
	}
	r := newRedisClient(leader.RedisAddress)
	if err := r.client.ConfigSet(ctx, "notify-keyspace-events", "Ex").Err(); err != nil {
		return redisClient{}, errors.Join(err, r.close())
	}
	return r, nil
}

// mongoDoor is a client of Lapse's MongoDB door. It reuses the client code of mongoSet, and starts no mongod.
type mongoDoor struct{ *mongoSet }

func (m mongoDoor) close() error { return m.client.Disconnect(context.Background()) }

func openMongoDoor(ctx context.Context, l *lapse) (writer, error) {
	var addresses []string
	for _, m := range l.cluster.Members {
		addresses = append(addresses, m.MongoDBAddress)
	}
	m := mongoDoor{&mongoSet{}}
	if err := m.connect(addresses); err != nil {
		return nil, err
	}
	if err := m.index(ctx); err != nil {
		return nil, errors.Join(err, m.close())
	}
	return m, nil
}
