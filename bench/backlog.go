package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/testcluster"
)

// pausedTTL is the TTL of the records of loadPaused.
const pausedTTL = time.Second

// loadPaused pauses the collection, and writes count records starting with the number from. Their deadlines are in the
// order in which they are written, so the sweep will meet their keys in no order.
func (l *lapse) loadPaused(ctx context.Context, from, count int) error {
	if err := errors.Join(l.records.Configure(ctx, client.DefaultTTL(pausedTTL)), l.records.Pause(ctx)); err != nil {
		return err
	}
	return testcluster.Load(ctx, l.db, count, func(b *client.Batch, i int) { b.Put(l.records.Name(), key(from+i), value(from+i)) })
}

// awaitPausedDeadlines waits until the records of loadPaused are all due.
func awaitPausedDeadlines(ctx context.Context) error { return sleep(ctx, pausedTTL) }

func sleep(ctx context.Context, d time.Duration) error {
	wait.For(ctx, d)
	return ctx.Err()
}

// sweepPaused resumes the collection, and measures how fast a watcher gets the expiries of the records of loadPaused.
func (l *lapse) sweepPaused(ctx context.Context, from, count int, f figures) error {
	announced, err := watch(ctx, l, count)
	defer announced.stop()
	resumed := time.Now()
	if err == nil {
		err = l.records.Resume(ctx)
	}
	if err != nil {
		return err
	}
	lags, unseen, err := announced.lags(from, slices.Repeat([]time.Time{resumed}, count), resumed.Add(5*time.Minute))
	if err == nil && unseen > 0 {
		err = fmt.Errorf("%d expiries were not seen", unseen)
	}
	if err != nil {
		return err
	}
	f["removed/s"] = float64(count) / lags.Percentile(100).Seconds()
	return nil
}
