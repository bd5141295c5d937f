package nemesis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testcluster"
)

// steps are the sizes by which a clock steps. Each is far beyond --max-clock-offset.
var steps = []time.Duration{3 * time.Second, time.Minute, time.Hour, 24 * time.Hour}

// rightOffset is the offset of a clock that has no fault.
func (l *Local) rightOffset() time.Duration { return l.Timeline.Shift() - l.lowered }

func (l *Local) setClock(ctx context.Context, m *testcluster.Member, offset time.Duration) error {
	return m.Inject(ctx, func(f *inject.Faults) { f.ClockOffset = l.rightOffset() + offset })
}

func (l *Local) setClocks(ctx context.Context, offset time.Duration) (err error) {
	for _, m := range l.Members {
		err = errors.Join(err, l.setClock(ctx, m, offset))
	}
	return err
}

func (l *Local) skew(ctx context.Context, r *Round) (detail string, err error) {
	l.Timeline.Begin(history.Skewed, 0)
	// Of the three members, one is set behind by Skew, one is right, and one is set ahead by Skew.
	for i, share := range r.Rand.Perm(len(l.Members)) {
		offset := time.Duration(share-1) * history.Skew
		detail += fmt.Sprintf("%s %+dms ", l.Members[i].Name, offset.Milliseconds())
		err = errors.Join(err, l.setClock(ctx, l.Members[i], offset))
	}
	return detail, err
}

// stepOne steps the clock of one member, which is mostly the leader.
func (l *Local) stepOne(direction time.Duration) Injection {
	return func(ctx context.Context, r *Round) (string, error) {
		victim, err := l.pickVictim(ctx, r, 4)
		if err != nil {
			return "", err
		}
		step := direction * steps[r.Rand.IntN(len(steps))]
		if step < 0 {
			l.Timeline.Begin(history.OneSetBack, 0)
		}
		return fmt.Sprintf("%s by %v", victim.Name, step), l.setClock(ctx, victim, step)
	}
}

func (l *Local) allForward(ctx context.Context, r *Round) (string, error) {
	step := time.Duration(1+r.Rand.IntN(4)) * time.Second
	l.Timeline.Begin(history.SetForward, step)
	// The offset is 0 because setClock adds Timeline.Shift, which now includes the step.
	err := l.setClocks(ctx, 0)
	if err == nil {
		l.Timeline.Settle()
	}
	return fmt.Sprintf("by %v, for good", step), err
}

func (l *Local) allBack(ctx context.Context, r *Round) (string, error) {
	step := steps[r.Rand.IntN(len(steps))]
	l.Timeline.Begin(history.SetBack, 0)
	return fmt.Sprintf("by %v", step), l.setClocks(ctx, -step)
}

// driftTime is long enough for a drift to go well beyond history.DriftOffset.
const driftTime = 9 * time.Second

// drift makes the leader's clock run fast, until it has to give up the lead and for some time after. It then corrects
// that member's wall clock, as NTP would, and has it lead again.
func (l *Local) drift(ctx context.Context, r *Round) (string, error) {
	leader, _, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	l.Timeline.Begin(history.Drifting, 0)
	if err := leader.Inject(ctx, func(f *inject.Faults) { f.ClockDrift = history.Drift }); err != nil {
		return leader.Name, err
	}
	wait.For(ctx, driftTime)
	_, stillLeads := l.Ping(ctx, leader.Address)
	if err := leader.Inject(ctx, func(f *inject.Faults) { f.ClockDrift = 0 }); err != nil {
		return leader.Name, err
	}
	wait.For(ctx, time.Second)
	err = r.Clients.Any.DB.TransferLead(ctx, leader.Name)
	return fmt.Sprintf("%s by %.0f%%", leader.Name, 100*history.Drift), landedIf(!stillLeads && err == nil)
}

// resetClock sets every clock back for good, and has the cluster's clock lowered to them. Half of the time it freezes the
// leader at about that moment.
func (l *Local) resetClock(ctx context.Context, r *Round) (string, error) {
	step := steps[r.Rand.IntN(len(steps))]
	detail := fmt.Sprintf("by %v", step)
	l.lowered += step
	if err := l.setClocks(ctx, 0); err != nil {
		return detail, err
	}
	leader, _, err := l.roles(ctx, r)
	if err != nil {
		return detail, err
	}
	var freezing errgroup.Group
	if delay := time.Duration(r.Rand.IntN(4000)) * time.Microsecond; r.Rand.IntN(2) == 0 {
		detail += fmt.Sprintf(", and froze %s after %v", leader.Name, delay)
		freezing.Go(func() error {
			wait.For(ctx, delay)
			return leader.Freeze()
		})
	}
	db := r.Clients.Any.DB
	_, err = db.ResetClock(ctx)
	status, statusErr := db.Status(ctx)
	if err = errors.Join(err, statusErr, freezing.Wait()); err != nil {
		return detail, err
	}
	return detail, landedIf(status.Time.Before(time.Now().Add(l.rightOffset() + time.Second)))
}

// RestoreClocks steps every clock forward by as much as the resets have set it back, so that the Timeline holds again.
func (l *Local) RestoreClocks(ctx context.Context) error {
	l.lowered = 0
	return l.setClocks(ctx, 0)
}
