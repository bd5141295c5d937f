package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/sample"
	"github.com/lapse/lapse/internal/testcluster"
)

// load writes records from a number on, and returns how long that took.
func (r *round) load(ctx context.Context, collection string, from, count int, deadline func(i int) time.Time) (time.Duration, error) {
	started := time.Now()
	err := testcluster.Load(ctx, r.db, count, func(b *client.Batch, i int) {
		b.Put(collection, key(from+i), value(from+i), client.ExpiresAt(deadline(i)))
	})
	return time.Since(started), err
}

func distant(int) time.Time { return time.Now().Add(time.Hour) }

// awaitExpiries returns the time from each deadline to its event, from first on.
func (r *round) awaitExpiries(ctx context.Context, collection string, count int, first time.Time) (lags sample.Durations, err error) {
	status, err := r.db.Status(ctx)
	if err != nil || time.Until(first) <= 0 {
		return nil, errors.Join(err, errors.New("the records fell due before they were all written"))
	}
	ctx, cancel := context.WithDeadline(ctx, first.Add(time.Minute))
	defer cancel()
	for event, err := range r.db.Collection(collection).Watch(ctx, client.AfterRevision(status.Revision), client.Only(client.Expired)) {
		if err != nil {
			return nil, fmt.Errorf("after %d of %d expiries: %w", len(lags), count, err)
		}
		if lags = append(lags, time.Since(event.ExpiresAt)); len(lags) == count {
			break
		}
	}
	return lags, nil
}

// sweep has 100,000 records share a deadline, while 200 other writes a second arrive.
func (r *round) sweep(ctx context.Context) error {
	const count = 100_000
	trial, err := r.load(ctx, "lag", 0, count, distant)
	if err != nil {
		return err
	}
	r.note("records loaded/s, in batches", count/trial.Seconds())
	deadline := time.Now().Add(2*trial + time.Second)
	if _, err := r.load(ctx, "sweep", 0, count, func(int) time.Time { return deadline }); err != nil {
		return err
	}
	var others errgroup.Group
	var latencies sample.Durations
	swept := make(chan struct{})
	others.Go(func() (err error) {
		latencies, err = r.writeSteadily(ctx, deadline, time.Hour, swept)
		return err
	})
	lags, err := r.awaitExpiries(ctx, "sweep", count, deadline)
	close(swept)
	if err := errors.Join(err, others.Wait()); err != nil {
		return err
	}
	r.note("records swept/s, beside 200 writes/s", count/lags.Percentile(100).Seconds())
	r.note("p99 of those writes, ms", sample.Millis(latencies.Percentile(99)))
	return nil
}

// writeSteadily times each write from when it was due, so that a stall is not hidden.
func (r *round) writeSteadily(ctx context.Context, from time.Time, ttl time.Duration, stop <-chan struct{}) (latencies sample.Durations, _ error) {
	var writers errgroup.Group
	var mu sync.Mutex
	for i := 0; ; i++ {
		due := from.Add(time.Duration(i) * time.Second / 200)
		select {
		case <-stop:
			err := writers.Wait()
			return latencies, err
		case <-time.After(time.Until(due)):
		}
		writers.Go(func() error {
			_, err := r.db.Collection("others").Put(ctx, key(i), value(i), client.TTL(ttl))
			mu.Lock()
			defer mu.Unlock()
			latencies = append(latencies, time.Since(due))
			return err
		})
	}
}

// lag has 500 records a second expire among 200,000 that do not.
func (r *round) lag(ctx context.Context) error {
	const loaded, perSecond, count = 100_000, 500, 5_000
	took, err := r.load(ctx, "lag", loaded, loaded, distant)
	if err != nil {
		return err
	}
	first := time.Now().Add(took + time.Second)
	_, err = r.load(ctx, "lag", 2*loaded, count, func(i int) time.Time { return first.Add(time.Duration(i) * time.Second / perSecond) })
	if err != nil {
		return err
	}
	lags, err := r.awaitExpiries(ctx, "lag", count, first)
	r.note("lag from deadline to event, median, ms", sample.Millis(lags.Percentile(50)))
	r.note("lag from deadline to event, p99, ms", sample.Millis(lags.Percentile(99)))
	return err
}
