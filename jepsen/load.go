package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lapse/lapse/jepsen/erasure"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/jepsen/workload"
)

// load is the workloads of one trial, with their checkers.
type load struct {
	// workloads run in parallel, each until its context ends.
	workloads []func(ctx context.Context, seed uint64)
	// afterFaults, if set, runs once the cluster has recovered from the last fault, while the workloads go on.
	afterFaults func(context.Context)
	// check runs once the workloads have ended. recovered says whether the cluster can still be used.
	check func(ctx context.Context, ops []history.Op, recovered bool) []history.Verdict
	// closers are called at the end, even if the load could not be started.
	closers []func() error
}

// startLoad prepares a cluster for a load, and fills the load in. Whatever it starts ends with ctx.
type startLoad func(ctx context.Context, t trial, clients *workload.Clients, l *load) error

func (l *load) close() (err error) {
	for _, closer := range l.closers {
		err = errors.Join(err, closer())
	}
	return err
}

// startFullLoad starts every workload that the cluster supports.
func startFullLoad(ctx context.Context, t trial, clients *workload.Clients, l *load) error {
	status, err := clients.Any.DB.Status(ctx)
	if err == nil {
		err = clients.Prepare(ctx)
	}
	if err != nil {
		return err
	}
	watching, stopWatching := context.WithCancel(ctx)
	l.closers = append(l.closers, func() error { stopWatching(); return nil })
	feed := clients.Watch(watching)
	feed.After, feed.OthersWrite = status.Revision, t.eraseWithin > 0
	feed.Redis = clients.StartRedis(watching)
	l.workloads, l.closers = append(l.workloads, clients.Run, feed.Redis.Run), append(l.closers, feed.Redis.Close)

	var webhook *workload.Webhook
	var bucket *workload.Bucket
	local, isLocal := t.target.(*nemesis.Local)
	if t.upgrade != nil {
		l.afterFaults = feed.Redis.AwaitEvidence
	} else {
		if feed.Early, err = clients.StartEarly(watching); err != nil {
			return err
		}
		l.workloads = append(l.workloads, feed.Early.Run)
	}
	if t.upgrade == nil && !t.lightLoad {
		if feed.Extras, err = clients.StartExtras(ctx, t.smallFeed); err != nil {
			return err
		}
		l.workloads = append(l.workloads, feed.Extras.Run)
	}
	// Release 1.0.0 has no actions, and a container cannot reach a target on this machine's loopback.
	if isLocal && t.upgrade == nil {
		if webhook, err = clients.StartWebhook(ctx); err != nil {
			return err
		}
		l.closers = append(l.closers, webhook.Close)
	}
	if isLocal && feed.Extras != nil {
		if bucket, err = clients.StartBucket(ctx); err != nil {
			return err
		}
		l.closers = append(l.closers, bucket.Close)
	}

	l.check = func(ctx context.Context, ops []history.Op, recovered bool) []history.Verdict {
		// Stop the watchers that never reach the end. The checker then reports their missing events.
		giveUp, err := time.AfterFunc(time.Minute+t.duration/10, stopWatching), errors.New("the run was interrupted, or the cluster did not recover")
		if recovered {
			err = clients.Finish(watching, feed)
		}
		giveUp.Stop()
		verdicts := slices.Concat(workload.Check(ops, t.timeline), feed.Redis.Check(ops, t.timeline))
		if err != nil {
			return append(verdicts, history.Verdict{Checker: "feed", Result: history.Inconclusive, Evidence: "it could not be read to its end: " + err.Error()})
		}
		if verdicts = append(verdicts, feed.Check(ops, t.timeline)...); webhook != nil {
			verdicts = append(verdicts, webhook.Finish(ctx, feed))
		}
		if bucket != nil {
			verdicts = append(verdicts, bucket.Finish(ctx, feed, t.timeline)...)
		}
		if isLocal {
			verdicts = append(verdicts, local.CheckCopies(ctx, feed, ops)...)
		}
		return verdicts
	}
	return nil
}

// startResetLoad starts the one workload that holds through a reset of the clock.
func startResetLoad(_ context.Context, _ trial, clients *workload.Clients, l *load) error {
	l.workloads = append(l.workloads, clients.RunThroughResets)
	l.check = func(_ context.Context, ops []history.Op, _ bool) []history.Verdict {
		return workload.CheckThroughResets(ops)
	}
	return nil
}

// addErasureCheck adds the erasure check to a load that has no afterFaults of its own. The target must be local.
func addErasureCheck(ctx context.Context, t trial, l *load) error {
	local := t.target.(*nemesis.Local)
	db, err := local.Dial(ctx)
	if err != nil {
		return err
	}
	c, others := &erasure.Check{DB: db, Members: local.Members, Within: t.eraseWithin, ClockOffset: t.timeline.Shift()}, l.check
	l.closers = append(l.closers, db.Close)
	l.workloads = append(l.workloads, func(ctx context.Context, _ uint64) { c.Plant(ctx) }, func(ctx context.Context, _ uint64) { c.Watch(ctx) })
	l.afterFaults = func(ctx context.Context) {
		if err := c.AfterFaults(ctx); err != nil {
			c.Fail(err)
		}
	}
	l.check = func(ctx context.Context, ops []history.Op, recovered bool) []history.Verdict {
		return append(others(ctx, ops, recovered), c.Finish(ctx))
	}
	return c.Prepare(ctx)
}
