package consensus

import (
	"log/slog"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/consensus/logstore"
	"github.com/lapse/lapse/model/pb"
)

// emptyState is a state machine that keeps only its applied index.
type emptyState struct{ applied atomic.Uint64 }

func (s *emptyState) Apply(index, _ uint64, _ []byte) ([]*pb.Result, error) {
	return nil, s.Skip(index)
}
func (s *emptyState) Applied() uint64 { return s.applied.Load() }
func (*emptyState) Format() uint32    { return pb.MaxFormat }
func (*emptyState) Sync() error       { return nil }
func (*emptyState) Err() error        { return nil }

func (s *emptyState) Skip(index uint64) error {
	s.applied.Store(index)
	return nil
}

// startLoneLeader returns the Raft of a cluster of one member, once that member leads.
func startLoneLeader(t *testing.T) *Raft {
	c := startMember(t, "n1", cluster.Config{Peer: "127.0.0.1:0", Gossip: "127.0.0.1:0", Voters: []string{"n1"}})
	<-c.Established()
	state := &emptyState{}
	store, err := logstore.Open(filepath.Join(t.TempDir(), "raft.db"), state, nil)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	r, err := start(t.Context(), Config{
		Cluster: c, Log: store, State: state, Timers: &DiskTimers{}, Logger: slog.New(slog.DiscardHandler),
		ElectionTimeout: 300 * time.Millisecond, OnStart: func(bool) {},
	})
	must(t, err)
	t.Cleanup(r.stop)
	eventually(t, "the member leads", func() bool { return r.lib.State() == raft.Leader })
	return r
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came true that %s", what)
		}
	}
}

// anyGoroutineIn reports whether a function is on the stack of some goroutine.
func anyGoroutineIn(function string) bool {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // A Builder does not fail.
	return strings.Contains(stacks.String(), function)
}
