package nemesis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/testcluster"
)

func kill(m *testcluster.Member) error {
	m.Kill()
	return nil
}

func (l *Local) onLeader(injectFault func(*testcluster.Member) error) Injection {
	return func(ctx context.Context, r *Round) (string, error) {
		leader, _, err := l.roles(ctx, r)
		if err != nil {
			return "", err
		}
		return leader.Name, injectFault(leader)
	}
}

func (l *Local) onFollower(injectFault func(*testcluster.Member) error) Injection {
	return func(ctx context.Context, r *Round) (string, error) {
		_, followers, err := l.roles(ctx, r)
		if err != nil {
			return "", err
		}
		return followers[0].Name, injectFault(followers[0])
	}
}

// terminateLeader stops the leader with SIGTERM. A stop makes dozens of syncs, so a slow disk is healed after the first
// seconds. A member that then does not stop in time hangs.
func (l *Local) terminateLeader(ctx context.Context, r *Round) (string, error) {
	return l.onLeader(func(m *testcluster.Member) error {
		defer time.AfterFunc(5*time.Second, func() {
			_ = m.Inject(ctx, func(f *inject.Faults) { f.SyncDelay = 0 }) // It fails if the member has just stopped.
		}).Stop()
		return m.Terminate()
	})(ctx, r)
}

func (l *Local) killAll(context.Context, *Round) (string, error) {
	for _, m := range l.Members {
		m.Kill()
	}
	return "all three", nil
}

func handOver(ctx context.Context, leader *testcluster.Member) error {
	return leader.Inject(ctx, func(f *inject.Faults) { f.HandOver = true })
}

func (l *Local) transfer(ctx context.Context, r *Round) (detail string, err error) {
	for range 3 {
		name, err := l.onLeader(func(leader *testcluster.Member) error {
			return errors.Join(handOver(ctx, leader), l.awaitOtherLeader(ctx, leader))
		})(ctx, r)
		if detail += "from " + name + " "; err != nil {
			return detail, err
		}
	}
	return detail, nil
}

// wipe gives a follower an empty disk, and kills the leader before or while that follower rejoins.
func (l *Local) wipe(ctx context.Context, r *Round) (string, error) {
	leader, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	// If there is no delay, the other follower is cut off first, so that after the wipe only the leader has the latest
	// committed writes.
	wiped, delay := followers[0], time.Duration(r.Rand.IntN(2)*r.Rand.IntN(600))*time.Millisecond
	if delay == 0 {
		err = setLinks(ctx, inject.Cut(), leader, followers[1])
		wait.For(ctx, 100*time.Millisecond)
	}
	err = errors.Join(err, wiped.Wipe(), wiped.Start())
	wait.For(ctx, delay)
	leader.Kill()
	return fmt.Sprintf("%s, and killed %s after %v", wiped.Name, leader.Name, delay), err
}

// makeFollowerLag keeps a follower down until the log has been cut past it.
func (l *Local) makeFollowerLag(ctx context.Context, r *Round) (leader, follower *testcluster.Member, err error) {
	leader, followers, err := l.roles(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	followers[0].Kill()
	err = r.Clients.Pad(ctx)
	wait.For(ctx, 700*time.Millisecond)
	return leader, followers[0], err
}

// startUntil starts a member, and waits for it to log something new.
func startUntil(ctx context.Context, m *testcluster.Member, text string) error {
	before := len(m.Log())
	if err := m.Start(); err != nil {
		return err
	}
	return landedIf(await(ctx, 5*time.Second, func() bool { return strings.Contains(m.Log()[before:], text) }))
}

func (l *Local) snapshot(ctx context.Context, r *Round) (string, error) {
	_, follower, err := l.makeFollowerLag(ctx, r)
	if err != nil {
		return "", err
	}
	return follower.Name, startUntil(ctx, follower, "installed a snapshot")
}

// midSnapshot kills the sender or the receiver of a snapshot that is on its way.
func (l *Local) midSnapshot(ctx context.Context, r *Round) (string, error) {
	leader, follower, err := l.makeFollowerLag(ctx, r)
	if err != nil {
		return "", err
	}
	victim, before := []*testcluster.Member{leader, follower}[r.Rand.IntN(2)], len(follower.Log())
	err = errors.Join(setLinks(ctx, inject.Link{Delay: 30 * time.Millisecond}, leader, follower), startUntil(ctx, follower, "receiving a snapshot"))
	wait.For(ctx, time.Duration(r.Rand.IntN(60))*time.Millisecond)
	victim.Kill()
	return fmt.Sprintf("to %s, and killed %s", follower.Name, victim.Name),
		errors.Join(err, landedIf(!strings.Contains(follower.Log()[before:], "installed a snapshot")))
}

// leaderFault returns a function that takes the leader out, for a workload to call at a moment of its choice.
func (l *Local) leaderFault(ctx context.Context, r *Round) (detail string, injectFault func(), err error) {
	leader, _, err := l.roles(ctx, r)
	if err != nil {
		return "", nil, err
	}
	if r.Rand.IntN(2) == 0 {
		return "froze " + leader.Name, func() { _ = leader.Freeze() }, nil // If it is not running, Crash says so.
	}
	return "killed " + leader.Name, leader.Kill, nil
}

// midSweep freezes or kills the leader while it sweeps many records that share a deadline.
func (l *Local) midSweep(ctx context.Context, r *Round) (string, error) {
	detail, injectFault, err := l.leaderFault(ctx, r)
	if err != nil {
		return "", err
	}
	interrupted, err := r.Clients.Burst(ctx, injectFault)
	return detail, errors.Join(err, landedIf(interrupted))
}

// afterRenewal freezes or kills the leader between a record's renewal and the deadline that the renewal replaced.
func (l *Local) afterRenewal(ctx context.Context, r *Round) (string, error) {
	detail, injectFault, err := l.leaderFault(ctx, r)
	if err != nil {
		return "", err
	}
	return detail, landedIf(r.Clients.Renew(ctx, injectFault))
}
