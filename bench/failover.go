package main

import (
	"context"
	"time"

	"github.com/lapse/lapse/internal/sample"
)

// failover times a kill of the leader to the next acknowledged write, five times.
func (r *round) failover(ctx context.Context) error {
	var times sample.Durations
	for i := range 5 {
		leader, err := r.cluster.Leader(ctx)
		if err != nil {
			return err
		}
		killed := time.Now()
		leader.Kill()
		if _, err := r.db.Collection("others").Put(ctx, key(i), value(i)); err != nil {
			return err
		}
		times = append(times, time.Since(killed))
		if err := r.cluster.Start(ctx); err != nil {
			return err
		}
	}
	r.note("failover, median of five, ms", sample.Millis(times.Percentile(50)))
	r.note("failover, longest of five, ms", sample.Millis(times.Percentile(100)))
	return nil
}
