package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/sample"
)

const (
	// giveUpAfter is how long after the last deadline a measurement stops waiting for expiries.
	giveUpAfter = 20 * time.Second
	// settleTime is the pause that lets the compactions after a load finish.
	settleTime = 2 * time.Second
	// otherWritesPerSecond is the rate of the writes that are timed during a mass expiry, and without one.
	otherWritesPerSecond = 200
)

// errSlowLoad means that writing the records took until their deadline, so that nothing could be measured.
var errSlowLoad = errors.New("the records fell due before they were all written and watched")

// repeater is a store that is known to report some expiries more than once. Its repeats are counted, and are no error.
type repeater interface{ repeatsExpiries() }

// expiries records when a watch first reported the expiry of each key, and the reports that were repeats.
type expiries struct {
	stop      context.CancelFunc
	ended     <-chan error
	mayRepeat bool

	mu       sync.Mutex
	at       map[string]time.Time
	repeated []string
}

func watch(ctx context.Context, s store, expected int) (e *expiries, err error) {
	e = &expiries{at: make(map[string]time.Time, expected)}
	_, e.mayRepeat = s.(repeater)
	ctx, e.stop = context.WithCancel(ctx)
	e.ended, err = s.watch(ctx, func(key string) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if _, seen := e.at[key]; seen {
			e.repeated = append(e.repeated, key)
			return
		}
		e.at[key] = time.Now()
	})
	return e, err
}

func (e *expiries) count() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.at)
}

// lags waits until limit for the expiries of the records numbered from, from+1 and so on, which have the given
// deadlines. It returns the time from each deadline to its event. A missing event is counted in unseen, and is taken to
// have come at limit.
func (e *expiries) lags(from int, deadlines []time.Time, limit time.Time) (lags sample.Durations, unseen int, _ error) {
	for e.count() < len(deadlines) && time.Now().Before(limit) {
		select {
		case err := <-e.ended:
			return nil, 0, fmt.Errorf("the watch ended after %d of %d expiries: %w", e.count(), len(deadlines), err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	e.stop()
	<-e.ended //nolint:errcheck // It says only that it was stopped.
	for i, deadline := range deadlines {
		at, seen := e.at[key(from+i)]
		if !seen {
			at, unseen = limit, unseen+1
		}
		lags = append(lags, at.Sub(deadline))
	}
	switch unexpected := len(e.at) - (len(deadlines) - unseen); {
	case len(e.repeated) > 0 && !e.mayRepeat:
		return nil, 0, fmt.Errorf("%s expired twice", e.repeated[0])
	case unexpected > 0:
		return nil, 0, fmt.Errorf("%d records expired that were not due", unexpected)
	}
	return lags, unseen, nil
}

// lag measures the time from deadline to event, while 500 records a second expire among 200,000 that do not.
func lag(ctx context.Context, s store, f figures) error {
	const lasting = 200_000
	if err := s.load(ctx, 0, lasting, time.Now().Add(time.Hour), true); err != nil {
		return err
	}
	return measureLag(ctx, s, lasting, f)
}

// measureLag writes 500 records a second with a TTL, starting with record number from, and measures the time from each
// deadline to its event.
func measureLag(ctx context.Context, s store, from int, f figures) error {
	const perSecond, count, ttl = 500, 3000, 7 * time.Second
	announced, err := watch(ctx, s, count)
	defer announced.stop()
	if err != nil {
		return err
	}
	deadlines := make([]time.Time, count)
	_, err = atSteadyRate(ctx, time.Now().Add(settleTime), perSecond, count, func(i int) (err error) {
		deadlines[i], err = s.put(ctx, from+i, ttl)
		return err
	})
	if err != nil {
		return err
	}
	lags, unseen, err := announced.lags(from, deadlines, time.Now().Add(ttl+giveUpAfter/2))
	f["lag_p50"], f["lag_p99"] = sample.Millis(lags.Percentile(50)), sample.Millis(lags.Percentile(99))
	f["lag_unseen"] = float64(unseen)
	if announced.mayRepeat && err == nil {
		f["lag_repeated"] = float64(len(announced.repeated))
	}
	return err
}

func sweep(ctx context.Context, s store, f figures) error {
	return massExpiry(ctx, s, false, "sweep", f)
}

// sharedSweep is like sweep, but lets etcd put a hundred records on each lease.
func sharedSweep(ctx context.Context, s store, f figures) error {
	return massExpiry(ctx, s, true, "shared_sweep", f)
}

// quietWrites measures the other writes of massExpiry among as many records, while none of them expires.
func quietWrites(ctx context.Context, s store, f figures) error {
	const lasting, count = 125_000, 5 * otherWritesPerSecond
	if err := s.load(ctx, 0, lasting, time.Now().Add(time.Hour), false); err != nil {
		return err
	}
	latencies, err := atSteadyRate(ctx, time.Now().Add(settleTime), otherWritesPerSecond, count, func(i int) error {
		return errorOf(s.put(ctx, lasting+i, time.Hour))
	})
	for i := 0; i < count && err == nil; i++ {
		err = check(ctx, s, lasting+i)
	}
	f["quiet_write_p99"] = sample.Millis(latencies.Percentile(99))
	return err
}

// massExpiry measures how fast 100,000 records with one deadline are removed, and the latency of 200 other writes a
// second meanwhile. together is passed to store.load, and name is the prefix of the figures' names.
func massExpiry(ctx context.Context, s store, together bool, name string, f figures) error {
	const count, trial = 100_000, 25_000
	started := time.Now()
	if err := s.load(ctx, count, trial, started.Add(time.Hour), together); err != nil {
		return err
	}
	// The trial load above shows how long loading takes. The deadline allows twice that time per record, because etcd
	// takes up to 1.7 times as long once it has many leases.
	deadline := time.Now().Add(2*count/trial*time.Since(started) + 2*settleTime).Truncate(time.Millisecond)
	if err := s.load(ctx, 0, count, deadline, together); err != nil {
		return err
	}
	announced, err := watch(ctx, s, count)
	defer announced.stop()
	switch {
	case err != nil:
		return err
	case time.Until(deadline) <= time.Second: // The TTLs of etcd and NATS end up to that much earlier.
		return errSlowLoad
	case !wait.For(ctx, time.Until(deadline)-settleTime/2):
		return ctx.Err()
	}

	var latencies sample.Durations
	sweeping, swept := context.WithCancel(ctx)
	defer swept()
	others := background(func() (err error) {
		latencies, err = atSteadyRate(sweeping, deadline, otherWritesPerSecond, math.MaxInt, func(i int) error {
			_, err := s.put(ctx, count+trial+i, time.Hour)
			return err
		})
		return err
	})
	lags, unseen, err := announced.lags(0, slices.Repeat([]time.Time{deadline}, count), deadline.Add(giveUpAfter))
	if swept(); err != nil {
		return errors.Join(err, <-others)
	}
	if err := <-others; err != nil {
		return err
	}
	// etcd and NATS count in seconds, and may begin before the deadline.
	took := lags.Percentile(100) - min(lags.Percentile(0), 0)
	f[name], f[name+"_write_p99"] = float64(count-unseen)/took.Seconds(), sample.Millis(latencies.Percentile(99))
	f[name+"_unseen"] = float64(unseen)
	if announced.mayRepeat {
		f[name+"_repeated"] = float64(len(announced.repeated))
	}
	for i := range latencies {
		if err := check(ctx, s, count+trial+i); err != nil {
			return err
		}
	}
	return nil
}
