package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions"
	"github.com/lapse/lapse/node/proposer"
	"github.com/lapse/lapse/node/spaceguard"
	"github.com/lapse/lapse/ttl"
)

// term is one term in which this member leads. It owns the leader's duties: checking the clock, proposing entries,
// sweeping, guarding disk space, running actions, trimming the feeds and raising the format. They all end with its
// context, and have returned before a later term's duties start.
//
// A new leader cannot bring an expired record back, because of these rules:
//
//   - Whether a record is due is decided by the replicated clock, which is the highest timestamp in the log. Every
//     leader has the committed log, so a leader with a slower wall clock does not lower that clock. Only
//     ResetClock does, and only once every due record has been removed.
//   - A term serves no read and accepts no write until it has opened, that is, until its first entry has applied.
//     Its state then holds every timestamp and every removal that earlier leaders committed.
//   - A linearizable read reports a record as expired only once the replicated clock has passed its deadline (see
//     read.go). So no such read depends on a time that only the old leader knew.
//
// Nor can a new leader expire a record early by more than the clocks' permitted offset, because it stamps nothing
// until a majority of voters agrees with its wall clock (see clockGuard). It needs nothing else from the old
// leader: deadlines are absolute times in the state, and the sweeper resumes from the expiry index.
type term struct {
	*consensus.Leadership
	node *Node
	ctx  context.Context // the same as Leadership.Context()

	clock    *clockGuard
	proposer *proposer.Proposer
	sweeper  *ttl.Sweeper
	space    *spaceguard.Guard
	actions  *actions.Supervisor
	// opened is closed once an entry of this term has applied. Only then does
	// the state hold all that earlier leaders committed.
	opened chan struct{}
	// clockEpoch is the clock's epoch in the last applied state. Only the method applied uses it.
	clockEpoch uint64
	// membersLock holds a value during a change of the members or of the format; see lockMembers.
	membersLock chan struct{}
}

func newTerm(n *Node, l *consensus.Leadership) *term {
	t := &term{Leadership: l, node: n, ctx: l.Context(), opened: make(chan struct{})}
	t.clock = newClockGuard(t)
	t.proposer = proposer.New(proposer.Config{
		Leadership: l, Opened: t.opened, Machine: n.machine, Clock: n.clock, StepFilter: n.stepFilter, Version: n.config.Version, Secured: n.root != nil,
		AwaitClock: t.Now, CheckFormat: t.checkCommandFormat, CheckSpace: t.checkSpace, CheckDoubt: n.checkIndependentOfDoubt, ReplyRoom: n.replyRoom,
	})
	t.space = spaceguard.New(spaceguard.Config{
		Leadership: l, Machine: n.machine, Log: n.store, Ask: n.askSpace,
		QueuedBytes: func() uint64 {
			_, bytes := t.proposer.Queued()
			return bytes
		},
		NotifySweeper: func(collection uint64, since ttl.Time) { t.sweeper.Notify(collection, since) },
	})
	t.sweeper, t.membersLock = ttl.NewSweeper(t.space, t), make(chan struct{}, 1)
	t.actions = actions.NewSupervisor(n.config.Actions, actions.Leader{
		Machine: n.machine, Key: n.config.Key, Log: n.log, Propose: t.do,
		LatestView: func(ctx context.Context) (*state.View, error) {
			view, _, err := n.barrier(ctx)
			return view, err
		},
	})
	return t
}

// start starts the leader's duties. The sweeper and the maintenance start only once the term has opened.
func (t *term) start() {
	t.node.clock.Distrust()
	t.node.stepFilter.SetLone(t.Raft.IsLoneVoter())
	t.space.Start()
	t.Go(t.clock.run)
	t.Go(t.watchDoubt)
	t.Go(t.proposer.Run)
	t.Go(func() {
		for t.do(t.ctx, tick()) != nil {
			if t.ctx.Err() != nil {
				return
			}
		}
		t.raiseFormatBeforeServing()
		close(t.opened)
		t.Go(t.retryRaisingFormat)
		t.Go(t.runMaintenance)
		t.Go(func() {
			if err := t.actions.Run(t.ctx); t.ctx.Err() == nil {
				t.node.failure.Fail(fmt.Errorf("the actions cannot be read: %w", err))
			}
		})
		if err := t.sweeper.Run(t.ctx); t.ctx.Err() == nil {
			t.node.failure.Fail(fmt.Errorf("the expiry index cannot be read: %w", err))
		}
	})
}

// tick returns a command that changes no record. Its entry advances the replicated clock, as every entry does.
func tick() *pb.Command { return &pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}} }

// do proposes one of the leader's own commands, ahead of the clients' commands, and waits for it to apply.
func (t *term) do(ctx context.Context, command *pb.Command) error {
	result, err := t.proposer.Submit(ctx, command, proposer.Urgent)
	return errors.Join(err, errcode.Decode(result.GetFailure()))
}

// checkUsable returns an error if this leader's clock has failed its check. The leader must then serve no request.
func (t *term) checkUsable() error {
	if problem := t.clock.lastProblem(); problem != "" {
		return errcode.New(errcode.Unavailable, "%s", problem)
	}
	return nil
}

// applied announces a commit to the followers, and tells the sweeper of new deadlines. It must not block.
func (t *term) applied(a fsm.Applied) {
	if a.Term == t.OwnTerm {
		t.AnnounceCommit(a.Index, t.proposer.Busy())
	}
	// The term is 0 if it is not known, as after the install of a snapshot. A new epoch means that the clock has been
	// reset. In either case, what the sweeper knows of the deadlines may be out of date.
	if a.Term == 0 || a.Clock.Epoch != t.clockEpoch {
		t.clockEpoch = a.Clock.Epoch
		t.sweeper.Rescan()
	}
	if a.ActionsChanged {
		t.actions.Notify()
	}
	for collection, slot := range a.Scheduled {
		t.sweeper.Notify(collection, slot)
	}
}

// Now implements ttl.Leader.
func (t *term) Now(ctx context.Context) (ttl.Time, error) {
	stamp, err := t.clock.stamp(ctx)
	return stamp.Time, err
}

// Alarm implements ttl.Leader.
func (t *term) Alarm(at ttl.Time) (<-chan time.Time, func()) { return t.node.clock.Alarm(at) }

// Busy implements ttl.Leader.
func (t *term) Busy() bool { return t.proposer.Busy() }

// Sweep implements ttl.Leader.
func (t *term) Sweep(ctx context.Context, batches []ttl.Batch) error {
	sweep := &pb.Sweep{}
	for _, batch := range batches {
		candidates := make([]*pb.Sweep_Candidate, len(batch.Candidates))
		for i, c := range batch.Candidates {
			candidates[i] = &pb.Sweep_Candidate{Key: c.Key, Revision: c.Revision}
		}
		sweep.Batches = append(sweep.Batches, &pb.Sweep_Batch{
			CollectionId: batch.Collection, Candidates: candidates, Cascade: uint32(batch.Cascade), Upkeep: uint32(batch.Upkeep),
		})
	}
	command := &pb.Command{Kind: &pb.Command_Sweep{Sweep: sweep}}
	t.space.PaceSweep(ctx, command)
	return t.do(ctx, command)
}

// minMaintenancePause is the least time between two rounds of maintenance while a disk has little room.
const minMaintenancePause = 250 * time.Millisecond

// runMaintenance periodically trims the feeds, and discards the images of records that no reader of a feed needs. If
// stored replies have expired and no write has come to delete them, it commits a tick, whose entry deletes them.
func (t *term) runMaintenance() {
	ticker := time.NewTicker(min(5*time.Second, t.node.config.Feed.Age/4))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-t.space.TrimDue():
			wait.For(t.ctx, minMaintenancePause)
		case <-t.ctx.Done():
			return
		}
		commands, err := t.maintenanceCommands()
		if err != nil && t.ctx.Err() == nil {
			t.node.failure.Fail(fmt.Errorf("the feed cannot be read: %w", err))
		}
		for _, command := range commands {
			_ = t.do(t.ctx, command) // If it fails, the next round makes the command again.
		}
	}
}

// feedRetention returns how much of each feed to keep. It reduces the default size to fit the smallest member's disk,
// which one feed could otherwise keep full for a day.
func (t *term) feedRetention() query.FeedRetention {
	keep := t.node.config.Feed
	if _, smallest := t.space.LeastRoom(); keep.Bytes == defaultFeedBytes {
		keep.Bytes = min(keep.Bytes, diskspace.PlanFor(smallest).Feed)
	}
	return keep
}

func (t *term) maintenanceCommands() ([]*pb.Command, error) {
	now, err := t.Now(t.ctx)
	if err != nil {
		return nil, err
	}
	view, err := t.node.machine.View()
	if err != nil {
		return nil, err
	}
	defer view.Release()
	var commands []*pb.Command
	if reply.HasExpiredReplies(view, now) {
		commands = append(commands, tick())
	}
	trims, err := query.Trims(view, t.feedRetention(), now)
	for _, trim := range trims {
		commands = append(commands, &pb.Command{Kind: &pb.Command_TrimFeed{TrimFeed: trim}})
	}
	if err != nil {
		return nil, err
	}
	releases, err := query.ImageReleases(view, t.node.config.Feed, now)
	for _, release := range releases {
		commands = append(commands, &pb.Command{Kind: &pb.Command_ReleaseImages{ReleaseImages: release}})
	}
	return commands, err
}

// checkSpace returns once every member has room for a client's command, or with a refusal.
func (t *term) checkSpace(ctx context.Context, command *pb.Command) error {
	if changesNothing(command) || kinds.OfCommand(command).OnlyAudits {
		return nil // Reads and backups depend on these commands, and must work on a full disk.
	}
	err := t.space.Admit(ctx, command)
	if err != nil && errors.Is(err, ctx.Err()) {
		return proposer.ErrWithdrawn
	}
	return err
}
