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
	// CheckInterval is how often a disk is measured. RoomyCheckInterval replaces it while the disk has more than
	// AmpleRoom above its reserve.
	CheckInterval, RoomyCheckInterval = 100 * time.Millisecond, time.Second
	// AmpleRoom is so much free space that writes cannot use it up between two reports.
	AmpleRoom = 4 << 30
	// leastReportPause is the least time between two reports of one member, however much they are wanted.
	leastReportPause = 5 * time.Millisecond
	// stuckAfter is how long a follower may apply nothing, while the leader is ahead of it, before writers no longer wait for it.
	stuckAfter = time.Second
	// catchingUpBeyond is how much log, beyond its window, shows that a follower has been away.
	catchingUpBeyond = 8 << 20
)

// Start keeps one goroutine asking each member.
func (g *Guard) Start() {
	t := g.config.Leadership
	t.Go(func() {
		asked := map[consensus.Member]context.CancelFunc{}
		for ok := true; ok; ok = wait.For(t.Context(), CheckInterval) {
			members := t.Raft.Members()
			for i := range members {
				members[i].Voter = false // A promotion changes nothing here.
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

// pollMember has a goroutine to itself, so that a member which does not answer delays no other's reports.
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
		wait.For(ctx, leastReportPause)
		select {
		case <-wanted:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// applyReport takes a member's report, or forgets the member if that is nil. It returns a channel that is closed once the next is wanted.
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
	room, smallest := g.budget.Least()
	if plan := diskspace.PlanFor(smallest); !g.takesNewData() || plan.Small && room < 2*plan.Feed {
		wait.Nudge(g.trimDue)
	}
	g.resumeBuilds()
	return g.wanted
}

// interpret returns a report as the budget takes it, and the size of the commands that its member had yet to apply.
func (g *Guard) interpret(report *pb.SpaceResponse, stuck bool) (_ diskspace.Report, pending uint64) {
	figures := diskspace.Report{
		Free: report.ExpectedFree, Total: report.Size, Reserve: report.Reserve, Short: report.Short,
		Reclaiming: report.Reclaiming && !stuck, Congested: report.Congested && !stuck, Window: diskspace.NoWindow,
	}
	if stuck {
		// It takes no more space, and the others must be able to go on without it. Only new data is refused if it is short.
		figures.Free = max(figures.Free, 2*figures.Reserve)
		return figures, 0
	}
	// The queue comes first, so that a command which moves to the log meanwhile counts twice rather than not at all.
	queued := g.config.QueuedBytes()
	last, _ := g.config.Log.LastIndex() // It is read from memory.
	behind := g.config.Log.Between(report.Applied, last)
	if report.Window != nil && behind <= 2*diskspace.PlanFor(report.Size).TrailingLog+catchingUpBeyond {
		figures.Window = *report.Window
	}
	return figures, queued + behind
}

func UsageOf(answer *pb.SpaceResponse) diskspace.Usage {
	u := answer.GetUsage()
	return diskspace.Usage{
		Records: u.GetRecords(), Indexes: u.GetIndexes(), Feed: u.GetFeed(), Replies: u.GetReplies(),
		Unflushed: u.GetUnflushed(), Reclaimable: u.GetReclaimable(), Log: u.GetLog(), Ballast: u.GetBallast(),
	}
}
