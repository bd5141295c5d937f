package apply

import (
	"bytes"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// MaxRescueRecords is the most records that one rescue command examines. The client continues with another
// command.
const MaxRescueRecords = 1024

// rescue writes records that are due, and not yet swept, again as new records. The old record is removed with its
// own event, and the new one has a new created revision. So no record that was seen expired comes back.
func (t *Txn) rescue(rescue *pb.Rescue) (*pb.Rescued, error) {
	c := t.Catalog.ByName[rescue.Collection]
	if c == nil {
		return nil, state.CollectionNotFound(rescue.Collection)
	}
	var where *filter.Filter
	var err error
	if len(rescue.Filter) > 0 {
		where, err = filter.Parse(rescue.Filter)
	}
	if rescue.Ttl != 0 && err == nil {
		_, err = t.deadlineAfter(nil, rescue.Ttl)
	}
	if err != nil {
		return nil, invalid("%s: %v", c.Name, err)
	}
	outcome := &pb.Rescued{}
	if outcome.ChildrenNotRescuedBefore, err = t.childrenNotRescued(c); err != nil {
		return nil, err
	}
	// rescued has the old created revision of each record that this command has rescued.
	rescued := map[uint64]bool{}
	outcome.Cursor, err = t.walkRecords(c.Id, rescue.After, MaxRescueRecords, func(key []byte) error {
		r, err := t.record(c.Id, key)
		if err != nil || r == nil {
			return err
		}
		eff, err := t.Resolve(c.Id, r)
		if err != nil || !ttl.Due(eff.DueAt, t.now()) {
			return err
		}
		matched, work, err := state.MatchRecord(where, c.Name, key, r)
		if t.Work += int(work); err != nil || !matched {
			return err
		}
		if follows, err := t.followsAncestor(c, where, key, r, rescued); err != nil || follows {
			return err
		}
		next, before := &pb.StoredRecord{Parent: r.Parent}, outcome.Rescued
		if ownDeadlineOf(r).setOn(next); rescue.Ttl != 0 {
			own, _ := t.deadlineAfter(c, rescue.Ttl) // The TTL has been checked, and jitter only shortens it.
			own.setOn(next)
		}
		err = t.rewriteRescued(c, key, r, eff, next, outcome)
		rescued[r.CreatedRevision] = outcome.Rescued > before
		return err
	})
	return outcome, err
}

// followsAncestor reports whether a due record should be skipped, because it will be rescued with an ancestor: one
// that this command has rescued, or that the rescue will reach later. Format 1 counts such a record as an orphan
// instead.
func (t *Txn) followsAncestor(c *pb.Collection, where *filter.Filter, key []byte, r *pb.StoredRecord, rescued map[uint64]bool) (bool, error) {
	for link := r.Parent; link != nil && t.hasFormat(2); {
		if rescued[link.CreatedRevision] {
			return true, nil
		}
		above, err := t.record(link.CollectionId, link.Key)
		if err != nil || above.GetCreatedRevision() != link.CreatedRevision || t.Catalog.ByID[link.CollectionId] == nil {
			return false, err
		}
		eff, err := t.Resolve(link.CollectionId, above)
		if err != nil || !ttl.Due(eff.DueAt, t.now()) {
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

// rewriteRescued replaces the due record old with next, in which the caller has set only the own deadline and the
// parent. It changes nothing if the new record would be due at once, would exceed the maximum TTL, or does not fit
// an index. It counts what it did in outcome.
func (t *Txn) rewriteRescued(c *pb.Collection, key []byte, old *pb.StoredRecord, was state.EffectiveDeadline, next *pb.StoredRecord, outcome *pb.Rescued) error {
	next.Body, next.Document, next.Height, next.OwnFieldDeadlines = old.Body, old.Document, old.Height, old.OwnFieldDeadlines
	// A record whose last field is due has nothing left to rescue. It keeps its fields here, and so is skipped as due.
	if !ttl.Due(policy.LastFieldDeadline(next), t.now()) {
		policy.RemoveFields(next, was.DueFields(t.now()))
	}
	next.Jitter = t.jitter(c)
	next.CreatedAt, next.UpdatedAt = t.meta.Clock, t.meta.Clock
	evaluation := t.Catalog.Policies[c.Id].Evaluate(next)
	t.setDeadline(c.Id, next, evaluation)
	eff, err := t.Resolve(c.Id, next)
	if err != nil {
		return err
	}
	// A record with the same parent and no deadline shows whether the ancestors alone would make next due.
	inherited, err := t.Resolve(c.Id, &pb.StoredRecord{Deadline: int64(ttl.Never), PolicyVersion: next.PolicyVersion, Parent: next.Parent})
	switch {
	case err != nil:
		return err
	case ttl.Due(inherited.DueAt, t.now()):
		outcome.Orphans++
	case ttl.Due(eff.DueAt, t.now()) || t.exceedsMaxTTL(c, eff):
		outcome.Skipped++
	default:
		// The record's unique values have been free since it fell due, so another record may have taken one.
		if err := t.checkIndexes(c.Id, key, next); errcode.Is(err, errcode.Internal) {
			return err
		} else if err != nil {
			outcome.Skipped++
			break
		}
		if t.startRetention(c, next); next.RetainedUntil != 0 {
			evaluation = t.Catalog.Policies[c.Id].Evaluate(next)
			t.setDeadline(c.Id, next, evaluation)
		}
		t.applyFilterHolds(c.Id, next, evaluation)
		if err := t.followParentHold(c.Id, next, evaluation); err != nil {
			return err
		}
		outcome.Rescued++
		expired := t.removeWithEvent(c, key, old, was, was.RemovalCause(t.now()))
		t.storeWithEvent(c, key, nil, next, &pb.Event{Cause: pb.Cause_CAUSE_PUT})
		t.queueChildren(c.Id, old, next.CreatedRevision, expired)
	}
	return nil
}

// rescueChildren writes up to maxRecords children from a collection's rescue queue again, under their rescued
// parents.
func (t *Txn) rescueChildren(c *pb.Collection, maxRecords int) error {
	return t.processQueue(c, state.RescueQueue, maxRecords, func(task *pb.ChildTask, key []byte, child *pb.StoredRecord) error {
		rescued, err := t.rescueChild(c, key, child, &pb.Parent{CollectionId: task.CollectionId, Key: child.Parent.Key, CreatedRevision: task.Replacement})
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

// rescueChild moves a child under the record that has replaced its parent, and reports whether the child is then
// live.
func (t *Txn) rescueChild(c *pb.Collection, key []byte, child *pb.StoredRecord, replacement *pb.Parent) (bool, error) {
	child, err := t.storeProtection(c, key, child)
	if err != nil {
		return false, err
	}
	moved := state.CopyRecord(child)
	moved.Parent = replacement
	// While the child was queued, its new parent may have been put below the child or one of its held descendants,
	// or the chain may have grown longer.
	chain, err := t.checkAncestry(moved)
	if err != nil || chain.cycle || chain.tooDeep {
		return false, err
	}
	if t.storeHeights(chain); t.Protected(c.Id, child, t.now()) {
		// A protected child never expired, so it keeps its revision and only changes its parent.
		if t.storeRecord(c.Id, key, child, moved); child.HoldInherited || !child.Held {
			// The policy is applied to the child as it was under its old parent. So a hold of the new parent covers the
			// child from now, and not from when that parent was held.
			var evaluation policy.Evaluation
			if evaluation, err = t.ApplyPolicy(c.Id, child); err == nil {
				err = t.matchParentHold(c, key, moved, evaluation)
			}
		}
		return true, err
	}
	eff, err := t.Resolve(c.Id, child)
	if err != nil {
		return false, err
	}
	next, outcome := &pb.StoredRecord{Parent: replacement}, &pb.Rescued{}
	ownDeadlineOf(child).setOn(next)
	if err := t.rewriteRescued(c, key, child, eff, next, outcome); err != nil || outcome.Rescued > 0 {
		return true, err
	}
	if !t.hasFormat(2) || outcome.Orphans > 0 || !ttl.Due(eff.Deadline, t.now()) || t.Protected(c.Id, moved, t.now()) {
		return false, nil
	}
	// The child stays due by its own deadline. It is moved under the new parent, so that a rescue of its own collection
	// can still save it. It is not moved if that would make an expired record live again: itself, by inheriting a hold
	// from the new parent, or one of its descendants.
	revives, err := t.moveCouldReviveDescendant(c, child)
	if !revives && err == nil {
		t.storeRecord(c.Id, key, child, moved)
	}
	return false, err
}

// moveCouldReviveDescendant reports whether a due record's parent was already due when a hold by filter, or a minimum
// retention, took effect that is still being stored in the record's descendants. Under a live parent the record would
// seem to have been live then, so those descendants would be protected although they had expired.
func (t *Txn) moveCouldReviveDescendant(c *pb.Collection, r *pb.StoredRecord) (bool, error) {
	if r.Height == 0 {
		return false, nil
	}
	for _, related := range t.Catalog.WithDescendants(c) {
		for _, version := range t.Catalog.Protecting[related.Id] {
			if live, err := t.WasLive(r.Parent, related.Id, version); !live || err != nil {
				return true, err
			}
		}
	}
	return false, nil
}

// childrenNotRescued returns the same count as state.View.ChildrenNotRescued, including this entry's changes.
func (t *Txn) childrenNotRescued(c *pb.Collection) (count uint64, _ error) {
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
