package apply

import (
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// sweep applies a round of the sweeper. It trusts nothing that the sweeper saw, because a record may have been
// renewed or written again since, and the command may come from a leader that has long been replaced. A candidate
// is removed only if it is still at the revision that the sweeper saw, and is due by the replicated clock.
func (t *Txn) sweep(s *pb.Sweep) error {
	for _, batch := range s.Batches {
		collection := t.Catalog.ByID[batch.CollectionId]
		if collection == nil {
			continue
		}
		if err := t.withIterator(int(batch.Upkeep), func() error { return t.sweepCollection(collection, batch) }); err != nil {
			return err
		}
	}
	return nil
}

// sweepCollection does one collection's share of a round. Upkeep comes first, and runs even while the collection
// is paused: holds, rescues, the rebuild, and the build of indexes. Then the candidates are removed, and then
// orphans.
func (t *Txn) sweepCollection(c *pb.Collection, batch *pb.Sweep_Batch) error {
	if upkeep := int(batch.Upkeep); upkeep > 0 {
		if err := t.propagateHolds(c, upkeep); err != nil {
			return err
		}
		if err := t.rescueChildren(c, upkeep); err != nil {
			return err
		}
		// The rebuild removes the due records that it meets, unless that would bypass a pause or a sweep rate.
		if err := t.rebuild(c.Id, upkeep, !c.Paused && c.SweepRate == 0); err != nil {
			return err
		}
		if err := t.buildIndexes(c.Id, upkeep); err != nil {
			return err
		}
	}
	if c.Paused {
		return nil
	}
	for _, candidate := range batch.Candidates {
		r, err := t.record(c.Id, candidate.Key)
		if r != nil && r.Revision == candidate.Revision {
			err = t.sweepRecord(c, candidate.Key, r)
		}
		if err != nil {
			return err
		}
	}
	return t.cascade(c, int(batch.Cascade))
}

// Removal describes a record that has expired, or has been removed with an ancestor. It is for monitoring, and is
// not part of the state.
type Removal struct {
	Collection uint64
	// Since is the time from which an expired record could have been removed. That is its deadline, or the time of
	// the write, release or change of policy that gave it a deadline in the past.
	Since ttl.Time
	// Paced is set if its collection is paused or has a sweep rate.
	Paced bool
	// Cascade is set if the record was removed with an ancestor. Since and Paced are then unset, because the time
	// of a parent's removal is not stored.
	Cascade bool
}

func (t *Txn) expiryRemoval(c *pb.Collection, r *pb.StoredRecord, eff state.EffectiveDeadline) Removal {
	since := state.SlotOf(r)
	// The slot does not give the time if the record has none, or if a later version of the policy has changed the
	// record's deadline.
	if history := t.Catalog.Policies[c.Id]; since == ttl.Never || r.PolicyVersion != history.Version() && r.Deadline != int64(eff.Deadline) {
		since = max(eff.Deadline, history.Since(), ttl.Time(r.UpdatedAt))
	}
	return Removal{Collection: c.Id, Since: since, Paced: state.SweepIsPaced(c)}
}
