package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/mutant"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/jepsen/report"
	"github.com/lapse/lapse/jepsen/resources"
	"github.com/lapse/lapse/jepsen/workload"
)

const (
	// A soak is a series of trials on one cluster, so that the history of each fits in memory. It has at least
	// leastSegments of them, and each lasts at most longestSegment.
	longestSegment, leastSegments = 3 * time.Minute, 2 * (resources.LeastSamples + 1)
	// Between two trials the collections are dropped, and the cluster rests until their events have been trimmed.
	soakFeedAge, soakRest = 10 * time.Second, 15 * time.Second
	// soakEraseWithin has the members erase several times in each trial.
	soakEraseWithin = 20 * time.Second
)

// gentleFaults end no process, so that a leak can add up.
var gentleFaults = []string{
	"skew", "step-forward", "step-back", "all-forward", "all-back", "drift", "slow", "lossy", "bridge", "slow-disk",
	"full-disk", "isolate-leader", "one-way", "freeze-leader", "freeze-follower", "transfer",
}

// soakSuite is the cluster of a soak, and what most of its trials do.
var soakSuite = suite{
	name: "soak", makeTarget: "soak", secure: true, smallDisks: true, smallFeed: true, powerFailures: true, start: startFullLoad,
	flags:   slices.Concat(shortLog, []string{"--feed-age", soakFeedAge.String(), "--erase-within", soakEraseWithin.String()}),
	without: []string{"clock-reset"},
}

// soakTrial returns trial number i of a soak. In the first half, two of every eight are of the kinds that cannot have
// every fault: one searches the files for erased data, and one resets the clock.
func soakTrial(soak trial, i, segments int) trial {
	t := soak
	t.seed, t.duration, t.repeatedBy = soak.seed+uint64(i), soak.duration/time.Duration(segments), soak.command()
	switch {
	case i >= segments/2:
		t.faults = gentleFaults
	case i%8 == 1:
		t.eraseWithin, t.faults = soakEraseWithin, slices.Concat(erasureFaults, []string{"power-loss", "power-loss-all"})
	case i%8 == 2:
		resets := localSuites[mutant.Reset]
		t.start, t.faults, t.without = resets.start, resets.faults, nil
	}
	return t
}

// soakTotals adds up the trials of a soak.
type soakTotals struct{ operations, faults, landed int }

func (s *soakTotals) add(run *report.Run) {
	s.operations, s.faults = s.operations+len(run.Ops), s.faults+len(run.Faults)
	for _, fault := range run.Faults {
		if fault.Landed {
			s.landed++
		}
	}
}

// runSoak runs every workload on one secured cluster for a long time. The first half has every fault, and the second only
// gentleFaults. It fails at the first trial that fails, or at the end if the members' resources have trended upward.
func runSoak(ctx context.Context, p plan, dir string) error {
	if p.only != nil {
		return errors.New("a soak has every fault, and takes no ONLY")
	}
	built, err := buildPrograms(ctx, mutant.Secure, dir)
	if err != nil {
		return err
	}
	soak := trial{plan: p, suite: soakSuite}
	fmt.Println(soak.command())
	return soak.withCluster(ctx, built, dir, func(soak trial, local *nemesis.Local) error {
		segments := max(int(p.duration/longestSegment), leastSegments)
		var totals soakTotals
		var samples []resources.Sample
		for i := range segments {
			t, gentle := soakTrial(soak, i, segments), i >= segments/2
			run, err := t.run(ctx)
			if err != nil {
				return err
			}
			if totals.add(run); run.Result() != history.Passed {
				return t.conclude(run)
			}
			sample, err := restAndMeasure(ctx, local)
			if err != nil {
				return err
			}
			if fmt.Printf("%d of %d passed: %d operations, %d faults; %v\n", i+1, segments, len(run.Ops), len(run.Faults), sample); gentle {
				samples = append(samples, sample)
			}
		}
		fmt.Printf("%d operations, %d faults of which %d landed, and %d elections.\n", totals.operations, totals.faults, totals.landed, local.Elections())
		return resources.CheckTrend(samples[1:]) // The first is taken while caches are still filling after a restart.
	})
}

func restAndMeasure(ctx context.Context, local *nemesis.Local) (_ resources.Sample, err error) {
	if err := local.RestoreClocks(ctx); err != nil {
		return resources.Sample{}, err
	}
	db, err := local.Dial(ctx)
	if err != nil {
		return resources.Sample{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := workload.Clear(ctx, db); err != nil {
		return resources.Sample{}, err
	}
	wait.For(ctx, soakRest)
	return resources.Measure(ctx, local.Cluster)
}
