package fsm

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/ttl"
)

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
	if c.Rebuilding || state.BuildsIndex(c) || stats.Usage.GetMeasuring() || state.HasTasks(stats.Rescues) || state.HasTasks(stats.Holds) {
		// Removals get at most half of the round. What they use is subtracted from the upkeep below.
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
		// The size in the entry covers only the key and the body. If an index can have many entries for one record, the
		// record is read so that those count too.
		if head.Bytes += size; !fansOut {
			return nil
		}
		r, err := state.LoadRecord(v.Snapshot, q.Collection, key)
		head.Bytes += v.Catalog.MultivaluedEntryBytes(q.Collection, key, r)
		return err
	})
}

// OnlyBuildsIndexes reports whether a collection's only upkeep is the build of secondary indexes, with any measurement
// of its size that comes first. No deadline depends on that work, so the work can wait for room on the disk.
func (m *Machine) OnlyBuildsIndexes(collection uint64) bool {
	v, err := m.View()
	if err != nil {
		return false
	}
	defer v.Release()
	c := v.Catalog.ByID[collection]
	if c == nil || c.Rebuilding || !state.BuildsIndex(c) {
		return false
	}
	stats, err := v.LoadStats(c.Name)
	return err == nil && !state.HasTasks(stats.Rescues) && !state.HasTasks(stats.Holds)
}
