package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/latch"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/internal/consensus/logstore"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions/target"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/disk"
	"github.com/lapse/lapse/node/erasure"
	"github.com/lapse/lapse/node/keylock"
	"github.com/lapse/lapse/node/removals"
	"github.com/lapse/lapse/node/testclock"
	"github.com/lapse/lapse/node/transfer"
	"github.com/lapse/lapse/ttl"
)

// Node is a running member.
type Node struct {
	config     Config
	log        *slog.Logger
	id, name   string
	dir        *datadir.Dir
	clock      *ttl.Clock
	stepFilter *ttl.StepFilter
	machine    *fsm.Machine
	store      *logstore.Store
	cluster    *cluster.Cluster
	failure    latch.Latch

	// testClock is nil if the member has real time.
	testClock *testclock.Clock
	// root is the root token, or nil if security is off.
	root *pb.Token

	leaderState atomic.Pointer[leaderState]
	// joined is set if the leader last answered that this member is a voter or a replica. removed is set if it
	// last answered that the member's name has been removed.
	joined, removed atomic.Bool
	// replayed is set once the state holds everything that it held before the last stop. Stale reads wait for
	// that.
	replayed atomic.Bool
	// confirmedAt is when this member last began a read that showed it to be up to date; nil if it never has.
	confirmedAt atomic.Pointer[time.Time]
	diskTimers  consensus.DiskTimers
	// sender and receiver carry the state to a follower that needs entries which have been cut from the
	// leader's log.
	sender    *transfer.Sender
	receiver  *transfer.Receiver
	limiters  limiters
	memory    admission.Budget
	admission *admission.Controller
	keyLocks  keylock.Table
	keyQueues keylock.Queues[*queuedEvaluation]
	disk      *disk.Keeper
	eraser    *erasure.Eraser
	readers   erasure.Readers
	// resignedAt is when this member last tried to give up the lead because of its clock.
	resignedAt atomic.Pointer[time.Time]

	// receiveMessages is nil unless the Redis door is open.
	receiveMessages atomic.Pointer[ReceiveMessages]

	removals       removals.Recorder
	statsCollector query.StatsCollector
	leaderChanges  atomic.Uint64

	// serving ends when the node begins to stop, and ctx when it is closed or has failed.
	serving, ctx      context.Context
	stopServing, stop context.CancelFunc
	tasks             sync.WaitGroup
	// closers release what Start has opened. Close calls them in reverse order.
	closers []func() error
}

// Start opens the data directory and runs a member. It does not wait for a
// cluster or a leader; Ready tells when there is one.
func Start(config Config) (*Node, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	if config.Actions.Guard == nil {
		config.Actions.Guard = target.NewGuard()
	}
	n := &Node{config: config, failure: latch.New()}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.serving, n.stopServing = context.WithCancel(n.ctx)
	n.leaderState.Store(&leaderState{Leadership: consensus.NotRunning()})
	n.memory = admission.Divide(cmp.Or(int64(config.Memory), admission.DefaultMemory()))
	n.limiters, n.admission = newLimiters(), admission.New(n.memory.Clients)
	if err := n.open(); err != nil {
		return nil, errors.Join(n.explainFullDisk(err), n.Close())
	}
	n.sender, n.receiver = n.newSender(), n.newReceiver()
	config.Actions.Guard.SetMembers(n.memberAddresses)
	stopPeers := n.cluster.Serve(peerService{node: n})
	n.closers = append(n.closers, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), config.ElectionTimeout)
		defer cancel()
		stopPeers(ctx)
		return nil
	})
	n.disk.Measure()
	n.tasks.Go(func() { n.disk.Run(n.ctx) })
	n.tasks.Go(n.stopOnFailure)
	n.tasks.Go(n.runRaft)
	n.tasks.Go(n.keepJoined)
	n.tasks.Go(func() { n.eraser.Run(n.ctx) })
	n.tasks.Go(n.watchErasure)
	return n, nil
}

// stopOnFailure takes a broken member out of Raft at once, so that it neither
// leads nor counts towards a majority.
func (n *Node) stopOnFailure() {
	select {
	case <-n.machine.Failed():
	case <-n.store.Failed():
	case <-n.cluster.Failed():
	case <-n.failure.Failed():
	case <-n.ctx.Done():
		return
	}
	n.failure.Fail(errors.Join(n.explainDamage(n.machine.Err()), n.store.Err(), n.cluster.Err()))
	n.stop()
}

// Failed is closed once the node cannot go on. The caller must then call Close.
func (n *Node) Failed() <-chan struct{} { return n.failure.Failed() }

// Err returns why the node failed, or nil.
func (n *Node) Err() error { return n.failure.Err() }

// Memory returns the member's memory budget.
func (n *Node) Memory() admission.Budget { return n.memory }

// Admission returns the controller that admits the doors' connections and requests.
func (n *Node) Admission() *admission.Controller { return n.admission }

// Name returns the member's name.
func (n *Node) Name() string { return n.name }

// ClusterID returns the cluster's id, which is empty until the member belongs to a cluster.
func (n *Node) ClusterID() string { return n.cluster.ID() }

// GossipAddress returns the address that another member would give to --join.
func (n *Node) GossipAddress() string { return n.cluster.GossipAddress() }

// Leader returns the name of the leader, or "" if this member knows none.
func (n *Node) Leader() string { return n.leaderState.Load().Leader.Name }

// Now returns this member's estimate of the cluster's time.
func (n *Node) Now() ttl.Time { return n.clock.Estimate() }

// ClockEpoch counts the resets of the cluster's clock that this member has applied.
func (n *Node) ClockEpoch() uint64 { return n.clock.Epoch() }

// Ready reports whether the node can serve linearizable requests.
func (n *Node) Ready() bool {
	r := n.leaderState.Load()
	return n.serving.Err() == nil && n.joined.Load() && r.caughtUp.Load() && !n.stalled() && !n.eraser.CatchingUp() &&
		n.checkNotClaimed() == nil && (r.term == nil || r.term.checkUsable() == nil)
}

// Stopping is closed once the node begins to stop.
func (n *Node) Stopping() <-chan struct{} { return n.serving.Done() }

// Drain ends the watches and hands the lead to another voter. Until Close, the node still votes, and forwards
// requests to the leader.
func (n *Node) Drain(ctx context.Context) {
	n.stopServing()
	ctx, cancel := context.WithTimeout(ctx, n.leaderWait())
	defer cancel()
	for led := false; ctx.Err() == nil; {
		r := n.leaderState.Load()
		if r.term != nil {
			led = true
			if err := r.term.handOver(ctx); errors.Is(err, errNoSuccessor) {
				return
			}
		} else if !led || r.Leader.ID != "" {
			return
		}
		// Stay until a new leader is known, since it may need this member's vote.
		r.Sleep(ctx, retryPause)
	}
	n.log.Warn("stopping before another member has taken the lead")
}

// Close stops the node and releases its data directory.
func (n *Node) Close() error {
	n.stop()
	n.tasks.Wait()
	var err error
	for _, release := range slices.Backward(n.closers) {
		err = errors.Join(err, release())
	}
	n.closers = nil
	return err
}

// applied is called by the state machine after each entry, and after it has installed a snapshot.
func (n *Node) applied(a fsm.Applied) {
	n.clock.Observe(a.Clock)
	n.eraser.Applied(a)
	t := n.leaderState.Load().term
	if t != nil {
		t.applied(a)
	}
	if len(a.Removals) == 0 {
		return
	}
	// Entries that are replayed after a start are left out of the history, where they would count as late removals. The
	// totals count only the entries that this member has proposed as the leader, so that no two members count the same
	// removal.
	var to removals.Summary
	if n.replayed.Load() {
		to |= removals.ToHistory
	}
	if t != nil && a.Term == t.OwnTerm {
		to |= removals.ToTotals
	}
	n.removals.Record(a.Removals, n.Now(), to, n.machine)
}

// stalled reports whether a write to this member's log or state hangs.
func (n *Node) stalled() bool { return n.diskTimers.Stalled(n.config.ElectionTimeout) }
