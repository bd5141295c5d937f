package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsClient is one connection to the bucket of a natsCluster.
type natsClient struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	bucket jetstream.KeyValue
}

// connectJetStream connects to one of the addresses. The connection learns of the other servers, and moves to one of
// them if its own dies.
func connectJetStream(addresses []string) (*nats.Conn, jetstream.JetStream, error) {
	conn, err := nats.Connect(strings.Join(addresses, ","), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))
	if err != nil {
		return nil, nil, err
	}
	// A slow write should be measured, and not fail after the default of five seconds.
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	if err != nil {
		conn.Close()
	}
	return conn, js, err
}

func dialNATS(ctx context.Context, address string) (*natsClient, error) {
	conn, js, err := connectJetStream([]string{address})
	if err != nil {
		return nil, err
	}
	bucket, err := js.KeyValue(ctx, natsBucket)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &natsClient{conn, js, bucket}, nil
}

func (c *natsClient) close() error {
	c.conn.Close()
	return nil
}

func (c *natsClient) version(context.Context) (string, error) {
	return c.conn.ConnectedServerVersion(), nil
}

func natsSubject(i int) string { return "$KV." + natsBucket + "." + key(i) }

// put publishes to the key's subject, as KeyValue.Put does, and adds a TTL. KeyValue itself takes a TTL only in Create,
// which would cost NATS a check that the key is new. The TTL is counted from the answer, which is to NATS's advantage.
func (c *natsClient) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	_, err := c.js.Publish(ctx, natsSubject(i), value(i), jetstream.WithMsgTTL(ttl))
	return time.Now().Add(ttl), err
}

// get is answered by the leader from its own state. The leader does not confirm that it still leads, so the read is not
// linearizable during a partition. NATS has no stronger read.
func (c *natsClient) get(ctx context.Context, i int) ([]byte, error) {
	entry, err := c.bucket.Get(ctx, key(i))
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}

// load publishes without waiting for each answer. NATS rounds a TTL down to whole seconds, so the records fall due
// during the second before the deadline.
func (c *natsClient) load(ctx context.Context, from, count int, deadline time.Time, _ bool) error {
	return inChunks(8, 250, from, count, func(first, end int) error {
		var answers []jetstream.PubAckFuture
		for i := first; i < end; i++ {
			ttl := time.Until(deadline)
			if ttl < time.Second {
				return errSlowLoad
			}
			answer, err := c.js.PublishAsync(natsSubject(i), value(i), jetstream.WithMsgTTL(ttl))
			if err != nil {
				return err
			}
			answers = append(answers, answer)
		}
		for _, answer := range answers {
			select {
			case <-answer.Ok():
			case err := <-answer.Err():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

// repeatsExpiries implements repeater. If an expiry's marker has not been applied after two seconds, the leader
// proposes another, and watchers get both.
func (*natsClient) repeatsExpiries() {}

func (c *natsClient) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	watcher, err := c.bucket.WatchAll(ctx, jetstream.UpdatesOnly(), jetstream.MetaOnly())
	if err != nil {
		return nil, err
	}
	return background(func() error {
		var revision uint64
		for entry := range watcher.Updates() {
			if entry == nil {
				continue
			}
			// This check shows that a repeated expiry is a second marker, and not one marker that was delivered twice.
			if entry.Revision() <= revision {
				return errors.New("the watcher went back to an earlier revision")
			}
			revision = entry.Revision()
			// The client reports the marker of an expiry as a purge.
			if entry.Operation() == jetstream.KeyValuePurge {
				seen(entry.Key())
			}
		}
		return errors.Join(errors.New("the watcher has stopped"), ctx.Err())
	}), nil
}
