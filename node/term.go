package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/spaceguard"
	"github.com/lapse/lapse/ttl"
)

// term is one spell as the leader. Every duty ends with its context.
type term struct {
	*consensus.Leadership
	node *Node
	ctx  context.Context // the Leadership's

	clock    *clockGuard
	proposer *proposer
	sweeper  *ttl.Sweeper
	space    *spaceguard.Guard
	// opened is closed once an entry of this term has applied. Only then does
	// the state hold all that earlier leaders committed.
	opened chan struct{}
	// clockEpoch is that of the last state, for applied alone.
	clockEpoch uint64
	// membersLock holds a token during a change of the members or of the format.
	membersLock chan struct{}
}

func newTerm(n *Node, l *consensus.Leadership) *term {
	t := &term{Leadership: l, node: n, ctx: l.Context(), opened: make(chan struct{})}
	t.clock, t.proposer = newClockGuard(t), newProposer(t)
	t.space = spaceguard.New(spaceguard.Config{
		Leadership: l, Machine: n.machine, Log: n.store, Ask: n.askSpace, QueuedBytes: t.proposer.queuedBytes,
		NotifySweeper: func(collection uint64, since ttl.Time) { t.sweeper.Notify(collection, since) },
	})
	t.sweeper, t.membersLock = ttl.NewSweeper(t.space, t), make(chan struct{}, 1)
	return t
}

func (t *term) start() {
	t.node.clock.Distrust()
	t.node.stepFilter.SetLone(t.Raft.IsLoneVoter())
	t.space.Start()
	t.Go(t.clock.run)
	t.Go(t.watchDoubt)
	t.Go(t.proposer.run)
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
		if err := t.sweeper.Run(t.ctx); t.ctx.Err() == nil {
			t.node.failure.Fail(fmt.Errorf("the expiry index cannot be read: %w", err))
		}
	})
}

func tick() *pb.Command { return &pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}} }

// do proposes one of the leader's own commands, ahead of those of clients.
func (t *term) do(ctx context.Context, command *pb.Command) error {
	result, err := t.proposer.submit(ctx, command, urgent)
	return errors.Join(err, errcode.Decode(result.GetFailure()))
}

// checkUsable refuses requests to a leader whose clock has failed its check.
func (t *term) checkUsable() error {
	if problem := t.clock.lastProblem(); problem != "" {
		return errcode.New(errcode.Unavailable, "%s", problem)
	}
	return nil
}

func (t *term) applied(a fsm.Applied) {
	if a.Term == t.OwnTerm {
		t.AnnounceCommit(a.Index, t.proposer.busy())
	}
	if a.Term == 0 || a.Clock.Epoch != t.clockEpoch {
		t.clockEpoch = a.Clock.Epoch
		t.sweeper.Rescan()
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
func (t *term) Busy() bool { return t.proposer.busy() }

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

// leastMaintenancePause is the time between two looks at the feeds while a disk has little room.
const leastMaintenancePause = 250 * time.Millisecond

// runMaintenance trims the feeds, discards their unwanted images, and lets stored answers go when no write does.
func (t *term) runMaintenance() {
	ticker := time.NewTicker(min(5*time.Second, t.node.config.Feed.Age/4))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-t.space.TrimDue():
			wait.For(t.ctx, leastMaintenancePause)
		case <-t.ctx.Done():
			return
		}
		commands, err := t.maintenanceCommands()
		if err != nil && t.ctx.Err() == nil {
			t.node.failure.Fail(fmt.Errorf("the feed cannot be read: %w", err))
		}
		for _, command := range commands {
			_ = t.do(t.ctx, command) // It is found again next time.
		}
	}
}

// retention fits the default size of a feed to the smallest disk, which one feed could otherwise fill for a day.
func (t *term) retention() query.Retention {
	keep := t.node.config.Feed
	if _, smallest := t.space.Least(); keep.Bytes == Defaults().Feed.Bytes {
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
	trims, err := query.Trims(view, t.retention(), now)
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
