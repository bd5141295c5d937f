package fsm

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lapse/lapse/internal/fault"
	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/ttl"
)

// Bounds on what a reset of the clock sweeps by itself.
const (
	resetRecords = 4096
	resetBytes   = 16 << 20
)

// sweep trusts nothing that the sweeper saw: a record may have been renewed or
// written again since, and the sweep may come from a leader long deposed.
func (t *txn) sweep(s *pb.Sweep) error {
	for _, batch := range s.Batches {
		collection := t.catalog.byID[batch.CollectionId]
		if collection == nil {
			continue
		}
		for _, candidate := range batch.Candidates {
			r, err := t.record(collection.Id, candidate.Key)
			if err != nil {
				return err
			}
			if r != nil && r.Revision == candidate.Revision && ttl.Due(ttl.Time(r.Deadline), t.now()) {
				t.change(collection, candidate.Key, r, nil, pb.Cause_CAUSE_EXPIRED)
			}
		}
	}
	return nil
}

// resetClock lowers the clock and returns by how much. A record that was due
// would be live again under the lower clock, so it removes them all first.
func (t *txn) resetClock(reset *pb.ResetClock) (int64, error) {
	by := t.meta.Clock - reset.To
	if by <= 0 {
		return 0, nil
	}
	if len(t.cells) > 0 {
		// The index that is read below lacks what this entry has written.
		return 0, fault.New(fault.Unavailable, "the clock cannot be reset amid other writes; try again")
	}
	sweep := &pb.Sweep{}
	records, size := 0, 0
	for _, id := range slices.Sorted(maps.Keys(t.catalog.byID)) {
		batch := &pb.Sweep_Batch{CollectionId: id}
		err := walk(t.db, expirySpan(id, t.now()), func(k, v []byte) error {
			_, _, key := parseExpiryKey(k)
			revision, n := parseExpiryValue(v)
			if records, size = records+1, size+n; records > resetRecords || size > resetBytes {
				return fault.New(fault.Unavailable, "the clock cannot be reset until the backlog has been swept; try again")
			}
			batch.Candidates = append(batch.Candidates, &pb.Sweep_Candidate{Key: bytes.Clone(key), Revision: revision})
			return nil
		})
		if err != nil {
			return 0, err
		}
		sweep.Batches = append(sweep.Batches, batch)
	}
	if err := t.sweep(sweep); err != nil {
		return 0, err
	}
	t.meta.Clock = reset.To
	t.meta.ClockEpoch++
	t.reopenAnswers()
	return by, nil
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
	if v.catalog.byID[q.Collection] == nil {
		return ttl.Head{Dropped: true}, nil
	}
	head := ttl.Head{Next: ttl.Position{Slot: q.Horizon}}
	s := span{expiryKey(q.Collection, q.From.Slot, []byte(q.From.Key)), expiryKey(q.Collection, q.Horizon, nil)}
	err = walk(v.snapshot, s, func(k, value []byte) error {
		_, slot, key := parseExpiryKey(k)
		if !ttl.Due(slot, q.Now) || len(head.Candidates) >= q.Records || head.Bytes >= q.Bytes {
			head.Next = ttl.Position{Slot: slot, Key: string(key)}
			return errEnough
		}
		revision, size := parseExpiryValue(value)
		head.Candidates = append(head.Candidates, ttl.Candidate{Key: bytes.Clone(key), Revision: revision})
		head.Bytes += size
		return nil
	})
	return head, err
}
