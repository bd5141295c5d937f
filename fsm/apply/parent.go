package apply

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// setParent makes next, which is about to be stored, a child of the parent that the operation names. It refuses a
// parent that is not live, a cycle, and too many ancestors.
func (o *recordOp) setParent(next *pb.StoredRecord) error {
	name := o.op.Parent
	parentName := errcode.Name(name.Collection, name.Key)
	cycle := o.refuse(errcode.Invalid, "with %s as its parent it would be its own ancestor", parentName)
	if name.Collection == o.op.Collection && bytes.Equal(name.Key, o.key) {
		return cycle
	}
	parent, err := o.loadRecordOp(&pb.Operation{Collection: name.Collection, Key: name.Key})
	if err != nil {
		return err
	}
	if parent.live == nil {
		return o.refuse(errcode.NotFound, "its parent %s does not exist; it may have expired", parentName)
	}
	next.Parent = &pb.Parent{CollectionId: parent.collection.Id, Key: name.Key, CreatedRevision: parent.live.CreatedRevision}
	chain, err := o.checkAncestry(next)
	o.ancestorBytes += chain.bytes
	switch {
	case err != nil:
		return err
	case chain.cycle:
		return cycle
	case chain.tooDeep:
		return o.refuse(errcode.Invalid, "under %s, a record would have more than %d ancestors", parentName, limit.Ancestors)
	}
	o.storeHeights(chain)
	return o.linkCollections(parent.collection.Id, o.collection.Id)
}

// ancestry describes the ancestors that a record would have under the parent that it names.
type ancestry struct {
	// tooLow has the ancestors whose height, the number of generations below them, does not yet count the record.
	tooLow         []ancestor
	bytes          int
	cycle, tooDeep bool
}

type ancestor struct {
	name   *pb.Parent
	record *pb.StoredRecord
	height uint32
}

// checkAncestry walks up from a record's parent, and reports a cycle or too many ancestors. Every new link must be
// checked with it, because reads follow the parents until the chain ends.
func (t *Txn) checkAncestry(r *pb.StoredRecord) (chain ancestry, _ error) {
	height := r.Height
	for link := r.Parent; link != nil && !chain.cycle; {
		above, err := t.record(link.CollectionId, link.Key)
		if err != nil {
			return chain, err
		}
		if above.GetCreatedRevision() != link.CreatedRevision || t.Catalog.ByID[link.CollectionId] == nil {
			break // The previous record in the chain is held, and has outlived its own parent.
		}
		if height++; above.Height < height {
			chain.tooLow = append(chain.tooLow, ancestor{link, above, height})
		}
		chain.bytes += len(above.Body)
		chain.cycle, chain.tooDeep, link = link.CreatedRevision == r.CreatedRevision, height > limit.Ancestors, above.Parent
	}
	return chain, nil
}

// storeHeights stores the greater height in each ancestor of chain.tooLow.
func (t *Txn) storeHeights(chain ancestry) {
	for _, a := range chain.tooLow {
		raised := state.CopyRecord(a.record)
		raised.Height = a.height
		t.storeRecord(a.name.CollectionId, a.name.Key, a.record, raised)
	}
}

// linkCollections records in the catalog that records of the collection parent have children in the collection
// child. The two may be the same.
func (t *Txn) linkCollections(parent, child uint64) error {
	switch c := t.Catalog.ByID[parent]; {
	case slices.Contains(c.ChildCollections, child):
		return nil
	case len(c.ChildCollections) >= limit.ChildCollections:
		return invalid("the records of %s have children in %d collections, which is the limit", c.Name, limit.ChildCollections)
	}
	t.editCollection(parent, func(c *pb.Collection) { c.ChildCollections = append(c.ChildCollections, child) })
	t.editCollection(child, func(c *pb.Collection) { c.ParentCollections = append(c.ParentCollections, parent) })
	return nil
}

// unlinkCollections removes a collection that is being dropped from the other collections' lists of parents and
// children, and queues the removal of its records' children.
func (t *Txn) unlinkCollections(dropped *pb.Collection) error {
	isDropped := func(id uint64) bool { return id == dropped.Id }
	for _, child := range dropped.ChildCollections {
		droppedParents, err := t.droppedParentsInUse(t.Catalog.ByID[child])
		if err != nil {
			return err
		}
		if t.hasFormat(2) {
			droppedParents = append(droppedParents, &pb.DroppedParent{Id: dropped.Id, Name: dropped.Name})
		}
		t.editCollection(child, func(c *pb.Collection) {
			c.ParentCollections, c.DroppedParents = slices.DeleteFunc(c.ParentCollections, isDropped), droppedParents
		})
		// A task without a created revision stands for every parent in the dropped collection.
		t.childTasks = append(t.childTasks, childTask{child, state.CascadeQueue, &pb.ChildTask{CollectionId: dropped.Id}})
	}
	for _, parent := range dropped.ParentCollections {
		t.editCollection(parent, func(c *pb.Collection) { c.ChildCollections = slices.DeleteFunc(c.ChildCollections, isDropped) })
	}
	return nil
}

// droppedParentsInUse returns those of a collection's DroppedParents that a stored record may still name.
func (t *Txn) droppedParentsInUse(c *pb.Collection) (inUse []*pb.DroppedParent, _ error) {
	for _, parent := range c.DroppedParents {
		linked, err := storage.HasKeys(t.db, keys.LinkSpan(c.Id, parent.Id, 0))
		if err != nil {
			return nil, err
		}
		// If this entry has dropped the parents' collection, Pebble may lack the links that the entry has added.
		if linked || slices.ContainsFunc(t.childTasks, func(task childTask) bool { return task.CollectionId == parent.Id }) {
			inUse = append(inUse, parent)
		}
	}
	return inUse, nil
}

// attachedChild is a record that this entry may have given a parent. See Txn.attached.
type attachedChild struct {
	collection uint64
	key        []byte
}

func (t *Txn) noteAttached(parent uint64, child attachedChild) {
	if t.attached == nil {
		t.attached = map[uint64][]attachedChild{}
	}
	t.attached[parent] = append(t.attached[parent], child)
}

// eachChild visits a parent's children in one collection, including those that this entry has added. parent is a
// created revision. It may visit a child twice.
func (t *Txn) eachChild(collection, parentCollection, parent uint64, visit func(key []byte, child *pb.StoredRecord) error) error {
	try := func(key []byte) error {
		child, err := t.record(collection, key)
		if t.Work += state.RecordOverhead; err != nil || child.GetParent().GetCreatedRevision() != parent {
			return err
		}
		return visit(key, child)
	}
	err := storage.Walk(t.db, keys.LinkSpan(collection, parentCollection, parent), func(link, _ []byte) error { return try(bytes.Clone(link[keys.LinkPrefixLen:])) })
	for _, child := range t.attached[parent] {
		if err == nil && child.collection == collection {
			err = try(child.key)
		}
	}
	return err
}
