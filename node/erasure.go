package node

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/erasure"
	"github.com/lapse/lapse/ttl"
)

// This file connects the member's eraser (package erasure) to Raft, and combines the reports of all members.

// maxRetainers is the most retainers of each kind that a status lists. A retainer (pb.Retainer) is something that keeps
// removed data on a disk, such as a backup in progress or a member that is down.
const maxRetainers = 10

func (n *Node) newEraser() *erasure.Eraser {
	return erasure.New(erasure.Config{
		Within: n.config.EraseWithin, FollowerTimeout: min(n.config.InstallTimeout, n.config.EraseWithin/8),
		Dir: n.dir, Logger: n.log, Now: n.Now, CatchUp: n.catchUpAndReport, SnapshotAfter: n.snapshotAfter,
		OldestNeeded: func() uint64 {
			if r := n.leaderState.Load().Raft; r != nil {
				return r.OldestNeeded()
			}
			return math.MaxUint64
		},
	})
}

// catchUpAndReport is catchUp, and also returns the point that this member has reached.
func (n *Node) catchUpAndReport(ctx context.Context) (erasure.Point, error) {
	view, point, err := n.barrier(ctx)
	if err != nil {
		return erasure.Point{}, err
	}
	defer view.Release()
	return erasure.Point{Index: view.Index(), Time: ttl.Time(point.Now)}, nil
}

// snapshotAfter takes a snapshot of a later entry than index. If there is no such entry, it first commits a tick.
func (n *Node) snapshotAfter(ctx context.Context, index uint64) error {
	if n.machine.Applied() <= index {
		view, err := n.viewAfterTick(ctx)
		if err != nil {
			return err
		}
		view.Release()
	}
	r := n.leaderState.Load().Raft
	if r == nil {
		return errNoLeader
	}
	return r.Snapshot(ctx)
}

// Erasure says how far the cluster has erased released data.
type Erasure struct {
	// Through is the time before which all released data is gone from every member; 0 if that is not known.
	Through ttl.Time
	// Within is this member's --erase-within.
	Within time.Duration
	// Retained lists what is keeping removed data on a disk, the oldest of each kind first.
	Retained []*pb.Retainer

	// confirmedThrough is the earliest pb.ErasureReport.ConfirmedThrough among the members.
	confirmedThrough ttl.Time
	members          []memberErasure
}

type memberErasure struct {
	consensus.Member
	// report is nil if the member did not answer. through is the last erased_through that the member has reported, or 0
	// if it has reported none.
	report  *pb.ErasureReport
	through ttl.Time
}

func (n *Node) erasureReport(request *pb.ErasureRequest) *pb.ErasureReport {
	report := n.eraser.Report(request.HurryIndex)
	report.Readers = n.readers.List()
	return report
}

// askErasure asks the members how far they have erased. It does not ask those whose ids are in skip.
func (n *Node) askErasure(ctx context.Context, request *pb.ErasureRequest, skip ...string) Erasure {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	members := n.leaderState.Load().Raft.Members()
	slices.SortFunc(members, func(a, b consensus.Member) int { return cmp.Compare(a.Name, b.Name) })
	e := Erasure{Within: n.config.EraseWithin, members: make([]memberErasure, len(members))}
	var asking sync.WaitGroup
	for i, m := range members {
		e.members[i].Member = m
		if m.ID == n.id {
			e.members[i].report = n.erasureReport(request)
		} else if peer, err := n.cluster.Peer(m.ID); err == nil && !slices.Contains(skip, m.ID) {
			asking.Go(func() { e.members[i].report, _ = peer.Erasure(ctx, request) }) // A member of 1.0.0 lacks this call.
		}
	}
	asking.Wait()
	reports := map[string]*pb.ErasureReport{}
	for _, m := range e.members {
		reports[m.ID] = m.report
	}
	known := n.eraser.MergeReports(reports)
	for i := range e.members {
		m := &e.members[i]
		m.through = ttl.Time(known[m.ID])
		confirmed := min(m.through, ttl.Time(m.report.GetConfirmedThrough()))
		if i == 0 {
			e.Through, e.confirmedThrough = m.through, confirmed
		}
		e.Through, e.confirmedThrough = min(e.Through, m.through), min(e.confirmedThrough, confirmed)
	}
	return e
}

// watchErasure asks the other members now and then how far they have erased, so that this member has a recent answer to
// report for a member that later becomes unreachable.
func (n *Node) watchErasure() {
	for wait.For(n.ctx, n.config.EraseWithin/8) {
		n.askErasure(n.ctx, &pb.ErasureRequest{})
	}
}

// asRetainer describes the member as a pb.Retainer, with the reason why it has not erased more.
func (m memberErasure) asRetainer() *pb.Retainer {
	r := &pb.Retainer{Kind: "member", Name: m.Name, Since: int64(m.through), Description: "it is erasing"}
	if m.report == nil {
		r.Description = "it does not answer, or runs lapse 1.0.0, which does not erase"
	} else if m.report.WaitingFor != "" {
		r.Description = "it is waiting for " + m.report.WaitingFor
	}
	return r
}

// describeErasure adds to a status how far each member has erased, and what holds any of them back.
func (n *Node) describeErasure(ctx context.Context, s *Status) {
	var unreachable []string
	for _, m := range s.Members {
		if !m.Reachable {
			unreachable = append(unreachable, m.ID)
		}
	}
	s.Erasure = n.askErasure(ctx, &pb.ErasureRequest{}, unreachable...)
	for _, m := range s.Erasure.members {
		if i := slices.IndexFunc(s.Members, func(listed MemberStatus) bool { return listed.ID == m.ID }); i >= 0 {
			s.Members[i].ErasedThrough = m.through
		}
		within, age := cmp.Or(millis(m.report.GetWithin()), n.config.EraseWithin), n.Now().Std().Sub(m.through.Std())
		if m.through == 0 || age > within || m.report == nil || m.report.WaitingFor != "" {
			s.Erasure.Retained = append(s.Erasure.Retained, m.asRetainer())
		}
		if m.through != 0 && age > within {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s may hold data that was released %v ago, and the bound is %v; %s",
				m.Name, age.Round(time.Second), within, m.asRetainer().Description))
		}
		s.Erasure.Retained = append(s.Erasure.Retained, m.report.GetReaders()...)
	}
}

// retain adds to Retained, and keeps only the oldest maxRetainers of each kind.
func (e *Erasure) retain(more []*pb.Retainer) {
	all, listed := slices.Concat(e.Retained, more), map[string]int{}
	slices.SortStableFunc(all, func(a, b *pb.Retainer) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Since, b.Since))
	})
	e.Retained = slices.DeleteFunc(all, func(r *pb.Retainer) bool {
		listed[r.Kind]++
		return listed[r.Kind] > maxRetainers
	})
}

// HasErased reports whether every member has erased what was released by a time. If not, it also returns the time by
// which they should have, going by this member's --erase-within. The caller has checked the token.
func (n *Node) HasErased(ctx context.Context, releasedBy ttl.Time) (erased bool, due ttl.Time) {
	e := n.askErasure(ctx, &pb.ErasureRequest{})
	return e.confirmedThrough > releasedBy, releasedBy + ttl.Time(e.Within.Milliseconds())
}
