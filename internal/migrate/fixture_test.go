package migrate_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/ttl"
)

const poll = 5 * time.Millisecond

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

// node is a Lapse with all its doors, whose clock stands still until it is advanced.
type node struct {
	*server.Server
	clock *ttl.Manual
	db    *client.DB
}

func startNode(t *testing.T) *node { return startNodeAt(t, time.Now().Truncate(time.Second)) }

func startNodeAt(t *testing.T, now time.Time) *node {
	clock := ttl.NewManual(now)
	n := startNodeWith(t, clock)
	n.clock = clock
	return n
}

// startNodeWith starts a node that reads the time from source. Its field clock is nil.
func startNodeWith(t *testing.T, source ttl.Source) *node {
	n := new(node)
	config := server.Ephemeral(t.TempDir())
	config.MongoDB, config.DynamoDB, config.Redis, config.Time = config.Listen, config.Listen, config.Listen, source
	n.Server = must(server.Start(config))
	t.Cleanup(func() { check(n.Close()) })
	await(t, "the node to be ready", n.Node.Ready)
	n.db = must(client.Dial(t.Context(), []string{n.Address}))
	t.Cleanup(func() { check(n.db.Close()) })
	return n
}

func (n *node) now() time.Time { return n.clock.Read().Wall }

func (n *node) count(t *testing.T, collection string) uint64 {
	count, err := n.db.Collection(collection).Count(t.Context())
	if !errors.Is(err, client.ErrNotFound) {
		check(err)
	}
	return count
}

// fixture is a source, a target, and the options of a migration between them.
type fixture struct {
	t              *testing.T
	source, target *node
	options        migrate.Options
}

// newFixture takes a function that returns the address of a node's door for the source's protocol. The clocks of the source
// and the target start at the same time.
func newFixture(t *testing.T, doorOf func(*node) string) *fixture {
	t.Parallel()
	f := newFixtureInto(t, startNode(t), doorOf)
	f.source = startNodeAt(t, f.target.now())
	return f
}

// newFixtureInto returns a fixture without a source.
func newFixtureInto(t *testing.T, target *node, doorOf func(*node) string) *fixture {
	f := &fixture{t: t, target: target}
	f.options = migrate.Options{
		Door: migrate.Door{Address: doorOf(f.target)}, Checkpoint: filepath.Join(t.TempDir(), "checkpoint.json"),
		RetryFor: time.Minute, Interval: 10 * time.Millisecond, FromLapse: func() {},
	}
	f.options.Rehearsal = func(context.Context) (migrate.Door, func(), error) {
		return migrate.Door{Address: doorOf(startNode(t))}, func() {}, nil
	}
	return f
}

// run is one run of a migration.
type run struct {
	t    *testing.T
	stop context.CancelFunc
	done chan struct{}
	err  error

	mu          sync.Mutex
	progress    migrate.Progress
	plans       map[string]migrate.Plan
	comparisons map[string]migrate.Comparison
	remarks     string
}

func follow(o *migrate.Options)      { o.Follow = true }
func dryRun(o *migrate.Options)      { o.DryRun = true }
func skipRefused(o *migrate.Options) { o.SkipRefused = true }
func recopy(o *migrate.Options)      { o.Recopy = true }

func exclude(patterns ...string) func(*migrate.Options) {
	return func(o *migrate.Options) { o.Exclude = patterns }
}

func (f *fixture) start(changes ...func(*migrate.Options)) *run {
	ctx, stop := context.WithCancel(context.Background())
	r := &run{t: f.t, stop: stop, done: make(chan struct{}), plans: map[string]migrate.Plan{}, comparisons: map[string]migrate.Comparison{}}
	locked := func(change func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		change()
	}
	o := f.options
	o.Planned = func(p migrate.Plan) { locked(func() { r.plans[p.Collection] = p }) }
	o.Compared = func(c migrate.Comparison) { locked(func() { r.comparisons[c.Collection] = c }) }
	o.Progress = func(p migrate.Progress) { locked(func() { r.progress = p }) }
	o.Remark = func(text string) { locked(func() { r.remarks += text + "\n" }) }
	for _, change := range changes {
		change(&o)
	}
	go func() {
		defer close(r.done)
		r.err = migrate.Run(ctx, f.target.db, o)
	}()
	f.t.Cleanup(func() {
		stop()
		<-r.done
	})
	return r
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// await waits for a condition, and fails if the run ends first.
func (r *run) await(what string, holds func() bool) *run {
	r.t.Helper()
	await(r.t, what, func() bool {
		if r.t.Helper(); r.ended() {
			r.t.Fatalf("the run ended with %v before %s\n%s", r.err, what, r.remarks)
		}
		return holds()
	})
	return r
}

func (r *run) following() *run {
	r.t.Helper()
	return r.await("it was following", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.progress.Phase == migrate.Following
	})
}

// ends waits for the run to end with an error of a kind, or with none, and with some text in the error.
func (r *run) ends(want error, parts ...string) *run {
	r.t.Helper()
	await(r.t, "the run to end", r.ended)
	if anyError := errors.Is(want, errOther); anyError && r.err == nil || !anyError && !errors.Is(r.err, want) {
		r.t.Fatalf("the run ended with %v, want %v\n%s%+v\n%+v", r.err, want, r.remarks, r.plans, r.comparisons)
	}
	if want != nil {
		contains(r.t, r.err.Error(), parts...)
	}
	return r
}

var errOther = errors.New("any error")

func (r *run) cutOver() *run {
	r.t.Helper()
	r.following().stop()
	return r.ends(nil)
}
