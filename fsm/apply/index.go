package apply

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A secondary index lists every stored record, due or not. Whoever finds an entry reads its record, and ignores
// the entry if the record is due. So a unique value becomes free at the deadline, without any write.

// createIndex adds an index, and builds it for the first inlineRecords records. The sweeper builds the rest. If
// the first part fails, the command is refused, so a small collection never shows a failed index.
func (t *Txn) createIndex(create *pb.CreateIndex) error {
	c, err := t.ensureCollection(create.Collection)
	if err != nil {
		return err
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
	if err := checkUnset(c.Name, state.PolicyOf(c).GetRules(), []*pb.Index{{Definition: create.Index}}, nil); err != nil {
		return err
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
			delete(t.Catalog.Indexes, old.Id) // The new index replaces a failed one of the same name.
		}
	}
	if err := t.walkPending(c.Id, func(key []byte) error { return t.indexRecord(c.Id, key) }); err != nil {
		return err
	}
	progress := &pb.CollectionStats{}
	if err := t.indexNextRecords(c.Id, progress, t.inlineRecords); err != nil {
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

func (t *Txn) editIndex(collection, id uint64, change func(*pb.Index)) {
	t.editCollection(collection, func(c *pb.Collection) { change(state.FindIndex(c, id)) })
}

func (t *Txn) dropIndex(drop *pb.DropIndex) error {
	c := t.Catalog.ByName[drop.Collection]
	if c == nil {
		return state.CollectionNotFound(drop.Collection)
	}
	i := slices.IndexFunc(c.Indexes, state.IndexNamed(drop.Name))
	if i < 0 {
		return errcode.New(errcode.NotFound, "%s has no index %.80q; see: lapse index list", c.Name, drop.Name)
	}
	if c.Cap != nil && drop.Name == index.Natural {
		return invalid("%s is capped, and needs the index %s for the order of its records", c.Name, index.Natural)
	}
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	t.editCollection(c.Id, func(c *pb.Collection) { c.Indexes = slices.Delete(c.Indexes, i, i+1) })
	delete(t.Catalog.Indexes, c.Indexes[i].Id)
	t.deletedSpans = append(t.deletedSpans, keys.NumberSpan(keys.IndexSpace, c.Id, c.Indexes[i].Id))
	t.garbage.Bytes += stats.Records * state.RecordOverhead
	return t.remeasure(c.Id)
}

// buildIndexes does the sweeper's next piece of work on a collection's size and indexes. While the collection is
// being measured, it measures up to maxRecords more records. After that, it adds up to maxRecords records to the
// indexes that are being built.
func (t *Txn) buildIndexes(collection uint64, maxRecords int) error {
	c := t.Catalog.ByID[collection]
	if measured, err := t.measure(collection, maxRecords); measured || err != nil || !state.BuildsIndex(c) {
		return err
	}
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	if err := t.indexNextRecords(collection, stats, maxRecords); err != nil || countFailed(t.Catalog.ByID[collection]) == countFailed(c) {
		return err
	}
	// An index has failed, and its entries no longer count towards the size of the collection.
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

func (t *Txn) failIndex(collection, id uint64, problem error) {
	t.editIndex(collection, id, func(x *pb.Index) { x.State, x.Problem = pb.Index_STATE_FAILED, errcode.Encode(problem).Message })
	t.deletedSpans = append(t.deletedSpans, keys.NumberSpan(keys.IndexSpace, collection, id))
}

// indexNextRecords indexes up to maxRecords records after the cursor in progress, and advances the cursor. After the last
// record it marks the indexes as ready.
func (t *Txn) indexNextRecords(collection uint64, progress *pb.CollectionStats, maxRecords int) (err error) {
	progress.BuildCursor, err = t.walkRecords(collection, progress.BuildCursor, maxRecords, func(key []byte) error {
		progress.Built++
		return t.indexRecord(collection, key)
	})
	if progress.BuildCursor != nil || err != nil {
		return err
	}
	progress.Built = 0
	t.editCollection(collection, func(c *pb.Collection) {
		for _, x := range c.Indexes {
			if state.IsBuilding(x) {
				x.State = pb.Index_STATE_READY
			}
		}
	})
	return nil
}

// indexRecord adds a record to each index that is being built. An index that cannot list the record is marked as
// failed.
func (t *Txn) indexRecord(collection uint64, key []byte) error {
	r, err := t.record(collection, key)
	if r != nil && t.MayHaveDueFields(collection, r) {
		// The rule of a field may have been cleared since the field fell due, and the new index must not list it.
		r, err = t.unsetDueFields(t.Catalog.ByID[collection], key, r)
	}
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
	// This marks the record as pending without changing it. Commit writes all the entries of a pending record in
	// an index that is being built.
	t.storeRecord(collection, key, r, r)
	return nil
}

// checkIndexes refuses a record that is about to be stored, if one of its collection's indexes cannot list it.
func (t *Txn) checkIndexes(collection uint64, key []byte, r *pb.StoredRecord) error {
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

// checkIndex refuses a record if one index cannot list it, or if the index is unique and another live record has
// the same value. A record that is already due is never refused, because it counts as absent.
func (t *Txn) checkIndex(collection uint64, x *pb.Index, key []byte, r *pb.StoredRecord) error {
	refusal := t.reserveEntries(collection, x, key, r)
	if refusal == nil || errcode.Is(refusal, errcode.Internal) {
		return refusal
	}
	if eff, err := t.Resolve(collection, r); err != nil || ttl.Due(eff.DueAt, t.now()) {
		return err
	}
	return refusal
}

// reserveEntries computes a record's entries in an index. For a unique index it refuses a value that another live
// record has, and notes the remaining values in t.reserved, so that later records of this log entry are checked
// against them.
func (t *Txn) reserveEntries(collection uint64, x *pb.Index, key []byte, r *pb.StoredRecord) error {
	name := t.Catalog.ByID[collection].Name
	entries, err := t.Catalog.Indexes[x.Id].Entries(key, r)
	if t.Work += int(entries.Work); err != nil {
		return invalid("%s does not fit the index %.80q: %v", errcode.Name(name, key), x.Definition.Name, err)
	}
	// Multivalued has a bit for each field that has several values. The index keeps every bit that any record has set.
	if entries.Multivalued&^x.Multivalued != 0 {
		t.editIndex(collection, x.Id, func(x *pb.Index) { x.Multivalued |= entries.Multivalued })
	}
	if err := policy.CheckOwnFieldsNotIndexed(r, x); err != nil {
		return invalid("%s: %v", errcode.Name(name, key), err)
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
func (t *Txn) findDuplicate(collection, id uint64, value, except []byte) (holder []byte, _ error) {
	consider := func(key []byte) error {
		if bytes.Equal(key, except) {
			return nil
		}
		r, err := t.record(collection, key)
		if t.Work += state.RecordOverhead; err != nil || r == nil {
			return err
		}
		eff, err := t.Resolve(collection, r)
		if err != nil || ttl.Due(eff.DueAt, t.now()) {
			return err
		}
		// This log entry may have changed the record since the index listed it.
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

// appendEntryChanges appends the changes that a pending record needs in its collection's secondary indexes.
func (t *Txn) appendEntryChanges(changes []state.KeyChange, p *pendingRecord) []state.KeyChange {
	unchanged := p.stored != nil && p.record != nil && p.stored.CreatedRevision == p.record.CreatedRevision &&
		p.stored.Document == p.record.Document && bytes.Equal(p.stored.Body, p.record.Body)
	for _, x := range t.Catalog.ByID[p.collection].Indexes {
		// Only an index that was ready before this log entry is sure to have the entries of the stored record. For any
		// other, all the entries of the new record are written.
		listed := state.FindIndex(t.storedCatalog.ByID[p.collection], x.Id).GetState() == pb.Index_STATE_READY
		if x.State == pb.Index_STATE_FAILED || listed && unchanged {
			continue
		}
		var old index.Entries
		if !unchanged {
			old = t.Catalog.IndexEntries(x.Id, p.key, p.stored)
		}
		next := t.Catalog.IndexEntries(x.Id, p.key, p.record)
		for _, value := range old.Values {
			if !next.Has(value) {
				changes = append(changes, state.KeyChange{Key: keys.IndexEntry(p.collection, x.Id, value, p.key)})
			}
		}
		for _, value := range next.Values {
			if !listed || !old.Has(value) {
				changes = append(changes, state.KeyChange{Key: keys.IndexEntry(p.collection, x.Id, value, p.key), Value: keys.IndexEntryValue(p.key)})
			}
		}
	}
	return changes
}
