package redaction

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// A record that is no longer stored can still be in a feed. A filter finds it only by an image that matches. It is
// known to be a descendant only by the event of a cascade, which names its parent.

// findFeeds lists the feeds of the selected collection and of those in which it can have descendants. A drop removes
// the catalog's links between parent and child collections, so the feeds of dropped collections are listed too, and
// after a drop of the selected collection all feeds are. The feeds under the former names of all those collections are
// listed as well.
func (p *planner) findFeeds() error {
	var related []*pb.Collection
	selected := p.view.Settings(p.selection.Collection)
	if selected != nil {
		related = p.view.Catalog.WithDescendants(selected)
	}
	listed := map[string]bool{}
	err := storage.Walk(p.view.Snapshot, keys.SpaceSpan(keys.StatsSpace), func(key, value []byte) error {
		name, stats := string(key[1:]), &pb.CollectionStats{}
		if c := p.view.Settings(name); c != nil && selected != nil && !slices.Contains(related, c) {
			return nil
		}
		err := proto.Unmarshal(value, stats)
		listed[name], p.formerNames[name] = true, stats.FormerNames
		for _, former := range stats.FormerNames {
			listed[former.Name] = true
		}
		return err
	})
	p.feeds = slices.Sorted(maps.Keys(listed))
	if err == nil && selected == nil && !listed[p.selection.Collection] {
		// Otherwise an erase with a mistyped name would find nothing, and report success.
		return state.CollectionNotFound(p.selection.Collection)
	}
	return err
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
		case r == nil:
			p.addSubject(s.Collection, e.Key)
		default:
			// The record has changed and no longer matches, so it stays, but replies may have its earlier body.
			p.events[e.Revision] = true
			p.earlier.Add(feed, e.Key)
		}
		return err
	})
}

// addRemovedDescendants adds the descendants that cascades have removed, and the stored records that are still
// waiting for a cascade from one of the subjects.
func (p *planner) addRemovedDescendants() error {
	if p.subjects.Empty() {
		return nil
	}
	p.room = len(p.Records) + maxRecords
	for selected, held := len(p.Records), p.held; ; {
		found, err := p.addCascaded()
		before := len(p.Records)
		if err == nil {
			err = p.addOrphans()
		}
		if errors.Is(err, errFull) {
			// The other orphans can be found only through the subjects, so this step removes only orphans, and leaves
			// the selected records for a later step.
			p.keepOnly(p.Records[selected:])
			return nil
		}
		if err != nil || !found && len(p.Records) == before {
			p.Held += p.held - held
			return err
		}
	}
}

// keepOnly reduces the plan to some of its records.
func (p *planner) keepOnly(records []*pb.Erase_Record) {
	*p.Plan = Plan{Records: records, Cursor: p.selection.Cursor, selection: p.selection, feeds: p.feeds, subjects: reply.NewSubjects(), earlier: reply.NewSubjects()}
	p.renamed, p.renamedAt = reply.NewSubjects(), map[string]uint64{}
	for _, r := range records {
		p.addSubject(r.Name.Collection, r.Name.Key)
	}
}

// addCascaded adds the records whose cascade events name a subject as their ancestor, and reports whether any of
// them is a new subject.
func (p *planner) addCascaded() (found bool, _ error) {
	for _, feed := range p.feeds {
		err := eachEvent(p.ctx, p.view, feed, 0, func(e *pb.Event) error {
			if e.Ancestor == nil || !p.isSubject(e.Ancestor.Collection, e.Ancestor.Key, e.Revision) || p.subjects.Has(feed, e.Key) {
				return nil
			}
			_, other, err := p.load(feed, e.Key)
			if other != nil {
				p.created[e.CreatedRevision] = true
				p.earlier.Add(feed, e.Key)
			} else {
				p.addSubject(feed, e.Key)
				found = true
			}
			return err
		})
		if err != nil {
			return false, err
		}
	}
	return found, nil
}

// addOrphans adds the stored children of subjects that have been removed or rescued. Each such parent has a task in
// a queue of the children's collection. The task lacks the parent's key, but each child has it.
func (p *planner) addOrphans() error {
	for _, name := range p.feeds {
		c := p.view.Settings(name)
		if c == nil {
			continue
		}
		err := storage.Walk(p.view.Snapshot, keys.NumberSpan(keys.QueueSpace, c.Id), storage.Decoding(func(_ []byte, task *pb.ChildTask) error {
			parents := p.view.Catalog.ByID[task.CollectionId]
			if parents == nil || task.CreatedRevision == 0 {
				return nil
			}
			var child *pb.StoredRecord
			err := storage.Walk(p.view.Snapshot, keys.LinkSpan(c.Id, parents.Id, task.CreatedRevision), func(link, _ []byte) (err error) {
				child, err = p.resolver.LoadRecord(c.Id, link[keys.LinkPrefixLen:])
				return cmp.Or(err, storage.ErrStop)
			})
			if child == nil || !p.subjects.Has(parents.Name, child.Parent.Key) {
				return cmp.Or(err, p.ctx.Err())
			}
			return p.addChildren(c, parents.Id, task.CreatedRevision)
		}))
		if err != nil {
			return err
		}
	}
	return nil
}
