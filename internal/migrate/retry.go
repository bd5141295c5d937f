package migrate

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
)

const firstBackoff, longestBackoff = 50 * time.Millisecond, 2 * time.Second

// retry repeats a step while it fails with ErrUnavailable, for up to Options.RetryFor. A long step calls progressed
// whenever it makes progress, which resets that time limit and the backoff.
func (m *migration) retry(ctx context.Context, step func(progressed func()) error) error {
	var failingSince time.Time
	backoff := firstBackoff
	for {
		err := step(func() { failingSince, backoff = time.Time{}, firstBackoff })
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
			m.remark("trying again: %v", err)
		} else if time.Since(failingSince) >= m.RetryFor {
			return err
		}
		if !wait.For(ctx, backoff) {
			return ctx.Err()
		}
		backoff = min(2*backoff, longestBackoff)
	}
}

// retried is retry for a step that has a result.
func retried[T any](ctx context.Context, m *migration, step func() (T, error)) (result T, _ error) {
	err := m.retry(ctx, func(func()) (err error) {
		result, err = step()
		return err
	})
	return result, err
}
