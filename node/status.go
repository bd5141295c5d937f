package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/disk"
	"github.com/lapse/lapse/node/health"
	"github.com/lapse/lapse/node/spaceguard"
	"github.com/lapse/lapse/ttl"
)

// Status is the cluster as one member sees it.
type Status struct {
	ClusterID      string
	Term, Revision uint64
	Format         uint32
	Members        []MemberStatus
	// Removed lists the names that have been removed, and cannot join until they are added again.
	Removed []string
	// Records counts the live records. Backlog counts those that are due and not yet swept.
	Collections, Records, Backlog uint64
	// Estimated is set if Records may include due records that Backlog leaves out.
	Estimated bool
	// BacklogAge is how long the oldest record of the backlog has been due. It leaves out collections that are
	// paused or have a sweep rate.
	BacklogAge time.Duration
	// Sweeping is set during a rebuild or an index build, and while the sweeper has due work that no pause or sweep
	// rate holds back.
	Sweeping bool
	Expiry   health.Expiry
	Erasure  Erasure
	Actions  []query.Action
	Warnings []string

	evidence health.Evidence
	// shortOfSpace names the members whose probes say that their disks are nearly full.
	shortOfSpace []string
}

// MemberStatus describes one member. If Reachable is false, the fields after it are zero.
type MemberStatus struct {
	Name, ID, PeerAddress, GossipAddress string
	// ErasedThrough is the last time that the member is known to have erased through; 0 if there is none, and in
	// the result of Members.
	ErasedThrough ttl.Time
	// A member that is neither a Voter nor a Replica is still joining.
	Voter, Replica     bool
	Reachable, Healthy bool
	Applied, Lag       uint64
	ClockOffset        time.Duration
	Version            string
	MaxFormat          uint32
	KeepFormat         bool
	// Space is nil if the member runs 1.0.0, and in the result of Members.
	Space *Space
}

// Space is a member's disk, and what it keeps there.
type Space struct {
	disk.Status
	diskspace.Usage
}

// Status asks every member how it is, and counts the records. It works without a leader.
func (n *Node) Status(ctx context.Context) (Status, error) {
	return n.status(ctx, func(s *Status) error {
		n.describeDisks(ctx, s)
		n.describeErasure(ctx, s)
		if err := n.addOwnState(ctx, s); err != nil {
			return err
		}
		s.Expiry = s.assessExpiry()
		return nil
	})
}

// Members returns the part of Status that describes the members. It leaves out the disks, the counts of records
// and the health of expiry. It works without a leader, but fails as Unavailable while the cluster is still forming or
// this member is still joining it, so that a client waits or asks another member.
func (n *Node) Members(ctx context.Context) (Status, error) {
	return n.status(ctx, func(s *Status) error {
		view, err := n.machine.View()
		if err != nil {
			return err
		}
		defer view.Release()
		if len(s.Members) == 0 || view.Index() == 0 {
			return errcode.New(errcode.Unavailable, "%s is not yet in a cluster that has elected a leader; its log says what it is waiting for", n.name)
		}
		return nil
	})
}

// status describes the members, and then calls complete to add anything else.
func (n *Node) status(ctx context.Context, complete func(*Status) error) (Status, error) {
	if err := n.Permit(ctx, access.Read("")); err != nil {
		return Status{}, err
	}
	if err := n.limiters.status.acquire(ctx); err != nil {
		return Status{}, err
	}
	defer n.limiters.status.release()
	if n.removed.Load() {
		return Status{}, n.errRemoved() // What it knows is out of date.
	}
	r := n.leaderState.Load()
	s := Status{ClusterID: n.ClusterID(), evidence: health.Evidence{Self: n.name, Leader: r.Leader.Name}}
	if r.Leader.ID != "" {
		// Catch up with the leader, if that is quick, so that the status includes what the caller has just done.
		brief, cancel := context.WithTimeout(ctx, n.config.ElectionTimeout)
		if view, point, err := n.barrier(brief); err == nil {
			view.Release()
			s.evidence.Confirmed, s.evidence.Now = true, ttl.Time(point.Now)
		}
		cancel()
	}
	s.Format = n.Format()
	members := r.Raft.Members()
	switch {
	case len(members) == 0:
		s.Warnings = append(s.Warnings, n.name+" is not yet in a cluster; its log says what it is waiting for")
	case r.Leader.ID == "":
		s.Warnings = append(s.Warnings, "there is no leader, so only stale reads are served")
	}
	if err := n.cluster.CheckNotClaimed(); err != nil {
		s.Warnings = append(s.Warnings, err.Error())
	}
	if r.Raft != nil {
		s.Term = r.Raft.Term()
	}
	memberRecords, err := n.memberRecords()
	if err != nil {
		return s, err
	}
	for _, name := range slices.Sorted(maps.Keys(memberRecords)) {
		if memberRecords[name].Removed && members.Named(name).ID == "" {
			s.Removed = append(s.Removed, name)
		}
	}
	n.describeMembers(ctx, members, memberRecords, &s)
	err = complete(&s)
	return s, err
}

func (n *Node) describeMembers(ctx context.Context, members consensus.Members, memberRecords map[string]*pb.MemberRecord, s *Status) {
	results := slices.SortedFunc(n.probeAll(ctx, members, probeTimeout), func(a, b probeResult) int { return cmp.Compare(a.Name, b.Name) })
	var furthest uint64
	for _, probed := range results {
		furthest = max(furthest, probed.response.GetApplied())
	}
	for _, probed := range results {
		at := n.cluster.Addresses(probed.ID)
		m := MemberStatus{
			Name: probed.Name, ID: probed.ID, PeerAddress: at.Peer, GossipAddress: at.Gossip,
			Voter: probed.Voter, Replica: !probed.Voter && memberRecords[probed.Name].GetReplica(),
		}
		if probed.response == nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s does not answer %s", probed.Name, n.name))
		} else {
			m.Reachable, m.Healthy, m.ClockOffset = true, probed.response.Ready, probed.offset.Estimate
			m.Applied, m.Lag = probed.response.Applied, furthest-probed.response.Applied
			release := pb.ReleaseOrFirst(probed.response.Release)
			m.Version, m.MaxFormat, m.KeepFormat = release.Version, release.MaxFormat, probed.response.KeepFormat
		}
		if m.Reachable && !m.Healthy {
			s.Warnings = append(s.Warnings, probed.Name+" cannot serve; its log says why")
		}
		if probed.offset.Beyond(n.config.MaxClockOffset) {
			s.evidence.Offsets = append(s.evidence.Offsets, describeOffset(probed))
			s.Warnings = append(s.Warnings, fmt.Sprintf("by the clock of %s, %s, and the limit is %v; correct the clocks",
				n.name, describeOffset(probed), n.config.MaxClockOffset))
		}
		if probed.response.GetShortOfSpace() {
			s.shortOfSpace = append(s.shortOfSpace, probed.Name)
		}
		if warning := probed.response.GetClockWarning(); warning != "" {
			s.Warnings, s.evidence.LeaderClock = append(s.Warnings, warning), warning
		}
		s.Members = append(s.Members, m)
	}
	if warning := formatWarning(s.Format, results); warning != "" {
		s.Warnings = append(s.Warnings, warning)
	}
}

// describeDisks asks the members that have answered what uses their disks.
func (n *Node) describeDisks(ctx context.Context, s *Status) {
	reports := make([]*pb.SpaceResponse, len(s.Members))
	var asking sync.WaitGroup
	for i, m := range s.Members {
		if m.Reachable {
			asking.Go(func() { reports[i], _ = n.askSpace(ctx, m.ID, &pb.SpaceRequest{WithUsage: true}) }) // A member of 1.0.0 lacks this call.
		}
	}
	asking.Wait()
	for i, r := range reports {
		m := &s.Members[i]
		if r != nil {
			m.Space = &Space{disk.Status{Free: r.Free, Total: r.Size, Reserve: r.Reserve, Short: r.Short, Encrypted: r.Encrypted}, spaceguard.UsageOf(r)}
		}
		if r.GetShort() || r == nil && slices.Contains(s.shortOfSpace, m.Name) {
			s.Warnings = append(s.Warnings, spaceguard.Refusal(m.Name, r).Error())
		}
	}
}

// addOwnState adds to s all that comes from this member's own state: the counts of records, the backlog, the actions,
// what retains removed data, and the warnings about those.
func (n *Node) addOwnState(ctx context.Context, s *Status) error {
	view, err := n.machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	if !s.evidence.Confirmed {
		s.evidence.Now = n.Now()
	}
	// The leader's time is used where possible. If this member's clock were ahead, the sweeper would seem to be
	// behind.
	reader := query.At(view, s.evidence.Now)
	summaries, err := reader.EstimateCollections(ctx)
	s.evidence.Now, s.evidence.Collections = reader.Now(), summaries
	oldest := ttl.Never
	for _, c := range summaries {
		s.Records, s.Backlog, s.Sweeping = s.Records+c.Records, s.Backlog+c.Backlog, s.Sweeping || c.Settings.Rebuilding || state.BuildsIndex(c.Settings)
		if s.Estimated = s.Estimated || c.Estimated; c.Settings.Paused {
			s.Warnings = append(s.Warnings, fmt.Sprintf("the sweep of %s is paused, with a backlog of %d; see: lapse policy resume", c.Settings.Name, c.Backlog))
		} else if !c.Paced {
			s.Sweeping, oldest = s.Sweeping || c.Backlog > 0 || c.EarlyWorkDue, min(oldest, c.BacklogSince)
		}
	}
	s.Revision, s.Collections = view.Revision(), uint64(len(summaries))
	if oldest != ttl.Never {
		s.BacklogAge = reader.Now().Std().Sub(oldest.Std())
	}
	if s.BacklogAge >= health.LateBacklog {
		s.Warnings = append(s.Warnings, fmt.Sprintf("the sweeper is %v behind; due records are hidden, but their events are late",
			s.BacklogAge.Round(time.Second)))
	}
	if err != nil {
		return err
	}
	if s.Actions, err = reader.Actions(""); err != nil {
		return err
	}
	for _, a := range s.Actions {
		if warning := a.Warning(reader.Now()); warning != "" {
			s.Warnings = append(s.Warnings, warning)
		}
	}
	retained, err := reader.Retained(summaries, n.config.Feed)
	s.Erasure.retain(retained)
	return err
}

// assessExpiry completes the evidence from the rest of the status, and assesses it.
func (s *Status) assessExpiry() health.Expiry {
	e := s.evidence
	e.Backlog, e.BacklogAge = s.Backlog, s.BacklogAge
	for _, m := range s.Members {
		if m.Voter {
			e.Voters++
		}
		if m.Voter && m.Reachable {
			e.VotersReached++
		}
		e.AnyServing = e.AnyServing || m.Healthy
	}
	return health.Assess(e)
}
