package redaction

import (
	"cmp"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/limit"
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

// addRemoved selects the removed record that an event of a feed is about. collection is the name that the feed's
// collection has now, and keyIsReused says whether another record has the key there.
func (p *planner) addRemoved(collection, feed string, e *pb.Event, keyIsReused bool) {
	if keyIsReused {
		p.createdRevisions[e.CreatedRevision] = true
		p.reusedKeys.Add(feed, e.Key)
	} else {
		p.addSubject(collection, e.Key)
	}
}

// addMatchingImages adds the events of the selected collection that have an image which matches the filter. If no
// record has such an event's key any more, it adds the key. A step before the last looks only at the events of its
// subjects, which it is about to redact.
func (p *planner) addMatchingImages() error {
	if !p.Done && p.subjects.Empty() {
		return nil
	}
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
		if e.Revision > through || !p.Done && !p.isSubject(feed, e.Key, e.Revision) {
			return nil
		}
		before, beforeErr := matches(e, e.Old)
		after, afterErr := matches(e, e.New)
		if !before && !after || p.proven[e.CreatedRevision] {
			return cmp.Or(beforeErr, afterErr)
		}
		c, r, err := p.load(s.Collection, e.Key)
		switch {
		case err != nil:
			return err
		case r != nil && p.isProtected(c, r):
			return p.countProtectedKey(e.Key, r)
		case r.GetCreatedRevision() != e.CreatedRevision:
			p.proven[e.CreatedRevision] = true
			p.addRemoved(s.Collection, feed, e.Event, r != nil)
		default:
			// The record has changed and no longer matches, so it stays, but replies may have its earlier body.
			p.reusedKeys.Add(feed, e.Key)
		}
		p.addClue(feed, e.Event)
		return nil
	})
}

// countProtectedKey counts as held the protected record whose key has an event with a matching image, since that event
// stays. If the record itself matches, the step that has scanned it has counted it.
func (p *planner) countProtectedKey(key []byte, r *pb.StoredRecord) error {
	matched, _, err := state.MatchRecord(p.selection.Filter, p.selection.Collection, key, r)
	if !matched && !p.protected[r.CreatedRevision] {
		p.protected[r.CreatedRevision] = true
		p.Held++
	}
	return err
}

// addCascaded adds the records that have been removed in a cascade from one that is being erased. Each pass over the
// feeds finds at least one more generation. Keys alone can link any number of generations, so they are followed only
// for as many as a record can have.
func (p *planner) addCascaded() error {
	for pass, clues := 0, -1; len(p.isClue) > clues; pass++ {
		clues = len(p.isClue)
		for _, feed := range p.feeds {
			err := eachEvent(p.ctx, p.view, feed, 0, func(e *pb.Event) error {
				err := p.addIfCascaded(feed, e, pass < limit.Ancestors)
				p.noteIfRemovedParent(feed, e)
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// addIfCascaded adds the record of an event, if its ancestor is proven or, with byKey, has the key of a subject.
func (p *planner) addIfCascaded(feed string, e *pb.Event, byKey bool) error {
	a := e.Ancestor
	if a == nil || p.proven[e.CreatedRevision] {
		return nil
	}
	proven := p.proven[e.AncestorCreatedRevision] || p.isSelectedKey(a.Collection, a.Key, e.Revision)
	// An event of format 1 lacks its ancestor's created revision, so there the key counts even if it has been used again.
	hasKey := p.isSubject(a.Collection, a.Key, e.Revision) || e.AncestorCreatedRevision == 0 && p.reusedKeys.Has(a.Collection, a.Key)
	if !proven && (!byKey || !hasKey || p.selects(feed, e)) {
		return nil
	}
	if proven {
		p.proven[e.CreatedRevision] = true
	}
	_, other, err := p.load(feed, e.Key)
	if p.addRemoved(feed, feed, e, other != nil); !p.isClue[e.Revision] {
		p.addClue(feed, e)
	}
	return err
}

// selects reports whether an event of a feed is about a record that is being erased.
func (p *Plan) selects(feed string, e *pb.Event) bool {
	return len(e.Key) > 0 && p.isSubject(feed, e.Key, e.Revision) || p.createdRevisions[e.CreatedRevision]
}
