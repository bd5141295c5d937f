package nemesis

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testcluster"
)

// Local is a Target of three members of a test build, on this machine.
type Local struct {
	*testcluster.Cluster
	Timeline *history.Timeline
	// Disks, if set, has the small disk of each of the first three members, which a fault can fill.
	Disks map[*testcluster.Member]Disk
	// PowerFailures adds the faults that cut the power, which need Linux.
	PowerFailures bool
	// lowered is how far the faults that reset the cluster's clock have set every clock back, for good.
	lowered time.Duration
	// emptyDisk undoes the fault that has filled a disk, or is nil.
	emptyDisk func() error
	// copies are the latest backups and survivors, which CheckCopies opens on the nodes in scratch, by name.
	copies  []dataCopy
	scratch map[string]*testcluster.Member
	// withFaultFlags is the member that a fault has restarted with extra flags, or nil. Heal restarts it without them.
	withFaultFlags *testcluster.Member
	// spares are extra nodes. added are the spares that a fault has started, and removing are the members that a
	// fault has tried to remove. RestoreMembers clears both.
	spares, added, removing []*testcluster.Member
}

// Kinds implements Target.
func (l *Local) Kinds() []Kind {
	offsetReadings := l.countedBy(func(r inject.Acknowledgement) int64 { return r.OffsetReadings })
	affectedMessages := l.countedBy(func(r inject.Acknowledgement) int64 { return r.AffectedMessages })
	delayedSyncs := l.countedBy(func(r inject.Acknowledgement) int64 { return r.DelayedSyncs })
	kinds := []Kind{
		{"skew", OfClocks, Harmless, offsetReadings(l.skew)},
		{"step-forward", OfClocks, Disables, offsetReadings(l.stepOne(+1))},
		{"step-back", OfClocks, Disables, offsetReadings(l.stepOne(-1))},
		{"all-forward", OfClocks, Harmless, offsetReadings(l.allForward)},
		{"all-back", OfClocks, Harmless, offsetReadings(l.allBack)},
		{"drift", OfClocks, NeedsTheOthers, l.drift},

		{"slow", OfLinks, Harmless, affectedMessages(l.slow)},
		{"lossy", OfLinks, Harmless, affectedMessages(l.lossy)},
		{"bridge", OfLinks, Disables, affectedMessages(l.bridge)},

		{"slow-disk", OfDisks, Disables, delayedSyncs(l.slowDisk)},

		{"isolate-leader", OfMembers, NeedsTheOthers, l.isolateLeader},
		{"one-way", OfMembers, NeedsTheOthers, l.oneWay},
		{"lingering-leader", OfMembers, NeedsTheOthers, l.lingeringLeader},
		{"kill-leader", OfMembers, Disables, l.onLeader(kill)},
		{"kill-follower", OfMembers, Disables, l.onFollower(kill)},
		{"kill-all", OfMembers, Disables, l.killAll},
		{"terminate-leader", OfMembers, Disables, l.terminateLeader},
		{"freeze-leader", OfMembers, Disables, l.onLeader((*testcluster.Member).Freeze)},
		{"freeze-follower", OfMembers, Disables, l.onFollower((*testcluster.Member).Freeze)},
		{"transfer", OfMembers, Harmless, l.transfer},
		{"wipe", OfMembers, Disables, l.wipe},
		{"snapshot", OfMembers, NeedsTheOthers, l.snapshot},
		{"mid-snapshot", OfMembers, NeedsTheOthers, l.midSnapshot},
		{"mid-sweep", OfMembers, NeedsTheOthers, l.midSweep},
		{"after-renewal", OfMembers, NeedsTheOthers, l.afterRenewal},

		{"add", OfMembers, Disables, l.addVoters},
		{"promote", OfMembers, Disables, l.promote},
		{"remove", OfMembers, Disables, l.remove},
		{"replace", OfMembers, Disables, l.replace},
		{"transfer-to", OfMembers, Disables, l.transferTo},

		{wipedFounder, OfMembers, NeedsTheOthers, l.wipeFounder},
		{loneStep, OfMembers, NeedsTheOthers, l.stepLoneVoter},

		// This is of the class that comes last, so that the reset meets the round's other faults.
		{"clock-reset", OfMembers, NeedsTheOthers, l.resetClock},
		{"backup", OfMembers, Disables, l.backup},
		{"recover", OfMembers, Disables, l.keepSurvivor},
	}
	if l.Disks != nil {
		kinds = append(kinds, Kind{"full-disk", OfDisks, NeedsTheOthers, l.fillDisk})
	}
	if l.PowerFailures {
		kinds = append(kinds, Kind{"power-loss", OfMembers, Disables, l.cutPowerToOne}, Kind{"power-loss-all", OfMembers, Disables, l.cutPowerToAll})
	}
	return kinds
}

// countedBy returns a function that wraps an Injection. The wrapped fault counts as landed only if count, summed over
// the members, rises within two seconds.
func (l *Local) countedBy(count func(inject.Acknowledgement) int64) func(Injection) Injection {
	total := func(ctx context.Context) (sum int64) {
		for _, m := range l.Members {
			// An injection that changes nothing makes the member send an acknowledgement with its current counts.
			if m.Inject(ctx, func(*inject.Faults) {}) == nil {
				sum += count(m.Acknowledgement())
			}
		}
		return sum
	}
	return func(fault Injection) Injection {
		return func(ctx context.Context, r *Round) (string, error) {
			before := total(ctx)
			detail, err := fault(ctx, r)
			return detail, errors.Join(err, landedIf(await(ctx, 2*time.Second, func() bool { return total(ctx) > before })))
		}
	}
}

// Heal implements Target.
func (l *Local) Heal(ctx context.Context) (err error) {
	if l.emptyDisk != nil {
		err, l.emptyDisk = l.emptyDisk(), nil
	}
	if l.withFaultFlags != nil {
		l.withFaultFlags.Kill()
		l.withFaultFlags = nil
	}
	for _, m := range l.Members {
		if m.Running() {
			err = errors.Join(err, m.Thaw())
		}
	}
	shift := l.rightOffset()
	for _, m := range slices.Concat(l.Members, l.added) {
		err = errors.Join(err, m.Inject(ctx, func(f *inject.Faults) { *f = inject.Faults{Number: f.Number, ClockOffset: shift} }), m.Start())
	}
	l.Timeline.Settle()
	return err
}

// CheckNoCrash implements Target.
func (l *Local) CheckNoCrash(context.Context) (err error) {
	for _, m := range l.Nodes() {
		err = errors.Join(err, m.CheckNoCrash())
	}
	return err
}

// roles returns the leader, and the followers in a random order.
func (l *Local) roles(ctx context.Context, r *Round) (leader *testcluster.Member, followers []*testcluster.Member, err error) {
	if leader, err = l.Leader(ctx); err != nil {
		return nil, nil, err
	}
	followers = l.Others(leader)
	r.Rand.Shuffle(len(followers), func(i, j int) { followers[i], followers[j] = followers[j], followers[i] })
	return leader, followers, nil
}

// pickVictim returns a follower one time in odds, and otherwise the leader.
func (l *Local) pickVictim(ctx context.Context, r *Round, odds int) (*testcluster.Member, error) {
	leader, followers, err := l.roles(ctx, r)
	if err == nil && r.Rand.IntN(odds) == 0 {
		return followers[0], nil
	}
	return leader, err
}

// awaitOtherLeader waits for another member to lead.
func (l *Local) awaitOtherLeader(ctx context.Context, leader *testcluster.Member) error {
	return awaitLeader(ctx, l.Access, testcluster.Collect(l.Others(leader), func(m *testcluster.Member) string { return m.Address }))
}

// Elections counts the times that a node of the cluster has become the leader.
func (l *Local) Elections() (count int) {
	for _, m := range slices.Concat(l.Members, l.spares) {
		count += strings.Count(m.Log(), " msg=leading ")
	}
	return count
}
