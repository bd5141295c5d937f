package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/mutant"
)

// attemptLength is the length of one attempt to catch a mutant. Attempts are repeated for the plan's duration.
const attemptLength = 10 * time.Second

func runMutants(ctx context.Context, p plan, dir string) error {
	chosen := slices.DeleteFunc(slices.Clone(mutant.All), func(m mutant.Mutant) bool { return p.only != nil && !slices.Contains(p.only, m.Name) })
	if len(chosen) < len(p.only) {
		return fmt.Errorf("%v are not all mutants; see jepsen/mutant/catalog.go", p.only)
	}
	var escaped []string
	for _, suite := range slices.Sorted(maps.Keys(localSuites)) {
		more, err := catchAll(ctx, p, dir, suite, slices.DeleteFunc(slices.Clone(chosen), func(m mutant.Mutant) bool { return m.Suite() != suite }))
		if escaped = append(escaped, more...); err != nil {
			return err
		}
	}
	if len(escaped) > 0 {
		return fmt.Errorf("%v escaped; to repeat it: make chaos-mutants SEED=%d", escaped, p.seed)
	}
	fmt.Printf("All %d mutants were caught. The reports are in %s.\n", len(chosen), p.out)
	return nil
}

// catchAll runs each mutant of one suite, and returns the names of those that no checker catches.
func catchAll(ctx context.Context, p plan, dir string, suite mutant.Suite, mutants []mutant.Mutant) (escaped []string, err error) {
	if len(mutants) == 0 {
		return nil, nil
	}
	built, err := buildPrograms(ctx, suite, dir)
	if err != nil {
		return nil, err
	}
	// Run the real Lapse first. A checker that always failed would seem to catch every mutant.
	if err := control(ctx, p, dir, built, mutants); err != nil {
		return nil, err
	}
	for _, m := range mutants {
		caught, err := catch(ctx, p, filepath.Join(dir, m.Name), built, m)
		if err != nil {
			return nil, err
		}
		if !caught {
			escaped = append(escaped, m.Name)
			fmt.Printf("ESCAPED  %s: %s\n", m.Name, m.Bug)
		}
	}
	return escaped, nil
}

// control runs Lapse without any mutant through the mutants' faults.
func control(ctx context.Context, p plan, dir string, built programs, mutants []mutant.Mutant) error {
	t := trial{plan: plan{seed: p.seed, duration: 3 * attemptLength, out: p.out}, suite: localSuites[mutants[0].Suite()]}
	t.name, t.repeatedBy = t.name+"-control", fmt.Sprint("make chaos-mutants SEED=", p.seed)
	for _, m := range mutants {
		t.only = append(t.only, m.Faults...)
	}
	run, err := t.runLocally(ctx, built, dir)
	if err != nil {
		return err
	}
	if run.Result() != history.Passed {
		return fmt.Errorf("without any planted bug: %w", t.conclude(run))
	}
	fmt.Println("pass     without a planted bug, under the same faults")
	return nil
}

// catch builds a mutant, and runs trials against it for up to the plan's duration. It reports whether the checker that
// should catch the mutant has failed in one of them.
func catch(ctx context.Context, p plan, dir string, built programs, m mutant.Mutant) (bool, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return false, err
	}
	overlay, err := m.Overlay(ctx, dir)
	if err != nil {
		return false, err
	}
	if built.current, err = buildWithHooks(ctx, dir, overlay); err != nil {
		return false, err
	}
	for spent, seed := time.Duration(0), p.seed; spent < p.duration; spent, seed = spent+attemptLength, seed+1 {
		t := trial{plan: plan{seed: seed, duration: attemptLength, only: m.Faults, out: p.out}, suite: localSuites[m.Suite()]}
		t.name, t.repeatedBy = m.Name, fmt.Sprintf("make chaos-mutants SEED=%d ONLY=%s", p.seed, m.Name)
		run, err := t.runLocally(ctx, built, dir)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return false, err
		}
		for _, v := range run.Verdicts {
			if v.Checker == m.CaughtBy && v.Result == history.Failed {
				fmt.Printf("caught   %s: %s\n         by %q in run %d: %.150s\n", m.Name, m.Bug, v.Checker, seed-p.seed+1, v.Examples[0].What)
				return true, nil
			}
		}
	}
	return false, nil
}
