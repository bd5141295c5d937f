// Command bench measures three lapse processes on loopback, with default
// settings, through the Go client. It checks what it measures: every write is
// read back, and every expiry is seen.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/testcluster"
)

// round is one fresh cluster, and the figures taken from it.
type round struct {
	cluster *testcluster.Cluster
	db      *client.DB
	// Elections are counted during loads, and not during finale, which may be nil.
	loads   []work
	finale  work
	figures []figure
}

type work func(*round, context.Context) error

type figure struct {
	name  string
	value float64
}

func (r *round) note(name string, value float64) { r.figures = append(r.figures, figure{name, value}) }

func main() {
	rounds := flag.Int("rounds", 3, "how many fresh clusters to measure")
	policy := flag.Bool("policy", false, "measure a rule added to a million overdue records, instead")
	flag.Parse()
	plan := round{loads: []work{(*round).putAndGet, (*round).sweep, (*round).lag, (*round).putLargest}, finale: (*round).failover}
	if *policy {
		plan = round{loads: []work{(*round).drain}}
	}
	if err := run(plan, max(*rounds, 1)); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(plan round, count int) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "lapse-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary, err := testcluster.Build(ctx, dir)
	if err != nil {
		return err
	}
	rounds := slices.Repeat([]round{plan}, count)
	for i := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", i+1, count)
		if err := rounds[i].measure(ctx, testcluster.Config{Binary: binary, Dir: fmt.Sprintf("%s/%d", dir, i)}); err != nil {
			return err
		}
	}
	fmt.Printf("%s %s/%s, %d cores\n%-44s %10s %10s %10s\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), "", "median", "least", "most")
	for i, f := range rounds[0].figures {
		var values []float64
		for _, r := range rounds {
			values = append(values, r.figures[i].value)
		}
		slices.Sort(values)
		fmt.Printf("%-44s %10.1f %10.1f %10.1f\n", f.name, values[count/2], values[0], values[count-1])
	}
	return nil
}

func (r *round) measure(ctx context.Context, config testcluster.Config) (err error) {
	if r.cluster, err = testcluster.New(config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.cluster.Close()) }()
	if err := r.cluster.Start(ctx); err != nil {
		return err
	}
	if r.db, err = r.cluster.Dial(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.db.Close()) }()
	before, err := r.db.Status(ctx)
	if err != nil {
		return err
	}
	for _, load := range r.loads {
		if err := load(r, ctx); err != nil {
			return err
		}
	}
	after, err := r.db.Status(ctx)
	if err != nil {
		return err
	}
	r.note("elections under all that load", float64(after.Term-before.Term))
	if r.finale == nil {
		return nil
	}
	return r.finale(r, ctx)
}
