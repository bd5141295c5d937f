package main

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

// lapse is a Lapse cluster and a client of it. The methods of store work on the collection records.
type lapse struct {
	cluster *testcluster.Cluster
	db      *client.DB
	records *client.Collection
	// idle is the leader's memory before a load. Only storeFeed sets it.
	idle liveMemory
}

func startLapse(ctx context.Context, o options, dir string, flags ...string) (*lapse, error) {
	return startConfigured(ctx, testcluster.Config{Binary: o.binary, Dir: dir, Flags: flags})
}

func startConfigured(ctx context.Context, config testcluster.Config) (*lapse, error) {
	cluster, err := testcluster.New(config)
	if err != nil {
		return nil, err
	}
	return startCluster(ctx, cluster)
}

// startCluster starts a cluster and connects to it. If either fails, it closes the cluster.
func startCluster(ctx context.Context, cluster *testcluster.Cluster) (l *lapse, err error) {
	l = &lapse{cluster: cluster}
	if err = retry(ctx, l.cluster.Start); err == nil {
		err = l.connect(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, l.cluster.Close())
	}
	return l, nil
}

// connect gives l a client of the cluster's present members.
func (l *lapse) connect(ctx context.Context) error {
	db, err := l.cluster.Dial(ctx, client.Timeout(time.Minute))
	if err == nil {
		l.db, l.records = db, db.Collection("records")
	}
	return err
}

func (l *lapse) close() error { return errors.Join(l.db.Close(), l.cluster.Close()) }

func (l *lapse) dial(ctx context.Context) (writer, error) {
	db, err := l.cluster.Dial(ctx, client.Timeout(time.Minute))
	if err != nil {
		return nil, err
	}
	return separateClient{&lapse{records: db.Collection(l.records.Name())}, db.Close}, nil
}

func (*lapse) version(ctx context.Context) (string, error) {
	if commit, err := firstLine(ctx, "git", "describe", "--always", "--dirty"); err == nil {
		return commit, nil
	}
	return "unknown", nil // The source came without its history.
}

func (l *lapse) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	expiry := client.Persist()
	if ttl > 0 {
		expiry = client.TTL(ttl)
	}
	record, err := l.records.Put(ctx, key(i), value(i), expiry)
	return record.ExpiresAt, err
}

func (l *lapse) get(ctx context.Context, i int) (body []byte, err error) {
	_, err = l.records.Get(ctx, key(i), &body)
	return body, err
}

func (l *lapse) load(ctx context.Context, from, count int, deadline time.Time, _ bool) error {
	return testcluster.Load(ctx, l.db, count, func(b *client.Batch, i int) {
		b.Put(l.records.Name(), key(from+i), value(from+i), client.ExpiresAt(deadline))
	})
}

func (l *lapse) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	status, err := l.db.Status(ctx)
	return background(func() error {
		for event, err := range l.records.Watch(ctx, client.AfterRevision(status.Revision), client.Only(client.Expired)) {
			if err != nil {
				return err
			}
			if time.Now().Before(event.ExpiresAt) {
				return errors.New(event.Key + " expired early")
			}
			seen(event.Key)
		}
		return nil
	}), err
}

func (l *lapse) term(ctx context.Context) (uint64, error) {
	status, err := l.db.Status(ctx)
	return status.Term, err
}

func (l *lapse) leader(ctx context.Context) (func(), error) {
	if err := retry(ctx, l.cluster.Start); err != nil {
		return nil, err
	}
	leader, err := l.cluster.Leader(ctx)
	return leader.Kill, err
}

// checkThrough reads a record through one member.
func (l *lapse) checkThrough(ctx context.Context, address string, i int) error {
	db, err := client.Dial(ctx, []string{address})
	if err != nil {
		return err
	}
	return errors.Join(check(ctx, &lapse{records: db.Collection(l.records.Name())}, i), db.Close())
}
