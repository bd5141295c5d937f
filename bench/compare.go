package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// figures are the measurements of one system in one round, by name.
type figures map[string]float64

// workload is one measurement, which gets a cluster of its own.
type workload struct {
	name    string
	measure func(context.Context, store, figures) error
	// only, if set, is the systems that it applies to.
	only []string
	// once is the systems that run it only in the first round. This keeps the run short, and is only for figures that
	// count in no ratio.
	once []string
}

// floorWorkload is the name of the one workload that runs on no system. See measureFloor.
const floorWorkload = "floor"

var workloads = []workload{
	{name: "throughput", measure: throughput},
	// The clients of Redis and MongoDB use a connection for each concurrent call, so they have nothing to bundle.
	{name: "bundled", measure: bundledThroughput, only: []string{"lapse", "etcd", "nats"}, once: []string{"etcd", "nats"}},
	{name: floorWorkload},
	// Redis finds due keys in the same way whether or not it syncs.
	{name: "lag", measure: lag, only: []string{"lapse", "etcd", "nats", "redis", "mongodb"}, once: []string{"redis"}},
	{name: "quiet", measure: quietWrites, only: []string{"lapse"}},
	{name: "sweep", measure: sweep},
	{name: "shared", measure: sharedSweep, only: []string{"etcd"}, once: []string{"etcd"}},
	{name: "failover", measure: failover, only: []string{"lapse", "etcd", "nats", "mongodb"}},
}

// workloadTimeout ends a workload whose cluster has died or hangs. Another product's client may wait for ever.
const workloadTimeout = 5 * time.Minute

// within cancels do after a time. It sets no deadline on the context, because gRPC would send that with every call,
// which costs time.
func within(ctx context.Context, longest time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(longest, cancel)
	err := do(ctx)
	if !timer.Stop() {
		return errors.Join(fmt.Errorf("it has not ended after %v", longest), err)
	}
	return err
}

// withRetryOfSlowLoad gives a workload a second try if it fails with errSlowLoad. Any other failure is final.
func withRetryOfSlowLoad(ctx context.Context, do func(context.Context) error) error {
	err := within(ctx, workloadTimeout, do)
	if !errors.Is(err, errSlowLoad) {
		return err
	}
	fmt.Fprintf(os.Stderr, "%v; once more\n", err)
	return within(ctx, workloadTimeout, do)
}

// chosen returns the elements of all whose name is in names, or every element if names is empty. An unknown name is an
// error.
func chosen[T any](all []T, names []string, name func(T) string) ([]T, error) {
	kept := slices.DeleteFunc(slices.Clone(all), func(one T) bool { return len(names) > 0 && !slices.Contains(names, name(one)) })
	if len(kept) < len(names) {
		return nil, fmt.Errorf("not all of %q are known; see --help", names)
	}
	return kept, nil
}

// installedSystems returns the systems to measure. A system that is not installed is an error, except that MongoDB is
// left out if names is empty.
func installedSystems(names []string) (found []system, _ error) {
	wanted, err := chosen(systems, names, func(s system) string { return s.name })
	for _, s := range wanted {
		switch _, missing := exec.LookPath(s.program); {
		case s.program == "" || missing == nil:
			found = append(found, s)
		case s.name != "mongodb" || len(names) > 0:
			return nil, fmt.Errorf("%s is missing; make bench builds etcd and NATS, and Redis is in Debian's redis-server; or choose with SYSTEMS=lapse", s.program)
		}
	}
	return found, err
}

// compare measures each workload on each system in turn. The order of the systems rotates with each round.
func compare(ctx context.Context, o options) error {
	measured, err := installedSystems(o.systems)
	if err != nil {
		return err
	}
	plan, err := chosen(workloads, o.only, func(w workload) string { return w.name })
	if err != nil {
		return err
	}
	r, started := newReport(measured, o.rounds), time.Now()
	for round := range o.rounds {
		for _, w := range plan {
			if w.name == floorWorkload {
				if err := measureFloor(ctx, o.dir, floorWrites, r.Floor.Rounds[round]); err != nil {
					return fmt.Errorf("%s: %w", w.name, err)
				}
				continue
			}
			for turn := range measured {
				s := measured[(round+turn)%len(measured)]
				if w.only != nil && !slices.Contains(w.only, s.name) || round > 0 && slices.Contains(w.once, s.name) {
					continue
				}
				fmt.Fprintf(os.Stderr, "%6s  round %d of %d: %s, %s\n", time.Since(started).Round(time.Second), round+1, o.rounds, w.name, s.name)
				err := withRetryOfSlowLoad(ctx, func(ctx context.Context) error { return w.run(ctx, o, s, r.Systems[s.name], round) })
				// A failure of Lapse or etcd, or an interrupt, ends the run. A failure of another system is only listed
				// in the report.
				if err != nil && (s.name == "lapse" || s.name == "etcd" || ctx.Err() != nil) {
					return fmt.Errorf("%s, %s: %w", w.name, s.name, err)
				} else if err != nil {
					r.Systems[s.name].Failures = append(r.Systems[s.name].Failures, fmt.Sprintf("%s: %v", w.name, err))
				}
			}
		}
	}
	return r.publish(o)
}

func (w workload) run(ctx context.Context, o options, system system, into *results, round int) (err error) {
	dir, err := os.MkdirTemp(o.dir, system.name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	s, err := system.start(ctx, o, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	if into.Version, err = s.version(ctx); err != nil {
		return err
	}
	f := figures{}
	// The failover workload causes elections on purpose, so they are not counted.
	if w.name == "failover" {
		err = w.measure(ctx, s, f)
	} else {
		err = countingElections(ctx, s, f, func() error { return w.measure(ctx, s, f) })
	}
	if err != nil {
		return err
	}
	for name, value := range f {
		if system.name == "lapse" && strings.HasSuffix(name, "_unseen") && value > 0 {
			return fmt.Errorf("%v expiries were not seen", value)
		}
		// The figure "elections" comes from several workloads, and is summed over them.
		into.Rounds[round][name] += value
	}
	return nil
}

// countingElections runs load, and stores in f["elections"] how many terms began meanwhile, if s elects a leader.
func countingElections(ctx context.Context, s store, f figures, load func() error) error {
	cluster, elects := s.(electing)
	if !elects {
		return load()
	}
	before, err := cluster.term(ctx)
	if err == nil {
		err = load()
	}
	if err != nil {
		return err
	}
	after, err := cluster.term(ctx)
	f["elections"] = float64(after - before)
	return err
}
