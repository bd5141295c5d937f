package node

import (
	"context"
	"sync"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const (
	// longestDelay is how long a command waits for room before it is refused.
	longestDelay = time.Second
	// A follower that is short says so with each request for a read point, and is believed for shortageLasts.
	shortageLasts = time.Second
)

// spaceGuard admits commands against the disks of all the members that are in touch, since each
// stores all that is committed. A command is delayed or refused only before it is queued,
// so one that is refused can never apply. diskspace.Budget has the arithmetic.
type spaceGuard struct {
	term *term
	// trimDue wakes tidy, since trimming the feeds may free space.
	trimDue chan struct{}

	mu     sync.Mutex
	budget diskspace.Budget
	// reports has the latest of each member that is in the budget, by name.
	reports map[string]*pb.SpaceResponse
	// reported is closed, and replaced, at each report. wanted is closed once new ones are needed, and replaced then too.
	reported, wanted chan struct{}
	// shortage is the last that a follower has told of by itself, which is all that one of 1.0.0 does.
	shortage struct {
		member string
		at     time.Time
	}
	// pausedBuilds has, by collection id, when the build of an index was put off.
	pausedBuilds map[uint64]ttl.Time
}

// newSpaceGuard starts from the leader's own report, since commands arrive before the others' do.
func newSpaceGuard(t *term) *spaceGuard {
	g := &spaceGuard{
		term: t, trimDue: make(chan struct{}, 1), reports: map[string]*pb.SpaceResponse{},
		reported: make(chan struct{}), wanted: make(chan struct{}), pausedBuilds: map[uint64]ttl.Time{},
	}
	own, _ := t.node.spaceReport(&pb.SpaceRequest{}) // An error concerns only the usage.
	g.applyReport(t.node.name, own, false)
	return g
}

// checkSpace returns once every member has room for a client's command, or with a refusal.
func (t *term) checkSpace(ctx context.Context, command *pb.Command) error {
	if changesNothing(command) {
		return nil // Reads depend on these.
	}
	cost, err := t.space.estimate(command)
	if err != nil {
		return err
	}
	return t.space.admit(ctx, cost)
}

// paceSweep delays a round of the sweep, which writes to the feed before a compaction frees its records. It refuses none.
func (g *spaceGuard) paceSweep(ctx context.Context, command *pb.Command) {
	if cost, err := g.estimate(command); err == nil && g.admit(ctx, cost) != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.budget.Debit(cost)
	}
}

func (g *spaceGuard) estimate(command *pb.Command) (diskspace.Cost, error) {
	view, err := g.term.node.machine.View()
	if err != nil {
		return diskspace.Cost{}, err
	}
	defer view.Release()
	room, _ := g.least()
	// With ample room, reports come soon enough to spare each write a read.
	return fsm.Estimator{View: view, ReadsRecords: room < ampleRoom}.Cost(command), nil
}

func (g *spaceGuard) least() (room, total uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.budget.Least()
}

func (g *spaceGuard) admit(ctx context.Context, cost diskspace.Cost) error {
	var timeout <-chan time.Time
	for late := false; ; {
		reported, err := g.tryAdmit(cost, late)
		if reported == nil {
			return err
		}
		if timeout == nil {
			timeout = time.After(longestDelay)
		}
		select {
		case <-reported:
		case <-timeout:
			late = true
		case <-ctx.Done():
			return errWithdrawn
		case <-g.term.ctx.Done():
			return errNotLeading
		}
	}
}

// tryAdmit debits a cost, refuses it, or returns a channel after which to try again. It does not do the last if late is set.
func (g *spaceGuard) tryAdmit(cost diskspace.Cost, late bool) (reported <-chan struct{}, _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	decision, member := g.decide(cost)
	switch {
	case decision == diskspace.Admit:
		if g.budget.Debit(cost); g.budget.WantsReports() {
			g.wantReports()
		}
		return nil, nil
	case decision == diskspace.Refuse, decision == diskspace.DelayOrRefuse && late:
		return nil, noSpace(member, g.reports[member])
	case late:
		return nil, errcode.New(errcode.Overloaded, "writes come faster than the disk of %s makes room for them; slow down and try again", member)
	}
	g.wantReports()
	return g.reported, nil
}

// decide needs mu.
func (g *spaceGuard) decide(cost diskspace.Cost) (diskspace.Decision, string) {
	if s := g.shortage; cost.Class == diskspace.NewData && s.member != "" && g.reports[s.member] == nil && time.Since(s.at) < shortageLasts {
		return diskspace.Refuse, s.member
	}
	return g.budget.Decide(cost)
}

// takesNewData needs mu.
func (g *spaceGuard) takesNewData() bool {
	decision, _ := g.decide(diskspace.Cost{Class: diskspace.NewData})
	return decision <= diskspace.Delay
}

// wantReports needs mu.
func (g *spaceGuard) wantReports() {
	select {
	case <-g.wanted:
	default:
		close(g.wanted)
	}
}

func (g *spaceGuard) noteShortage(member string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shortage.member, g.shortage.at = member, time.Now()
}

// noSpace explains a refusal by a member's report, which is nil if it runs 1.0.0.
func noSpace(member string, report *pb.SpaceResponse) error {
	advice := "lapse status says what uses the space; free some of that, or give it more"
	if report.GetUsage() != nil {
		advice = usageOf(report).Advice(report.Size - min(report.Size, report.Free))
	}
	return errcode.New(errcode.NoSpace, "the disk of %s is nearly full, so new data is refused; %s", member, advice)
}
