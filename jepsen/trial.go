package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lapse/lapse/jepsen/erasure"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/jepsen/report"
	"github.com/lapse/lapse/jepsen/workload"
)

// trial is one run against one cluster that is up.
type trial struct {
	plan
	// name is the report's name, and makeTarget is the target of make that repeats the run.
	name, makeTarget string
	target           nemesis.Target
	timeline         *history.Timeline
	// upgrade is nil unless the cluster begins on the last release.
	upgrade *nemesis.Upgrade
	// checksErasure is set if the members run with a short --erase-within. runLocally then sets erasure, which
	// searches their files for data that should have been erased.
	checksErasure bool
	erasure       *erasure.Check
	// logs returns what the members have logged.
	logs  func() string
	quiet bool
}

func (t trial) command() string {
	command := fmt.Sprintf("make %s SEED=%d DURATION=%v", t.makeTarget, t.seed, t.duration)
	// Only the trials of the mutant suite are quiet. For that suite ONLY names mutants, and not the faults in t.only.
	if len(t.only) > 0 && !t.quiet {
		command += " ONLY=" + strings.Join(t.only, ",")
	}
	return command
}

func (t trial) reportPath() string {
	return filepath.Join(t.out, fmt.Sprintf("%s-%d.html", t.name, t.seed))
}

// run returns an error only if the suite itself could not do its work.
func (t trial) run(ctx context.Context) (run *report.Run, err error) {
	kinds := t.target.Kinds()
	if t.erasure != nil {
		kinds = slices.DeleteFunc(kinds, func(k nemesis.Kind) bool { return !slices.Contains(erasureFaults, k.Name) })
	}
	schedule, err := nemesis.NewSchedule(t.seed, kinds, t.only)
	if err != nil {
		return nil, err
	}
	clients, err := workload.Connect(ctx, t.target.Names(), t.target.Addresses(), t.timeline)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, clients.Close()) }()
	clients.ConnectDynamoDB(t.target.DynamoDBAddresses())
	if err := clients.ConnectMongoDB(t.target.MongoDBAddresses()); err != nil {
		return nil, err
	}
	if err := clients.Prepare(ctx); err != nil {
		return nil, err
	}
	if t.erasure != nil {
		if err := t.erasure.Prepare(ctx); err != nil {
			return nil, err
		}
	}
	// Release 1.0.0 has no actions, and a container cannot reach a target on this machine's loopback.
	var hook *workload.ActionTarget
	if _, local := t.target.(*nemesis.Local); local && t.upgrade == nil {
		if hook, err = clients.StartAction(ctx); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, hook.Close()) }()
	}
	campaign := &nemesis.Campaign{Target: t.target, Schedule: schedule, Clients: clients, Upgrade: t.upgrade}
	if !t.quiet {
		fmt.Println(t.command())
		campaign.OnHealed = func(f nemesis.Fault) { fmt.Println(" ", f) }
	}

	run = &report.Run{Command: t.command(), Start: time.Now()}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	feed := clients.Watch(watching)
	feed.OthersWrite = t.erasure != nil
	if t.upgrade == nil {
		if feed.Early, err = clients.StartEarly(watching); err != nil {
			return nil, err
		}
	}
	feed.Redis = clients.StartRedis(watching, t.target.RedisAddresses())
	defer func() { err = errors.Join(err, feed.Redis.Close()) }()
	working, stopWorking := context.WithCancel(ctx)
	var workers sync.WaitGroup
	if feed.Early != nil {
		workers.Go(func() { feed.Early.Run(working, t.seed) })
	}
	workers.Go(func() { clients.Run(working, t.seed) })
	workers.Go(func() { feed.Redis.Run(working, t.seed) })
	if t.erasure != nil {
		workers.Go(func() { t.erasure.Plant(working) })
		workers.Go(func() { t.erasure.Watch(working) })
	}
	recovered := campaign.Run(ctx, t.duration)
	if t.erasure != nil && recovered {
		if err := t.erasure.AfterFaults(ctx); err != nil {
			t.erasure.Fail(err)
		}
	}
	if t.upgrade != nil && recovered {
		feed.Redis.AwaitEvidence(ctx)
	}
	stopWorking()
	workers.Wait()
	run.End, run.Faults, run.Ops = time.Now(), campaign.Faults, clients.History.Ops()

	feedVerdicts := []history.Verdict{{Checker: "feed", Result: history.Inconclusive, Evidence: "the run was interrupted, or the cluster did not recover"}}
	if recovered {
		// Stop the watchers that never reach the end. The checker then reports their missing events.
		defer time.AfterFunc(time.Minute+t.duration/10, stopWatching).Stop()
		if err := clients.Finish(watching, feed); err != nil {
			feedVerdicts[0].Evidence = "it could not be read to its end: " + err.Error()
		} else {
			if feedVerdicts = feed.Check(run.Ops, t.timeline); hook != nil {
				feedVerdicts = append(feedVerdicts, hook.Finish(ctx, feed))
			}
		}
	}
	run.Verdicts = slices.Concat(workload.Check(run.Ops, t.timeline), feed.Redis.Check(run.Ops, t.timeline), feedVerdicts, campaign.Verdicts())
	if t.erasure != nil {
		run.Verdicts = append(run.Verdicts, t.erasure.Finish(ctx))
	}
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
