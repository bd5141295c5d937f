package consensus

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

func TestTransportOffersNoPipeline(t *testing.T) {
	p := startPair(t)
	if _, err := p.out.AppendEntriesPipeline(p.to, target(p.to)); !errors.Is(err, raft.ErrPipelineReplicationNotSupported) {
		t.Fatalf("asking for a pipeline gave %v", err)
	}
}

// Raft changes to a pipeline after its first successful append, if it is given one.
func TestRaftCommitsNothingThatBypassedAppendEntries(t *testing.T) {
	p := startPair(t)
	var awaited atomic.Uint64
	p.disk = func(index uint64) error {
		awaited.Store(index)
		return nil
	}
	voters := raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(p.leader.Self().ID), Address: "n1"}, {ID: p.to, Address: "n2"}}}
	start := func(id raft.ServerID, transport *transport) *raft.Raft {
		config := raft.DefaultConfig()
		config.LocalID, config.Logger = id, hclog.NewNullLogger()
		// No timer ends the term, however slow the machine is.
		config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = time.Hour, time.Hour, time.Hour
		store, snapshots := raft.NewInmemStore(), raft.NewInmemSnapshotStore()
		must(t, raft.BootstrapCluster(config, store, store, snapshots, transport, voters))
		r, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, snapshots, transport)
		must(t, err)
		t.Cleanup(func() {
			stopped := r.Shutdown()
			must(t, errors.Join(transport.Close(), stopped.Error()))
		})
		return r
	}
	leader := start(voters.Servers[0].ID, p.out)
	start(p.to, p.in)
	stand := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	must(t, p.in.TimeoutNow(voters.Servers[0].ID, "n1", stand, &raft.TimeoutNowResponse{}))
	select {
	case <-leader.LeaderCh():
	case <-time.After(time.Minute):
		t.Fatal("no leader was elected")
	}
	for range 20 {
		entry := leader.Apply([]byte("entry"), 0)
		if must(t, entry.Error()); awaited.Load() < entry.Index() {
			t.Fatalf("entry %d has committed, and the leader's own write was awaited only up to entry %d", entry.Index(), awaited.Load())
		}
	}
}
