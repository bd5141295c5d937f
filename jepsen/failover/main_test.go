package failover

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "lapse-failover-")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		binary, err = testcluster.Build(context.Background(), dir)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// scene is a running cluster and a client of it.
type scene struct {
	*testcluster.Cluster
	t *testing.T
	// ctx bounds the waits for what must happen. It measures nothing.
	ctx context.Context
	db  *client.DB
}

func start(t *testing.T, flags ...string) *scene {
	t.Helper()
	return startWith(t, testcluster.Config{Flags: flags})
}

func startWith(t *testing.T, config testcluster.Config) *scene {
	t.Helper()
	s := layOut(t, config)
	s.must(s.Start(s.ctx))
	s.db = s.dial(s.Addresses()...)
	return s
}

// layOut returns a scene whose members have yet to be started and dialled.
func layOut(t *testing.T, config testcluster.Config) *scene {
	t.Helper()
	config.Binary, config.Dir = cmp.Or(config.Binary, binary), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	s := &scene{t: t, ctx: ctx}
	s.Cluster = need(testcluster.New(config))(t)
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
		for _, m := range s.Nodes() {
			if t.Failed() {
				t.Logf("the log of %s:\n%s", m.Name, m.LogTail(50))
			}
		}
	})
	return s
}

func (s *scene) dial(addresses ...string) *client.DB {
	s.t.Helper()
	db := need(client.Dial(s.ctx, addresses, s.Keys.Options()...))(s.t)
	s.t.Cleanup(func() { s.must(db.Close()) })
	return db
}

func (s *scene) leader() *testcluster.Member {
	s.t.Helper()
	return need(s.Leader(s.ctx))(s.t)
}

// verify starts whoever is down, and demands that all hold the same state.
func (s *scene) verify() {
	s.t.Helper()
	s.must(s.Start(s.ctx))
	if v := need(s.db.Verify(s.ctx))(s.t); v.Differs() || !v.Complete() || len(v.Audits) != len(s.Members) {
		s.t.Fatalf("the members hold %+v", v)
	}
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func need[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func key(i int) string { return fmt.Sprintf("%06d", i) }

// loadForOneDeadline writes records that all fall due together, soon after it returns.
func (s *scene) loadForOneDeadline(collection string, count int) (deadline time.Time) {
	s.t.Helper()
	started := time.Now()
	s.must(testcluster.Load(s.ctx, s.db, count/10, func(b *client.Batch, i int) { b.Put(collection, key(i), "body") }))
	for margin := 15 * time.Since(started); ; margin *= 2 {
		need(s.db.Collection(collection).Drop(s.ctx))(s.t)
		deadline = time.Now().Add(margin + time.Second).Truncate(time.Millisecond)
		s.must(testcluster.Load(s.ctx, s.db, count, func(b *client.Batch, i int) {
			b.Put(collection, key(i), "body", client.ExpiresAt(deadline))
		}))
		if time.Until(deadline) > 500*time.Millisecond {
			return deadline
		}
	}
}
