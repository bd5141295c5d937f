package migrate

import (
	"context"
	"fmt"

	"github.com/lapse/lapse/ttl"
)

// Plan says what migrating one collection would do.
type Plan struct {
	// Collection is the collection's name in Lapse.
	Collection string `json:"collection"`
	// LeftOut is set if the collection as a whole is refused. Its records are then not read.
	LeftOut      bool          `json:"left_out"`
	RefusedParts []RefusedPart `json:"refused_parts,omitempty"`
	Records      int64         `json:"records"`
	Bytes        int64         `json:"bytes"`
	Refused      Count         `json:"refused"`
	// Expired counts the records that are past their deadline, which Lapse will not serve.
	Expired Count `json:"expired"`
	// Invalid counts the records that will never expire because a TTL setting cannot read their field. Exempt
	// counts those that will never expire because they are outside a partial TTL index, or are items without
	// the TTL attribute.
	Invalid Count `json:"invalid"`
	Exempt  Count `json:"exempt"`
}

// plan reports what would become of the given collections, and changes nothing. It fails if one of them cannot
// be migrated as the options ask.
func (m *migration) plan(ctx context.Context, all []*savedCollection) error {
	if len(all) == 0 {
		return nil
	}
	refusedParts, err := m.tryDefinitions(ctx, all)
	if err != nil {
		return err
	}
	// These checks are quick, so they all come before the first collection is read.
	opened := map[*savedCollection]*collection{}
	for _, s := range all {
		if s.isLeftOut() {
			continue
		}
		c, err := m.open(s)
		if err == nil {
			err = c.checkVacant(ctx)
		}
		if err == nil {
			err = c.readMaxTTL(ctx)
		}
		if err == nil && m.Follow {
			err = m.retry(ctx, func(func()) error { return c.from.CheckStream(ctx) })
		}
		if err != nil {
			return err
		}
		opened[s] = c
	}
	refuses := false
	for _, s := range all {
		p := Plan{LeftOut: true}
		if c := opened[s]; c != nil {
			if p, err = retried(ctx, m, func() (Plan, error) { return c.survey(ctx) }); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		p.Collection, p.RefusedParts, s.Total = m.target.LapseName(s.Source.Name), refusedParts[s.Source.Name], p.Records
		m.locked(func() { m.Planned(p) })
		refuses = refuses || len(p.RefusedParts) > 0 || p.Refused.Count > 0
	}
	if refuses && !m.SkipRefused {
		return fmt.Errorf("%w, as listed above; change it in the source, or go on without it with --skip-refused", ErrRefused)
	}
	return nil
}

// survey reads every record of the source, and counts what would become of them.
func (c *collection) survey(ctx context.Context) (p Plan, _ error) {
	now, err := c.clusterTime(ctx)
	if err != nil {
		return p, err
	}
	err = c.from.Scan(ctx, func(page []Record) error {
		for _, r := range page {
			p.Records, p.Bytes = p.Records+1, p.Bytes+int64(len(r.Body)+r.Size)
			if problem := c.problem(r); problem != "" {
				p.Refused.add(r.Key, problem)
				continue
			}
			switch f := c.evaluate(r, now); {
			case ttl.Due(f.Deadline, now):
				p.Expired.add(r.Key, "")
			case f.Deadline != ttl.Never || len(c.model.Rules) == 0:
			case f.Invalid:
				p.Invalid.add(r.Key, f.Problem)
			default:
				p.Exempt.add(r.Key, "")
			}
		}
		c.read.Add(int64(len(page)))
		return nil
	})
	return p, err
}
