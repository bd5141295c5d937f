package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// maxWaiting is the most records of a collection that may wait to be retried because a unique index has refused
	// them.
	maxWaiting = 10_000
	// maxNamedRefusals is the most refused records of a collection that a run reports one by one.
	maxNamedRefusals = 20
)

// migrate copies the collection, calls copied, and then follows its changes if the options ask for that. It also
// calls copied if the copy fails.
func (c *collection) migrate(ctx context.Context, copied func()) error {
	if c.Follow {
		c.applied.Store(&appliedThrough{time: time.Now()})
	}
	err := c.copy(ctx)
	if copied(); err == nil && c.Follow {
		err = c.follow(ctx)
	}
	if err == nil {
		// Try the records that wait for a unique value one last time.
		err = c.retry(ctx, func(func()) error { return c.sync(ctx, c.saved.Waiting) })
	}
	if errors.Is(err, ErrStale) {
		c.checkpoint.update(func() { c.saved.Stale = true })
		return c.staleError(c.saved.Source.Name, strings.TrimPrefix(err.Error(), ErrStale.Error()+": "))
	} else if err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}

// copy writes the source's records to the target, starting at the checkpoint's cursor.
func (c *collection) copy(ctx context.Context) error {
	if c.saved.Complete {
		return nil
	}
	if err := c.copySlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.copySlots.Release(1)
	err := c.retry(ctx, func(progressed func()) error {
		if c.saved.Cursor == nil {
			c.checkpoint.update(func() { c.saved.Copied = 0 })
		}
		return c.from.ScanFrom(ctx, c.saved.Cursor, func(page []Record, cursor []byte) error {
			if err := c.write(ctx, page, nil); err != nil {
				return err
			}
			// A scan that gives no cursor starts from the beginning after a failure, so its pages do not count as
			// progress.
			if cursor != nil {
				progressed()
			}
			c.checkpoint.update(func() { c.saved.Cursor, c.saved.Copied = cursor, c.saved.Copied+int64(len(page)) })
			return nil
		})
	})
	if err == nil {
		c.checkpoint.update(func() { c.saved.Complete, c.saved.Cursor, c.saved.Total = true, nil, c.saved.Copied })
	}
	return err
}

// sync reads the given keys from the source, and writes or deletes their records in the target to match.
func (c *collection) sync(ctx context.Context, keys []Key) error {
	if len(keys) == 0 {
		return nil
	}
	if err := c.changeSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.changeSlots.Release(1)
	return inBatches(ctx, c.from, distinct(keys), func(batch []Key, found map[string]Record) error {
		var records []Record
		var absent []Key
		for _, key := range batch {
			if r, exists := found[key.ID]; exists {
				records = append(records, r)
			} else {
				absent = append(absent, key)
			}
		}
		return c.write(ctx, records, absent)
	})
}

// write stores records in the target, and removes the absent keys from it.
//
// If the target refuses a record, its older version is deleted from the target, and the record is tried once more.
// So the target never serves a version that the source has replaced, and two records that have exchanged a unique
// value do not block each other. A record that is still a duplicate goes on the waiting list, and is retried later.
// The target's record that has the same unique value must be out of date, and a later change from the stream will
// update it.
func (c *collection) write(ctx context.Context, records []Record, absent []Key) error {
	var storable []Record
	for _, r := range records {
		if problem := c.problem(r); problem != "" {
			c.noteRefusal(r.Key, problem)
			absent = append(absent, r.Key)
		} else {
			storable = append(storable, r)
		}
	}
	if err := c.to.Delete(ctx, absent); err != nil {
		return err
	}
	refusals, err := c.to.Put(ctx, storable)
	if err != nil {
		return err
	}
	refused := slices.DeleteFunc(slices.Clone(storable), func(r Record) bool { return refusals[r.Key.ID] == Refusal{} })
	if len(refused) > 0 {
		if err := c.to.Delete(ctx, keysOf(refused)); err != nil {
			return err
		}
		if refusals, err = c.to.Put(ctx, refused); err != nil {
			return err
		}
	}
	var duplicates []Key
	for _, r := range refused {
		if refusal, again := refusals[r.Key.ID]; refusal.Duplicate {
			duplicates = append(duplicates, r.Key)
		} else if again {
			c.noteRefusal(r.Key, refusal.Reason)
		}
	}
	return c.updateWaiting(append(keysOf(storable), absent...), duplicates)
}

// updateWaiting takes the keys that have been handled out of the waiting list, and adds the duplicates among them.
func (c *collection) updateWaiting(handled, duplicates []Key) error {
	if len(c.saved.Waiting)+len(duplicates) == 0 {
		return nil
	}
	isHandled := make(map[string]bool, len(handled))
	for _, key := range handled {
		isHandled[key.ID] = true
	}
	waiting := slices.DeleteFunc(slices.Clone(c.saved.Waiting), func(key Key) bool { return isHandled[key.ID] })
	if waiting = append(waiting, duplicates...); len(waiting) > maxWaiting {
		return fmt.Errorf("%w: over %d records, such as %s, have a unique value that another record has in the target",
			ErrStale, maxWaiting, describe(waiting[0], ""))
	}
	c.checkpoint.update(func() { c.saved.Waiting = waiting })
	return nil
}

func (c *collection) noteRefusal(key Key, reason string) {
	if c.refusals++; c.refusals <= maxNamedRefusals {
		c.remark("%s: left out %s", c.name, describe(key, reason))
	} else if c.refusals == maxNamedRefusals+1 {
		c.remark("%s: further records that are left out are only counted, by the comparison", c.name)
	}
}
