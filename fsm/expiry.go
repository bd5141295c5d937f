package fsm

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// sweep trusts nothing that the sweeper saw: a record may have been renewed or
// written again since, and the sweep may come from a leader long deposed.
func (t *txn) sweep(s *pb.Sweep) error {
	for _, batch := range s.Batches {
		collection := t.catalog.byID[batch.CollectionId]
		if collection == nil {
			continue
		}
		if err := t.withCursor(len(batch.Candidates), func() error { return t.sweepCollection(collection, batch) }); err != nil {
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
		if err := t.build(c.Id, upkeep); err != nil {
			return err
		}
	}
	if c.Paused {
		return nil
	}
	for _, candidate := range batch.Candidates {
		r, err := t.record(c.Id, candidate.Key)
		if r != nil && r.Revision == candidate.Revision {
			err = t.removeIfLapsed(c, candidate.Key, r)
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
	return slices.Collect(maps.Keys(v.catalog.byID))
}

// Head implements ttl.Index.
func (m *Machine) Head(q ttl.Query) (ttl.Head, error) {
	v, err := m.View()
	if err != nil {
		return ttl.Head{}, err
	}
	defer v.Release()
	c := v.catalog.byID[q.Collection]
	if c == nil {
		return ttl.Head{Dropped: true}, nil
	}
	tally, err := loadTally(v.snapshot, v.meta, c.Name)
	if err != nil {
		return ttl.Head{}, err
	}
	head := ttl.Head{Next: ttl.Position{Slot: q.Horizon}, Rate: int(c.SweepRate), Orphans: cascading(tally) && !c.Paused}
	removals := q.Records
	if c.Rebuilding || Building(c) || tally.Usage.GetMeasuring() || waiting(tally.Rescues) || waiting(tally.Holds) {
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
	err = v.findDue(q, &head)
	if head.Orphans {
		head.Cascade = removals - len(head.Candidates)
	}
	if head.Upkeep > 0 {
		head.Upkeep -= len(head.Candidates) + head.Cascade
	}
	return head, err
}

func (v *View) findDue(q ttl.Query, head *ttl.Head) error {
	s := span{expiryKey(q.Collection, q.From.Slot, []byte(q.From.Key)), expiryKey(q.Collection, q.Horizon, nil)}
	fansOut := slices.ContainsFunc(v.catalog.byID[q.Collection].Indexes, isMultivalued)
	return walk(v.snapshot, s, func(k, value []byte) error {
		_, slot, key := parseExpiryKey(k)
		if !ttl.Due(slot, q.Now) || len(head.Candidates) >= q.Records || head.Bytes >= q.Bytes {
			head.Next = ttl.Position{Slot: slot, Key: string(key)}
			return errEnough
		}
		revision, size := parseExpiryValue(value)
		head.Candidates = append(head.Candidates, ttl.Candidate{Key: bytes.Clone(key), Revision: revision})
		if head.Bytes += size; !fansOut {
			return nil
		}
		r, err := loadRecord(v.snapshot, q.Collection, key)
		head.Bytes += v.catalog.fanOut(q.Collection, key, r)
		return err
	})
}
