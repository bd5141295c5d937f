package consensus

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/latch"
	"github.com/lapse/lapse/internal/consensus/logstore"
)

// Config is what Run needs from the member that it runs Raft for.
type Config struct {
	Cluster *cluster.Cluster
	Log     *logstore.Store
	State   StateMachine
	// Timers time the member's writes to the log and the state. They outlast a restart of Raft.
	Timers *DiskTimers
	Logger *slog.Logger

	// ElectionTimeout is how long a follower goes without hearing from a leader before it starts an election.
	ElectionTimeout time.Duration
	// AskTermTimeout bounds one call of AskTerm.
	AskTermTimeout time.Duration

	// AskTerm returns another member's current term, which that member must read after the call began.
	AskTerm func(ctx context.Context, id string) (uint64, error)
	// SendState gives a follower a copy of the state that has applied at least the entry at index.
	SendState func(ctx context.Context, id string, index uint64) error
	// OnStart is called at each start of Raft, and is told whether this member is the only voter.
	OnStart func(loneVoter bool)
	// OnChange is called with each new Leadership, before the previous one ends. If the new one has a leader,
	// the function that OnChange returns is called after every goroutine of the previous one has returned.
	OnChange func(*Leadership) (begin func())
}

// Raft is one running instance of hashicorp/raft. The library can get stuck in ways that only a restart clears,
// so a member may go through several instances. Each Leadership names the instance that it belongs to.
type Raft struct {
	config    Config
	self      Member
	lib       *raft.Raft
	transport *transport
	// started is closed once lib is set. The library's goroutines may call the store and the transport before that.
	started chan struct{}
	// stuck holds the reason why this instance has to be replaced, once there is one.
	stuck latch.Latch
	// stopping is the context that Run was given. It ends when the member begins to stop.
	stopping context.Context
	// ctx ends once this instance has stopped. The library leaves some futures unanswered when it stops.
	ctx    context.Context
	cancel context.CancelFunc
}

// Run waits until the member belongs to a cluster, and then runs Raft until ctx ends, restarting it when
// needed. current is the Leadership, from NotRunning, that the caller has used so far. Run ends it when it
// publishes its first Leadership. Run returns an error only if Raft cannot be started.
func Run(ctx context.Context, config Config, current *Leadership) error {
	select {
	case <-config.Cluster.Established():
	case <-ctx.Done():
		return nil
	}
	for ctx.Err() == nil {
		r, err := start(ctx, config)
		if err != nil {
			return fmt.Errorf("cannot start Raft: %w", err)
		}
		var reason error
		if current, reason = r.trackLeader(current); reason != nil {
			config.Logger.Warn("restarting Raft", "reason", reason)
		}
	}
	return nil
}

func (r *Raft) libraryConfig() *raft.Config {
	timeout := r.config.ElectionTimeout
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(r.self.ID), raftLogger(r.config.Logger)
	config.HeartbeatTimeout, config.LeaderLeaseTimeout = timeout, timeout
	// checkLeaderTimeout briefly raises HeartbeatTimeout by 1 ns, and the library refuses an ElectionTimeout
	// that is lower than HeartbeatTimeout.
	config.ElectionTimeout = timeout + 1
	// The transport announces commits at once, so this timeout matters only to a follower that has restarted.
	config.CommitTimeout = timeout / 2
	// Raft reads this many entries into memory for each follower, whatever their size.
	config.MaxAppendEntries = 16
	// The library would take snapshots and cut the log by the number of entries. The member does both by bytes.
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = math.MaxUint64, math.MaxUint64, time.Hour
	config.NoSnapshotRestoreOnStart, config.ShutdownOnRemove, config.NoLegacyTelemetry = true, false, true
	return config
}

func start(stopping context.Context, c Config) (*Raft, error) {
	self := c.Cluster.Self()
	r := &Raft{config: c, self: Member{ID: self.ID, Name: self.Name}, stopping: stopping, started: make(chan struct{}), stuck: latch.New()}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	config := r.libraryConfig()
	r.transport = newTransport(c.Cluster, r, c.ElectionTimeout, c.Logger, config.Logger)
	// The cleanup is deferred because failStopStore may end this goroutine inside NewRaft.
	defer func() {
		if r.lib == nil {
			r.cancel()
			_ = r.transport.Close() // It cannot fail.
		}
	}()
	err := r.bootstrap(config)
	if err == nil {
		store := failStopStore{pacedLog{c.Log, r}}
		r.lib, err = raft.NewRaft(config, applier{c.State, &c.Timers.Apply}, store, store, c.Log, r.transport)
	}
	if err != nil {
		return nil, err
	}
	close(r.started)
	if c.OnStart(r.IsLoneVoter()); r.IsLoneVoter() {
		r.checkLeaderTimeout() // A lone voter need not wait before it elects itself.
	}
	return r, nil
}

// bootstrap writes the first configuration, if this member is a founder with an empty log.
func (r *Raft) bootstrap(config *raft.Config) error {
	founders, log := r.config.Cluster.Self().Founders, r.config.Log
	if last, _ := log.LastIndex(); last > 0 || len(founders) == 0 {
		return nil
	}
	var first raft.Configuration
	for _, name := range slices.Sorted(maps.Keys(founders)) {
		first.Servers = append(first.Servers, raft.Server{ID: raft.ServerID(founders[name]), Address: raft.ServerAddress(name)})
	}
	if r.config.State.Applied() > 0 {
		return log.Seed(first)
	}
	// BootstrapCluster writes the term and then the entry, and would refuse to run again after a crash between
	// the two. So the term is written here, and BootstrapCluster writes its own copy to a store in memory.
	if err := log.SetUint64([]byte("CurrentTerm"), 1); err != nil {
		return err
	}
	return raft.BootstrapCluster(config, log, raft.NewInmemStore(), log, r.transport, first)
}

func (r *Raft) stop() {
	stopped := r.lib.Shutdown()
	_ = r.transport.Close() // It cannot fail, and it ends the calls that Raft waits for.
	_ = stopped.Error()
	r.cancel()
}

// Term returns the current term.
func (r *Raft) Term() uint64 { return r.lib.CurrentTerm() }

// CommitIndex returns the last entry that this instance knows to be committed. It is 0 just after a start.
func (r *Raft) CommitIndex() uint64 { return r.lib.CommitIndex() }

// Snapshot makes the state durable and records its index, so that the log before that index can be cut.
func (r *Raft) Snapshot(ctx context.Context) error { return r.await(ctx, r.lib.Snapshot()) }

// OldestNeeded returns the oldest entry that a reachable follower still needs from this leader, or
// math.MaxUint64 if there is none. If the log is cut beyond that entry, the follower has to be sent a snapshot
// again.
func (r *Raft) OldestNeeded() uint64 { return r.transport.oldestNeeded(r.Term()) }

// The remaining methods implement localMember, for the transport.

func (r *Raft) replicatesTo(term uint64, id string) bool {
	<-r.started
	return r.lib.State() == raft.Leader && r.Term() == term && r.Members().Has(id)
}

func (r *Raft) stalled() bool { return r.config.Timers.Stalled(r.config.ElectionTimeout) }

func (r *Raft) awaitDurable(index uint64) error { return r.config.Log.AwaitDurable(index) }

func (r *Raft) sendState(ctx context.Context, id string, index uint64) error {
	return r.config.SendState(ctx, id, index)
}
