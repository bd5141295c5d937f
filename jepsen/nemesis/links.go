package nemesis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/testkit/testcluster"
)

// setLinks changes the connections that one member opens to some others.
func setLinks(ctx context.Context, link inject.Link, from *testcluster.Member, to ...*testcluster.Member) error {
	return from.Inject(ctx, func(f *inject.Faults) {
		links := map[string]inject.Link{}
		maps.Copy(links, f.Links)
		for _, m := range to {
			links[m.Name] = link
		}
		f.Links = links
	})
}

// cut partitions a member from some others, in both directions.
func cut(ctx context.Context, one *testcluster.Member, from ...*testcluster.Member) error {
	err := setLinks(ctx, inject.Cut(), one, from...)
	for _, other := range from {
		err = errors.Join(err, setLinks(ctx, inject.Cut(), other, one))
	}
	return err
}

func (l *Local) setEveryLink(ctx context.Context, link inject.Link) (err error) {
	for _, m := range l.Members {
		err = errors.Join(err, setLinks(ctx, link, m, l.Others(m)...))
	}
	return err
}

func (l *Local) slow(ctx context.Context, r *Round) (string, error) {
	delay := time.Duration(5+r.Rand.IntN(45)) * time.Millisecond
	return fmt.Sprintf("%v each way", delay), l.setEveryLink(ctx, inject.Link{Delay: delay})
}

func (l *Local) lossy(ctx context.Context, r *Round) (string, error) {
	percent := 1 + r.Rand.IntN(8)
	return fmt.Sprintf("%d%% loss", percent), l.setEveryLink(ctx, inject.Link{Loss: float64(percent) / 100})
}

// bridge cuts the link between the leader and one follower. Both can still reach the third member.
func (l *Local) bridge(ctx context.Context, r *Round) (string, error) {
	leader, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s between %s and %s", followers[1].Name, leader.Name, followers[0].Name), cut(ctx, leader, followers[0])
}

func (l *Local) isolateLeader(ctx context.Context, r *Round) (string, error) {
	return l.onLeader(func(leader *testcluster.Member) error {
		return errors.Join(cut(ctx, leader, l.Others(leader)...), l.awaitOtherLeader(ctx, leader))
	})(ctx, r)
}

// oneWay breaks the connections that the leader opens, and leaves those that the followers open. Either the leader's
// messages do not arrive, or they arrive and the replies do not, so that entries reach a majority without the leader's
// knowing.
func (l *Local) oneWay(ctx context.Context, r *Round) (string, error) {
	leader, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	link, detail := inject.Link{HoldSends: true}, leader.Name+" cannot send"
	if r.Rand.IntN(2) == 0 {
		link, detail = inject.Link{HoldReplies: true}, leader.Name+" hears no replies"
	}
	return detail, errors.Join(setLinks(ctx, link, leader, followers...), l.awaitOtherLeader(ctx, leader))
}

// lingeringLeader cuts off a leader whose timers are slow, so that for seconds
// two members take themselves for the leader.
func (l *Local) lingeringLeader(ctx context.Context, r *Round) (string, error) {
	_, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	slow := followers[0]
	slow.Kill()
	l.withFaultFlags = slow
	if err := slow.Start("--election-timeout", "3s"); err != nil {
		return slow.Name, err
	}
	// Hand the lead over until the slow member has it. Its heartbeats are too rare to keep the others from starting an
	// election, but the appends of the workloads' writes are frequent enough.
	if !await(ctx, 5*time.Second, func() bool {
		leader, err := l.Leader(ctx)
		if ready, _ := l.Ping(ctx, slow.Address); err == nil && ready && leader != slow {
			_ = handOver(ctx, leader) // It is tried again.
		}
		return leader == slow
	}) {
		return slow.Name, errMissed
	}
	return slow.Name, errors.Join(cut(ctx, slow, l.Others(slow)...), l.awaitOtherLeader(ctx, slow))
}
