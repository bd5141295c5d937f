package fsm

import (
	"bytes"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A secondary index lists every stored record, due or not. An entry counts only
// while its record lives, which whoever finds it looks up. So a unique value is
// free at the deadline without any write.

// createIndex refuses an index that fails in the first step of its build, so that
// a small collection never shows a failed one.
func (t *txn) createIndex(create *pb.CreateIndex) (err error) {
	c := t.Catalog.ByName[create.Collection]
	if c == nil {
		if c, err = t.createCollection(create.Collection); err != nil {
			return err
		}
	}
	name := create.Index.Name
	kept := slices.DeleteFunc(slices.Clone(c.Indexes), func(x *pb.Index) bool {
		return x.Definition.Name == name && x.State == pb.Index_STATE_FAILED
	})
	switch i := slices.IndexFunc(kept, state.IndexNamed(name)); {
	case i >= 0 && proto.Equal(kept[i].Definition, create.Index):
		return nil
	case i >= 0:
		return errcode.New(errcode.ConditionFailed, "%s has another index named %.80q; drop it first, or give this one a name of its own", c.Name, name)
	case len(kept) >= limit.Indexes:
		return invalid("%s has %d indexes, which is the limit; drop one first", c.Name, limit.Indexes)
	}
	t.meta.LastIndexId++
	x := &pb.Index{Id: t.meta.LastIndexId, Definition: create.Index}
	kept = append(kept, x)
	t.editCollection(c.Id, func(c *pb.Collection) { c.Indexes = kept })
	if err := t.mutableCatalog().Compile(x); err != nil {
		return invalid("%s: %v", c.Name, err)
	}
	for _, old := range c.Indexes {
		if !slices.Contains(kept, old) {
			delete(t.Catalog.Indexes, old.Id) // Nothing reads that of a failed index.
		}
	}
	// The build finds its keys in Pebble, which lacks those of this entry.
	for _, key := range slices.Sorted(maps.Keys(t.pending)) {
		if p := t.pending[key]; p.collection == c.Id {
			if err := t.buildRecord(c.Id, p.key); err != nil {
				return err
			}
		}
	}
	progress := &pb.Tally{}
	if err := t.buildFrom(c.Id, progress, t.inlineRecords); err != nil {
		return err
	}
	if x = state.FindIndex(t.Catalog.ByID[c.Id], x.Id); x.State == pb.Index_STATE_FAILED {
		delete(t.Catalog.Indexes, x.Id)
		return errcode.New(errcode.ConditionFailed, "the index cannot be built: %s", x.Problem)
	}
	if err := t.remeasure(c.Id); err != nil {
		return err
	}
	if err := t.checkIndexesFit(c.Id); err != nil {
		delete(t.Catalog.Indexes, x.Id)
		return err
	}
	stats, err := t.loadStats(c.Name)
	if err == nil {
		stats.BuildCursor, stats.Built = progress.BuildCursor, progress.Built
		t.schedule(c.Id, t.now())
	}
	return err
}

func (t *txn) editIndex(collection, id uint64, change func(*pb.Index)) {
	t.editCollection(collection, func(c *pb.Collection) { change(state.FindIndex(c, id)) })
}

func (t *txn) dropIndex(drop *pb.DropIndex) error {
	c := t.Catalog.ByName[drop.Collection]
	if c == nil {
		return state.CollectionNotFound(drop.Collection)
	}
	i := slices.IndexFunc(c.Indexes, state.IndexNamed(drop.Name))
	if i < 0 {
		return errcode.New(errcode.NotFound, "%s has no index %.80q; see: lapse index list", c.Name, drop.Name)
	}
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	t.editCollection(c.Id, func(c *pb.Collection) { c.Indexes = slices.Delete(c.Indexes, i, i+1) })
	delete(t.Catalog.Indexes, c.Indexes[i].Id)
	t.deletedSpans = append(t.deletedSpans, keys.NumberSpan(keys.IndexSpace, c.Id, c.Indexes[i].Id))
	t.garbage.bytes += stats.Records * state.RecordOverhead
	return t.remeasure(c.Id)
}

// buildIndexes measures the next few records or, once all are measured, lists them in the indexes that are being built.
func (t *txn) buildIndexes(collection uint64, maxRecords int) error {
	c := t.Catalog.ByID[collection]
	if measured, err := t.measure(collection, maxRecords); measured || err != nil || !state.Building(c) {
		return err
	}
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	if err := t.buildFrom(collection, stats, maxRecords); err != nil || countFailed(t.Catalog.ByID[collection]) == countFailed(c) {
		return err
	}
	return t.remeasure(collection)
}

func countFailed(c *pb.Collection) (failed int) {
	for _, x := range c.Indexes {
		if x.State == pb.Index_STATE_FAILED {
			failed++
		}
	}
	return failed
}

func (t *txn) failIndex(collection, id uint64, problem error) {
	t.editIndex(collection, id, func(x *pb.Index) { x.State, x.Problem = pb.Index_STATE_FAILED, errcode.Encode(problem).Message })
	t.deletedSpans = append(t.deletedSpans, keys.NumberSpan(keys.IndexSpace, collection, id))
}

func (t *txn) buildFrom(collection uint64, progress *pb.Tally, maxRecords int) error {
	last, err := t.walkSome(keys.RecordSpan(collection).After(keys.Record(collection, progress.BuildCursor)), &maxRecords, func(k []byte) error {
		progress.Built++
		return t.buildRecord(collection, k[keys.RecordPrefixLen:])
	})
	if last != nil {
		progress.BuildCursor = last[keys.RecordPrefixLen:]
	}
	if last != nil || err != nil {
		return err
	}
	progress.BuildCursor, progress.Built = nil, 0
	t.editCollection(collection, func(c *pb.Collection) {
		for _, x := range c.Indexes {
			if state.IsBuilding(x) {
				x.State = pb.Index_STATE_READY
			}
		}
	})
	return nil
}

func (t *txn) buildRecord(collection uint64, key []byte) error {
	r, err := t.record(collection, key)
	if err != nil || r == nil {
		return err
	}
	for _, x := range t.Catalog.ByID[collection].Indexes {
		if !state.IsBuilding(x) {
			continue
		}
		refusal := t.checkIndex(collection, x, key, r)
		if errcode.Is(refusal, errcode.Internal) {
			return refusal
		}
		if refusal != nil {
			t.failIndex(collection, x.Id, refusal)
		}
	}
	// Commit lists each cell in full, in an index that was being built.
	t.storeRecord(collection, key, r, r)
	return nil
}

// checkIndexes refuses a record that is about to be stored, if an index cannot list it.
func (t *txn) checkIndexes(collection uint64, key []byte, r *pb.Record) error {
	for _, x := range t.Catalog.ByID[collection].Indexes {
		if x.State == pb.Index_STATE_FAILED {
			continue
		}
		if err := t.checkIndex(collection, x, key, r); err != nil {
			return err
		}
	}
	return nil
}

// checkIndex is fit for one index. A due record is absent from it, and so always fits.
func (t *txn) checkIndex(collection uint64, x *pb.Index, key []byte, r *pb.Record) error {
	refusal := t.reserveEntries(collection, x, key, r)
	if refusal == nil || errcode.Is(refusal, errcode.Internal) {
		return refusal
	}
	if eff, err := t.Resolve(collection, r); err != nil || ttl.Due(eff.At, t.now()) {
		return err
	}
	return refusal
}

func (t *txn) reserveEntries(collection uint64, x *pb.Index, key []byte, r *pb.Record) error {
	name := t.Catalog.ByID[collection].Name
	entries, err := t.Catalog.Indexes[x.Id].Entries(key, r)
	if t.Work += int(entries.Work); err != nil {
		return invalid("%s does not fit the index %.80q: %v", errcode.Name(name, key), x.Definition.Name, err)
	}
	if entries.Multivalued&^x.Multivalued != 0 {
		t.editIndex(collection, x.Id, func(x *pb.Index) { x.Multivalued |= entries.Multivalued })
	}
	if !x.Definition.Unique {
		return nil
	}
	for _, value := range entries.Values {
		holder, err := t.findDuplicate(collection, x.Id, value, key)
		if err != nil {
			return err
		}
		if holder != nil {
			return errcode.New(errcode.Duplicate, "%s", t.Catalog.Indexes[x.Id].Duplicate(value, errcode.Name(name, key), errcode.Name(name, holder)))
		}
		k := string(keys.IndexEntry(collection, x.Id, value, nil))
		if !slices.ContainsFunc(t.reserved[k], func(other []byte) bool { return bytes.Equal(other, key) }) {
			t.reserved[k] = append(t.reserved[k], key)
		}
	}
	return nil
}

// findDuplicate returns the key of a live record, other than except, that has a value in an index.
func (t *txn) findDuplicate(collection, id uint64, value, except []byte) (holder []byte, _ error) {
	consider := func(key []byte) error {
		if bytes.Equal(key, except) {
			return nil
		}
		r, err := t.record(collection, key)
		if t.Work += state.RecordOverhead; err != nil || r == nil {
			return err
		}
		eff, err := t.Resolve(collection, r)
		if err != nil || ttl.Due(eff.At, t.now()) {
			return err
		}
		// This entry of the log may have changed it.
		if !t.Catalog.IndexEntries(id, key, r).Has(value) {
			return nil
		}
		holder = bytes.Clone(key)
		return storage.ErrStop
	}
	prefix := keys.IndexEntry(collection, id, value, nil)
	for _, key := range t.reserved[string(prefix)] {
		if err := consider(key); holder != nil {
			return holder, nil
		} else if err != nil {
			return nil, err
		}
	}
	err := storage.Walk(t.db, keys.PrefixSpan(prefix), func(k, _ []byte) error { return consider(k[len(prefix):]) })
	return holder, err
}

// appendEntryChanges brings the secondary indexes up to a cell.
func (t *txn) appendEntryChanges(changes []state.KeyChange, c *pendingRecord) []state.KeyChange {
	unchanged := c.stored != nil && c.record != nil && c.stored.Document == c.record.Document && bytes.Equal(c.stored.Body, c.record.Body)
	for _, x := range t.Catalog.ByID[c.collection].Indexes {
		listed := state.FindIndex(t.storedCatalog.ByID[c.collection], x.Id).GetState() == pb.Index_STATE_READY
		if x.State == pb.Index_STATE_FAILED || listed && unchanged {
			continue
		}
		var old index.Entries
		if !unchanged {
			old = t.Catalog.IndexEntries(x.Id, c.key, c.stored)
		}
		next := t.Catalog.IndexEntries(x.Id, c.key, c.record)
		for _, value := range old.Values {
			if !next.Has(value) {
				changes = append(changes, state.KeyChange{Key: keys.IndexEntry(c.collection, x.Id, value, c.key)})
			}
		}
		for _, value := range next.Values {
			if !listed || !old.Has(value) {
				changes = append(changes, state.KeyChange{Key: keys.IndexEntry(c.collection, x.Id, value, c.key), Value: keys.IndexEntryValue(c.key)})
			}
		}
	}
	return changes
}
