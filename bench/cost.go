package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/lapse/lapse/testkit/sample"
	"github.com/lapse/lapse/testkit/testcluster"
)

// cpuCost measures what each kind of operation costs the leader, a follower and the clients, in a cluster of three and on a
// lone member. That shows whether a rate is limited by the machine's cores.
func cpuCost(ctx context.Context, o options) error {
	fmt.Println(machine())
	names := [2]string{"three members", "a lone member"}
	r, err := measureInTurn(o, names, func(round int, alone bool, f figures) error {
		for i, work := range costWorkloads {
			l, err := startConfigured(ctx, testcluster.Config{
				Binary: o.binary, Dir: filepath.Join(o.dir, fmt.Sprint(round, alone, i)), Alone: alone, Flags: work.flags,
			})
			if err == nil {
				err = errors.Join(work.run(l, ctx, f), l.close())
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	three, lone := r.summaryOf(names[0]), r.summaryOf(names[1])
	lines := [][]string{{"Median (least to most)", names[0], names[1]}}
	for _, name := range slices.Sorted(maps.Keys(three)) {
		lines = append(lines, []string{name, three[name].String(), lone[name].String()})
	}
	_, err = fmt.Print(markdownTable(lines))
	return err
}

// costWorkloads each get a cluster of their own.
var costWorkloads = []struct {
	flags []string
	run   func(*lapse, context.Context, figures) error
}{
	{nil, (*lapse).costOfRemovals},
	{nil, (*lapse).costOfPutsAndGets},
	{nil, func(l *lapse, ctx context.Context, f figures) error { return l.costOfIdling(ctx, "idle", f) }},
	{[]string{"--election-timeout", "3s"}, func(l *lapse, ctx context.Context, f figures) error {
		return l.costOfIdling(ctx, "idle with an election timeout of 3 s", f)
	}},
}

func (l *lapse) costOfRemovals(ctx context.Context, f figures) error {
	const count = 200_000
	err := l.costOf(ctx, "loaded", f, func() (int, error) { return count, l.loadPaused(ctx, 0, count) })
	if err == nil {
		err = errors.Join(awaitPausedDeadlines(ctx), l.awaitQuiet(ctx))
	}
	if err != nil {
		return err
	}
	timed := figures{}
	err = l.costOf(ctx, "removed", f, func() (int, error) { return count, l.sweepPaused(ctx, 0, count, timed) })
	maps.Copy(f, timed) // That rate leaves out the time to start the watch and to check the events.
	return err
}

func (l *lapse) costOfPutsAndGets(ctx context.Context, f figures) (err error) {
	pool, err := dialPool(ctx, l, clients)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pool.close()) }()
	put, written := func(i int) error { return errorOf(pool.put(ctx, i, time.Hour)) }, 0
	quiet, err := atSteadyRate(ctx, time.Now(), otherWritesPerSecond, 2*otherWritesPerSecond, put)
	if f["a put with no other load, median, ms"] = sample.Millis(quiet.Percentile(50)); err != nil {
		return err
	}
	err = l.costOf(ctx, "puts", f, func() (_ int, err error) {
		written, _, err = saturateFor(phase, put)
		return written, err
	})
	if err != nil {
		return err
	}
	return l.costOf(ctx, "gets", f, func() (done int, err error) {
		done, _, err = saturateFor(phase, func(i int) error { return check(ctx, pool, i%written) })
		return done, err
	})
}

// costOf runs work, which returns how many operations it has done, and adds their rate and their cost to f.
func (l *lapse) costOf(ctx context.Context, name string, f figures, work func() (int, error)) error {
	var done int
	used, elapsed, err := l.cpuDuring(ctx, func() (err error) {
		done, err = work()
		return err
	})
	if err != nil {
		return err
	}
	each := 1e6 / float64(done)
	f[name+"/s"], f[name+", % of all cores"] = float64(done)/elapsed, 100*used.total/elapsed/float64(runtime.NumCPU())
	f[name+", leader, µs"], f[name+", a follower, µs"], f[name+", clients, µs"] = used.leader*each, used.follower*each, used.clients*each
	return nil
}

func (l *lapse) costOfIdling(ctx context.Context, name string, f figures) error {
	if err := errors.Join(errorOf(l.put(ctx, 0, time.Hour)), l.awaitQuiet(ctx)); err != nil {
		return err
	}
	used, elapsed, err := l.cpuDuring(ctx, func() error { return sleep(ctx, 10*time.Second) })
	f[name+", leader, % of a core"], f[name+", a follower, % of a core"] = 100*used.leader/elapsed, 100*used.follower/elapsed
	return err
}

// cpuUse is the CPU seconds of the leader, of the busier follower, of this process with its clients, and of it and all the members.
type cpuUse struct{ leader, follower, clients, total float64 }

// cpuDuring returns the CPU that is used while work runs, and the seconds that work takes.
func (l *lapse) cpuDuring(ctx context.Context, work func() error) (used cpuUse, elapsed float64, _ error) {
	leader, err := l.cluster.Leader(ctx)
	if err != nil {
		return used, 0, err
	}
	self, err := procfs.Self()
	if err != nil {
		return used, 0, err
	}
	before, beforeErr := l.cpuSeconds()
	selfBefore, selfBeforeErr := self.Stat()
	started := time.Now()
	err = work()
	elapsed = time.Since(started).Seconds()
	after, afterErr := l.cpuSeconds()
	selfAfter, selfAfterErr := self.Stat()
	if err := errors.Join(err, beforeErr, afterErr, selfBeforeErr, selfAfterErr); err != nil {
		return used, 0, err
	}
	used.clients = selfAfter.CPUTime() - selfBefore.CPUTime()
	used.total = used.clients
	for i := range after {
		seconds := after[i] - before[i]
		if used.total += seconds; i == slices.Index(l.cluster.Members, leader) {
			used.leader = seconds
		} else {
			used.follower = max(used.follower, seconds)
		}
	}
	return used, elapsed, nil
}
