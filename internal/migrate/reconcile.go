package migrate

import "context"

// reconcile makes the target's collection the same as the source's, after a gap in the change stream. It reads both in
// full, and writes only the records that differ. The stream stays open meanwhile, and later delivers any change that
// reconcile misses.
func (c *collection) reconcile(ctx context.Context) error {
	if err := c.copySlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.copySlots.Release(1)
	if err := c.from.Scan(ctx, func(page []Record) error { return c.writeDiffering(ctx, page) }); err != nil {
		return err
	}
	return c.to.Scan(ctx, func(page []Record) error { return c.deleteExtra(ctx, page) })
}

// writeDiffering writes those of the source's records that the target lacks, or has in another version.
func (c *collection) writeDiffering(ctx context.Context, page []Record) error {
	originals := byID(page)
	return inBatches(ctx, c.to, keysOf(page), func(batch []Key, copies map[string]Record) error {
		var differing []Record
		for _, key := range batch {
			original := originals[key.ID]
			if stored, exists := copies[key.ID]; !exists || !c.isFaithfulCopy(original, stored, 0) {
				differing = append(differing, original)
			}
		}
		c.changes.Add(int64(len(differing)))
		return c.write(ctx, differing, nil)
	})
}

// deleteExtra deletes those of the target's records that the source lacks.
func (c *collection) deleteExtra(ctx context.Context, page []Record) error {
	return inBatches(ctx, c.from, keysOf(page), func(batch []Key, originals map[string]Record) error {
		extra := keysNotIn(originals, batch)
		c.changes.Add(int64(len(extra)))
		return c.write(ctx, nil, extra)
	})
}
