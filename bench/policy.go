package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/sample"
	"github.com/lapse/lapse/internal/testcluster"
)

const overdueRecords = 1_000_000

type order struct {
	CreatedAt time.Time `json:"created_at"`
	Details   string    `json:"details"`
}

// drain adds a rule to a million overdue records, while 200 records a second are
// written to another collection and expire there a second later.
func (r *round) drain(ctx context.Context) error {
	orders, old := r.db.Collection("orders"), time.Now().AddDate(-1, 0, 0)
	err := testcluster.Load(ctx, r.db, overdueRecords, func(b *client.Batch, i int) {
		b.Put(orders.Name(), key(i), order{old, base64.StdEncoding.EncodeToString(value(i))[:valueSize-40]})
	})
	if err != nil {
		return err
	}
	// The load's compactions would otherwise count against the time before.
	time.Sleep(3 * phase)
	if err := r.beside(ctx, "before", func() error { time.Sleep(2 * phase); return nil }); err != nil {
		return err
	}
	if err := r.beside(ctx, "during", func() error { return r.addRule(ctx, orders) }); err != nil {
		return err
	}
	if info, err := orders.Info(ctx); err != nil || info.Bytes > 0 {
		return errors.Join(err, fmt.Errorf("after the last event the collection is %+v", info))
	}
	return nil
}

func (r *round) addRule(ctx context.Context, orders *client.Collection) error {
	status, err := r.db.Status(ctx)
	if err != nil {
		return err
	}
	started := time.Now()
	if _, err := orders.SetRule(ctx, client.Rule{Field: "created_at", After: 30 * 24 * time.Hour}); err != nil {
		return err
	}
	r.note("setting the rule, ms", sample.Millis(time.Since(started)))
	for i := 0; i < overdueRecords; i += overdueRecords / 200 {
		if _, err := orders.Get(ctx, key(i), nil); !errors.Is(err, client.ErrNotFound) {
			return errors.Join(err, fmt.Errorf("%s is not hidden", key(i)))
		}
	}
	if live, err := orders.Count(ctx); err != nil || live > 0 {
		return errors.Join(err, fmt.Errorf("%d records are not hidden", live))
	}
	removed := 0
	for _, err := range orders.Watch(ctx, client.AfterRevision(status.Revision), client.Only(client.Expired)) {
		if err != nil {
			return err
		}
		if removed++; removed == overdueRecords {
			break
		}
	}
	r.note("records drained/s", overdueRecords/time.Since(started).Seconds())
	return nil
}

// beside measures the other collection for as long as work takes.
func (r *round) beside(ctx context.Context, when string, work func() error) error {
	var others errgroup.Group
	var latencies, lags sample.Durations
	watching, stop := context.WithCancel(ctx)
	defer stop()
	others.Go(func() (err error) {
		latencies, err = r.writeSteadily(ctx, time.Now(), time.Second, watching.Done())
		return err
	})
	others.Go(func() error {
		for event, err := range r.db.Collection("others").Watch(watching, client.Only(client.Expired)) {
			if err != nil && watching.Err() == nil {
				return err
			} else if err == nil {
				lags = append(lags, time.Since(event.ExpiresAt))
			}
		}
		return nil
	})
	err := work()
	stop()
	if err := errors.Join(err, others.Wait()); err != nil {
		return err
	}
	if len(lags) < len(latencies)/2 {
		return fmt.Errorf("only %d of %d records expired %s the drain", len(lags), len(latencies), when)
	}
	r.note("p99 of other writes "+when+", ms", sample.Millis(latencies.Percentile(99)))
	r.note("p99 lag of their expiries "+when+", ms", sample.Millis(lags.Percentile(99)))
	return nil
}
