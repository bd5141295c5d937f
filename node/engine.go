package node

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/latch"
)

// engine is one instance of Raft. The library can wedge itself in ways that
// only a restart clears, so a node may go through several.
type engine struct {
	node      *Node
	raft      *raft.Raft
	transport *cluster.Transport
	// started is closed once raft is set.
	started chan struct{}
	// wedged holds why the engine has to be replaced.
	wedged latch.Latch
	// ctx ends with the engine. Raft leaves some futures unanswered when it stops.
	ctx    context.Context
	cancel context.CancelFunc
}

// member is an entry of Raft's configuration.
type member struct {
	ID, Name string
	Voter    bool
}

func (n *Node) runRaft() {
	select {
	case <-n.cluster.Established():
	case <-n.ctx.Done():
		return
	}
	for n.ctx.Err() == nil {
		e, err := n.startEngine()
		if err != nil {
			n.failure.Fail(fmt.Errorf("cannot start Raft: %w", err))
			return
		}
		if reason := n.trackLeader(e); reason != nil {
			n.log.Warn("restarting Raft", "reason", reason)
		}
	}
}

func (n *Node) raftConfig() *raft.Config {
	timeout := n.config.ElectionTimeout
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(n.id), raftLogger(n.log)
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	// Commits are announced at once, so this only serves a follower that has restarted.
	config.CommitTimeout = timeout / 2
	// Raft reads this many entries into memory for each follower, whatever their size.
	config.MaxAppendEntries = 16
	// The node takes snapshots and cuts the log, by bytes.
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = math.MaxUint64, math.MaxUint64, time.Hour
	config.NoSnapshotRestoreOnStart, config.ShutdownOnRemove, config.NoLegacyTelemetry = true, false, true
	return config
}

func (n *Node) startEngine() (*engine, error) {
	config := n.raftConfig()
	e := &engine{node: n, started: make(chan struct{}), wedged: latch.New()}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.transport = n.cluster.Transport(e, n.config.ElectionTimeout, config.Logger)
	config.ElectionTimeout++ // It may not be below the timeout of checkSilence.
	defer func() {           // The store may end this goroutine.
		if e.raft == nil {
			e.cancel()
			_ = e.transport.Close() // It cannot fail.
		}
	}()
	err := n.bootstrap(config, e.transport)
	if err == nil {
		store := failStopStore{pacedLog{n.store, e}}
		e.raft, err = raft.NewRaft(config, applier{n.machine, &n.applying}, store, store, n.store, e.transport)
	}
	if err != nil {
		return nil, err
	}
	close(e.started)
	if n.stepFilter.SetLone(e.isLoneVoter()); e.isLoneVoter() {
		e.checkSilence() // A lone voter need not wait.
	}
	return e, nil
}

// bootstrap writes the first configuration, if this member is a founder with an empty log.
func (n *Node) bootstrap(config *raft.Config, transport raft.Transport) error {
	founders := n.cluster.Self().Founders
	if last, _ := n.store.LastIndex(); last > 0 || len(founders) == 0 {
		return nil
	}
	var first raft.Configuration
	for _, name := range slices.Sorted(maps.Keys(founders)) {
		first.Servers = append(first.Servers, raft.Server{ID: raft.ServerID(founders[name]), Address: raft.ServerAddress(name)})
	}
	if n.machine.Applied() > 0 {
		return n.store.Seed(first)
	}
	// The library writes the term and then the entry, and would refuse to go on
	// after a crash between them. So it is not shown the stored term.
	if err := n.store.SetUint64([]byte("CurrentTerm"), 1); err != nil {
		return err
	}
	return raft.BootstrapCluster(config, n.store, raft.NewInmemStore(), n.store, transport, first)
}

func (e *engine) stop() {
	stopped := e.raft.Shutdown()
	_ = e.transport.Close() // It cannot fail, and it ends the calls that Raft waits for.
	_ = stopped.Error()
	e.cancel()
}

// members returns the latest configuration. It is safe on a nil engine.
func (e *engine) members() []member {
	if e == nil {
		return nil
	}
	servers := e.raft.GetConfiguration().Configuration().Servers
	members := make([]member, len(servers))
	for i, s := range servers {
		members[i] = member{ID: string(s.ID), Name: string(s.Address), Voter: s.Suffrage == raft.Voter}
	}
	return members
}

func (e *engine) voters() []member {
	return slices.DeleteFunc(e.members(), func(m member) bool { return !m.Voter })
}

func (e *engine) isLoneVoter() bool {
	voters := e.voters()
	return len(voters) == 1 && voters[0].ID == e.node.id
}

// withID and named return the zero member if there is no such one.
func withID(members []member, id string) member {
	return findMember(members, func(m member) bool { return m.ID == id })
}

func named(members []member, name string) member {
	return findMember(members, func(m member) bool { return m.Name == name })
}

func findMember(members []member, matches func(member) bool) member {
	if i := slices.IndexFunc(members, matches); i >= 0 {
		return members[i]
	}
	return member{}
}

func majority(voters []member) int { return len(voters)/2 + 1 }

// Replicates implements cluster.Leader.
func (e *engine) Replicates(term uint64, id string) bool {
	<-e.started
	return e.raft.State() == raft.Leader && e.raft.CurrentTerm() == term && withID(e.members(), id).ID != ""
}

// SendState implements cluster.Leader.
func (e *engine) SendState(ctx context.Context, id string, index uint64) error {
	return e.node.sendState(ctx, id, index)
}
