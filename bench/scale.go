package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/sample"
)

// stage is one part of the scale run, on a cluster of its own.
type stage struct {
	name  string
	flags []string
	run   func(l *lapse, ctx context.Context, o options, done func(string, figures)) error
}

var stages = []stage{
	{"growth", nil, (*lapse).grow},
	// The feed is kept for a day by default, and would take that long to level off.
	{"churn", []string{"--feed-age", churnTTL.String()}, (*lapse).churn},
}

func scale(ctx context.Context, o options) error {
	plan, err := chosen(stages, o.only, func(s stage) string { return s.name })
	if err != nil {
		return err
	}
	fmt.Println(machine())
	all := map[string]figures{}
	done := func(name string, f figures) {
		fmt.Printf("\n%s\n", name)
		all[name], err = f, errors.Join(err, f.print())
	}
	for _, s := range plan {
		// The directories are removed only at the end of the run, since removing gigabytes can stall the disk.
		dir := filepath.Join(o.dir, s.name)
		l, failure := startLapse(ctx, o, dir, s.flags...)
		if failure == nil {
			failure = errors.Join(s.run(l, ctx, o, done), l.close())
		}
		if failure != nil {
			return fmt.Errorf("%s: %w", s.name, failure)
		}
	}
	return errors.Join(err, writeJSON(o.json, all))
}

// grow measures the cluster at 100,000 records, and then at each tenfold size. At the largest size it restarts a
// member, and adds a new one.
func (l *lapse) grow(ctx context.Context, o options, done func(string, figures)) error {
	loaded := 0
	for size := min(100_000, o.largest); size <= o.largest; loaded, size = size, size*10 {
		f := figures{}
		if err := countingElections(ctx, l, f, func() error { return l.growTo(ctx, loaded, size, f) }); err != nil {
			return err
		}
		done(number(float64(size))+" records", f)
	}
	f := figures{}
	err := l.restart(ctx, loaded, f)
	if err == nil {
		err = countingElections(ctx, l, f, func() error { return l.catchUp(ctx, loaded, f) })
	}
	done("a restart and a new follower", f)
	return err
}

func (l *lapse) growTo(ctx context.Context, loaded, size int, f figures) error {
	started := time.Now()
	if err := l.load(ctx, loaded, size-loaded, started.Add(24*time.Hour), false); err != nil {
		return err
	}
	f["loaded/s"] = float64(size-loaded) / time.Since(started).Seconds()
	started = time.Now()
	if err := within(ctx, 30*time.Minute, l.awaitQuiet); err != nil {
		return fmt.Errorf("waiting for the members to rest: %w", err)
	}
	f["compacting after the load, s"] = time.Since(started).Seconds()
	var err error
	_, f["gets/s"], err = saturate(clients, func(_ int, elapsed time.Duration) bool { return elapsed < 2*phase }, func(int) error {
		return check(ctx, l, rand.N(size))
	})
	if err == nil {
		err = l.timeExpiries(ctx, size, f)
	}
	if err != nil {
		return err
	}
	if info, err := l.records.Info(ctx); err != nil || info.Records != uint64(size) {
		return errors.Join(err, fmt.Errorf("there are %d records of %d", info.Records, size))
	}
	u, err := l.usage()
	f["resident, MB"], f["resident at its peak, MB"], f["disk, MB"] = u.resident/1e6, u.peak/1e6, u.disk/1e6
	return err
}

// timeExpiries is measureLag, and fails if an expiry is not seen.
func (l *lapse) timeExpiries(ctx context.Context, from int, f figures) error {
	if err := measureLag(ctx, l, from, f); err != nil || f["lag_unseen"] == 0 {
		return err
	}
	return fmt.Errorf("%v expiries were not seen", f["lag_unseen"])
}

// awaitQuiet waits until no member uses more than a tenth of a core.
func (l *lapse) awaitQuiet(ctx context.Context) error {
	for {
		if share, err := l.cpuShare(ctx, time.Second); err != nil || share < 0.1 {
			return err
		}
	}
}

// restart kills a follower just after some writes, and measures the time from its restart until it answers a read.
func (l *lapse) restart(ctx context.Context, size int, f figures) error {
	leader, err := l.cluster.Leader(ctx)
	if err == nil {
		err = l.load(ctx, 0, min(size, 100_000), time.Now().Add(24*time.Hour), false)
	}
	if err != nil {
		return err
	}
	follower := l.cluster.Others(leader)[0]
	follower.Kill()
	started := time.Now()
	if err := l.cluster.Start(ctx); err != nil {
		return err
	}
	err = l.checkThrough(ctx, follower.Address, size-1)
	f["restart to a read, s"] = time.Since(started).Seconds()
	return err
}

// catchUp adds a fourth member while 1,000 records a second are rewritten. It first times the same writes alone.
func (l *lapse) catchUp(ctx context.Context, size int, f figures) error {
	const perSecond = 1000
	rewrite := func(int) error { return errorOf(l.put(ctx, rand.N(size), 24*time.Hour)) }
	latencies, err := atSteadyRate(ctx, time.Now().Add(settleTime), perSecond, 20*perSecond, rewrite)
	if f["writes before, p99, ms"] = sample.Millis(latencies.Percentile(99)); err != nil {
		return err
	}
	joining, joined := context.WithCancel(ctx)
	defer joined()
	writers := background(func() (err error) {
		latencies, err = atSteadyRate(joining, time.Now(), perSecond, math.MaxInt, rewrite)
		return err
	})
	fourth, started := l.cluster.Joiner("n4"), time.Now()
	l.cluster.Members = append(l.cluster.Members, fourth)
	limited, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	err = l.cluster.Start(limited)
	f["new follower to a vote, s"] = time.Since(started).Seconds()
	joined()
	if err := errors.Join(err, <-writers, l.checkThrough(ctx, fourth.Address, size-1)); err != nil {
		return err
	}
	f["writes meanwhile, p99, ms"] = sample.Millis(latencies.Percentile(99))
	u, err := l.usage()
	f["resident at its peak, MB"] = u.peak / 1e6
	return err
}

const churnTTL = 10 * time.Second

// churn writes 10,000 records a second for ten times their TTL, and measures the disk that they use. It then lets all
// expire, and measures the disk and the CPU of the idle cluster.
func (l *lapse) churn(ctx context.Context, _ options, done func(string, figures)) error {
	// batch is the records in a batch, and batches is the batches in a second. Here a period is one churnTTL.
	const batch, batches, periods = 250, 40, 10
	f := figures{}
	err := countingElections(ctx, l, f, func() error {
		writers := background(func() error {
			return errorOf(atSteadyRate(ctx, time.Now(), batches, periods*batches*int(churnTTL.Seconds()), func(i int) error {
				return l.load(ctx, i*batch, batch, time.Now().Add(churnTTL), false)
			}))
		})
		for second := 0; second < periods*int(churnTTL.Seconds()) && wait.For(ctx, time.Second); second++ {
			u, err := l.usage()
			if err != nil {
				return errors.Join(err, <-writers)
			}
			name := fmt.Sprintf("most disk in period %2d, MB", second/int(churnTTL.Seconds())+1)
			f[name], f["most of it in Pebble, MB"] = max(f[name], u.disk/1e6), max(f["most of it in Pebble, MB"], u.state/1e6)
		}
		return <-writers
	})
	if err != nil || !wait.For(ctx, 6*churnTTL) {
		return errors.Join(err, ctx.Err())
	}
	if info, err := l.records.Info(ctx); err != nil || info.Records+info.Backlog > 0 {
		return errors.Join(err, fmt.Errorf("in the end the collection is %+v", info))
	}
	u, err := l.usage()
	f["a minute later, disk, MB"], f["a minute later, Pebble, MB"] = u.disk/1e6, u.state/1e6
	share, idleErr := l.cpuShare(ctx, 20*time.Second)
	f["idle, % of a core"] = 100 * share
	done("churn", f)
	return errors.Join(err, idleErr)
}
