package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/procfs"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/testkit/markers"
	"github.com/lapse/lapse/testkit/testcluster"
)

// erasurePart is one part of the erasure run.
type erasurePart struct {
	name string
	run  func(context.Context, options) error
}

var erasureParts = []erasurePart{{"pass", besidePass}, {"encryption", withEncryption}, {"rewrite", rewriteCost}}

// erasure measures what erasure and encryption cost.
func erasure(ctx context.Context, o options) error {
	parts, err := chosen(erasureParts, o.only, func(p erasurePart) string { return p.name })
	fmt.Println(machine())
	for _, part := range parts {
		if err == nil {
			fmt.Printf("\n%s\n", part.name)
			err = part.run(ctx, o)
		}
	}
	return err
}

// alternate measures two settings in turn for each round, and prints their figures side by side.
func alternate(o options, names [2]string, measure func(round int, second bool, f figures) error) error {
	r, err := measureInTurn(o, names, measure)
	if err == nil {
		_, err = fmt.Print(r.table())
	}
	return err
}

// measureInTurn measures two settings in turn for each round, and returns a report that has each as a system.
func measureInTurn(o options, names [2]string, measure func(round int, second bool, f figures) error) (*report, error) {
	r := newReport([]system{{name: names[0]}, {name: names[1]}}, o.rounds)
	for round := range o.rounds {
		for i := range names {
			which := (round + i) % 2
			if err := measure(round, which == 1, r.Systems[names[which]].Rounds[round]); err != nil {
				return nil, fmt.Errorf("%s: %w", names[which], err)
			}
		}
	}
	r.summarise()
	return r, nil
}

// inCollections runs each of the given workloads in a new collection whose name starts with prefix.
func (l *lapse) inCollections(ctx context.Context, prefix string, f figures, works ...func(context.Context, store, figures) error) error {
	for i, work := range works {
		l.records = l.db.Collection(fmt.Sprint(prefix, "-", i))
		if err := work(ctx, l, f); err != nil {
			return err
		}
	}
	return nil
}

func puts(ctx context.Context, s store, f figures) (err error) {
	_, f["put"], err = saturate(clients, func(_ int, elapsed time.Duration) bool { return elapsed < phase }, func(i int) error {
		return errorOf(s.put(ctx, i, time.Hour))
	})
	return err
}

// besidePass measures a cluster of a million records with and without an erasure pass in progress. The pass runs at the
// pace that the default --erase-within gives it.
func besidePass(ctx context.Context, o options) (err error) {
	const size = 1_000_000
	l, err := startLapse(ctx, o, filepath.Join(o.dir, "pass"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	lasting := l.records
	if err := l.load(ctx, 0, size, time.Now().Add(24*time.Hour), false); err != nil {
		return err
	}
	return alternate(o, [2]string{"no pass", "during a pass"}, func(round int, duringPass bool, f figures) error {
		// Erasing a key that does not exist waits until any earlier pass has finished. One record in a hundred is then
		// overwritten, so that the next pass has to rewrite every Pebble table.
		l.records = lasting
		err := errorOf(lasting.Erase(ctx, "none"))
		if err == nil {
			err = errors.Join(l.load(ctx, 0, size/100, time.Now().Add(24*time.Hour), false), l.restartAll(ctx, duringPass))
		}
		if err == nil {
			lag := func(ctx context.Context, s store, f figures) error { return measureLag(ctx, s, 0, f) }
			err = l.inCollections(ctx, fmt.Sprint(round, duringPass), f, puts, lag, sweep)
		}
		if err != nil {
			return err
		}
		return l.checkRewriting(duringPass)
	})
}

// restartAll restarts every member. With startPass it deletes each member's erasure.json, so that the member begins a
// pass at once.
func (l *lapse) restartAll(ctx context.Context, startPass bool) (err error) {
	for _, m := range l.cluster.Members {
		if err = errors.Join(err, m.Terminate()); startPass {
			err = errors.Join(err, os.Remove(filepath.Join(m.DataDir, "erasure.json")))
		}
	}
	return errors.Join(err, l.cluster.Start(ctx))
}

// checkRewriting checks that every member is in the middle of a pass if want is set, and otherwise that none is.
func (l *lapse) checkRewriting(want bool) error {
	for _, m := range l.cluster.Members {
		answer, err := http.Get("http://" + m.HTTPAddress + "/metrics")
		if err != nil {
			return err
		}
		page, err := io.ReadAll(answer.Body)
		if err = errors.Join(err, answer.Body.Close()); err != nil {
			return err
		}
		if strings.Contains(string(page), "\nlapse_erasure_rewriting 1") != want {
			return fmt.Errorf("at the end of the measurement, that %s is in a pass is %v", m.Name, !want)
		}
	}
	return nil
}

// withEncryption measures new clusters with and without --data-key.
func withEncryption(ctx context.Context, o options) error {
	keyFile := filepath.Join(o.dir, "data.key")
	if err := os.WriteFile(keyFile, encryption.NewKeyFile(), 0o600); err != nil {
		return err
	}
	return alternate(o, [2]string{"plain", "encrypted"}, func(round int, encrypted bool, f figures) error {
		var flags []string
		if encrypted {
			flags = []string{"--data-key", keyFile}
		}
		l, err := startLapse(ctx, o, filepath.Join(o.dir, fmt.Sprint("encryption-", round, encrypted)), flags...)
		if err != nil {
			return err
		}
		onOneClient := func(ctx context.Context, s store, f figures) error { return putsAndGets(ctx, s, f) }
		return errors.Join(l.inCollections(ctx, "records", f, onOneClient, sweep), l.close())
	})
}

// rewriteCost grows a single member to a million records, and then by factors of ten. At each size it times a pass that
// has to rewrite every Pebble table of records, and checks that the pass has erased the overwritten bodies.
func rewriteCost(ctx context.Context, o options) (err error) {
	l, err := startConfigured(ctx, testcluster.Config{Binary: o.binary, Dir: filepath.Join(o.dir, "rewrite"), Alone: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	err = l.records.Configure(ctx, client.Feed(client.FeedOff))
	for loaded, size := 0, min(1_000_000, o.largest); err == nil && size <= o.largest; loaded, size = size, size*10 {
		f := figures{}
		if err = l.timePass(ctx, loaded, size, f); err == nil {
			fmt.Printf("%s records\n", number(float64(size)))
			err = f.print()
		}
	}
	return err
}

func (l *lapse) timePass(ctx context.Context, loaded, size int, f figures) error {
	// The keys are in order, so that they load quickly. One record in a thousand has a marker for its body.
	const every = 1000
	keyOf, deadline := func(i int) string { return fmt.Sprintf("%016x", i) }, client.ExpiresAt(time.Now().Add(24*time.Hour))
	planted := make([]string, size/every)
	overwrite := func(body func(i int) string) error {
		return testcluster.Load(ctx, l.db, len(planted), func(b *client.Batch, i int) { b.Put(l.records.Name(), keyOf(i*every), body(i), deadline) })
	}
	err := errors.Join(
		testcluster.Load(ctx, l.db, size-loaded, func(b *client.Batch, i int) { b.Put(l.records.Name(), keyOf(loaded+i), value(loaded+i), deadline) }),
		overwrite(func(i int) string { planted[i] = markers.New(); return planted[i] }))
	long, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	if err == nil {
		// Erasing a key that does not exist runs a pass. This first one compacts the markers into Pebble's bottom
		// level, before they are overwritten.
		err = errors.Join(errorOf(l.records.Erase(long, "none")), overwrite(func(int) string { return rand.Text() }), l.awaitQuiet(long))
	}
	if err != nil {
		return err
	}
	m := l.cluster.Members[0]
	before, beforeErr := workDone(m)
	began := time.Now()
	err = errorOf(l.records.Erase(long, "none"))
	took := time.Since(began)
	after, afterErr := workDone(m)
	u, usageErr := l.usage()
	found, searchErr := markers.Search(vfs.Default, m.DataDir)
	if slices.ContainsFunc(planted, func(marker string) bool { return found[marker] != nil }) {
		return errors.New("the pass has left an overwritten body")
	}
	f["state, MB"], f["written by the pass, MB"], f["the pass, s"] = u.state/1e6, (after.written-before.written)/1e6, took.Seconds()
	f["CPU for each GB of state, s"], f["resident at its peak, MB"] = (after.cpu-before.cpu)/(u.state/1e9), u.peak/1e6
	return errors.Join(err, beforeErr, afterErr, usageErr, searchErr)
}

// work is the CPU seconds that a process has used, and the bytes that it has written.
type work struct{ cpu, written float64 }

func workDone(m *testcluster.Member) (work, error) {
	process, err := procfs.NewProc(m.PID())
	if err != nil {
		return work{}, err
	}
	stat, statErr := process.Stat()
	written, ioErr := process.IO()
	return work{stat.CPUTime(), float64(written.WChar)}, errors.Join(statErr, ioErr)
}
