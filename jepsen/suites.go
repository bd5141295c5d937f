package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/mutant"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/jepsen/workload"
	"github.com/lapse/lapse/testkit/testcluster"
)

// suite is a kind of run: how its cluster is set up, what its clients do, and which faults it has.
type suite struct {
	// name begins the name of the report, and makeTarget is the target of make that repeats a run.
	name, makeTarget string
	// flags are those of lapse serve, other than the ones that the fields below imply.
	flags []string
	// secure turns on TLS and tokens, smallDisks gives each member a file system that can be filled, and smallFeed has
	// the feeds trimmed at workload.SmallFeed.
	secure, smallDisks, smallFeed bool
	// powerFailures adds the faults that cut the power. lightLoad leaves out workload.Extras, so that the members have
	// enough of the machine to keep an eraseWithin of seconds.
	powerFailures, lightLoad bool
	// eraseWithin, if set, is the members' --erase-within, and has their files searched for data that should be gone.
	eraseWithin time.Duration
	start       startLoad
	// faults, if set, are the only ones that it has. It never has those in without.
	faults, without []string
	// pause, if set, is the time between two rounds of faults.
	pause time.Duration
}

// shortLog makes a member that is away for a second need a snapshot.
var shortLog = []string{"--trailing-log", fmt.Sprint(256 << 10)}

// erasureFaults change neither the clocks nor the set of members, since the erasure check compares the cluster's times
// with this machine's clock, and searches the files of the first three members only.
var erasureFaults = []string{
	"slow", "lossy", "bridge", "isolate-leader", "one-way", "kill-leader", "kill-follower", "kill-all", "terminate-leader",
	"freeze-leader", "freeze-follower", "transfer", "wipe", "snapshot", "mid-snapshot", "mid-sweep",
}

// localSuites run on processes of this machine. Only the suite Reset has the fault "clock-reset", which moves deadlines
// that the checkers of the others compare.
var localSuites = map[mutant.Suite]suite{
	mutant.Local: {name: "chaos", makeTarget: "chaos", flags: shortLog, smallFeed: true, start: startFullLoad, without: []string{"clock-reset"}},
	mutant.Secure: {
		name: "secure", makeTarget: "chaos-secure", flags: shortLog, secure: true, smallFeed: true, start: startFullLoad, without: []string{"clock-reset"},
	},
	mutant.Disks: {
		name: "disks", makeTarget: "chaos-disks", flags: shortLog, smallDisks: true, start: startFullLoad,
		faults: []string{"full-disk", "slow-disk", "slow", "transfer", "kill-leader", "kill-all", "snapshot"},
	},
	mutant.Reset: {
		name: "reset", makeTarget: "chaos-reset", flags: shortLog, secure: true, start: startResetLoad,
		faults: []string{"clock-reset", "slow", "lossy", "transfer", "freeze-leader", "snapshot"},
	},
	mutant.Erasure: {
		name: "erasure", makeTarget: "chaos-erasure", flags: shortLog, eraseWithin: 5 * time.Second, lightLoad: true, start: startFullLoad, faults: erasureFaults,
	},
	// The short bound makes the members rewrite their files all the time, so that the power also fails during that.
	mutant.Power: {
		name: "power", makeTarget: "chaos-power", flags: shortLog, eraseWithin: 5 * time.Second, lightLoad: true, powerFailures: true, start: startFullLoad,
		faults: []string{"power-loss", "power-loss-all", "slow", "slow-disk"},
	},
	// The hooks of release 1.0.0 have no drift and no slow disk, and the node that opens a copy runs one program only.
	mutant.Upgrade: {
		name: "upgrade", makeTarget: "chaos-upgrade", flags: shortLog, start: startFullLoad,
		without: []string{"clock-reset", "drift", "slow-disk", "backup", "recover"},
	},
}

func (s suite) serveFlags() []string {
	flags := slices.Clone(s.flags)
	if s.smallFeed {
		flags = append(flags, "--feed-size", fmt.Sprint(workload.SmallFeed))
	}
	if s.eraseWithin > 0 {
		flags = append(flags, "--erase-within", s.eraseWithin.String())
	}
	return flags
}

// kinds returns those of a target's faults that the suite has.
func (s suite) kinds(target nemesis.Target) []nemesis.Kind {
	return slices.DeleteFunc(target.Kinds(), func(k nemesis.Kind) bool {
		return s.faults != nil && !slices.Contains(s.faults, k.Name) || slices.Contains(s.without, k.Name)
	})
}

// buildPrograms builds what the members of a suite run.
func buildPrograms(ctx context.Context, name mutant.Suite, dir string) (p programs, err error) {
	if name == mutant.Upgrade {
		if p.released, err = buildRelease(ctx, dir); err != nil {
			return p, err
		}
	}
	p.current, err = buildWithHooks(ctx, dir)
	return p, err
}

func runLocalSuite(name mutant.Suite) command {
	return func(ctx context.Context, p plan, dir string) error {
		built, err := buildPrograms(ctx, name, dir)
		if err != nil {
			return err
		}
		t := trial{plan: p, suite: localSuites[name]}
		run, err := t.runLocally(ctx, built, dir)
		if err != nil {
			return err
		}
		return t.conclude(run)
	}
}

func runCompose(ctx context.Context, p plan, _ string) (err error) {
	compose, err := testcluster.NewCompose(ctx)
	if err != nil {
		return err
	}
	containers, afterwards := &nemesis.Containers{Compose: compose}, context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, containers.Heal(afterwards), compose.Destroy(afterwards)) }()
	fmt.Println("Starting the Compose cluster, with volumes of its own.")
	// The first call removes whatever an earlier run has left.
	if err := errors.Join(compose.Destroy(ctx), compose.Make(ctx, "up")); err != nil {
		return err
	}
	t := trial{plan: p, suite: suite{name: "compose", makeTarget: "chaos-compose", start: startFullLoad}, target: containers, timeline: &history.Timeline{}}
	t.logs = func() string {
		logs, err := compose.Run(ctx, "logs", "--no-color")
		return fmt.Sprintln(logs, err)
	}
	run, err := t.run(ctx)
	if err != nil {
		return err
	}
	return t.conclude(run)
}
