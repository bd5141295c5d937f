package spaceguard

import (
	"context"
	"slices"
	"time"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/pb"
)

const (
	// CheckInterval is how often a disk is measured.
	CheckInterval = 100 * time.Millisecond
	// RoomyCheckInterval replaces CheckInterval while the disk has more than AmpleRoom above its reserve.
	RoomyCheckInterval = time.Second
	// AmpleRoom is so much free space that writes cannot use it up between two reports.
	AmpleRoom = 4 << 30
	// minReportPause is the least time between two reports of one member, even if wantReports is called meanwhile.
	minReportPause = 5 * time.Millisecond
	// stuckAfter is how long a follower may apply nothing, while the leader is ahead of it, before the follower
	// counts as stuck. Writers do not wait for a stuck follower.
	stuckAfter = time.Second
	// A follower counts as catching up after an absence if the entries that it has not applied exceed twice its disk
	// plan's TrailingLog by more than catchingUpBeyond bytes. The budget then ignores the Window in its report, so that
	// writers do not wait for it.
	catchingUpBeyond = 8 << 20
)

// Start starts a goroutine that polls each member, and starts and stops others as the members change.
func (g *Guard) Start() {
	t := g.config.Leadership
	t.Go(func() {
		asked := map[consensus.Member]context.CancelFunc{}
		for ok := true; ok; ok = wait.For(t.Context(), CheckInterval) {
			members := t.Raft.Members()
			for i := range members {
				members[i].Voter = false // A promotion must not restart the member's poller.
			}
			for m, stop := range asked {
				if !slices.Contains(members, m) {
					stop()
					delete(asked, m)
				}
			}
			for _, m := range members {
				if asked[m] == nil {
					ctx, stop := context.WithCancel(t.Context())
					asked[m] = stop
					t.Go(func() { g.pollMember(ctx, m) })
				}
			}
		}
	})
}

// pollMember asks one member for reports until ctx ends. Each member has its own goroutine, so that a member which
// does not answer does not delay the others' reports.
func (g *Guard) pollMember(ctx context.Context, m consensus.Member) {
	defer g.applyReport(m.Name, nil, false)
	applied, movedAt := uint64(0), time.Now()
	for ctx.Err() == nil {
		own := g.config.Machine.Applied()
		report, err := g.config.Ask(ctx, m.ID, &pb.SpaceRequest{})
		if err != nil {
			g.applyReport(m.Name, nil, false)
			wait.For(ctx, CheckInterval)
			continue
		}
		if report.Applied != applied || report.Applied >= own {
			applied, movedAt = report.Applied, time.Now()
		}
		wanted := g.applyReport(m.Name, report, time.Since(movedAt) > stuckAfter)
		pause := CheckInterval
		if report.Size == 0 || report.ExpectedFree > report.Reserve+AmpleRoom {
			pause = RoomyCheckInterval
		}
		wait.For(ctx, minReportPause)
		select {
		case <-wanted:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// applyReport updates the budget from a member's report. If the report is nil or gives no size, it drops the
// member from the budget. It returns a channel that is closed when the next report is wanted.
func (g *Guard) applyReport(name string, report *pb.SpaceResponse, stuck bool) (wanted <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if report.GetSize() == 0 {
		g.budget.Forget(name)
		delete(g.reports, name)
	} else {
		figures, pending := g.interpret(report, stuck)
		g.budget.Settle(name, figures, pending)
		g.reports[name] = report
	}
	close(g.reported)
	g.reported = make(chan struct{})
	select {
	case <-g.wanted:
		g.wanted = make(chan struct{})
	default:
	}
	room, smallest := g.budget.LeastRoom()
	// The feeds are trimmed early if new data is being refused, or if the smallest disk is a small one and the least
	// room is under twice the plan's bound on the feeds.
	if plan := diskspace.PlanFor(smallest); !g.takesNewData() || plan.Small && room < 2*plan.Feed {
		wait.Nudge(g.trimDue)
	}
	g.resumeBuilds()
	return g.wanted
}

// interpret converts a report into the budget's terms. It also returns the size of the admitted commands that the
// member had not applied when it reported. The caller holds mu.
func (g *Guard) interpret(report *pb.SpaceResponse, stuck bool) (_ diskspace.Report, pending uint64) {
	figures := diskspace.Report{
		Free: report.ExpectedFree, Total: report.Size, Reserve: report.Reserve, Short: report.Short,
		Reclaiming: report.Reclaiming && !stuck, Congested: report.Congested && !stuck, Window: diskspace.NoWindow,
	}
	if stuck {
		// A stuck member uses no more space, and the others must be able to go on without it. Its free space is
		// therefore taken to be well above its reserve, so that it delays nothing. If it reports that it is short, new
		// data is still refused.
		figures.Free = max(figures.Free, 2*figures.Reserve)
		return figures, 0
	}
	// The queue is read before the log, so that a command which moves to the log in between is counted twice
	// rather than not at all.
	queued := g.config.QueuedBytes()
	last, _ := g.config.Log.LastIndex() // It is read from memory.
	behind := g.config.Log.Between(report.Applied, last)
	if report.Window != nil && behind <= 2*diskspace.PlanFor(report.Size).TrailingLog+catchingUpBeyond {
		figures.Window = *report.Window
	}
	return figures, queued + behind
}

// UsageOf returns what a member's report says takes up its disk.
func UsageOf(answer *pb.SpaceResponse) diskspace.Usage {
	u := answer.GetUsage()
	return diskspace.Usage{
		Records: u.GetRecords(), Indexes: u.GetIndexes(), Feed: u.GetFeed(), Replies: u.GetReplies(),
		Unflushed: u.GetUnflushed(), Reclaimable: u.GetReclaimable(), Log: u.GetLog(), Ballast: u.GetBallast(),
	}
}
