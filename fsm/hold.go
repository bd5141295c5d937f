package fsm

import (
	"errors"
	"maps"
	"slices"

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

func (s *step) hold(h *pb.Hold) (*pb.Record, error) {
	if s.live == nil {
		return nil, s.notFound()
	}
	if h.Release && !s.live.Held || !h.Release && s.live.Held && !s.live.HoldInherited {
		return s.live, nil
	}
	next := shallowCopy(s.live)
	next.Held, next.HoldInherited = !h.Release, false
	if h.Release && s.hasFormat(2) {
		// It stays held if its parent is, even if its own deadline has passed.
		next.Held, next.HoldInherited = true, true
		if err := s.followParentHold(s.collection.Id, next, s.before.Finding); err != nil {
			return nil, err
		}
		if next.Held && s.live.HoldInherited {
			return nil, s.refuse(errcode.ConditionFailed, "it is held because %s is; release that", s.parentName())
		}
	}
	s.index(s.collection.Id, next, s.before.Finding)
	s.change(s.collection, s.key, s.live, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	if next.Held == s.live.Held {
		return next, nil
	}
	return next, s.queueHoldChange(s.collection, next)
}

func (s *step) parentName() string {
	name := s.name(s.live.Parent)
	return "its parent " + errcode.Name(name.GetCollection(), name.GetKey())
}

func (s *step) refuseIfHeld() error {
	switch {
	case s.live.GetHoldInherited():
		return s.refuse(errcode.ConditionFailed, "it is under a legal hold with %s; to change or remove it, first: lapse release", s.parentName())
	case s.live.GetHeld():
		return s.refuse(errcode.ConditionFailed, "it is under a legal hold; to change or remove it, first: lapse release")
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
		parent, err = t.parent(r.Parent)
	}
	r.Held, r.HoldInherited = parent.GetHeld(), parent.GetHeld()
	t.index(collection, r, f)
	return err
}

// queueHoldChange queues the work that follows when a record has been held or released.
func (t *txn) queueHoldChange(c *pb.Collection, r *pb.Record) error {
	if t.hasFormat(2) && r.Height > 0 {
		for _, children := range t.catalog.byID[c.Id].ChildCollections {
			t.departures = append(t.departures, childTask{children, holdLane, &pb.Departure{CollectionId: c.Id, CreatedRevision: r.CreatedRevision}})
		}
	}
	if r.Held || r.Parent == nil {
		return nil
	}
	// If its parent has gone meanwhile, the cascade has passed it by.
	parent, err := t.parent(r.Parent)
	if err == nil && parent == nil {
		t.departures = append(t.departures, childTask{c.Id, cascadeLane, departureOf(r.Parent)})
	}
	return err
}

// holdsPerFirstStep times txn.firstStep is how many descendants a write holds or releases itself.
const holdsPerFirstStep = 8

var errLeftToSweeper = errors.New("the rest of the children are left to the sweeper")

// propagateOwnHolds works on the hold changes among the departures from the first on, and removes those that it finishes.
func (t *txn) propagateOwnHolds(first int) error {
	left, enough, kept := holdsPerFirstStep*t.firstStep, t.work+entryWork/2, first
	for i := first; i < len(t.departures); i++ {
		d, err := t.departures[i], errLeftToSweeper
		if d.lane == holdLane && left > 0 {
			err = t.eachChild(d.children, d.CollectionId, d.CreatedRevision, func(key []byte, child *pb.Record) error {
				if left--; left < 0 || t.work > enough {
					return errLeftToSweeper
				}
				return t.updateInheritedHold(t.catalog.byID[d.children], key, child)
			})
		}
		if errors.Is(err, errLeftToSweeper) {
			t.departures[kept], kept = d, kept+1
		} else if err != nil {
			return err
		}
	}
	t.departures = t.departures[:kept]
	return nil
}

// propagateHolds has the next few children follow the holds of their parents.
func (t *txn) propagateHolds(c *pb.Collection, most int) error {
	return t.drain(c, holdLane, most, func(_ *pb.Departure, key []byte, child *pb.Record) error {
		return t.updateInheritedHold(c, key, child)
	})
}

// updateInheritedHold is followParentHold for a stored record. A change has an event.
func (t *txn) updateInheritedHold(c *pb.Collection, key []byte, r *pb.Record) error {
	f := t.follow(c.Id, r)
	next := shallowCopy(r)
	if err := t.followParentHold(c.Id, next, f); err != nil || next.Held == r.Held {
		return err
	}
	t.change(c, key, r, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	return t.queueHoldChange(c, next)
}

// queueExistingHolds extends the holds of format 1 to the children that are still live.
func (t *txn) queueExistingHolds() error {
	for _, id := range slices.Sorted(maps.Keys(t.catalog.byID)) {
		c := t.catalog.byID[id]
		tally, err := loadTally(t.db, t.meta, c.Name)
		if err != nil {
			return err
		}
		if tally.Held == 0 {
			continue
		}
		for _, children := range c.ChildCollections {
			t.departures = append(t.departures, childTask{children, holdLane, &pb.Departure{CollectionId: id}})
		}
	}
	return nil
}

// PropagatingHolds reports whether descendants of a collection's records are yet to follow a hold or a release.
func (v *View) PropagatingHolds(collection string) (bool, error) {
	return v.queuedBelow(collection, holdLane)
}
