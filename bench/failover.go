package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/testkit/sample"
)

// failover measures, five times, the time from killing the leader until the next acknowledged write. A new write begins
// every 10 ms, so that the result does not include a client's timeout or back-off. To keep the run short, a system
// whose failovers take over three seconds has only three.
func failover(ctx context.Context, s store, f figures) error {
	cluster, elects := s.(electing)
	if !elects {
		return errors.New("it elects no leader")
	}
	const perSecond, maxWrites = 100, 3000
	var times sample.Durations
	for round := range 5 {
		if round == 3 && times.Percentile(50) > 3*time.Second {
			break
		}
		kill, err := cluster.leader(ctx)
		if err != nil {
			return err
		}
		// Write for a second first, so that the cluster is busy when its leader is killed.
		if _, err := atSteadyRate(ctx, time.Now(), perSecond, perSecond, func(i int) error { return errorOf(s.put(ctx, i, 0)) }); err != nil {
			return err
		}
		waiting, answered := context.WithCancel(ctx)
		var first atomic.Int64
		killed := time.Now()
		kill()
		_, _ = atSteadyRate(waiting, time.Now(), perSecond, maxWrites, func(i int) error {
			// Each round writes its own range of records, so that the read below cannot be satisfied by an earlier
			// write. No number is 0, which in first means that no write has been acknowledged yet.
			i += (round + 1) * maxWrites
			if _, err := s.put(waiting, i, 0); err == nil && first.CompareAndSwap(0, int64(i)) {
				times = append(times, time.Since(killed))
				answered()
			}
			return nil // Those before the election may fail.
		})
		if answered(); first.Load() == 0 {
			return errors.Join(ctx.Err(), errors.New("no write was acknowledged after the kill"))
		}
		if err := retry(ctx, func(ctx context.Context) error { return check(ctx, s, int(first.Load())) }); err != nil {
			return err
		}
	}
	f["failover"], f["failover_longest"] = sample.Millis(times.Percentile(50)), sample.Millis(times.Percentile(100))
	return nil
}

func errorOf[T any](_ T, err error) error { return err }
