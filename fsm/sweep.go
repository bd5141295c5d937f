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

// sweep trusts nothing that the sweeper saw: a record may have been renewed or
// written again since, and the sweep may come from a leader long deposed.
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
			err = t.removeIfDue(c, candidate.Key, r)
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

// Head implements ttl.Index.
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
		// With a share of one, the orphans go first.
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

// Removal is a record that has expired, or gone with an ancestor. It is for
// monitoring, and no part of the state.
type Removal struct {
	Collection uint64
	// Since is from when an expired record could have been removed: its deadline,
	// or the write, release or change of policy that found that deadline past.
	Since ttl.Time
	// Paced is set if its collection is paused or has a sweep rate.
	Paced bool
	// Cascade leaves Since and Paced unset: when a parent went is not kept.
	Cascade bool
}

func (t *txn) expiryRemoval(c *pb.Collection, r *pb.Record, eff state.EffectiveDeadline) Removal {
	since := state.SlotOf(r)
	if history := t.Catalog.Policies[c.Id]; since == ttl.Never || r.PolicyVersion != history.Version() && r.Deadline != int64(eff.Deadline) {
		since = max(eff.Deadline, history.Since(), ttl.Time(r.UpdatedAt))
	}
	return Removal{Collection: c.Id, Since: since, Paced: state.SweepIsPaced(c)}
}
