package fsm

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// attach makes next, which is about to be written, the child of the record that
// the operation names.
func (s *step) attach(next *pb.Record) error {
	name := s.op.Parent
	spelt := errcode.Name(name.Collection, name.Key)
	cycle := s.refuse(errcode.Invalid, "with %s as its parent it would be its own ancestor", spelt)
	if name.Collection == s.op.Collection && bytes.Equal(name.Key, s.key) {
		return cycle
	}
	parent, err := s.locate(&pb.Operation{Collection: name.Collection, Key: name.Key})
	if err != nil {
		return err
	}
	if parent.live == nil {
		return s.refuse(errcode.NotFound, "its parent %s does not exist; it may have expired", spelt)
	}
	next.Parent = &pb.Parent{CollectionId: parent.collection.Id, Key: name.Key, CreatedRevision: parent.live.CreatedRevision}
	line, err := s.lineage(next)
	s.read += line.bytes
	switch {
	case err != nil:
		return err
	case line.cycle:
		return cycle
	case line.tooDeep:
		return s.refuse(errcode.Invalid, "under %s, a record would have more than %d ancestors", spelt, limit.Ancestors)
	}
	s.raise(line)
	return s.relate(parent.collection.Id, s.collection.Id)
}

// lineage is what a record would have above it under the parent that it names.
type lineage struct {
	// low is the ancestors whose height does not yet count the record.
	low            []ancestor
	bytes          int
	cycle, tooDeep bool
}

type ancestor struct {
	name   *pb.Parent
	record *pb.Record
	height uint32
}

// lineage has to approve every new link: reads walk up until the chain ends.
func (t *txn) lineage(r *pb.Record) (line lineage, _ error) {
	height := r.Height
	for link := r.Parent; link != nil && !line.cycle; {
		above, err := t.record(link.CollectionId, link.Key)
		if err != nil {
			return line, err
		}
		if above.GetCreatedRevision() != link.CreatedRevision || t.catalog.byID[link.CollectionId] == nil {
			break // The one before is held, and has outlived its own parent.
		}
		if height++; above.Height < height {
			line.low = append(line.low, ancestor{link, above, height})
		}
		line.bytes += len(above.Body)
		line.cycle, line.tooDeep, link = link.CreatedRevision == r.CreatedRevision, height > limit.Ancestors, above.Parent
	}
	return line, nil
}

func (t *txn) raise(line lineage) {
	for _, a := range line.low {
		raised := shallowCopy(a.record)
		raised.Height = a.height
		t.store(a.name.CollectionId, a.name.Key, a.record, raised)
	}
}

// relate notes that records of one collection have children in another, or in itself.
func (t *txn) relate(parent, child uint64) error {
	switch c := t.catalog.byID[parent]; {
	case slices.Contains(c.ChildCollections, child):
		return nil
	case len(c.ChildCollections) >= limit.ChildCollections:
		return invalid("the records of %s have children in %d collections, which is the limit", c.Name, limit.ChildCollections)
	}
	t.edit(parent, func(c *pb.Collection) { c.ChildCollections = append(c.ChildCollections, child) })
	t.edit(child, func(c *pb.Collection) { c.ParentCollections = append(c.ParentCollections, parent) })
	return nil
}

// disown takes a collection that is being dropped out of every family.
func (t *txn) disown(dropped *pb.Collection) {
	isDropped := func(id uint64) bool { return id == dropped.Id }
	for _, child := range dropped.ChildCollections {
		t.edit(child, func(c *pb.Collection) { c.ParentCollections = slices.DeleteFunc(c.ParentCollections, isDropped) })
		t.departures = append(t.departures, childTask{child, cascadeLane, &pb.Departure{CollectionId: dropped.Id}})
	}
	for _, parent := range dropped.ParentCollections {
		t.edit(parent, func(c *pb.Collection) { c.ChildCollections = slices.DeleteFunc(c.ChildCollections, isDropped) })
	}
}

type attachedChild struct {
	collection uint64
	key        []byte
}

func (t *txn) noteAttached(parent uint64, child attachedChild) {
	if t.attached == nil {
		t.attached = map[uint64][]attachedChild{}
	}
	t.attached[parent] = append(t.attached[parent], child)
}

// eachChild visits a parent's children in one collection, as this entry has left them. It may visit one twice.
func (t *txn) eachChild(collection, parentCollection, parent uint64, visit func(key []byte, child *pb.Record) error) error {
	try := func(key []byte) error {
		child, err := t.record(collection, key)
		if t.work += recordOverhead; err != nil || child.GetParent().GetCreatedRevision() != parent {
			return err
		}
		return visit(key, child)
	}
	err := walk(t.db, linkSpan(collection, parentCollection, parent), func(link, _ []byte) error { return try(bytes.Clone(link[linkPrefix:])) })
	for _, child := range t.attached[parent] {
		if err == nil && child.collection == collection {
			err = try(child.key)
		}
	}
	return err
}
