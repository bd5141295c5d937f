package query

import (
	"bytes"
	"cmp"
	"context"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

const maxSamples = 5

// Bucket counts records, and keeps the keys of the first few.
type Bucket struct {
	Count   uint64
	Samples [][]byte
}

func (b *Bucket) add(key []byte) (sampled bool) {
	if b.Count++; len(b.Samples) == maxSamples {
		return false
	}
	b.Samples = append(b.Samples, bytes.Clone(key))
	return true
}

// Preview says when the live records would expire under a new rule, or would lose the fields that it unsets.
// Each record is in one of the buckets from Now
// to Never, and may be in Invalid as well.
type Preview struct {
	Now, Hour, Day, Week, Later, Never, Invalid Bucket
	// Problems says what is wrong with each sample of Invalid.
	Problems []string
	// Cascaded counts the live records of other collections that would be removed at once with their ancestors.
	Cascaded uint64
}

func (p *Preview) bucket(deadline, now ttl.Time) *Bucket {
	const hour = 60 * 60 * 1000
	switch left := deadline - now; {
	case deadline == ttl.Never:
		return &p.Never
	case left <= 0:
		return &p.Now
	case left <= hour:
		return &p.Hour
	case left <= 24*hour:
		return &p.Day
	case left <= 7*24*hour:
		return &p.Week
	}
	return &p.Later
}

// Preview works out what setting a valid rule would do.
func (r *Reader) Preview(ctx context.Context, collection string, rule *pb.Rule) (Preview, error) {
	var p Preview
	c := r.catalog.ByName[collection]
	if c == nil {
		return p, nil
	}
	r.dependsOnDoubt = r.steppedNow > r.now // Any count may depend on the time, so a preview is refused during a doubt.
	stats, err := r.view.LoadStats(collection)
	if err != nil {
		return p, err
	}
	old := state.PolicyOf(c).GetRules()
	rules, err := policy.With(old, rule)
	if err == nil {
		err = cmp.Or(policy.CheckUnset(rules, c.Indexes, c.Schema.GetKey()), policy.CheckRuleWithOwnFields(old, rule, stats.WithOwnFieldDeadlines))
	}
	if err != nil {
		return p, invalid("%s: %v", collection, err)
	}
	after := &state.Resolver{
		Catalog: r.catalog.Clone(), LoadRecord: r.resolver.LoadRecord, LoadLiveParentNote: r.resolver.LoadLiveParentNote, InheritsHolds: r.resolver.InheritsHolds,
	}
	if err := after.Catalog.SetWithPolicies(state.WithRules(c, rules, r.now)); err != nil {
		return p, err
	}
	for _, related := range r.catalog.WithDescendants(c) {
		err := r.eachRecord(ctx, related, func(key []byte, record *pb.StoredRecord, before state.EffectiveDeadline) error {
			// This does not use r.hides. A preview shows no record, so it need not wait for the replicated clock.
			if ttl.Due(before.DueAt, r.now) {
				return nil
			}
			eff, err := after.Resolve(related.Id, record)
			if related != c {
				if ttl.Due(eff.DueAt, r.now) {
					p.Cascaded++
				}
				return err
			}
			if p.bucket(deadlineUnder(rule, eff), r.now).add(key); eff.Invalid && p.Invalid.add(key) {
				p.Problems = append(p.Problems, eff.Problem)
			}
			return err
		})
		if err != nil {
			return p, err
		}
	}
	return p, nil
}

// deadlineUnder returns the deadline that a preview of a rule is about: that of the rule's fields, or else the record's.
func deadlineUnder(rule *pb.Rule, eff state.EffectiveDeadline) ttl.Time {
	if !policy.RemovesFields(rule) {
		return eff.DueAt
	}
	for _, fields := range eff.Fields {
		if fields.Rule == rule.Name && !fields.Final {
			return policy.FieldsAbsentFrom(fields, eff.Held)
		}
	}
	return ttl.Never
}
