package fsm

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// A secondary index lists every stored record, due or not. An entry counts only
// while its record lives, which whoever finds it looks up. So a unique value is
// free at the deadline without any write.

// createIndex refuses an index that fails in the first step of its build, so that
// a small collection never shows a failed one.
func (t *txn) createIndex(create *pb.CreateIndex) (err error) {
	c := t.catalog.byName[create.Collection]
	if c == nil {
		if c, err = t.createCollection(create.Collection); err != nil {
			return err
		}
	}
	name := create.Index.Name
	kept := slices.DeleteFunc(slices.Clone(c.Indexes), func(x *pb.Index) bool {
		return x.Definition.Name == name && x.State == pb.Index_STATE_FAILED
	})
	switch i := slices.IndexFunc(kept, indexNamed(name)); {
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
	t.edit(c.Id, func(c *pb.Collection) { c.Indexes = kept })
	if err := t.ownCatalog().compile(x); err != nil {
		return invalid("%s: %v", c.Name, err)
	}
	for _, old := range c.Indexes {
		if !slices.Contains(kept, old) {
			delete(t.catalog.indexes, old.Id) // Nothing reads that of a failed index.
		}
	}
	// The build finds its keys in Pebble, which lacks those of this entry.
	for _, key := range slices.Sorted(maps.Keys(t.cells)) {
		if cell := t.cells[key]; cell.collection == c.Id {
			if err := t.buildRecord(c.Id, cell.key); err != nil {
				return err
			}
		}
	}
	progress := &pb.Tally{}
	if err := t.buildFrom(c.Id, progress, t.firstStep); err != nil {
		return err
	}
	if x = findIndex(t.catalog.byID[c.Id], x.Id); x.State == pb.Index_STATE_FAILED {
		delete(t.catalog.indexes, x.Id)
		return errcode.New(errcode.ConditionFailed, "the index cannot be built: %s", x.Problem)
	}
	if err := t.remeasure(c.Id); err != nil {
		return err
	}
	if err := t.checkIndexesFit(c.Id); err != nil {
		delete(t.catalog.indexes, x.Id)
		return err
	}
	tally, err := t.tally(c.Name)
	if err == nil {
		tally.BuildCursor, tally.Built = progress.BuildCursor, progress.Built
		t.schedule(c.Id, t.now())
	}
	return err
}

func indexNamed(name string) func(*pb.Index) bool {
	return func(x *pb.Index) bool { return x.Definition.Name == name }
}

// findIndex returns nil if there is none.
func findIndex(c *pb.Collection, id uint64) *pb.Index {
	if i := slices.IndexFunc(c.GetIndexes(), func(x *pb.Index) bool { return x.Id == id }); i >= 0 {
		return c.Indexes[i]
	}
	return nil
}

func (t *txn) editIndex(collection, id uint64, change func(*pb.Index)) {
	t.edit(collection, func(c *pb.Collection) { change(findIndex(c, id)) })
}

func (t *txn) dropIndex(drop *pb.DropIndex) error {
	c := t.catalog.byName[drop.Collection]
	if c == nil {
		return collectionNotFound(drop.Collection)
	}
	i := slices.IndexFunc(c.Indexes, indexNamed(drop.Name))
	if i < 0 {
		return errcode.New(errcode.NotFound, "%s has no index %.80q; see: lapse index list", c.Name, drop.Name)
	}
	tally, err := t.tally(c.Name)
	if err != nil {
		return err
	}
	t.edit(c.Id, func(c *pb.Collection) { c.Indexes = slices.Delete(c.Indexes, i, i+1) })
	delete(t.catalog.indexes, c.Indexes[i].Id)
	t.cleared = append(t.cleared, prefixed(indexSpace, c.Id, c.Indexes[i].Id))
	t.garbage.bytes += tally.Records * recordOverhead
	return t.remeasure(c.Id)
}

func isBuilding(x *pb.Index) bool { return x.State == pb.Index_STATE_BUILDING }

// Building reports whether one of a collection's secondary indexes is being built.
func Building(c *pb.Collection) bool { return slices.ContainsFunc(c.Indexes, isBuilding) }

// build measures the next few records or, once all are measured, lists them in the indexes that are being built.
func (t *txn) build(collection uint64, most int) error {
	c := t.catalog.byID[collection]
	if measured, err := t.measure(collection, most); measured || err != nil || !Building(c) {
		return err
	}
	tally, err := t.tally(c.Name)
	if err != nil {
		return err
	}
	if err := t.buildFrom(collection, tally, most); err != nil || countFailed(t.catalog.byID[collection]) == countFailed(c) {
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
	t.cleared = append(t.cleared, prefixed(indexSpace, collection, id))
}

func (t *txn) buildFrom(collection uint64, progress *pb.Tally, most int) error {
	last, err := t.step(recordSpan(collection).after(recordKey(collection, progress.BuildCursor)), &most, func(k []byte) error {
		progress.Built++
		return t.buildRecord(collection, k[recordPrefix:])
	})
	if last != nil {
		progress.BuildCursor = last[recordPrefix:]
	}
	if last != nil || err != nil {
		return err
	}
	progress.BuildCursor, progress.Built = nil, 0
	t.edit(collection, func(c *pb.Collection) {
		for _, x := range c.Indexes {
			if isBuilding(x) {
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
	for _, x := range t.catalog.byID[collection].Indexes {
		if !isBuilding(x) {
			continue
		}
		refusal := t.enter(collection, x, key, r)
		if errcode.Is(refusal, errcode.Internal) {
			return refusal
		}
		if refusal != nil {
			t.failIndex(collection, x.Id, refusal)
		}
	}
	// Commit lists each cell in full, in an index that was being built.
	t.store(collection, key, r, r)
	return nil
}

// IndexStatus is a collection's secondary indexes, and how far their build is.
type IndexStatus struct {
	Indexes        []*pb.Index
	Built, Records uint64
}

// Indexes describes a collection's secondary indexes.
func (r *Reader) Indexes(collection string) (IndexStatus, error) {
	c := r.catalog.byName[collection]
	if c == nil {
		return IndexStatus{}, collectionNotFound(collection)
	}
	tally, err := loadTally(r.view.snapshot, r.view.meta, collection)
	return IndexStatus{c.Indexes, tally.Built, max(tally.Built, tally.Records)}, err
}

func validateIndex(create *pb.CreateIndex) error {
	if err := ValidateCollection(create.Collection); err != nil {
		return err
	}
	if err := index.Validate(create.Index); err != nil {
		return invalid("%s: %v", create.Collection, err)
	}
	return validateFilter(create.Index.When)
}
