package apply

import (
	"cmp"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A record's own deadline can be beyond its collection's maximum TTL, as long as a rule or an ancestor's deadline makes
// it expire in time. So the maximum is checked at each write of the record and, from format 2, at each change of a rule
// and each write that extends an ancestor's deadline.

// maxDescendantsChecked is how many descendants one write checks against their maximum TTL. A write that would
// have to check more is refused.
const maxDescendantsChecked = 4096

func maxTTLOf(c *pb.Collection) time.Duration { return ttl.Time(c.MaxTtl).Std().Sub(time.Unix(0, 0)) }

func (t *Txn) beyondMaxTTL(c *pb.Collection, deadline ttl.Time) bool {
	return c.MaxTtl > 0 && deadline > min(t.now()+ttl.Time(c.MaxTtl), ttl.Never-1)
}

// exceedsMaxTTL reports whether a record would live longer than its collection allows. A minimum retention that was
// running before the maximum TTL was set takes precedence over that maximum.
func (t *Txn) exceedsMaxTTL(c *pb.Collection, eff state.EffectiveDeadline) bool {
	deadline := min(eff.DueAt, eff.Deadline)
	return t.beyondMaxTTL(c, deadline) && deadline > eff.RetainedUntil
}

// checkMaxTTL refuses to replace o.live with next, if that record or one of its descendants would then outlive its
// collection's maximum TTL.
func (o *recordOp) checkMaxTTL(next *pb.StoredRecord) error {
	if err := o.checkDescendantsKeepMaxTTL(next); err != nil || o.collection.MaxTtl == 0 {
		return err
	}
	eff, err := o.Resolve(o.collection.Id, next)
	if err != nil || !o.exceedsMaxTTL(o.collection, eff) {
		return err
	}
	if next.Parent != nil && o.hasFormat(2) {
		// A hold hides the deadlines of the ancestors from Resolve, and they apply again after its release.
		if eff.DueAt, err = o.DeadlineIgnoringHolds(o.collection.Id, next); err != nil || !o.exceedsMaxTTL(o.collection, eff) {
			return err
		}
	}
	if min(eff.DueAt, eff.Deadline) == ttl.Never {
		return o.refuse(errcode.Invalid, "it would never expire, and the collection's maximum TTL is %v; give it a TTL", maxTTLOf(o.collection))
	}
	return o.refuse(errcode.Invalid, "it would outlive the collection's maximum TTL of %v; give it a shorter TTL", maxTTLOf(o.collection))
}

// renewal is a write that moves a record's deadline, counting its ancestors, from one time to a later one.
type renewal struct{ from, to ttl.Time }

// descendantCheck is the search for a descendant that a renewal would take beyond its maximum TTL.
type descendantCheck struct {
	*recordOp
	// The search gives up after left more records, or once the entry's work has passed workLimit.
	left, workLimit int
}

func (o *recordOp) checkDescendantsKeepMaxTTL(next *pb.StoredRecord) error {
	if !o.hasFormat(2) || o.live.GetHeight() == 0 || o.collectionExceedingMaxTTL(o.collection.Id, ttl.Never) == nil {
		return nil
	}
	from, fromErr := o.DeadlineIgnoringHolds(o.collection.Id, o.live)
	to, toErr := o.DeadlineIgnoringHolds(o.collection.Id, next)
	if err := cmp.Or(fromErr, toErr); err != nil || to <= from || o.collectionExceedingMaxTTL(o.collection.Id, to) == nil {
		return err
	}
	check := descendantCheck{recordOp: o, left: maxDescendantsChecked, workLimit: o.Work + MaxEntryWork}
	return check.children(o.collection.Id, next, renewal{from, to})
}

// collectionExceedingMaxTTL returns a collection in which a deadline would be beyond the maximum TTL:
// the given one, or one in which its records can have descendants. It returns nil if there is none.
func (t *Txn) collectionExceedingMaxTTL(collection uint64, deadline ttl.Time) *pb.Collection {
	for _, c := range t.Catalog.WithDescendants(t.Catalog.ByID[collection]) {
		if t.beyondMaxTTL(c, deadline) {
			return c
		}
	}
	return nil
}

// children calls child for each child of parent, in the collections where r could break a maximum TTL.
func (d *descendantCheck) children(collection uint64, parent *pb.StoredRecord, r renewal) error {
	for _, id := range d.Catalog.ByID[collection].ChildCollections {
		if d.collectionExceedingMaxTTL(id, r.to) == nil {
			continue
		}
		err := d.eachChild(id, collection, parent.CreatedRevision, func(_ []byte, child *pb.StoredRecord) error { return d.child(id, child, r) })
		if err != nil {
			return err
		}
	}
	return nil
}

// child refuses the write if r, the renewal of child's parent, would take child or a descendant of it beyond a maximum
// TTL.
func (d *descendantCheck) child(collection uint64, child *pb.StoredRecord, r renewal) error {
	if d.left--; d.left < 0 || d.Work > d.workLimit {
		c := d.collectionExceedingMaxTTL(collection, r.to)
		return d.refuse(errcode.Invalid, "it has too many descendants to check against the maximum TTL of %s; give it a TTL of at most %v", c.Name, maxTTLOf(c))
	}
	own, err := d.ApplyPolicy(collection, child)
	switch c, r := d.Catalog.ByID[collection], (renewal{min(r.from, own.Deadline), min(r.to, own.Deadline)}); {
	case err != nil:
		return err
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

func (t *Txn) checkChangeKeepsMaxTTL(change *pb.ChangePolicy) error {
	switch kind := change.Change.(type) {
	case *pb.ChangePolicy_Set:
		return t.checkRulesKeepMaxTTL(change.Collection, nil, []*pb.Rule{kind.Set})
	case *pb.ChangePolicy_Clear:
		return t.checkRulesKeepMaxTTL(change.Collection, []string{kind.Clear}, nil)
	}
	return nil
}

// checkRulesKeepMaxTTL refuses to clear and set rules, if records or their descendants might then outlive a
// maximum TTL. An empty name in cleared stands for all rules. One entry cannot read every record, so the check
// compares the old rules with the new.
func (t *Txn) checkRulesKeepMaxTTL(collection string, cleared []string, set []*pb.Rule) error {
	c := t.Catalog.ByName[collection]
	if !t.hasFormat(2) || c == nil {
		return nil
	}
	old := state.PolicyOf(c).GetRules()
	next := old
	if slices.Contains(cleared, "") {
		next = nil
	}
	for _, name := range cleared {
		next = policy.Without(next, name)
	}
	for _, rule := range set {
		next = policy.Without(next, rule.Name)
	}
	// policy.With is not used here, because it refuses too many rules, and changePolicy reports that error.
	next = slices.Concat(set, next)
	for _, related := range t.Catalog.WithDescendants(c) {
		if related.MaxTtl == 0 || related.Id != c.Id && policy.ExpireAllWithin(state.PolicyOf(related).GetRules(), related.MaxTtl) {
			continue
		}
		loosened := policy.Loosened(old, next, related.MaxTtl)
		if loosened == nil {
			continue
		}
		if stored, err := t.mayHaveRecords(related); err != nil {
			return err
		} else if stored {
			return invalid("records of %s may need the rule %q of %s to keep within their maximum TTL of %v; "+
				"first add a rule that keeps them all within it: lapse policy set %[1]s --name max-ttl --idle %[4]v",
				related.Name, loosened.Name, c.Name, maxTTLOf(related))
		}
	}
	return nil
}

// mayHaveRecords returns false only for a collection that is certainly empty.
func (t *Txn) mayHaveRecords(c *pb.Collection) (bool, error) {
	for _, p := range t.pending {
		if p.collection == c.Id && p.record != nil {
			return true, nil
		}
	}
	return storage.HasKeys(t.db, keys.RecordSpan(c.Id))
}
