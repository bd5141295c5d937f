//go:build chaos

package main

import (
	"context"
	"flag"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/simulation"
	"github.com/lapse/lapse/jepsen/workload"
)

var (
	seedFlag     = flag.Uint64("seed", rand.Uint64N(1e6), "fixes the faults and the clients' choices (default: random)")
	durationFlag = flag.Duration("duration", 0, "how much virtual time to inject faults for")
	onlyFlag     = flag.String("only", "", "the faults to keep to, separated by commas")
)

// simulate runs a suite in virtual time. Run one test in a process: the libraries keep channels in pools, and a channel
// cannot be used in another bubble than the one that made it.
func simulate(t *testing.T, s suite, duration time.Duration) {
	p := plan{seed: *seedFlag, duration: duration, out: "../chaos-reports"}
	if *durationFlag > 0 {
		p.duration = *durationFlag
	}
	if *onlyFlag != "" {
		p.only = strings.Split(*onlyFlag, ",")
	}
	today := time.Now()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(today)) // A bubble begins in the year 2000.
		simulated := trial{plan: p, suite: s}
		run, err := simulated.runLocally(t.Context(), programs{runtime: simulation.New()}, t.TempDir())
		if err == nil {
			err = simulated.conclude(run)
		}
		if err != nil {
			t.Error(err)
		}
		time.Sleep(time.Hour) // The libraries' last goroutines end at their timeouts.
	})
}

// TestSimulatedChaos is the ordinary run. A slow disk would wait with a mutex held, and a copy is opened by a command.
func TestSimulatedChaos(t *testing.T) {
	simulate(t, suite{
		name: "simulated", makeTarget: "simulate", flags: shortLog, smallFeed: true, start: startFullLoad,
		without: []string{"clock-reset", "slow-disk", "backup", "recover"},
	}, 2*time.Minute)
}

// TestSimulatedDays has a secured cluster with default settings, a light load, and a round of faults every few minutes.
func TestSimulatedDays(t *testing.T) {
	simulate(t, suite{
		name: "days", makeTarget: "simulate-days", secure: true, eraseWithin: time.Hour, start: startDaysLoad, faults: erasureFaults, pause: 5 * time.Minute,
		without: []string{"snapshot", "mid-snapshot"}, // The default log is too long for them.
	}, 30*time.Hour)
}

func startDaysLoad(ctx context.Context, t trial, clients *workload.Clients, l *load) error {
	days, err := clients.StartDays(ctx, t.duration)
	l.workloads = append(l.workloads, days.Run)
	l.check = func(_ context.Context, ops []history.Op, _ bool) []history.Verdict {
		return days.Check(ops, t.timeline)
	}
	return err
}
