package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const etcdProgram = "../bin/etcd"

// etcd is a three-node etcd cluster with default settings. Its client is given only the leader's address, which saves a
// hop, except when a failover is measured.
type etcd struct {
	processGroup
	client *clientv3.Client
}

func startEtcd(ctx context.Context, _ options, dir string) (store, error) {
	t, err := newProcessGroup(dir)
	if err != nil {
		return nil, err
	}
	var members []string
	for i, p := range t.nodes {
		peer := "http://" + t.ports.Next()
		members = append(members, fmt.Sprintf("n%d=%s", i, peer))
		p.command = []string{
			etcdProgram, "--name", fmt.Sprint("n", i), "--data-dir", p.dir, "--log-level", "error",
			"--listen-client-urls", "http://" + p.address, "--advertise-client-urls", "http://" + p.address,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		}
	}
	for _, p := range t.nodes {
		p.command = append(p.command, "--initial-cluster", strings.Join(members, ","))
	}
	e := &etcd{processGroup: t}
	if e.client, err = clientv3.New(clientv3.Config{Endpoints: t.addresses(), Logger: zap.NewNop()}); err != nil {
		return nil, t.abandon(err)
	}
	leader, err := e.findLeader(ctx)
	if err != nil {
		return nil, t.abandon(errors.Join(err, e.client.Close()))
	}
	e.client.SetEndpoints(leader.address)
	return e, nil
}

func (e *etcd) close() error { return errors.Join(e.client.Close(), e.stop()) }

func (e *etcd) dial(context.Context) (writer, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: e.client.Endpoints(), Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	return separateClient{&etcd{client: client}, client.Close}, nil
}

func (*etcd) version(ctx context.Context) (string, error) {
	line, err := firstLine(ctx, etcdProgram, "--version")
	return strings.TrimPrefix(line, "etcd Version: "), err
}

func (e *etcd) findLeader(ctx context.Context) (leader *process, _ error) {
	err := e.start()
	if err == nil {
		err = retry(ctx, func(ctx context.Context) error {
			leader = nil
			for _, p := range e.nodes {
				status, err := e.client.Status(ctx, p.address)
				if err != nil || status.Leader == 0 {
					return errors.Join(err, errors.New("there is no leader"))
				}
				if status.Leader == status.Header.MemberId {
					leader = p
				}
			}
			if leader == nil {
				return errors.New("the lead is moving")
			}
			return nil
		})
	}
	return leader, err
}

func (e *etcd) leader(ctx context.Context) (func(), error) {
	leader, err := e.findLeader(ctx)
	e.client.SetEndpoints(e.addresses()...)
	return leader.kill, err
}

func (e *etcd) term(ctx context.Context) (uint64, error) {
	status, err := e.client.Status(ctx, e.client.Endpoints()[0])
	if err != nil {
		return 0, err
	}
	return status.RaftTerm, nil
}

// put counts the TTL from when the lease's answer arrived, which is to etcd's advantage.
func (e *etcd) put(ctx context.Context, i int, ttl time.Duration) (deadline time.Time, err error) {
	lease := clientv3.NoLease
	if ttl > 0 {
		if lease, err = e.grant(ctx, ttl); err != nil {
			return deadline, err
		}
	}
	return time.Now().Add(ttl), errorOf(e.client.Put(ctx, key(i), string(value(i)), clientv3.WithLease(lease)))
}

// grant creates a lease. etcd takes a TTL in whole seconds, so grant rounds ttl down, and the lease is no longer than
// was asked for.
func (e *etcd) grant(ctx context.Context, ttl time.Duration) (clientv3.LeaseID, error) {
	lease, err := e.client.Grant(ctx, int64(math.Floor(ttl.Seconds())))
	if err != nil {
		return 0, err
	}
	return lease.ID, nil
}

func (e *etcd) get(ctx context.Context, i int) ([]byte, error) {
	answer, err := e.client.Get(ctx, key(i))
	if err != nil || len(answer.Kvs) == 0 {
		return nil, err
	}
	return answer.Kvs[0].Value, nil
}

func (e *etcd) load(ctx context.Context, from, count int, deadline time.Time, together bool) error {
	callers := 256
	if together {
		callers = 8
	}
	return inChunks(callers, 100, from, count, func(first, end int) (err error) {
		var puts []clientv3.Op
		var lease clientv3.LeaseID
		for i := first; i < end; i++ {
			// A key can be renewed by itself only if its lease is its own.
			if i == first || !together {
				if lease, err = e.grant(ctx, time.Until(deadline)); err != nil {
					return err
				}
			}
			puts = append(puts, clientv3.OpPut(key(i), string(value(i)), clientv3.WithLease(lease)))
		}
		return errorOf(e.client.Txn(ctx).Then(puts...).Commit())
	})
}

func (e *etcd) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	pages := e.client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithFilterPut(), clientv3.WithCreatedNotify())
	created := <-pages
	return background(func() error {
		for page := range pages {
			if err := page.Err(); err != nil {
				return err
			}
			for _, event := range page.Events {
				seen(string(event.Kv.Key))
			}
		}
		return ctx.Err()
	}), created.Err()
}
