package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/jepsen/report"
	"github.com/lapse/lapse/jepsen/workload"
)

// trial is one run against one cluster that is up.
type trial struct {
	plan
	suite
	target   nemesis.Target
	timeline *history.Timeline
	// upgrade is nil unless the cluster begins on the last release.
	upgrade *nemesis.Upgrade
	// logs returns what the members have logged.
	logs func() string
	// repeatedBy is set if the trial is one of a series, and is the command that repeats the series. Such a trial does
	// not print its faults.
	repeatedBy string
}

// command returns the command that repeats the trial.
func (t trial) command() string {
	command := fmt.Sprintf("make %s SEED=%d DURATION=%v", t.makeTarget, t.seed, t.duration)
	if len(t.only) > 0 {
		command += " ONLY=" + strings.Join(t.only, ",")
	}
	return cmp.Or(t.repeatedBy, command)
}

func (t trial) reportPath() string {
	return filepath.Join(t.out, fmt.Sprintf("%s-%d.html", t.name, t.seed))
}

// run returns an error only if the suite itself could not do its work.
func (t trial) run(ctx context.Context) (run *report.Run, err error) {
	schedule, err := nemesis.NewSchedule(t.seed, t.kinds(t.target), t.only)
	if err != nil {
		return nil, err
	}
	clients, err := workload.Connect(ctx, t.target.Endpoints(), t.timeline)
	if err != nil {
		return nil, err
	}
	l := &load{}
	defer func() { err = errors.Join(err, l.close(), clients.Close()) }()
	if err := t.start(ctx, t, clients, l); err != nil {
		return nil, err
	}
	if t.eraseWithin > 0 {
		if err := addErasureCheck(ctx, t, l); err != nil {
			return nil, err
		}
	}
	campaign := &nemesis.Campaign{Target: t.target, Schedule: schedule, Clients: clients, Upgrade: t.upgrade, Pause: t.pause}
	if t.repeatedBy == "" {
		fmt.Println(t.command())
		campaign.OnHealed = func(f nemesis.Fault) { fmt.Println(" ", f) }
	}

	run = &report.Run{Command: t.command(), Start: time.Now()}
	working, stopWorking := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for _, work := range l.workloads {
		workers.Go(func() { work(working, t.seed) })
	}
	recovered := campaign.Run(ctx, t.duration)
	if recovered && l.afterFaults != nil {
		l.afterFaults(ctx)
	}
	stopWorking()
	workers.Wait()
	run.End, run.Faults, run.Ops = time.Now(), campaign.Faults, clients.History.Ops()
	run.Verdicts = slices.Concat(l.check(ctx, run.Ops, recovered), campaign.Verdicts())
	if err = run.Write(t.reportPath()); err == nil && run.Result() != history.Passed {
		err = os.WriteFile(strings.TrimSuffix(t.reportPath(), "html")+"log", []byte(t.logs()), 0o600)
	}
	return run, err
}

// conclude prints the verdicts, and returns an error unless the run has passed.
func (t trial) conclude(run *report.Run) error {
	fmt.Println()
	err := run.Print(os.Stdout)
	fmt.Println("\nThe report is", t.reportPath())
	if run.Result() != history.Passed {
		err = errors.Join(err, fmt.Errorf("%s; the members' logs are beside the report; to repeat it: %s", run.Result(), run.Command))
	}
	return err
}
