package policy

import (
	"fmt"
	"slices"

	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A new hold by filter, and a higher minimum retention, must protect any number of records at one instant. So each
// is a new version of the policy, which ApplyLaterVersions applies to a record until the rebuild has stored the result.
//
// The release of a matter is a version too, but ApplyLaterVersions ignores it. A record stays held until the rebuild
// reaches it, and stores what RemainingHolds returns.

// Protection is what keeps a record from being removed or overwritten.
type Protection struct {
	// Held is set if the record is under a legal hold of any kind.
	Held bool
	// HeldSince is when the record was first held, or 0 if that is not known. The hold covers the descendants that were
	// live then.
	HeldSince ttl.Time
	// HoldPending is set if the record is held only because its parent is, and is not stored as held yet.
	HoldPending bool
	// FilterHolds has the policy versions of the holds by filter that cover it.
	FilterHolds []uint64
	// RetainedUntil is when its minimum retention ends; 0 if it has had none.
	RetainedUntil ttl.Time
}

func protectionOf(r *pb.StoredRecord) Protection {
	return Protection{Held: r.Held, HeldSince: ttl.Time(r.HeldSince), FilterHolds: r.FilterHolds, RetainedUntil: ttl.Time(r.RetainedUntil)}
}

// Protects reports whether the record is held, or within its minimum retention, at a time.
func (p Protection) Protects(at ttl.Time) bool { return p.Held || p.RetainedUntil > at }

// RetentionEnd returns when a minimum retention of some milliseconds ends for a record, counted from its last
// write. It returns 0 if that is not after now.
func RetentionEnd(r *pb.StoredRecord, minimum int64, now ttl.Time) ttl.Time {
	if end := min(ttl.Time(r.UpdatedAt+minimum), ttl.Never-1); minimum > 0 && end > now {
		return end
	}
	return 0
}

// Version identifies a version of a policy, and says when it took effect.
type Version struct {
	Number uint64
	Since  ttl.Time
}

// Protecting returns the versions that have added a hold by filter or raised the minimum retention, oldest first.
func (h History) Protecting() (versions []Version) {
	for i := range h {
		if h[i].addsProtection() {
			versions = append(versions, Version{h[i].version, h[i].since})
		}
	}
	return versions
}

type filterHold struct {
	*pb.LegalHold
	filter *filter.Filter
}

func (c *compiledVersion) compileProtection(p *pb.Policy) error {
	c.raisedRetention, c.releasedMatter = p.RaisedRetention, p.ReleasedMatter
	for _, stored := range p.FilterHolds {
		f, err := filter.Parse(stored.Filter)
		if err != nil {
			return fmt.Errorf("the hold %q: %w", stored.Hold.GetName(), err)
		}
		c.holds = append(c.holds, filterHold{stored.Hold, f})
	}
	return nil
}

// covers reports whether a record is under the hold. A record is covered if the filter cannot be evaluated on it,
// because its body is not a document or because matching takes too much work.
func (h filterHold) covers(r *pb.StoredRecord, total *filter.Work) bool {
	if !r.Document {
		return true
	}
	var work filter.Work
	matched, err := h.filter.Match(r.Body, &work)
	*total += work
	return matched || err != nil
}

// newHold returns the hold by filter that this version has added, or nil.
func (c *compiledVersion) newHold() *filterHold {
	if n := len(c.holds); n > 0 && c.holds[n-1].PolicyVersion == c.version {
		return &c.holds[n-1]
	}
	return nil
}

func (c *compiledVersion) addsProtection() bool { return c.raisedRetention > 0 || c.newHold() != nil }

// protect adds this version's new protection to the evaluation for a record that was live when it took effect.
func (c *compiledVersion) protect(r *pb.StoredRecord, f *Evaluation) {
	f.RetainedUntil = max(f.RetainedUntil, RetentionEnd(r, c.raisedRetention, c.since))
	if hold := c.newHold(); hold != nil && hold.covers(r, &f.Work) {
		if !f.Held {
			f.HeldSince = c.since
		}
		f.Held, f.FilterHolds = true, append(slices.Clip(f.FilterHolds), c.version)
	}
}

// CoveringHolds returns the policy versions of the holds by filter that cover a record which is being written, and
// the work of finding them.
func (h History) CoveringHolds(r *pb.StoredRecord) (versions []uint64, work filter.Work) {
	for _, hold := range h.inForce().holds {
		if hold.covers(r, &work) {
			versions = append(versions, hold.PolicyVersion)
		}
	}
	return versions, work
}

// FilterHold returns the hold by filter that a version of the policy has added, or nil if the hold has been released.
func (h History) FilterHold(version uint64) *pb.LegalHold {
	for _, hold := range h.inForce().holds {
		if hold.PolicyVersion == version {
			return hold.LegalHold
		}
	}
	return nil
}

// Released reports whether the matter of a hold on a key has been released since that hold was placed.
func (h History) Released(hold *pb.LegalHold) bool {
	return hold.Name != "" && slices.ContainsFunc(h, func(c compiledVersion) bool { return c.releasedMatter == hold.Name && c.version > hold.PolicyVersion })
}

// RemainingHolds returns a record's holds by key and by filter, without those whose matter has been released.
func (h History) RemainingHolds(r *pb.StoredRecord) (byKey []*pb.LegalHold, byFilter []uint64) {
	return slices.DeleteFunc(slices.Clone(r.KeyHolds), h.Released),
		slices.DeleteFunc(slices.Clone(r.FilterHolds), func(version uint64) bool { return h.FilterHold(version) == nil })
}
