package nemesis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/wait"
)

// In these two faults a member is alone, so no majority can correct it: see wipeFounder and stepLoneVoter. Lapse 1.0.0
// loses data in both.
const wipedFounder, loneStep = "wiped-founder", "lone-step"

// rejoinTimeout is enough for gossip to give up on a wiped member, and to look for it again.
const rejoinTimeout = 10 * time.Second

// farSteps are each beyond what a lone voter believes, and beyond the deadlines of the workloads.
var farSteps = []time.Duration{2 * time.Hour, 48 * time.Hour, 365 * 24 * time.Hour}

// wipeFounder restarts a member with an empty disk, and with the flags of a node that founds a cluster by itself.
// Healing leaves it running with those flags, and it has to rejoin the cluster.
func (l *Local) wipeFounder(ctx context.Context, r *Round) (string, error) {
	leader, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	founder := followers[0]
	if r.Rand.IntN(2) == 0 {
		founder = leader
	}
	if err := founder.Wipe(); err != nil {
		return founder.Name, err
	}
	before := len(founder.Log())
	if err := founder.StartAlone(); err != nil {
		return founder.Name, err
	}
	writing, cancel := context.WithTimeout(ctx, rejoinTimeout)
	defer cancel()
	if err := r.Clients.WriteAsNewcomer(writing, l.EndpointsOf(founder)); err != nil {
		return founder.Name, err
	}
	log := founder.Log()[before:]
	return founder.Name, landedIf(strings.Contains(log, "found the cluster") || strings.Contains(log, "has a member at this address"))
}

// stepLoneVoter removes both followers, steps the remaining voter's clock far forward, and then steps it back.
func (l *Local) stepLoneVoter(ctx context.Context, r *Round) (_ string, err error) {
	lone, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, l.endSetBack(ctx, r)) }()
	step, length := farSteps[r.Rand.IntN(len(farSteps))], time.Duration(700+r.Rand.IntN(800))*time.Millisecond
	detail := fmt.Sprintf("%s by %v, for %v", lone.Name, step, length)
	shrinking, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	l.removing = followers
	for _, m := range followers {
		if err := removeMember(shrinking, r.Clients.Any.DB, m); err != nil {
			return detail, fmt.Errorf("%w: %w", errMissed, err)
		}
	}
	before := len(lone.Log())
	err = lone.Inject(ctx, func(f *inject.Faults) { f.ClockOffset += step })
	wait.For(ctx, length)
	err = errors.Join(err, lone.Inject(ctx, func(f *inject.Faults) { f.ClockOffset -= step }))
	return detail, errors.Join(err, landedIf(strings.Contains(lone.Log()[before:], "clock has stepped forward")))
}

// endSetBack corrects the clocks if another fault of the round has set them all back. A lone voter sees the correction
// as a forward step, and doubts it. endSetBack therefore accepts the step, as an operator would; otherwise nobody could
// join for minutes.
func (l *Local) endSetBack(ctx context.Context, r *Round) error {
	if now := time.Now(); !l.Timeline.SetBackDuring(now, now) {
		return nil
	}
	if err := l.setClocks(ctx, 0); err != nil {
		return err
	}
	_, err := r.Clients.Any.DB.AcceptClock(ctx)
	l.Timeline.Settle()
	return err
}
