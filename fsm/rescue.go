package fsm

import (
	"bytes"
	"cmp"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// rescueStep is the most records that one command examines.
const rescueStep = 1024

// rescue writes due records again, as new ones. The old life ends with its own
// event, so nothing that was seen expired comes back.
func (t *txn) rescue(rescue *pb.Rescue) (*pb.Rescued, error) {
	c := t.catalog.byName[rescue.Collection]
	if c == nil {
		return nil, collectionNotFound(rescue.Collection)
	}
	selection := Selection{Collection: c.Name}
	var own ownDeadline
	var err error
	if len(rescue.Filter) > 0 {
		selection.Filter, err = filter.Parse(rescue.Filter)
	}
	if rescue.Ttl != 0 && err == nil {
		own, err = t.deadlineAfter(rescue.Ttl)
	}
	if err != nil {
		return nil, invalid("%s: %v", c.Name, err)
	}
	outcome, most := &pb.Rescued{}, rescueStep
	if outcome.ChildrenNotRescuedBefore, err = t.childrenNotRescued(c); err != nil {
		return nil, err
	}
	// rescued has the created revisions of the old records.
	rescued := map[uint64]bool{}
	last, err := t.step(recordSpan(c.Id).after(recordKey(c.Id, rescue.After)), &most, func(k []byte) error {
		key := k[recordPrefix:]
		r, err := t.record(c.Id, key)
		if err != nil || r == nil {
			return err
		}
		f, err := t.fate(c.Id, r)
		if err != nil || !ttl.Due(f.due, t.now()) {
			return err
		}
		matched, work, err := selection.matches(key, r)
		if t.work += int(work); err != nil || !matched {
			return err
		}
		if follows, err := t.followsAncestor(selection, key, r, rescued); err != nil || follows {
			return err
		}
		next, before := &pb.Record{Parent: r.Parent}, outcome.Rescued
		if ownDeadlineOf(r).setOn(next); rescue.Ttl != 0 {
			own.setOn(next)
		}
		err = t.revive(c, key, r, f, next, outcome)
		rescued[r.CreatedRevision] = outcome.Rescued > before
		return err
	})
	if last != nil {
		outcome.Cursor = last[recordPrefix:]
	}
	return outcome, err
}

// followsAncestor reports whether a due record is left to come back with an ancestor, which
// this step has rescued, or the rescue will get to. Format 1 counts such a record as an orphan.
func (t *txn) followsAncestor(s Selection, key []byte, r *pb.Record, rescued map[uint64]bool) (bool, error) {
	for link := r.Parent; link != nil && t.hasFormat(2); {
		if rescued[link.CreatedRevision] {
			return true, nil
		}
		above, err := t.record(link.CollectionId, link.Key)
		if err != nil || above.GetCreatedRevision() != link.CreatedRevision || t.catalog.byID[link.CollectionId] == nil {
			return false, err
		}
		f, err := t.fate(link.CollectionId, above)
		if err != nil || !ttl.Due(f.due, t.now()) {
			return false, err
		}
		if t.catalog.byID[link.CollectionId].Name == s.Collection && bytes.Compare(link.Key, key) > 0 {
			matched, work, err := s.matches(link.Key, above)
			if t.work += int(work); err != nil || matched {
				return matched, err
			}
		}
		link = above.Parent
	}
	return false, nil
}

// revive replaces a due record with next, which has its deadline and its parent
// and nothing more, unless that could not live. It counts what it did in outcome.
func (t *txn) revive(c *pb.Collection, key []byte, old *pb.Record, was fate, next *pb.Record, outcome *pb.Rescued) error {
	next.Body, next.Document, next.Height = old.Body, old.Document, old.Height
	next.CreatedAt, next.UpdatedAt = t.meta.Clock, t.meta.Clock
	finding := t.catalog.policies[c.Id].Judge(next)
	t.index(c.Id, next, finding)
	f, err := t.fate(c.Id, next)
	if err != nil {
		return err
	}
	inherited, err := t.fate(c.Id, &pb.Record{Deadline: int64(ttl.Never), PolicyVersion: next.PolicyVersion, Parent: next.Parent})
	switch {
	case err != nil:
		return err
	case ttl.Due(inherited.due, t.now()):
		outcome.Orphans++
	case ttl.Due(f.due, t.now()) || t.exceedsMaxTTL(c, f):
		outcome.Skipped++
	default:
		// Its unique values have been free since it fell due.
		if err := t.fit(c.Id, key, next); errcode.Is(err, errcode.Internal) {
			return err
		} else if err != nil {
			outcome.Skipped++
			break
		}
		if err := t.followParentHold(c.Id, next, finding); err != nil {
			return err
		}
		outcome.Rescued++
		expired := t.end(c, key, old, was, was.cause(t.now()))
		t.change(c, key, nil, next, &pb.Event{Cause: pb.Cause_CAUSE_PUT})
		t.depart(c.Id, old, next.CreatedRevision, expired)
	}
	return nil
}

// rescueChildren writes the next few children of rescued parents again, under the new ones.
func (t *txn) rescueChildren(c *pb.Collection, most int) error {
	return t.drain(c, rescueLane, most, func(d *pb.Departure, key []byte, child *pb.Record) error {
		rescued, err := t.rescueChild(c, key, child, &pb.Parent{CollectionId: d.CollectionId, Key: child.Parent.Key, CreatedRevision: d.Heir})
		if err != nil || rescued || !t.hasFormat(2) {
			return err
		}
		tally, err := t.tally(c.Name)
		if err == nil {
			tally.ChildrenNotRescued++
		}
		return err
	})
}

// rescueChild reports whether the child is live under its new parent.
func (t *txn) rescueChild(c *pb.Collection, key []byte, child *pb.Record, heir *pb.Parent) (bool, error) {
	moved := shallowCopy(child)
	moved.Parent = heir
	// While the child waited, its new parent may have been put below a held
	// record of its own family, or either may have gained generations.
	line, err := t.lineage(moved)
	if err != nil || line.cycle || line.tooDeep {
		return false, err
	}
	if t.raise(line); child.Held {
		// It never went, so it only changes parents.
		if t.store(c.Id, key, child, moved); child.HoldInherited {
			err = t.updateInheritedHold(c, key, moved)
		}
		return true, err
	}
	f, err := t.fate(c.Id, child)
	if err != nil {
		return false, err
	}
	next, outcome := &pb.Record{Parent: heir}, &pb.Rescued{}
	ownDeadlineOf(child).setOn(next)
	if err := t.revive(c, key, child, f, next, outcome); err != nil || outcome.Rescued > 0 {
		return true, err
	}
	if t.hasFormat(2) && outcome.Orphans == 0 && ttl.Due(f.Deadline, t.now()) {
		// It stays due by its own deadline. Under the new parent, a rescue of its own collection can save it.
		t.store(c.Id, key, child, moved)
	}
	return false, nil
}

// Rescuing reports whether children of a collection's rescued records are yet to be written again.
func (v *View) Rescuing(collection string) (bool, error) {
	return v.queuedBelow(collection, rescueLane)
}

// ChildrenNotRescued counts the records that have ever failed to come back with a
// rescued parent, in a collection and in all in which its records can have descendants.
func (v *View) ChildrenNotRescued(collection string) (count uint64, _ error) {
	tallies, err := v.talliesBelow(collection)
	for _, tally := range tallies {
		count += tally.ChildrenNotRescued
	}
	return count, err
}

// childrenNotRescued is View.ChildrenNotRescued within an entry.
func (t *txn) childrenNotRescued(c *pb.Collection) (count uint64, _ error) {
	if !t.hasFormat(2) {
		return 0, nil
	}
	for _, relative := range t.catalog.kin(c, (*pb.Collection).GetChildCollections) {
		tally, err := t.tally(relative.Name)
		if err != nil {
			return 0, err
		}
		count += tally.ChildrenNotRescued
	}
	return count, nil
}

func validateRescue(r *pb.Rescue) error {
	if r.Ttl != 0 {
		if err := ttl.CheckTTL(r.Ttl); err != nil {
			return errcode.New(errcode.Invalid, "%v", err)
		}
	}
	return cmp.Or(validateFilter(r.Filter), ValidateCollection(r.Collection))
}
