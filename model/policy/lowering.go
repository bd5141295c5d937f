package policy

import (
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// ShiftForClockReset adjusts a stored record in place, if the cluster's clock has been lowered since the record's
// deadline was last stored, so that it has as much time left as it had before. It must be called before
// ApplyLaterVersions.
//
// A deadline that was given as a TTL moves with the clock, and a deadline that was given as a time does not
// move. The times of creation and of the last write move if a rule counts from them, or if they would otherwise
// be in the future.
func (h History) ShiftForClockReset(r *pb.StoredRecord) {
	for _, p := range h {
		if p.lowering == nil || p.version <= max(r.PolicyVersion, r.LoweredIn) {
			continue
		}
		to, by := p.lowering.To, p.lowering.By
		if lowerRetention(r, to, by); r.Ttl != 0 {
			r.OwnDeadline -= by
		}
		r.OwnFieldDeadlines = lowerOwnFields(r.OwnFieldDeadlines, by)
		if r.CreatedAt > to || p.countsFrom(pb.Rule_BASIS_CREATION, r) {
			r.CreatedAt -= by
		}
		if r.UpdatedAt > to || p.countsFrom(pb.Rule_BASIS_LAST_WRITE, r) {
			r.UpdatedAt -= by
		}
		r.LoweredIn = p.version
	}
}

// lowerRetention adjusts the end of a record's minimum retention after the clock has been lowered from to+by to the
// time to. If the record has a parent and its minimum had already ended, the end is cleared. Otherwise the end stays
// where it is, unless the record's time of creation is later than to. Such a record was really created no later than
// to, so its end moves back by the difference.
func lowerRetention(r *pb.StoredRecord, to, by int64) {
	switch {
	case r.RetainedUntil == 0:
	case r.Parent != nil && r.RetainedUntil <= to+by:
		// The minimum had ended, so the record may have been due with an ancestor. It must not come back.
		r.RetainedUntil = 0
	case r.CreatedAt > to:
		r.RetainedUntil -= r.CreatedAt - to
	}
}

// countsFrom reports whether a rule with that basis gives the record a deadline.
func (c *compiledVersion) countsFrom(basis pb.Rule_Basis, r *pb.StoredRecord) bool {
	for _, rule := range c.rules {
		if rule.Basis != basis {
			continue
		}
		if deadline, _ := rule.evaluate(r, new(filter.Work)); deadline != ttl.Never {
			return true
		}
	}
	return false
}
