package migrate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/ttl"
)

// Comparison says how a collection of the target compares with the source's.
type Comparison struct {
	// Collection is the collection's name in Lapse.
	Collection string `json:"collection"`
	Same       int64  `json:"same"`
	// Expired counts the records that the source still serves, and that are past their deadline in Lapse.
	Expired int64 `json:"expired"`
	// Refused counts the records that are absent from the target because Lapse cannot store them.
	Refused Count `json:"refused"`
	// Missing counts the records that are only in the source, Extra those only in the target, and Different those in
	// both with different bodies.
	Missing   Count `json:"missing"`
	Extra     Count `json:"extra"`
	Different Count `json:"different"`
	// DifferentParts names the indexes and settings of the target that differ from those that the migration created.
	DifferentParts []string `json:"different_parts,omitempty"`
}

func (c Comparison) differs() bool {
	return c.Missing.Count+c.Extra.Count+c.Different.Count > 0 || len(c.DifferentParts) > 0
}

// compare compares every collection, and returns an error unless the target has all that it should.
func (m *migration) compare(ctx context.Context) error {
	m.checkpoint.update(func() { m.checkpoint.state.Compared = true })
	if err := m.checkpoint.save(); err != nil {
		return err
	}
	m.enter(Comparing)
	var differing []string
	refuses := false
	for _, c := range m.collections {
		result, err := retried(ctx, m, func() (Comparison, error) { return c.compare(ctx) })
		if err != nil {
			return fmt.Errorf("comparing %s: %w", c.name, err)
		}
		m.checkpoint.update(func() { c.saved.Differs, c.saved.Stale = result.differs(), c.saved.Stale && !m.Follow })
		m.locked(func() { m.Compared(result) })
		if refuses = refuses || result.Refused.Count > 0; result.differs() {
			differing = append(differing, c.name)
		}
	}
	switch {
	case differing != nil:
		next := "To drop the target's copy and make another, run this again with --recopy"
		if m.Follow {
			next = "Before the cutover, run this again to apply later changes, or with --recopy to drop the target's copy and make another"
		}
		return fmt.Errorf("%w in %s. That is to be expected if either was written meanwhile. %s. %s",
			ErrDifferent, strings.Join(differing, ", "), next, recopyWarning)
	case refuses && !m.SkipRefused:
		return fmt.Errorf("%w, as listed above; the rest is the same on both sides. --skip-refused accepts that", ErrRefused)
	}
	return nil
}

// compare looks up each record of the source in the target, and then each record of the target in the source. The two
// sides need not scan in the same order, and only one page is in memory at a time.
func (c *collection) compare(ctx context.Context) (Comparison, error) {
	result := Comparison{Collection: c.name}
	existing, err := c.target.Describe(ctx, c.saved.Source.Name)
	if err != nil {
		return result, err
	} else if existing == nil {
		return result, fmt.Errorf("%w: the collection has been dropped from the target", ErrDifferent)
	}
	result.DifferentParts = differingParts(c.saved.Expected, existing.Parts)
	err = c.from.Scan(ctx, func(page []Record) error {
		c.read.Add(int64(len(page)))
		return c.compareWithTarget(ctx, page, &result)
	})
	if err != nil {
		return result, err
	}
	err = c.to.Scan(ctx, func(page []Record) error {
		c.read.Add(int64(len(page)))
		return c.findExtra(ctx, page, &result)
	})
	return result, err
}

func (c *collection) compareWithTarget(ctx context.Context, page []Record, result *Comparison) error {
	originals := byID(page)
	return inBatches(ctx, c.to, keysOf(page), func(batch []Key, copies map[string]Record) error {
		var absent []Record
		for _, key := range batch {
			original := originals[key.ID]
			switch stored, exists := copies[key.ID]; {
			case exists && c.isFaithfulCopy(original, stored, DeadlineTolerance):
				result.Same++
			case exists:
				result.Different.add(key, "")
			case c.problem(original) != "":
				result.Refused.add(key, c.problem(original))
			default:
				absent = append(absent, original)
			}
		}
		return c.countAbsent(ctx, absent, result)
	})
}

// isFaithfulCopy reports whether the target's record is the same as the source's. tolerance is as for Model.Equal.
func (c *collection) isFaithfulCopy(original, stored Record, tolerance time.Duration) bool {
	return original.Problem == "" && c.model.Equal(original, stored, tolerance)
}

// countAbsent counts each of the source's records that the target lacks as either expired or missing. Asking for the
// cluster's time is slow, so it asks again only if some record is not yet due at knownTime.
func (c *collection) countAbsent(ctx context.Context, absent []Record, result *Comparison) (err error) {
	isLive := func(r Record) bool { return !ttl.Due(c.evaluate(r, c.knownTime).Deadline, c.knownTime) }
	if len(c.model.Rules) > 0 && slices.ContainsFunc(absent, isLive) {
		if c.knownTime, err = c.clusterTime(ctx); err != nil {
			return err
		}
	}
	for _, r := range absent {
		if isLive(r) && !isExpiring(r) {
			result.Missing.add(r.Key, "")
		} else {
			result.Expired++
		}
	}
	return nil
}

// isExpiring reports whether a record is so close to its own deadline that the other side may have removed it already.
func isExpiring(r Record) bool {
	return !r.Deadline.IsZero() && time.Until(r.Deadline) <= DeadlineTolerance
}

func (c *collection) findExtra(ctx context.Context, page []Record, result *Comparison) error {
	var suspects []Key
	err := inBatches(ctx, c.from, keysOf(page), func(batch []Key, originals map[string]Record) error {
		suspects = append(suspects, keysNotIn(originals, batch)...)
		return nil
	})
	if err != nil {
		return err
	}
	// A record may have expired on both sides since the page was read, so the target is asked again.
	return inBatches(ctx, c.to, suspects, func(batch []Key, copies map[string]Record) error {
		for _, key := range batch {
			if stored, exists := copies[key.ID]; exists && !isExpiring(stored) {
				result.Extra.add(key, "")
			}
		}
		return nil
	})
}
