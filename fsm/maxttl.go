package fsm

import (
	"cmp"
	"slices"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A record may keep within its collection's maximum TTL by a rule or an ancestor.
// So the maximum is checked at each write of the record and, from format 2, at
// each change of a rule and each renewal of an ancestor.

// mostDescendantsChecked bounds the work of one renewal.
const mostDescendantsChecked = 4096

func maxTTLOf(c *pb.Collection) time.Duration { return ttl.Time(c.MaxTtl).Std().Sub(time.Unix(0, 0)) }

func (t *txn) beyondMaxTTL(c *pb.Collection, deadline ttl.Time) bool {
	return c.MaxTtl > 0 && deadline > min(t.now()+ttl.Time(c.MaxTtl), ttl.Never-1)
}

// exceedsMaxTTL reports whether a record would live longer than its collection allows.
func (t *txn) exceedsMaxTTL(c *pb.Collection, f fate) bool {
	return t.beyondMaxTTL(c, min(f.due, f.Deadline))
}

// checkMaxTTL is given the record that is about to replace s.live.
func (s *step) checkMaxTTL(next *pb.Record) error {
	if err := s.checkDescendantsKeepMaxTTL(next); err != nil || s.collection.MaxTtl == 0 {
		return err
	}
	f, err := s.fate(s.collection.Id, next)
	if err != nil || !s.exceedsMaxTTL(s.collection, f) {
		return err
	}
	if min(f.due, f.Deadline) == ttl.Never {
		return s.refuse(errcode.Invalid, "it would never expire, and the collection's maximum TTL is %v; give it a TTL", maxTTLOf(s.collection))
	}
	return s.refuse(errcode.Invalid, "it would outlive the collection's maximum TTL of %v; give it a shorter TTL", maxTTLOf(s.collection))
}

// renewal is a write that moves a record's deadline, counting its ancestors, from one time to a later one.
type renewal struct{ from, to ttl.Time }

// descendantCheck is the search for a descendant that a renewal would take beyond its maximum TTL.
type descendantCheck struct {
	*step
	// The search gives up after left more records, or once the work has reached enough.
	left, enough int
}

func (s *step) checkDescendantsKeepMaxTTL(next *pb.Record) error {
	if !s.hasFormat(2) || s.live.GetHeight() == 0 || s.collectionExceedingMaxTTL(s.collection.Id, ttl.Never) == nil {
		return nil
	}
	from, fromErr := s.deadlineIgnoringHolds(s.collection.Id, s.live)
	to, toErr := s.deadlineIgnoringHolds(s.collection.Id, next)
	if err := cmp.Or(fromErr, toErr); err != nil || to <= from || s.collectionExceedingMaxTTL(s.collection.Id, to) == nil {
		return err
	}
	check := descendantCheck{step: s, left: mostDescendantsChecked, enough: s.work + entryWork}
	return check.children(s.collection.Id, next, renewal{from, to})
}

// collectionExceedingMaxTTL returns a collection in which a deadline would be beyond the maximum TTL:
// the given one, or one in which its records can have descendants. It returns nil if there is none.
func (t *txn) collectionExceedingMaxTTL(collection uint64, deadline ttl.Time) *pb.Collection {
	for _, c := range t.catalog.kin(t.catalog.byID[collection], (*pb.Collection).GetChildCollections) {
		if t.beyondMaxTTL(c, deadline) {
			return c
		}
	}
	return nil
}

func (d *descendantCheck) children(collection uint64, parent *pb.Record, r renewal) error {
	for _, id := range d.catalog.byID[collection].ChildCollections {
		if d.collectionExceedingMaxTTL(id, r.to) == nil {
			continue
		}
		err := d.eachChild(id, collection, parent.CreatedRevision, func(_ []byte, child *pb.Record) error { return d.child(id, child, r) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *descendantCheck) child(collection uint64, child *pb.Record, r renewal) error {
	if d.left--; d.left < 0 || d.work > d.enough {
		c := d.collectionExceedingMaxTTL(collection, r.to)
		return d.refuse(errcode.Invalid, "it has too many descendants to check against the maximum TTL of %s; give it a TTL of at most %v", c.Name, maxTTLOf(c))
	}
	own := d.follow(collection, child).Deadline
	switch c, r := d.catalog.byID[collection], (renewal{min(r.from, own), min(r.to, own)}); {
	case r.to <= r.from:
		return nil
	case d.beyondMaxTTL(c, r.to):
		return d.refuse(errcode.Invalid, "it has a descendant in %s that would then outlive the maximum TTL of %v; "+
			"give this record a shorter TTL, or that one a TTL of its own", c.Name, maxTTLOf(c))
	case child.Height > 0:
		return d.children(collection, child, r)
	}
	return nil
}

func (t *txn) checkChangeKeepsMaxTTL(change *pb.ChangePolicy) error {
	switch kind := change.Change.(type) {
	case *pb.ChangePolicy_Set:
		return t.checkRulesKeepMaxTTL(change.Collection, nil, []*pb.Rule{kind.Set})
	case *pb.ChangePolicy_Clear:
		return t.checkRulesKeepMaxTTL(change.Collection, []string{kind.Clear}, nil)
	}
	return nil
}

// checkRulesKeepMaxTTL refuses to clear and set rules, if records or their descendants might then
// outlive a maximum TTL. An empty name clears all. One entry cannot read every record, so it goes by the rules.
func (t *txn) checkRulesKeepMaxTTL(collection string, cleared []string, set []*pb.Rule) error {
	c := t.catalog.byName[collection]
	if !t.hasFormat(2) || c == nil {
		return nil
	}
	old := PolicyOf(c).GetRules()
	next := slices.Concat(set, slices.DeleteFunc(slices.Clone(old), func(rule *pb.Rule) bool {
		return slices.Contains(cleared, "") || slices.Contains(cleared, rule.Name) ||
			slices.ContainsFunc(set, func(other *pb.Rule) bool { return other.Name == rule.Name })
	}))
	for _, relative := range t.catalog.kin(c, (*pb.Collection).GetChildCollections) {
		if relative.MaxTtl == 0 || relative.Id != c.Id && policy.Limits(PolicyOf(relative).GetRules(), relative.MaxTtl) {
			continue
		}
		loosened := policy.Loosened(old, next, relative.MaxTtl)
		if loosened == nil {
			continue
		}
		if stored, err := t.mayHoldRecords(relative); err != nil {
			return err
		} else if stored {
			return invalid("records of %s may need the rule %q of %s to keep within their maximum TTL of %v; "+
				"first add a rule that keeps them all within it: lapse policy set %[1]s --name max-ttl --idle %[4]v",
				relative.Name, loosened.Name, c.Name, maxTTLOf(relative))
		}
	}
	return nil
}

// mayHoldRecords is false only for a collection that is certainly empty.
func (t *txn) mayHoldRecords(c *pb.Collection) (bool, error) {
	for _, cell := range t.cells {
		if cell.collection == c.Id && cell.record != nil {
			return true, nil
		}
	}
	return holdsAny(t.db, recordSpan(c.Id))
}
