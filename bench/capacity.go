package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/sample"
	"github.com/lapse/lapse/testkit/testcluster"
)

const (
	// capacityMemory is each member's budget in the capacity run.
	capacityMemory = 2 << 30
	// smallValueSize is the size of the values that fill the cluster, so that three copies fit on one disk.
	smallValueSize = 32
	// The run also writes records of the usual kind, by key and value. Each step numbers its records from one of these, so that
	// no step overwrites another's. The steps that other suites share start at 0.
	firstCold, firstScattered, firstTimed = 1 << 30, 2 << 30, 3 << 30
	// coldRecords are written first, and swept last. scatteredRecords are loaded into the full cluster.
	coldRecords, scatteredRecords = 100_000, 500_000
)

// capacityRun is one Raft group with a great many small records. Their keys are spread evenly over the key space, so
// that the run's other records are stored among them.
type capacityRun struct {
	*lapse
	size int
}

// capacity fills a lone member, adds two more, and measures the three. A step that fails does not end the run, which
// has taken long to get there.
func capacity(ctx context.Context, o options) (err error) {
	l, err := startConfigured(ctx, testcluster.Config{
		Binary: o.binary, Dir: filepath.Join(o.dir, "capacity"), Alone: true, Flags: []string{"--memory", fmt.Sprint(capacityMemory)},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	c, all := capacityRun{l, o.largest}, map[string]figures{}
	fmt.Println(machine())
	for i, step := range []struct {
		name string
		run  func(context.Context, figures) error
	}{
		{"load a lone member", c.fill},
		{"add two members", c.addMembers},
		{"read", c.read},
		{"sweep records that are only on disk", func(ctx context.Context, f figures) error { return c.sweepPaused(ctx, firstCold, coldRecords, f) }},
		{"deadline to event", func(ctx context.Context, f figures) error { return l.timeExpiries(ctx, firstTimed, f) }},
		{"sweep new records", func(ctx context.Context, f figures) error { return sweep(ctx, l, f) }},
		{"load scattered keys", c.loadScattered},
		{"erasure pass", c.erasurePass},
		{"restart a follower", func(ctx context.Context, f figures) error { return l.restart(ctx, 100_000, f) }},
	} {
		f := figures{}
		failure := countingElections(ctx, l, f, func() error { return step.run(ctx, f) })
		failure = errors.Join(failure, c.checkMemory(f))
		fmt.Printf("\n%s\n", step.name)
		if all[step.name], failure = f, errors.Join(failure, f.print()); failure != nil {
			fmt.Println("failed:", failure)
			if err = errors.Join(err, fmt.Errorf("%s: %w", step.name, failure)); i == 0 || ctx.Err() != nil {
				return err
			}
		}
	}
	return errors.Join(err, writeJSON(o.json, all))
}

func (c capacityRun) smallKey(i int) string {
	return fmt.Sprintf("%016x", 1+uint64(i)*(math.MaxUint64/uint64(c.size)))
}

func smallValue(i int) []byte { return valueOfSize(i, smallValueSize) }

// fill writes the cold records, and then the small ones in order of key, which is the quickest.
func (c capacityRun) fill(ctx context.Context, f figures) error {
	if err := errors.Join(c.loadPaused(ctx, firstCold, coldRecords), awaitPausedDeadlines(ctx)); err != nil {
		return err
	}
	started := time.Now()
	err := testcluster.Load(ctx, c.db, c.size, func(b *client.Batch, i int) {
		b.Put(c.records.Name(), c.smallKey(i), smallValue(i), client.TTL(24*time.Hour))
	})
	f["loaded/s"] = float64(c.size) / time.Since(started).Seconds()
	return errors.Join(err, within(ctx, 30*time.Minute, c.awaitQuiet))
}

// addMembers adds two voters, one after the other, and has the client use all three.
func (c capacityRun) addMembers(ctx context.Context, f figures) error {
	for _, name := range []string{"n2", "n3"} {
		c.cluster.Members = append(c.cluster.Members, c.cluster.Joiner(name))
		started := time.Now()
		if err := within(ctx, time.Hour, c.cluster.Start); err != nil {
			return err
		}
		f[name+" to a vote, s"] = time.Since(started).Seconds()
	}
	return errors.Join(c.db.Close(), c.connect(ctx), within(ctx, 30*time.Minute, c.awaitQuiet))
}

// read measures gets of random records, and the requests whose cost must not depend on the number of records.
func (c capacityRun) read(ctx context.Context, f figures) (err error) {
	_, f["gets/s"], err = saturateFor(2*phase, func(int) error {
		i, body := rand.N(c.size), []byte(nil)
		_, err := c.records.Get(ctx, c.smallKey(i), &body)
		if err == nil && string(body) != string(smallValue(i)) {
			err = fmt.Errorf("%s has the wrong value", c.smallKey(i))
		}
		return err
	})
	for name, request := range map[string]func() error{
		"status": func() error { return errorOf(c.db.Status(ctx)) },
		"why":    func() error { return errorOf(c.records.Why(ctx, fmt.Sprint("absent", rand.Int()))) },
		"count": func() error {
			count, err := c.records.Count(ctx)
			if err == nil && count != uint64(c.size) {
				err = fmt.Errorf("the count is %d", count)
			}
			return err
		},
	} {
		var times sample.Durations
		for range 9 {
			started := time.Now()
			err = errors.Join(err, request())
			times = append(times, time.Since(started))
		}
		f[name+", median, ms"] = sample.Millis(times.Percentile(50))
	}
	return err
}

func (c capacityRun) loadScattered(ctx context.Context, f figures) error {
	started := time.Now()
	err := c.load(ctx, firstScattered, scatteredRecords, started.Add(24*time.Hour), false)
	f["loaded/s"] = scatteredRecords / time.Since(started).Seconds()
	return err
}

// erasurePass times a pass at full speed on all the members at once. The sweeps have left removed records in every table.
func (c capacityRun) erasurePass(ctx context.Context, f figures) error {
	m := c.cluster.Members[0]
	before, beforeErr := workDone(m)
	long, cancel := context.WithTimeout(ctx, time.Hour) // A deadline replaces the client's timeout.
	defer cancel()
	started := time.Now()
	err := errorOf(c.records.Erase(long, "none")) // Erasing any key runs a pass, even if it has no record.
	after, afterErr := workDone(m)
	f["the pass, s"], f["CPU of one member, s"] = time.Since(started).Seconds(), after.cpu-before.cpu
	f["written by one member, MB"] = (after.written - before.written) / 1e6
	return errors.Join(err, beforeErr, afterErr)
}

// checkMemory adds the members' memory and disk to f, and fails if a member has ever been beyond its budget.
func (c capacityRun) checkMemory(f figures) error {
	u, err := c.usage()
	f["resident at its peak, MB"], f["disk, MB"] = u.peak/1e6, u.disk/1e6
	if u.peak > capacityMemory {
		return fmt.Errorf("a member has had %.0f MB of memory, which is beyond its budget", u.peak/1e6)
	}
	return err
}
