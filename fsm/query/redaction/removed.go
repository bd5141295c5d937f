package redaction

import (
	"cmp"
	"errors"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// A record that is no longer stored can still be in a feed. A filter finds it only by an image that matches. It is
// known to be a descendant only by the event of a cascade, which names its parent.

// clueBatch is some clues of one feed, in order of revision. None of them has been found through another of the batch,
// so they can be redacted in any order.
type clueBatch struct {
	feed      string
	revisions []uint64
	keys      *reply.Subjects
}

// addClue notes an event through which a record that is no longer stored, or an earlier body, has been found.
func (p *planner) addClue(feed string, e *pb.Event) {
	if n := len(p.clues); n == 0 || !p.clues[n-1].accepts(feed, e) {
		p.clues = append(p.clues, clueBatch{feed: feed, keys: reply.NewSubjects()})
	}
	batch := &p.clues[len(p.clues)-1]
	batch.keys.Add(feed, e.Key)
	batch.revisions, p.isClue[e.Revision] = append(batch.revisions, e.Revision), true
}

func (b clueBatch) accepts(feed string, e *pb.Event) bool {
	foundThroughBatch := e.Ancestor != nil && b.keys.Has(e.Ancestor.Collection, e.Ancestor.Key)
	return b.feed == feed && len(b.revisions) < maxRedactions && e.Revision > b.revisions[len(b.revisions)-1] && !foundThroughBatch
}

// addReplaced selects the removed record that an event of a feed is about, although another record now has its key in
// the collection.
func (p *planner) addReplaced(collection, feed string, e *pb.Event) {
	p.createdRevisions[e.CreatedRevision] = true
	p.reusedKeys.Add(feed, e.Key)
	p.replaced.Add(collection, e.Key)
	p.replaced.Add(feed, e.Key)
}

// addMatchingImages adds the events of the selected collection that have an image which matches the filter. If no
// record has such an event's key any more, it adds the key.
func (p *planner) addMatchingImages() error {
	for _, former := range p.formerNames[p.selection.Collection] {
		if err := p.addMatchingImagesOf(former.Name, former.Revision); err != nil {
			return err
		}
	}
	return p.addMatchingImagesOf(p.selection.Collection, p.view.Revision())
}

// addMatchingImagesOf is addMatchingImages for the events of one feed up to a revision.
func (p *planner) addMatchingImagesOf(feed string, through uint64) error {
	s := p.selection
	matches := func(e query.Event, image *pb.Body) (bool, error) {
		matched, _, err := state.MatchRecord(s.Filter, s.Collection, e.Key, &pb.StoredRecord{Body: image.GetBytes(), Document: image.GetDocument()})
		return matched, err
	}
	return query.EachEventWithImages(p.ctx, p.view, feed, func(e query.Event) error {
		if e.Revision > through {
			return nil
		}
		before, beforeErr := matches(e, e.Old)
		after, afterErr := matches(e, e.New)
		if !before && !after || p.subjects.Has(s.Collection, e.Key) {
			return cmp.Or(beforeErr, afterErr)
		}
		c, r, err := p.load(s.Collection, e.Key)
		switch {
		case err != nil || r != nil && p.protected(c, r):
			return err
		case r == nil:
			p.addSubject(s.Collection, e.Key)
		case r.CreatedRevision != e.CreatedRevision:
			p.addReplaced(s.Collection, feed, e.Event)
		default:
			// The record has changed and no longer matches, so it stays, but replies may have its earlier body.
			p.reusedKeys.Add(feed, e.Key)
		}
		p.addClue(feed, e.Event)
		return nil
	})
}

// addRemovedDescendants adds the descendants that cascades have removed, and the stored records whose parent is a
// removed subject.
func (p *planner) addRemovedDescendants() error {
	if p.subjects.Empty() && p.replaced.Empty() {
		return nil
	}
	p.room = len(p.Records) + maxRecords
	for selected, held := len(p.Records), p.held; ; {
		clues, records := len(p.isClue), len(p.Records)
		err := p.addCascaded()
		if err == nil {
			err = p.addOrphans()
		}
		if errors.Is(err, errFull) {
			// The other orphans can be found only through the subjects, so this step removes only orphans, and leaves
			// the selected records for a later step.
			p.keepOnly(p.Records[selected:])
			return nil
		}
		if err != nil || len(p.isClue) == clues && len(p.Records) == records {
			p.Held, p.hasOrphans = p.Held+p.held-held, len(p.Records) > selected
			return err
		}
	}
}

// keepOnly reduces the plan to some of its records.
func (p *planner) keepOnly(records []*pb.Erase_Record) {
	feeds, ownFeeds := p.feeds, p.ownFeeds
	*p.Plan = *newPlan(p.selection)
	p.Records, p.feeds, p.ownFeeds = records, feeds, ownFeeds
	for _, r := range records {
		p.addSubject(r.Name.Collection, r.Name.Key)
	}
}

// addCascaded reads the feeds. It adds the records whose cascade events name a record that is being erased as their
// ancestor. For each such record that has been removed, it also adds the children that are still stored, such as those that a
// hold keeps.
func (p *planner) addCascaded() error {
	for _, feed := range p.feeds {
		err := eachEvent(p.ctx, p.view, feed, 0, func(e *pb.Event) error {
			if err := p.addIfCascaded(feed, e); err != nil || !p.selects(feed, e) {
				return err
			}
			return p.addChildrenOfRemoved(feed, e)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) addIfCascaded(feed string, e *pb.Event) error {
	a := e.Ancestor
	if a == nil || p.selects(feed, e) || !p.isSubject(a.Collection, a.Key, e.Revision) && !p.replaced.Has(a.Collection, a.Key) {
		return nil
	}
	_, other, err := p.load(feed, e.Key)
	if p.addClue(feed, e); other != nil {
		p.addReplaced(feed, feed, e)
	} else {
		p.addSubject(feed, e.Key)
	}
	return err
}

// selects reports whether an event of a feed is about a record that is being erased.
func (p *Plan) selects(feed string, e *pb.Event) bool {
	return len(e.Key) > 0 && p.isSubject(feed, e.Key, e.Revision) || p.createdRevisions[e.CreatedRevision]
}

// addChildrenOfRemoved adds the stored children of the record that an event has removed, if it has removed one. It leaves
// out those of a key that has been used again, since they may be waiting to be rescued with their parent.
func (p *planner) addChildrenOfRemoved(feed string, e *pb.Event) error {
	removal := e.Cause == pb.Cause_CAUSE_DELETED || e.Cause == pb.Cause_CAUSE_EXPIRED || e.Cause == pb.Cause_CAUSE_CASCADE
	c := p.view.Settings(feed)
	if !removal || c == nil || !p.subjects.Has(feed, e.Key) {
		return nil
	}
	return p.addAllChildren(c, e.CreatedRevision)
}

// addOrphans adds the stored children of the records being erased that have been removed, rescued or dropped. It needs no feed.
func (p *planner) addOrphans() error {
	for _, name := range p.feeds {
		c := p.view.Settings(name)
		if c == nil {
			continue
		}
		if err := cmp.Or(p.addQueuedOrphans(c), p.addOrphansOfDrops(c)); err != nil {
			return err
		}
	}
	return nil
}

// addQueuedOrphans is addOrphans for the parents that have a task in a queue of the children's collection c.
func (p *planner) addQueuedOrphans(c *pb.Collection) error {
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
		if !p.subjects.Has(parents.Name, parent.Key) && (task.Replacement != 0 || !p.isReplaced(parents.Name, parent)) {
			return p.ctx.Err()
		}
		return p.addChildren(c, parents.Id, task.CreatedRevision)
	}))
}

func (p *planner) isReplaced(collection string, parent *pb.Parent) bool {
	return p.replaced.Has(collection, parent.Key) && p.createdRevisions[parent.CreatedRevision]
}

// addOrphansOfDrops is addOrphans for the children in c whose parents' collection has been dropped. It reads one child
// of each parent.
func (p *planner) addOrphansOfDrops(c *pb.Collection) error {
	for _, dropped := range c.DroppedParents {
		if !p.subjects.HasCollection(dropped.Name) && !p.replaced.HasCollection(dropped.Name) {
			continue
		}
		for rest := keys.LinkSpan(c.Id, dropped.Id, 0); ; {
			parent, err := p.firstParent(c, rest)
			if parent != nil && (p.subjects.Has(dropped.Name, parent.Key) || p.isReplaced(dropped.Name, parent)) {
				err = p.addChildren(c, dropped.Id, parent.CreatedRevision)
			}
			if err = cmp.Or(err, p.ctx.Err()); err != nil {
				return err
			}
			if parent == nil {
				break
			}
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
