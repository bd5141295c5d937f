package fsm

import (
	"errors"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A legal hold keeps a record from expiring, and from being changed or removed. From format 2, the descendants of
// a held record are held too. Each is stored as held, so no other code has to look at a record's ancestors for
// holds.
//
// A hold or a release changes one record, and queues its children. When a child is processed, it is held or
// released to match its parent at that time, and its own children are queued. The write itself processes about the
// first thousand descendants, so it is atomic unless there are more. The sweeper processes the rest, and the node
// answers the client once the queues are empty. A child that is due by the time it is processed is not held,
// because a read may have seen it expired.

func (o *recordOp) hold(h *pb.Hold) (*pb.StoredRecord, error) {
	if o.live == nil {
		return nil, o.notFound()
	}
	if h.Release && !o.live.Held || !h.Release && o.live.Held && !o.live.HoldInherited {
		return o.live, nil
	}
	next := state.CopyRecord(o.live)
	next.Held, next.HoldInherited = !h.Release, false
	if h.Release && o.hasFormat(2) {
		// A released record stays held if its parent is held, even if its own deadline has passed.
		next.Held, next.HoldInherited = true, true
		if err := o.followParentHold(o.collection.Id, next, o.before.Finding); err != nil {
			return nil, err
		}
		if next.Held && o.live.HoldInherited {
			return nil, o.refuse(errcode.ConditionFailed, "it is held because %s is; release that", o.describeParent())
		}
	}
	o.setDeadline(o.collection.Id, next, o.before.Finding)
	o.storeWithEvent(o.collection, o.key, o.live, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	if next.Held == o.live.Held {
		return next, nil
	}
	return next, o.queueHoldChange(o.collection, next)
}

func (o *recordOp) describeParent() string {
	name := o.ParentName(o.live.Parent)
	return "its parent " + errcode.Name(name.GetCollection(), name.GetKey())
}

func (o *recordOp) refuseIfHeld() error {
	switch {
	case o.live.GetHoldInherited():
		return o.refuse(errcode.ConditionFailed, "it is under a legal hold with %s; to change or remove it, first: lapse release", o.describeParent())
	case o.live.GetHeld():
		return o.refuse(errcode.ConditionFailed, "it is under a legal hold; to change or remove it, first: lapse release")
	}
	return nil
}

// followParentHold sets or clears the inherited hold of a record that is about to be stored, to match its parent,
// and sets its slot in the expiry index accordingly. It does not change a hold that was placed on the record
// itself.
func (t *txn) followParentHold(collection uint64, r *pb.StoredRecord, finding policy.Finding) error {
	if !t.hasFormat(2) || r.Held && !r.HoldInherited || !r.Held && (r.Parent == nil || ttl.Due(finding.Deadline, t.now())) {
		return nil
	}
	var parent *pb.StoredRecord
	var err error
	if r.Parent != nil {
		parent, err = t.LoadParent(r.Parent)
	}
	r.Held, r.HoldInherited = parent.GetHeld(), parent.GetHeld()
	t.setDeadline(collection, r, finding)
	return err
}

// queueHoldChange queues the work that follows when a record has been held or released.
func (t *txn) queueHoldChange(c *pb.Collection, r *pb.StoredRecord) error {
	if t.hasFormat(2) && r.Height > 0 {
		for _, children := range t.Catalog.ByID[c.Id].ChildCollections {
			t.childTasks = append(t.childTasks, childTask{children, state.HoldQueue, &pb.Departure{CollectionId: c.Id, CreatedRevision: r.CreatedRevision}})
		}
	}
	if r.Held || r.Parent == nil {
		return nil
	}
	// If the parent of a released record was removed during the hold, the cascade has skipped the record, and has
	// to be queued again.
	parent, err := t.LoadParent(r.Parent)
	if err == nil && parent == nil {
		t.childTasks = append(t.childTasks, childTask{c.Id, state.CascadeQueue,
			&pb.Departure{CollectionId: r.Parent.CollectionId, CreatedRevision: r.Parent.CreatedRevision}})
	}
	return err
}

// A write itself holds or releases up to inlineHoldsFactor times txn.inlineRecords descendants.
const inlineHoldsFactor = 8

var errLeftToSweeper = errors.New("the rest of the children are left to the sweeper")

// propagateOwnHolds processes the hold tasks that the current write has added, which start at childTasks[first].
// It removes the tasks that it finishes, and leaves the rest to be queued for the sweeper.
func (t *txn) propagateOwnHolds(first int) error {
	left, workLimit, kept := inlineHoldsFactor*t.inlineRecords, t.Work+maxEntryWork/2, first
	for i := first; i < len(t.childTasks); i++ {
		task, err := t.childTasks[i], errLeftToSweeper
		if task.queue == state.HoldQueue && left > 0 {
			err = t.eachChild(task.children, task.CollectionId, task.CreatedRevision, func(key []byte, child *pb.StoredRecord) error {
				if left--; left < 0 || t.Work > workLimit {
					return errLeftToSweeper
				}
				return t.updateInheritedHold(t.Catalog.ByID[task.children], key, child)
			})
		}
		if errors.Is(err, errLeftToSweeper) {
			t.childTasks[kept], kept = task, kept+1
		} else if err != nil {
			return err
		}
	}
	t.childTasks = t.childTasks[:kept]
	return nil
}

// propagateHolds holds or releases up to maxRecords children from a collection's hold queue, to match their
// parents.
func (t *txn) propagateHolds(c *pb.Collection, maxRecords int) error {
	return t.processQueue(c, state.HoldQueue, maxRecords, func(_ *pb.Departure, key []byte, child *pb.StoredRecord) error {
		return t.updateInheritedHold(c, key, child)
	})
}

// updateInheritedHold holds or releases a stored record to match its parent. If that changes the record, it adds
// an event and queues the record's children.
func (t *txn) updateInheritedHold(c *pb.Collection, key []byte, r *pb.StoredRecord) error {
	finding := t.ApplyPolicy(c.Id, r)
	next := state.CopyRecord(r)
	if err := t.followParentHold(c.Id, next, finding); err != nil || next.Held == r.Held {
		return err
	}
	t.storeWithEvent(c, key, r, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	return t.queueHoldChange(c, next)
}

// queueExistingHolds is called when the cluster reaches format 2. It queues the children of every collection that
// has held records, so that the holds of format 1 reach the children that are still live.
func (t *txn) queueExistingHolds() error {
	for _, id := range slices.Sorted(maps.Keys(t.Catalog.ByID)) {
		c := t.Catalog.ByID[id]
		stats, err := state.LoadStats(t.db, t.meta, c.Name)
		if err != nil {
			return err
		}
		if stats.Held == 0 {
			continue
		}
		for _, children := range c.ChildCollections {
			t.childTasks = append(t.childTasks, childTask{children, state.HoldQueue, &pb.Departure{CollectionId: id}})
		}
	}
	return nil
}
