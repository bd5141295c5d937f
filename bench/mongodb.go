package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	mongooptions "go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// mongoSet is a replica set with a TTL index, whose monitor runs every second
// in place of every minute.
type mongoSet struct {
	processGroup
	client                *mongo.Client
	records, linearizable *mongo.Collection
}

type mongoRecord struct {
	Key      string    `bson:"_id"`
	Value    []byte    `bson:"value"`
	Deadline time.Time `bson:"deadline,omitempty"`
}

func startMongo(ctx context.Context, _ options, dir string) (store, error) {
	t, err := newProcessGroup(dir)
	if err != nil {
		return nil, err
	}
	for _, p := range t.nodes {
		p.command = []string{
			"mongod", "--replSet", "bench", "--bind_ip", "127.0.0.1", "--port", p.port(), "--dbpath", p.dir,
			"--nounixsocket", "--quiet", "--setParameter", "ttlMonitorSleepSecs=1",
		}
	}
	m := &mongoSet{processGroup: t}
	if err = t.start(); err == nil {
		err = m.initiate(ctx)
	}
	if err == nil {
		err = m.connect(t.addresses())
	}
	if err != nil {
		return nil, t.abandon(err)
	}
	if _, err = m.leader(ctx); err == nil {
		err = m.index(ctx)
	}
	if err != nil {
		return nil, t.abandon(errors.Join(err, m.client.Disconnect(ctx)))
	}
	return m, nil
}

func (m *mongoSet) connect(addresses []string) (err error) {
	if m.client, err = mongo.Connect(mongooptions.Client().SetHosts(addresses).SetWriteConcern(writeconcern.Majority())); err == nil {
		m.records = m.client.Database("bench").Collection("records")
		m.linearizable = m.records.Clone(mongooptions.Collection().SetReadConcern(readconcern.Linearizable()))
	}
	return err
}

func (m *mongoSet) dial(ctx context.Context) (writer, error) {
	other := &mongoSet{}
	if err := other.connect(m.addresses()); err != nil {
		return nil, err
	}
	return separateClient{other, func() error { return other.client.Disconnect(ctx) }}, nil
}

func (m *mongoSet) index(ctx context.Context) error {
	return errorOf(m.records.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"deadline": 1}, Options: mongooptions.Index().SetExpireAfterSeconds(0)}))
}

func (m *mongoSet) initiate(ctx context.Context) error {
	first, err := mongo.Connect(mongooptions.Client().SetHosts(m.addresses()[:1]).SetDirect(true))
	if err != nil {
		return err
	}
	var members []bson.M
	for i, address := range m.addresses() {
		members = append(members, bson.M{"_id": i, "host": address})
	}
	err = retry(ctx, func(ctx context.Context) error {
		err := first.Database("admin").RunCommand(ctx, bson.M{"replSetInitiate": bson.M{"_id": "bench", "members": members}}).Err()
		if refusal, _ := errors.AsType[mongo.CommandError](err); refusal.Name == "AlreadyInitialized" {
			return nil
		}
		return err
	})
	return errors.Join(err, first.Disconnect(ctx))
}

func (m *mongoSet) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(m.client.Disconnect(ctx), m.stop())
}

func (m *mongoSet) version(ctx context.Context) (string, error) {
	var info struct{ Version string }
	err := m.client.Database("admin").RunCommand(ctx, bson.M{"buildInfo": 1}).Decode(&info)
	return info.Version, err
}

type mongoStatus struct {
	Term    int64
	Members []struct {
		Name  string
		State string `bson:"stateStr"`
	}
}

func (m *mongoSet) status(ctx context.Context) (status mongoStatus, err error) {
	err = m.client.Database("admin").RunCommand(ctx, bson.M{"replSetGetStatus": 1}).Decode(&status)
	return status, err
}

func (m *mongoSet) term(ctx context.Context) (uint64, error) {
	status, err := m.status(ctx)
	return uint64(status.Term), err
}

func (m *mongoSet) leader(ctx context.Context) (kill func(), err error) {
	if err = m.start(); err == nil {
		err = retry(ctx, func(ctx context.Context) error {
			status, err := m.status(ctx)
			for _, member := range status.Members {
				if member.State == "PRIMARY" {
					kill = m.nodes[slices.Index(m.addresses(), member.Name)].kill
				} else if member.State != "SECONDARY" {
					err = errors.New(member.Name + " is " + member.State)
				}
			}
			return err
		})
	}
	return kill, err
}

func (m *mongoSet) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	record := mongoRecord{Key: key(i), Value: value(i)}
	if ttl > 0 {
		record.Deadline = time.Now().Add(ttl).Truncate(time.Millisecond)
	}
	return record.Deadline, errorOf(m.records.ReplaceOne(ctx, bson.M{"_id": record.Key}, record, mongooptions.Replace().SetUpsert(true)))
}

func (m *mongoSet) get(ctx context.Context, i int) ([]byte, error) {
	var record mongoRecord
	err := m.linearizable.FindOne(ctx, bson.M{"_id": key(i)}).Decode(&record)
	return record.Value, err
}

func (m *mongoSet) load(ctx context.Context, from, count int, deadline time.Time, _ bool) error {
	return inChunks(4, 250, from, count, func(first, end int) error {
		var records []mongoRecord
		for i := first; i < end; i++ {
			records = append(records, mongoRecord{key(i), value(i), deadline})
		}
		return errorOf(m.records.InsertMany(ctx, records))
	})
}

func (m *mongoSet) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	stream, err := m.records.Watch(ctx, []bson.M{{"$match": bson.M{"operationType": "delete"}}})
	if err != nil {
		return nil, err
	}
	return background(func() error {
		for stream.Next(ctx) {
			seen(stream.Current.Lookup("documentKey", "_id").StringValue())
		}
		return errors.Join(stream.Err(), stream.Close(ctx))
	}), nil
}
