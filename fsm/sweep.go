package fsm

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// sweep applies a round of the sweeper. It trusts nothing that the sweeper saw, because a record may have been
// renewed or written again since, and the command may come from a leader that has long been replaced. A candidate
// is removed only if it is still at the revision that the sweeper saw, and is due by the replicated clock.
func (t *txn) sweep(s *pb.Sweep) error {
	for _, batch := range s.Batches {
		collection := t.Catalog.ByID[batch.CollectionId]
		if collection == nil {
			continue
		}
		if err := t.withIterator(len(batch.Candidates), func() error { return t.sweepCollection(collection, batch) }); err != nil {
			return err
		}
	}
	return nil
}

// sweepCollection does one collection's share of a round. Upkeep comes first, and runs even while the collection
// is paused: holds, rescues, the rebuild, and the build of indexes. Then the candidates are removed, and then
// orphans.
func (t *txn) sweepCollection(c *pb.Collection, batch *pb.Sweep_Batch) error {
	if upkeep := int(batch.Upkeep); upkeep > 0 {
		if err := t.propagateHolds(c, upkeep); err != nil {
			return err
		}
		if err := t.rescueChildren(c, upkeep); err != nil {
			return err
		}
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

// CollectionIDs implements ttl.Index.
func (m *Machine) CollectionIDs() []uint64 {
	v, err := m.View()
	if err != nil {
		return nil
	}
	defer v.Release()
	return slices.Collect(maps.Keys(v.Catalog.ByID))
}

// Head implements ttl.Index. It tells the sweeper what one collection has to do in the next round, and divides the
// round's records between due records, orphans and upkeep.
func (m *Machine) Head(q ttl.Query) (ttl.Head, error) {
	v, err := m.View()
	if err != nil {
		return ttl.Head{}, err
	}
	defer v.Release()
	c := v.Catalog.ByID[q.Collection]
	if c == nil {
		return ttl.Head{Dropped: true}, nil
	}
	stats, err := v.LoadStats(c.Name)
	if err != nil {
		return ttl.Head{}, err
	}
	head := ttl.Head{Next: ttl.Position{Slot: q.Horizon}, Rate: int(c.SweepRate), Orphans: state.CascadeReady(stats) && !c.Paused}
	removals := q.Records
	if c.Rebuilding || state.Building(c) || stats.Usage.GetMeasuring() || state.HasTasks(stats.Rescues) || state.HasTasks(stats.Holds) {
		removals, head.Upkeep = removals/2, q.Records
	}
	switch {
	case c.Paused:
		head.Next = ttl.Position{Slot: ttl.Never} // Resuming starts the sweeper from the beginning.
		return head, nil
	case q.Throttled:
		head.Next = q.From
		return head, nil
	case head.Rate > 0:
		removals = min(removals, ttl.Burst(head.Rate))
	}
	q.Records = removals
	if head.Orphans {
		// Orphans get at least half of the removals. If only one removal is allowed, it goes to them.
		q.Records /= 2
	}
	err = findDue(v, q, &head)
	if head.Orphans {
		head.Cascade = removals - len(head.Candidates)
	}
	if head.Upkeep > 0 {
		head.Upkeep -= len(head.Candidates) + head.Cascade
	}
	return head, err
}

// findDue adds the due entries at the head of a collection's expiry index to head, up to the query's bounds.
func findDue(v *state.View, q ttl.Query, head *ttl.Head) error {
	s := keys.Between(keys.Expiry(q.Collection, q.From.Slot, []byte(q.From.Key)), keys.Expiry(q.Collection, q.Horizon, nil))
	fansOut := slices.ContainsFunc(v.Catalog.ByID[q.Collection].Indexes, state.IsMultivalued)
	return storage.Walk(v.Snapshot, s, func(k, value []byte) error {
		_, slot, key := keys.ParseExpiry(k)
		if !ttl.Due(slot, q.Now) || len(head.Candidates) >= q.Records || head.Bytes >= q.Bytes {
			head.Next = ttl.Position{Slot: slot, Key: string(key)}
			return storage.ErrStop
		}
		revision, size := keys.ParseExpiryValue(value)
		head.Candidates = append(head.Candidates, ttl.Candidate{Key: bytes.Clone(key), Revision: revision})
		if head.Bytes += size; !fansOut {
			return nil
		}
		r, err := state.LoadRecord(v.Snapshot, q.Collection, key)
		head.Bytes += v.Catalog.MultivaluedEntryBytes(q.Collection, key, r)
		return err
	})
}

// OnlyBuildsIndexes reports whether a collection's only upkeep is the build of secondary
// indexes. No deadline depends on that, so it can wait for room on the disk.
func (m *Machine) OnlyBuildsIndexes(collection uint64) bool {
	v, err := m.View()
	if err != nil {
		return false
	}
	defer v.Release()
	c := v.Catalog.ByID[collection]
	if c == nil || c.Rebuilding || !state.Building(c) {
		return false
	}
	stats, err := v.LoadStats(c.Name)
	return err == nil && !state.HasTasks(stats.Rescues) && !state.HasTasks(stats.Holds)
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

func (t *txn) expiryRemoval(c *pb.Collection, r *pb.StoredRecord, eff state.EffectiveDeadline) Removal {
	since := state.SlotOf(r)
	if history := t.Catalog.Policies[c.Id]; since == ttl.Never || r.PolicyVersion != history.Version() && r.Deadline != int64(eff.Deadline) {
		since = max(eff.Deadline, history.Since(), ttl.Time(r.UpdatedAt))
	}
	return Removal{Collection: c.Id, Since: since, Paced: state.SweepIsPaced(c)}
}
