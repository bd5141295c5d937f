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

// From format 2, the descendants of a held record are held too. Each is stored as
// held, so nothing that reads, sweeps or refuses has to look at its ancestors.
//
// A hold or a release changes one record, and queues its children. Each child is given
// the state that its parent has by then, and its own children are queued. The write
// itself does that for the first thousand or so, so that it is atomic for all but the
// largest families. The sweeper does the rest. A child that is due when its turn comes is not
// held, because it may have been seen expired. The node answers once the queues are empty.

func (o *recordOp) hold(h *pb.Hold) (*pb.Record, error) {
	if o.live == nil {
		return nil, o.notFound()
	}
	if h.Release && !o.live.Held || !h.Release && o.live.Held && !o.live.HoldInherited {
		return o.live, nil
	}
	next := state.CopyRecord(o.live)
	next.Held, next.HoldInherited = !h.Release, false
	if h.Release && o.hasFormat(2) {
		// It stays held if its parent is, even if its own deadline has passed.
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

// followParentHold holds or releases a record that is about to be stored, as
// its parent is held or not, and indexes it again. It leaves a hold of the record's own.
func (t *txn) followParentHold(collection uint64, r *pb.Record, f policy.Finding) error {
	if !t.hasFormat(2) || r.Held && !r.HoldInherited || !r.Held && (r.Parent == nil || ttl.Due(f.Deadline, t.now())) {
		return nil
	}
	var parent *pb.Record
	var err error
	if r.Parent != nil {
		parent, err = t.LoadParent(r.Parent)
	}
	r.Held, r.HoldInherited = parent.GetHeld(), parent.GetHeld()
	t.setDeadline(collection, r, f)
	return err
}

// queueHoldChange queues the work that follows when a record has been held or released.
func (t *txn) queueHoldChange(c *pb.Collection, r *pb.Record) error {
	if t.hasFormat(2) && r.Height > 0 {
		for _, children := range t.Catalog.ByID[c.Id].ChildCollections {
			t.childTasks = append(t.childTasks, childTask{children, state.HoldQueue, &pb.Departure{CollectionId: c.Id, CreatedRevision: r.CreatedRevision}})
		}
	}
	if r.Held || r.Parent == nil {
		return nil
	}
	// If its parent has gone meanwhile, the cascade has passed it by.
	parent, err := t.LoadParent(r.Parent)
	if err == nil && parent == nil {
		t.childTasks = append(t.childTasks, childTask{c.Id, state.CascadeQueue, taskForParent(r.Parent)})
	}
	return err
}

// inlineHoldsFactor times txn.inlineRecords is how many descendants a write holds or releases itself.
const inlineHoldsFactor = 8

var errLeftToSweeper = errors.New("the rest of the children are left to the sweeper")

// propagateOwnHolds works on the hold changes among the departures from the first on, and removes those that it finishes.
func (t *txn) propagateOwnHolds(first int) error {
	left, workLimit, kept := inlineHoldsFactor*t.inlineRecords, t.Work+maxEntryWork/2, first
	for i := first; i < len(t.childTasks); i++ {
		task, err := t.childTasks[i], errLeftToSweeper
		if task.queue == state.HoldQueue && left > 0 {
			err = t.eachChild(task.children, task.CollectionId, task.CreatedRevision, func(key []byte, child *pb.Record) error {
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

// propagateHolds has the next few children follow the holds of their parents.
func (t *txn) propagateHolds(c *pb.Collection, maxRecords int) error {
	return t.processQueue(c, state.HoldQueue, maxRecords, func(_ *pb.Departure, key []byte, child *pb.Record) error {
		return t.updateInheritedHold(c, key, child)
	})
}

// updateInheritedHold is followParentHold for a stored record. A change has an event.
func (t *txn) updateInheritedHold(c *pb.Collection, key []byte, r *pb.Record) error {
	f := t.ApplyPolicy(c.Id, r)
	next := state.CopyRecord(r)
	if err := t.followParentHold(c.Id, next, f); err != nil || next.Held == r.Held {
		return err
	}
	t.storeWithEvent(c, key, r, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	return t.queueHoldChange(c, next)
}

// queueExistingHolds extends the holds of format 1 to the children that are still live.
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
