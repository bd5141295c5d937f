package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/jepsen/report"
	"github.com/lapse/lapse/testkit/testcluster"
)

func buildWithHooks(ctx context.Context, dir string, flags ...string) (string, error) {
	return testcluster.Build(ctx, dir, append(flags, "-tags", "chaos")...)
}

func buildRelease(ctx context.Context, dir string) (string, error) {
	return testcluster.LastRelease().Build(ctx, dir, "-tags", "chaos")
}

// programs says what the members run. released and current are the paths of builds with the chaos tag. If released is
// set, the cluster starts on that build, and is upgraded to current. A simulation sets only runtime.
type programs struct {
	released, current string
	runtime           testcluster.Runtime
}

// runLocally runs the trial on a cluster of its own.
func (t trial) runLocally(ctx context.Context, p programs, dir string) (run *report.Run, _ error) {
	err := t.withCluster(ctx, p, dir, func(t trial, _ *nemesis.Local) (err error) {
		run, err = t.run(ctx)
		return err
	})
	return run, err
}

// withCluster starts a cluster on this machine, and calls use with a trial whose target that is.
func (t trial) withCluster(ctx context.Context, p programs, dir string, use func(trial, *nemesis.Local) error) (err error) {
	cluster, err := testcluster.New(testcluster.Config{
		Binary: cmp.Or(p.released, p.current), Runtime: p.runtime, Hooks: true, Secure: t.secure, Flags: t.serveFlags(),
		Dir: filepath.Join(dir, fmt.Sprint(t.name, "-", t.seed)),
	})
	if err != nil {
		return err
	}
	t.timeline = &history.Timeline{}
	local := &nemesis.Local{Cluster: cluster, Timeline: t.timeline, PowerFailures: t.powerFailures}
	defer func() {
		_ = cluster.Close() // The campaign reports a member that has crashed.
		for _, disk := range local.Disks {
			err = errors.Join(err, disk.Close())
		}
	}()
	if t.smallDisks {
		if err := useSmallDisks(local); err != nil {
			return err
		}
	}
	starting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := cluster.Start(starting); err != nil {
		return err
	}
	if t.target = local; p.released != "" {
		t.upgrade = nemesis.NewUpgrade(local, t.seed, testcluster.LastRelease(), p.released, p.current)
	}
	t.logs = func() string {
		return strings.Join(testcluster.Collect(cluster.Nodes(), (*testcluster.Member).Log), "")
	}
	return use(t, local)
}
