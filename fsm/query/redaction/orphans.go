package redaction

import (
	"cmp"
	"errors"
	"maps"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// removedParent is a record that is no longer stored, and a collection in which it may still have children.
type removedParent struct {
	// children and collection are ids, and created is the parent's created revision.
	children, collection, created uint64
	proven                        bool
}

// followRemoved adds to the plan what has been removed in cascades from its subjects. It returns the step to take first:
// one for the orphans of those records if they have any, and otherwise the plan itself.
func (p *planner) followRemoved() (*Plan, error) {
	if p.subjects.Empty() && len(p.createdRevisions) == 0 {
		return p.Plan, nil
	}
	if err := p.addCascaded(); err != nil {
		return nil, err
	}
	for _, name := range p.feeds {
		if c := p.view.Settings(name); c != nil {
			if err := cmp.Or(p.noteQueuedParents(c), p.noteDroppedParents(c)); err != nil {
				return nil, err
			}
		}
	}
	orphans := p.newPlanner(p.selection)
	orphans.feeds, orphans.ownFeeds, orphans.Then = p.feeds, p.ownFeeds, p.Plan
	// An orphan may have the key of one of the plan's clues, which its step must not redact.
	orphans.isClue = maps.Clone(p.isClue)
	for _, parent := range p.removedParents {
		if p.rescued[parent.created] {
			continue
		}
		if err := orphans.addChildren(parent.children, parent.collection, parent.created, parent.proven); errors.Is(err, errFull) {
			orphans.Then = nil
			break
		} else if err != nil {
			return nil, err
		}
	}
	if len(orphans.Records) == 0 {
		return p.Plan, nil
	}
	orphans.Held = orphans.heldBelow
	return orphans.followRemoved()
}

func (p *planner) noteRemovedParent(parent removedParent) {
	if !p.followed[parent] {
		p.followed[parent], p.removedParents = true, append(p.removedParents, parent)
	}
}

// noteIfRemovedParent notes the record that an event has removed, if that is proven. This finds the children that a hold or a
// minimum retention has kept beyond the cascade.
func (p *planner) noteIfRemovedParent(feed string, e *pb.Event) {
	removal := e.Cause == pb.Cause_CAUSE_DELETED || e.Cause == pb.Cause_CAUSE_EXPIRED || e.Cause == pb.Cause_CAUSE_CASCADE
	if !removal || len(e.Key) == 0 || !p.subjects.Has(feed, e.Key) && !p.createdRevisions[e.CreatedRevision] {
		return
	}
	if !p.proven[e.CreatedRevision] && !p.isSelectedKey(feed, e.Key, e.Revision) {
		return
	}
	c := p.view.Settings(feed)
	for _, children := range c.GetChildCollections() {
		p.noteRemovedParent(removedParent{children, c.Id, e.CreatedRevision, true})
	}
}

// noteIfErased notes the removed parent that a child in the collection children names, if that parent is being erased.
// collection is the name of the parent's collection. mayStay is set if a rescue has replaced the parent, so that its
// children are to be erased only if the replacement is.
func (p *planner) noteIfErased(children uint64, collection string, parent *pb.Parent, mayStay bool) {
	proven := p.proven[parent.CreatedRevision] || p.isSelectedKey(collection, parent.Key, p.view.Revision())
	if proven && !mayStay || p.subjects.Has(collection, parent.Key) {
		p.noteRemovedParent(removedParent{children, parent.CollectionId, parent.CreatedRevision, proven})
	} else if mayStay {
		p.rescued[parent.CreatedRevision] = true
	}
}

// noteQueuedParents calls noteIfErased for the parents that have a task in a queue of the children's collection c.
func (p *planner) noteQueuedParents(c *pb.Collection) error {
	return storage.Walk(p.view.Snapshot, keys.NumberSpan(keys.QueueSpace, c.Id), storage.Decoding(func(_ []byte, task *pb.ChildTask) error {
		parents := p.view.Catalog.ByID[task.CollectionId]
		if parents == nil || task.CreatedRevision == 0 {
			return nil
		}
		// The task lacks the parent's key, but each child has it.
		parent, err := p.firstParent(c, keys.LinkSpan(c.Id, parents.Id, task.CreatedRevision))
		if parent == nil {
			return err
		}
		// A task of the hold queue is for a parent that may still be stored.
		stored, err := p.resolver.LoadRecord(parents.Id, parent.Key)
		if stored.GetCreatedRevision() != parent.CreatedRevision {
			p.noteIfErased(c.Id, parents.Name, parent, task.Replacement != 0)
		}
		return cmp.Or(err, p.ctx.Err())
	}))
}

// noteDroppedParents calls noteIfErased for the parents of c's records whose collection has been dropped. It reads one
// child of each.
func (p *planner) noteDroppedParents(c *pb.Collection) error {
	for _, dropped := range c.DroppedParents {
		if !p.subjects.HasCollection(dropped.Name) && !p.reusedKeys.HasCollection(dropped.Name) {
			continue
		}
		for rest := keys.LinkSpan(c.Id, dropped.Id, 0); ; {
			parent, err := p.firstParent(c, rest)
			if err = cmp.Or(err, p.ctx.Err()); err != nil {
				return err
			}
			if parent == nil {
				break
			}
			p.noteIfErased(c.Id, dropped.Name, parent, false)
			rest.Start = keys.LinkSpan(c.Id, dropped.Id, parent.CreatedRevision).End
		}
	}
	return nil
}

// firstParent returns the parent that the first child in a span of links names, or nil if the span is empty.
func (p *planner) firstParent(children *pb.Collection, links keys.Span) (*pb.Parent, error) {
	var child *pb.StoredRecord
	err := storage.Walk(p.view.Snapshot, links, func(link, _ []byte) (err error) {
		child, err = p.resolver.LoadRecord(children.Id, link[keys.LinkPrefixLen:])
		return cmp.Or(err, storage.ErrStop)
	})
	return child.GetParent(), err
}
