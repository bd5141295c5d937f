// Command bench measures Lapse, and compares it with etcd, NATS, Redis and MongoDB. Each runs as three processes on
// loopback, and is used through its own Go client. The comparison checks what it measures: every timed write is read
// back, and every expiry is seen once.
//
// It is a module of its own, so that Lapse does not depend on those products' libraries.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

// options are the flags.
type options struct {
	binary        string
	json, plot    string
	rounds        int
	systems, only []string
	largest       int
	duration      time.Duration
	// dir holds every cluster's files.
	dir string
}

var suites = map[string]func(context.Context, options) error{
	"compare": compare, "scale": scale, "policy": drain, "doors": doors, "abuse": abuseAll, "erasure": erasure, "actions": actions,
	"mongo-queries": mongoQueries, "redis": compareRedis, "load": generateLoad, "capacity": capacity, "cost": cpuCost,
}

func main() {
	var o options
	pflag.StringVar(&o.binary, "lapse", "../bin/lapse", "the binary to measure")
	pflag.StringVar(&o.json, "json", "", "compare, redis, scale, capacity, doors, abuse, mongo-queries: write the figures to this file")
	pflag.StringVar(&o.plot, "plot", "", "compare: draw them in this .svg or .png file")
	pflag.IntVar(&o.rounds, "rounds", 3, "compare, redis, cost, doors, abuse, erasure, actions: how often to measure each")
	pflag.StringSliceVar(&o.systems, "systems", nil, "compare: only these of lapse, etcd, nats, redis-synced, redis, mongodb")
	pflag.StringSliceVar(&o.only, "only", nil, "compare: only these of throughput, bundled, floor, lag, quiet, sweep, shared, failover; redis: of throughput, counter, limiter, lag; doors: of the doors' names; scale: of growth, churn; erasure: of pass, encryption, rewrite; actions: of latency, rate, archive, no-action, hanging; abuse: of its loads, as NAME or NAME:CLIENTS")
	pflag.IntVar(&o.largest, "largest", 10_000_000, "scale, capacity, erasure, actions, mongo-queries: the most records")
	pflag.DurationVar(&o.duration, "duration", phase, "redis: how long to measure each rate")
	pflag.Parse()
	suite := suites[pflag.Arg(0)]
	if suite == nil || pflag.NArg() != 1 || o.rounds < 1 || o.largest < 1 || o.duration <= 0 {
		fmt.Fprintf(os.Stderr, "usage: bench compare|redis|scale|capacity|cost|policy|doors|abuse|erasure|actions|mongo-queries [flags]\n%s", pflag.CommandLine.FlagUsages())
		os.Exit(2)
	}
	if err := run(suite, o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(suite func(context.Context, options) error, o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Open the output files first, so that a bad path is reported now and not after the run.
	for _, file := range []string{o.json, o.plot} {
		if file != "" {
			f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE, 0o644)
			if err == nil {
				err = f.Close()
			}
			if err != nil {
				return err
			}
		}
	}
	if o.dir, err = os.MkdirTemp("", "lapse-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(o.dir)) }()
	return suite(ctx, o)
}
