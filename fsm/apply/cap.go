package apply

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A capped collection has the index index.Natural, which lists its records in order of creation. A write that creates
// a record there also removes the oldest, until the collection is within its cap. It never removes the newest record,
// or a protected one. If protected records leave too little room, the write is refused.

const (
	// maxEvictions is the most records that one write evicts. If more have to go, the next writes evict them.
	maxEvictions = 10_000
	// maxProtectedSkipped is the most protected records that one eviction passes over.
	maxProtectedSkipped = 1000
)

// setCap caps a collection that has no records, or changes its cap.
func (t *Txn) setCap(name string, limits *pb.Cap) error {
	c, err := t.ensureCollection(name)
	if err != nil {
		return err
	}
	if c.Cap == nil {
		if stored, err := t.mayHaveRecords(c); stored || err != nil {
			return cmp.Or(err, invalid("%s has records, and only an empty collection can be made capped", name))
		}
		if err := t.createIndex(&pb.CreateIndex{Collection: name, Index: index.NaturalDefinition()}); err != nil {
			return err
		}
	}
	t.editCollection(c.Id, func(c *pb.Collection) { c.Cap = limits })
	return nil
}

// evict brings the capped collections in which the current command has created records within their caps.
func (t *Txn) evict() error {
	if len(t.grownCapped) == 0 {
		return nil
	}
	grown := t.grownCapped
	t.grownCapped = nil
	for _, id := range slices.Sorted(maps.Keys(grown)) {
		if c := t.Catalog.ByID[id]; c != nil {
			if err := t.evictFrom(c, grown[id]); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteCappedInsert notes the created revision of a new record of a capped collection.
func (t *Txn) noteCappedInsert(collection, created uint64) {
	if t.grownCapped == nil {
		t.grownCapped = map[uint64]uint64{}
	}
	t.grownCapped[collection] = created
}

// evictFrom removes the oldest records of a collection that were created before the revision newest, until the
// collection is within its cap. It refuses the write if protected records prevent that.
func (t *Txn) evictFrom(c *pb.Collection, newest uint64) error {
	size, err := t.currentStats(c)
	over := func() bool {
		return size.Bytes > c.Cap.MaxBytes || c.Cap.MaxRecords > 0 && size.Records > c.Cap.MaxRecords
	}
	if err != nil || !over() {
		return err
	}
	stats := t.stats[c.Name]
	from, through := stats.OldestFrom, stats.EvictedThrough
	t.undo = append(t.undo, func() { stats.OldestFrom, stats.EvictedThrough = from, through })
	evicted, protectedSkipped, hitLimit, workLimit := 0, 0, false, t.Work+MaxEntryWork
	err = t.walkOldest(c, from, func(key []byte, created uint64) error {
		if hitLimit = evicted == maxEvictions || t.Work > workLimit; hitLimit || !over() || created >= newest || protectedSkipped > maxProtectedSkipped {
			return storage.ErrStop
		}
		o, err := t.newRecordOp(&pb.Operation{Collection: c.Name, Key: key})
		switch {
		case err != nil || o.stored.GetCreatedRevision() != created:
			return err
		case o.live != nil && o.before.Protects(t.now()):
			protectedSkipped++
			return nil
		case ttl.Due(o.before.DueAt, t.now()):
			t.remove(o.collection, key, o.stored, o.before, o.before.RemovalCause(t.now()))
		default:
			t.remove(o.collection, key, o.live, o.before, pb.Cause_CAUSE_DELETED)
			stats.EvictedThrough = max(stats.EvictedThrough, created)
		}
		// The next eviction starts at OldestFrom. That must not move past a protected record, which can be evicted once
		// its protection has ended.
		if state.AddToStats(size, key, o.stored, -1); protectedSkipped == 0 {
			stats.OldestFrom = created + 1
		}
		evicted++
		return nil
	})
	if err == nil && protectedSkipped > 0 && over() && !hitLimit {
		return errcode.New(errcode.ConditionFailed,
			"%s is capped and full, and its oldest records are under a legal hold or within their minimum retention; release them, wait, or raise the cap", c.Name)
	}
	return err
}

// walkOldest visits the keys of a capped collection in order of creation, from a created revision on. This entry may
// have removed or replaced a record since it was listed, so visit has to check the record's created revision.
func (t *Txn) walkOldest(c *pb.Collection, from uint64, visit func(key []byte, created uint64) error) error {
	natural := c.Indexes[slices.IndexFunc(c.Indexes, state.IndexNamed(index.Natural))]
	span, stopped := keys.NumberSpan(keys.IndexSpace, c.Id, natural.Id), false
	span.Start = keys.IndexEntry(c.Id, natural.Id, index.NaturalValue(from), nil)
	err := storage.Walk(t.db, span, func(k, v []byte) error {
		value, key := keys.ParseIndexEntry(k, v)
		err := visit(slices.Clone(key), index.ParseNaturalValue(value))
		stopped = err != nil
		return err
	})
	if stopped || err != nil {
		return err
	}
	// Pebble lacks the records that this entry has created.
	created := map[uint64][]byte{}
	for _, p := range t.pending {
		if p.collection == c.Id && p.record != nil && p.record.CreatedRevision != p.stored.GetCreatedRevision() {
			created[p.record.CreatedRevision] = p.key
		}
	}
	for _, revision := range slices.Sorted(maps.Keys(created)) {
		if err := visit(created[revision], revision); errors.Is(err, storage.ErrStop) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}
