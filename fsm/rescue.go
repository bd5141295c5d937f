package fsm

import (
	"bytes"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// maxRescueRecords is the most records that one command examines.
const maxRescueRecords = 1024

// rescue writes due records again, as new ones. The old life ends with its own
// event, so nothing that was seen expired comes back.
func (t *txn) rescue(rescue *pb.Rescue) (*pb.Rescued, error) {
	c := t.Catalog.ByName[rescue.Collection]
	if c == nil {
		return nil, state.CollectionNotFound(rescue.Collection)
	}
	var where *filter.Filter
	var own ownDeadline
	var err error
	if len(rescue.Filter) > 0 {
		where, err = filter.Parse(rescue.Filter)
	}
	if rescue.Ttl != 0 && err == nil {
		own, err = t.deadlineAfter(rescue.Ttl)
	}
	if err != nil {
		return nil, invalid("%s: %v", c.Name, err)
	}
	outcome, maxRecords := &pb.Rescued{}, maxRescueRecords
	if outcome.ChildrenNotRescuedBefore, err = t.childrenNotRescued(c); err != nil {
		return nil, err
	}
	// rescued has the created revisions of the old records.
	rescued := map[uint64]bool{}
	last, err := t.walkSome(keys.RecordSpan(c.Id).After(keys.Record(c.Id, rescue.After)), &maxRecords, func(k []byte) error {
		key := k[keys.RecordPrefixLen:]
		r, err := t.record(c.Id, key)
		if err != nil || r == nil {
			return err
		}
		eff, err := t.Resolve(c.Id, r)
		if err != nil || !ttl.Due(eff.At, t.now()) {
			return err
		}
		matched, work, err := state.MatchRecord(where, c.Name, key, r)
		if t.Work += int(work); err != nil || !matched {
			return err
		}
		if follows, err := t.followsAncestor(c, where, key, r, rescued); err != nil || follows {
			return err
		}
		next, before := &pb.Record{Parent: r.Parent}, outcome.Rescued
		if ownDeadlineOf(r).setOn(next); rescue.Ttl != 0 {
			own.setOn(next)
		}
		err = t.rewriteRescued(c, key, r, eff, next, outcome)
		rescued[r.CreatedRevision] = outcome.Rescued > before
		return err
	})
	if last != nil {
		outcome.Cursor = last[keys.RecordPrefixLen:]
	}
	return outcome, err
}

// followsAncestor reports whether a due record is left to come back with an ancestor, which
// this step has rescued, or the rescue will get to. Format 1 counts such a record as an orphan.
func (t *txn) followsAncestor(c *pb.Collection, where *filter.Filter, key []byte, r *pb.Record, rescued map[uint64]bool) (bool, error) {
	for link := r.Parent; link != nil && t.hasFormat(2); {
		if rescued[link.CreatedRevision] {
			return true, nil
		}
		above, err := t.record(link.CollectionId, link.Key)
		if err != nil || above.GetCreatedRevision() != link.CreatedRevision || t.Catalog.ByID[link.CollectionId] == nil {
			return false, err
		}
		eff, err := t.Resolve(link.CollectionId, above)
		if err != nil || !ttl.Due(eff.At, t.now()) {
			return false, err
		}
		if t.Catalog.ByID[link.CollectionId].Name == c.Name && bytes.Compare(link.Key, key) > 0 {
			matched, work, err := state.MatchRecord(where, c.Name, link.Key, above)
			if t.Work += int(work); err != nil || matched {
				return matched, err
			}
		}
		link = above.Parent
	}
	return false, nil
}

// rewriteRescued replaces a due record with next, which has its deadline and its parent
// and nothing more, unless that could not live. It counts what it did in outcome.
func (t *txn) rewriteRescued(c *pb.Collection, key []byte, old *pb.Record, was state.EffectiveDeadline, next *pb.Record, outcome *pb.Rescued) error {
	next.Body, next.Document, next.Height = old.Body, old.Document, old.Height
	next.CreatedAt, next.UpdatedAt = t.meta.Clock, t.meta.Clock
	finding := t.Catalog.Policies[c.Id].Judge(next)
	t.setDeadline(c.Id, next, finding)
	eff, err := t.Resolve(c.Id, next)
	if err != nil {
		return err
	}
	inherited, err := t.Resolve(c.Id, &pb.Record{Deadline: int64(ttl.Never), PolicyVersion: next.PolicyVersion, Parent: next.Parent})
	switch {
	case err != nil:
		return err
	case ttl.Due(inherited.At, t.now()):
		outcome.Orphans++
	case ttl.Due(eff.At, t.now()) || t.exceedsMaxTTL(c, eff):
		outcome.Skipped++
	default:
		// Its unique values have been free since it fell due.
		if err := t.checkIndexes(c.Id, key, next); errcode.Is(err, errcode.Internal) {
			return err
		} else if err != nil {
			outcome.Skipped++
			break
		}
		if err := t.followParentHold(c.Id, next, finding); err != nil {
			return err
		}
		outcome.Rescued++
		expired := t.removeWithEvent(c, key, old, was, was.RemovalCause(t.now()))
		t.storeWithEvent(c, key, nil, next, &pb.Event{Cause: pb.Cause_CAUSE_PUT})
		t.queueChildren(c.Id, old, next.CreatedRevision, expired)
	}
	return nil
}

// rescueChildren writes the next few children of rescued parents again, under the new ones.
func (t *txn) rescueChildren(c *pb.Collection, maxRecords int) error {
	return t.processQueue(c, state.RescueQueue, maxRecords, func(task *pb.Departure, key []byte, child *pb.Record) error {
		rescued, err := t.rescueChild(c, key, child, &pb.Parent{CollectionId: task.CollectionId, Key: child.Parent.Key, CreatedRevision: task.Heir})
		if err != nil || rescued || !t.hasFormat(2) {
			return err
		}
		stats, err := t.loadStats(c.Name)
		if err == nil {
			stats.ChildrenNotRescued++
		}
		return err
	})
}

// rescueChild reports whether the child is live under its new parent.
func (t *txn) rescueChild(c *pb.Collection, key []byte, child *pb.Record, replacement *pb.Parent) (bool, error) {
	moved := state.CopyRecord(child)
	moved.Parent = replacement
	// While the child waited, its new parent may have been put below a held
	// record of its own family, or either may have gained generations.
	line, err := t.checkAncestry(moved)
	if err != nil || line.cycle || line.tooDeep {
		return false, err
	}
	if t.raiseHeights(line); child.Held {
		// It never went, so it only changes parents.
		if t.storeRecord(c.Id, key, child, moved); child.HoldInherited {
			err = t.updateInheritedHold(c, key, moved)
		}
		return true, err
	}
	eff, err := t.Resolve(c.Id, child)
	if err != nil {
		return false, err
	}
	next, outcome := &pb.Record{Parent: replacement}, &pb.Rescued{}
	ownDeadlineOf(child).setOn(next)
	if err := t.rewriteRescued(c, key, child, eff, next, outcome); err != nil || outcome.Rescued > 0 {
		return true, err
	}
	if t.hasFormat(2) && outcome.Orphans == 0 && ttl.Due(eff.Deadline, t.now()) {
		// It stays due by its own deadline. Under the new parent, a rescue of its own collection can save it.
		t.storeRecord(c.Id, key, child, moved)
	}
	return false, nil
}

// childrenNotRescued is View.ChildrenNotRescued within an entry.
func (t *txn) childrenNotRescued(c *pb.Collection) (count uint64, _ error) {
	if !t.hasFormat(2) {
		return 0, nil
	}
	for _, related := range t.Catalog.WithDescendants(c) {
		stats, err := t.loadStats(related.Name)
		if err != nil {
			return 0, err
		}
		count += stats.ChildrenNotRescued
	}
	return count, nil
}
