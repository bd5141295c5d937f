package nemesis

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/internal/base/inject/powerloss"
	"github.com/lapse/lapse/testkit/testcluster"
)

// A member's syncs are recorded from when its failure is scheduled, for up to longestRecording. What it has written
// before that counts as durable.
const longestRecording = 3 * time.Second

// newFailure returns a power failure that comes soon. Half of them lose every unsynced write, and the others a part.
func newFailure(r *Round) powerloss.Failure {
	return powerloss.Failure{
		At:       time.Now().Add(longestRecording/4 + time.Duration(r.Rand.Int64N(int64(longestRecording*3/4)))),
		Survival: powerloss.Survival{Share: []float64{0, 0, 0.5, 0.9}[r.Rand.IntN(4)], Seed: r.Rand.Uint64()},
	}
}

// cutPowerToOne cuts the power to the leader or a follower. It then starts that member, half of the time behind the
// leader's log, and cuts the power again while it opens its files or catches up.
func (l *Local) cutPowerToOne(ctx context.Context, r *Round) (string, error) {
	victim, err := l.pickVictim(ctx, r, 2)
	if err != nil {
		return "", err
	}
	first := newFailure(r)
	detail := fmt.Sprintf("%s, keeping %v of the unsynced writes", victim.Name, first.Share)
	if err := cutPower(ctx, first, victim); err != nil {
		return detail, err
	}
	if r.Rand.IntN(2) == 0 {
		padding, cancel := context.WithTimeout(ctx, longestRecording)
		_ = r.Clients.Pad(padding) // It fails if another fault has taken out a second member.
		cancel()
	}
	second := newFailure(r)
	second.AtSync = 1 + r.Rand.IntN(60)
	detail += fmt.Sprintf(", and %v of them at sync %d after its start", second.Share, second.AtSync)
	return detail, cutPower(ctx, second, victim)
}

// cutPowerToAll cuts the power to all three members at the same moment.
func (l *Local) cutPowerToAll(ctx context.Context, r *Round) (string, error) {
	failure := newFailure(r)
	return fmt.Sprintf("keeping %v of the unsynced writes", failure.Share), cutPower(ctx, failure, l.Members...)
}

func cutPower(ctx context.Context, failure powerloss.Failure, members ...*testcluster.Member) error {
	// A failure that has been scheduled cannot be called off, so the round's time limit must not end the wait for it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var cuts errgroup.Group
	for _, m := range members {
		cuts.Go(func() error { return m.CutPower(ctx, failure) })
	}
	return cuts.Wait()
}
