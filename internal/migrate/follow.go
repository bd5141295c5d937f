package migrate

import (
	"bytes"
	"context"
	"time"
)

// drainLimit bounds the drain. After the migration is told to stop following, it drains the stream, which means that
// it applies the changes that are still pending. If the source is still being written, the drain ends at the first
// changes that were made more than drainLimit after the stop.
const drainLimit = 10 * time.Second

// follow applies the collection's changes, until the migration has been told to stop and the changes made before then
// have been applied.
func (c *collection) follow(ctx context.Context) error {
	return c.retry(ctx, func(progressed func()) error {
		stream, err := c.from.Follow(ctx, c.saved.Position)
		if err != nil {
			return err
		}
		defer stream.Close()
		for retriedAt := time.Now(); ; {
			stoppedAt := c.stoppedAt.Load()
			changes, err := stream.Next(ctx, stoppedAt != nil)
			if err == nil {
				err = c.apply(ctx, changes)
			}
			if err == nil && time.Since(retriedAt) >= c.Interval {
				err, retriedAt = c.sync(ctx, c.saved.Waiting), time.Now()
			}
			if err != nil {
				return err
			}
			if len(changes.Keys) > 0 || changes.Current {
				progressed()
			}
			switch {
			case stoppedAt == nil:
			case changes.Current:
				return nil
			case time.Since(*stoppedAt) > drainLimit && changes.Time.Sub(*stoppedAt) > drainLimit:
				c.remark("%s is still being written in the source, so the comparison may find differences", c.name)
				return nil
			}
		}
	})
}

// apply writes a batch of changes, and then moves the checkpoint past them.
func (c *collection) apply(ctx context.Context, changes Changes) error {
	if changes.Gap != "" {
		c.remark("%s: reading both sides again, since %s", c.name, changes.Gap)
		c.applied.Store(&appliedThrough{time: time.Now().Add(-c.lag())})
		if err := c.reconcile(ctx); err != nil {
			return err
		}
	}
	if len(changes.Keys) > 0 {
		c.applied.Store(&appliedThrough{time: changes.Time})
	}
	if err := c.sync(ctx, changes.Keys); err != nil {
		return err
	}
	c.changes.Add(int64(len(changes.Keys)))
	if !bytes.Equal(changes.Position, c.saved.Position) {
		c.checkpoint.update(func() { c.saved.Position = changes.Position })
	}
	if changes.Current {
		c.applied.Store(&appliedThrough{time: time.Now(), current: true})
	}
	return nil
}
