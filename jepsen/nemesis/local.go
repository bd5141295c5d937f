package nemesis

import (
	"context"
	"errors"

	"github.com/lapse/lapse/internal/inject"
	"github.com/lapse/lapse/internal/testcluster"
	"github.com/lapse/lapse/jepsen/history"
)

// Local is a Target of three processes of a test build, on loopback.
type Local struct {
	*testcluster.Cluster
	Timeline *history.Timeline
	// altered is a member that was started with flags of a fault's own.
	altered *testcluster.Member
}

// Names implements Target.
func (l *Local) Names() (names []string) {
	for _, m := range l.Members {
		names = append(names, m.Name)
	}
	return names
}

// Kinds implements Target.
func (l *Local) Kinds() []Kind {
	return []Kind{
		{"skew", OfClocks, l.skew},
		{"step-forward", OfClocks, l.stepOne(+1)},
		{"step-back", OfClocks, l.stepOne(-1)},
		{"all-forward", OfClocks, l.allForward},
		{"all-back", OfClocks, l.allBack},

		{"slow", OfLinks, l.slow},
		{"lossy", OfLinks, l.lossy},
		{"bridge", OfLinks, l.bridge},

		{"isolate-leader", OfMembers, l.isolateLeader},
		{"one-way", OfMembers, l.oneWay},
		{"lingering-leader", OfMembers, l.lingeringLeader},
		{"kill-leader", OfMembers, l.onLeader(kill)},
		{"kill-follower", OfMembers, l.onFollower(kill)},
		{"kill-all", OfMembers, l.killAll},
		{"terminate-leader", OfMembers, l.onLeader((*testcluster.Member).Terminate)},
		{"freeze-leader", OfMembers, l.onLeader((*testcluster.Member).Freeze)},
		{"freeze-follower", OfMembers, l.onFollower((*testcluster.Member).Freeze)},
		{"transfer", OfMembers, l.transfer},
		{"wipe", OfMembers, l.wipe},
		{"snapshot", OfMembers, l.snapshot},
		{"mid-snapshot", OfMembers, l.midSnapshot},
		{"mid-sweep", OfMembers, l.midSweep},
		{"after-renewal", OfMembers, l.afterRenewal},
	}
}

// Heal implements Target.
func (l *Local) Heal(ctx context.Context) (err error) {
	if l.altered != nil {
		l.altered.Kill()
		l.altered = nil
	}
	for _, m := range l.Members {
		if m.Running() {
			err = errors.Join(err, m.Thaw())
		}
	}
	shift := l.Timeline.Shift()
	for _, m := range l.Members {
		err = errors.Join(err, m.Inject(ctx, func(f *inject.Faults) { f.ClockOffset, f.Links = shift, nil }), m.Start())
	}
	l.Timeline.Settle()
	return err
}

// Crash implements Target.
func (l *Local) Crash(context.Context) (err error) {
	for _, m := range l.Members {
		err = errors.Join(err, m.Crash())
	}
	return err
}

// cast returns the leader, and the followers in an order that the dice choose.
func (l *Local) cast(ctx context.Context, r *Round) (leader *testcluster.Member, followers []*testcluster.Member, err error) {
	if leader, err = l.Leader(ctx); err != nil {
		return nil, nil, err
	}
	followers = l.Others(leader)
	r.Dice.Shuffle(len(followers), func(i, j int) { followers[i], followers[j] = followers[j], followers[i] })
	return leader, followers, nil
}

// replaced waits for another member to lead.
func (l *Local) replaced(ctx context.Context, leader *testcluster.Member) error {
	var others []string
	for _, m := range l.Others(leader) {
		others = append(others, m.Address)
	}
	return awaitLeader(ctx, others)
}
