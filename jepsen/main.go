// Command jepsen is the chaos suite. It runs concurrent clients against real
// lapse processes, injects faults, and checks the recorded history against the
// promises. It exits 1 unless every checker passes.
//
//	jepsen [flags] local|secure|disks|reset|erasure|power|upgrade|compose|soak|mutants
//
// Start with trial.run. The tests of this package run the same trials in virtual time.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// plan is what a run is asked to do.
type plan struct {
	seed     uint64
	duration time.Duration
	// only, if not empty, names the faults or the mutants to use.
	only []string
	// out receives the reports, and the members' logs of a run that does not pass.
	out string
}

// command runs a plan, and may keep files in dir.
type command func(ctx context.Context, p plan, dir string) error

func main() {
	var p plan
	flag.Uint64Var(&p.seed, "seed", rand.Uint64N(1e6), "fixes the faults and the clients' choices (default: random)")
	flag.DurationVar(&p.duration, "duration", 2*time.Minute, "how long to inject faults")
	flag.Func("only", "the faults, or the mutants, to keep to, separated by commas", func(list string) error {
		p.only = strings.Split(list, ",")
		return nil
	})
	flag.StringVar(&p.out, "out", "chaos-reports", "the directory for reports")
	flag.Parse()
	commands := map[string]command{"compose": runCompose, "soak": runSoak, "mutants": runMutants}
	for name := range localSuites {
		commands[string(name)] = runLocalSuite(name)
	}
	run := commands[flag.Arg(0)]
	if run == nil || flag.NArg() != 1 || p.duration <= 0 {
		fmt.Fprintf(os.Stderr, "usage: jepsen [flags] %s, with a duration above zero\n", strings.Join(slices.Sorted(maps.Keys(commands)), "|"))
		flag.PrintDefaults()
		os.Exit(2)
	}
	if err := inScratchDir(p, run); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func inScratchDir(p plan, run command) error {
	signal.Ignore(syscall.SIGPIPE) // A closed output pipe must not kill the process before it removes dir.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal kills.
	dir, err := os.MkdirTemp("", "lapse-chaos-")
	if err != nil {
		return err
	}
	return errors.Join(run(ctx, p, dir), os.RemoveAll(dir))
}
