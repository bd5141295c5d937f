// Package redaction finds what an erase has to remove: records and their descendants, and the events and stored
// replies that hold their keys or bodies. It only reads a view. The member turns what it finds into commands.
//
// An erase goes in steps of a bounded number of records, and stores nothing between them. So each step must leave
// the next able to find the rest:
//
//   - A record is removed after its descendants, which are found through it.
//   - A record's events and replies are redacted before it is removed, because a filter cannot find its key
//     afterwards. They are searched again after that, for what was written in between.
//   - Orphans, which are the stored children of a record that has been removed, get a step of their own. It comes before
//     the step that removes or redacts what they have been found through.
//   - An event through which a removed record has been found, which is called a clue, is redacted only after all that
//     has been found through it is gone.
//
// Start at Find, in plan.go. feeds.go chooses the feeds to search, removed.go follows records that are no longer
// stored, orphans.go finds their children, and commands.go makes the commands that redact.
package redaction

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
)

// One step removes up to maxRecords records, and reads up to maxPages pages of a scan to find them.
const maxRecords, maxPages = 2000, 50

// Selection names what to erase: the record under Key, or else those that match Filter, from Cursor on.
type Selection struct {
	Collection string
	Key        []byte
	Filter     *filter.Filter
	Cursor     []byte
}

// Plan is one step of an erase.
type Plan struct {
	// Records are the stored records to remove, each after its descendants.
	Records []*pb.Erase_Record
	// Done is set if the erase is complete once all of Records have been removed. Otherwise the next step
	// continues from Cursor. Held counts the protected records that this step passes over.
	Done   bool
	Cursor []byte
	Held   uint64
	// Then is set if this step has only orphans, and all of them. It is what the next step would find, and is for previews.
	Then *Plan

	selection Selection
	// feeds names the feeds to search. ownFeeds has those of them in which the selected collection has its records or
	// their descendants.
	feeds    []string
	ownFeeds map[string]bool
	// subjects has the keys that are being erased. All their events and stored replies are redacted.
	subjects *reply.Subjects
	// reusedKeys has the keys that have held something to erase, and now hold a record which is to stay. Their stored
	// replies are redacted. Of their events only the clues are, and those of the records in createdRevisions.
	reusedKeys       *reply.Subjects
	createdRevisions map[uint64]bool
	// clues has the clues in the order in which they were found, and isClue has their revisions.
	clues  []clueBatch
	isClue map[uint64]bool
	// renamed has the subjects under the former names of their collections. renamedAt has, for each such name, the
	// revision of the rename. Later events in that name's feed belong to another collection.
	renamed   *reply.Subjects
	renamedAt map[string]uint64
}

// search is what the planners of one call of Find share.
type search struct {
	ctx      context.Context
	view     *state.View
	resolver state.Resolver
	// formerNames has the former names of the selected collection, and of those in which it can have descendants.
	formerNames map[string][]*pb.FormerName
	// A key may have held the records of several people, one after another. proven has the created revisions of those that
	// are known to be selected or to descend from one that is. A record that is linked to the selection only by a key
	// has its events redacted, but is removed only if it is due anyway.
	proven map[uint64]bool
	// protected has the created revisions of the proven records that are left because they are protected.
	protected map[uint64]bool
	// followed has the removed parents whose children have been looked for.
	followed map[removedParent]bool
}

// planner makes a Plan.
type planner struct {
	*search
	*Plan
	// seen has the created revisions of the stored records that have been visited.
	seen map[uint64]bool
	// heldSeen counts the protected records among them. heldBelow counts those that descend from one of Records, and
	// which a later step therefore cannot find.
	heldSeen, heldBelow uint64
	// removedParents has the removed records whose stored children are to be erased. It may also have some of those in
	// rescued, which has the created revisions of the removed parents whose children are waiting for a rescue, and stay.
	removedParents []removedParent
	rescued        map[uint64]bool
}

func (s *search) newPlanner(selection Selection) *planner {
	return &planner{search: s, seen: map[uint64]bool{}, rescued: map[uint64]bool{}, Plan: &Plan{
		Cursor: selection.Cursor, selection: selection, subjects: reply.NewSubjects(), reusedKeys: reply.NewSubjects(), renamed: reply.NewSubjects(),
		createdRevisions: map[uint64]bool{}, isClue: map[uint64]bool{}, renamedAt: map[string]uint64{},
	}}
}

// errFull ends the search for records once a step has all that it can take.
var errFull = errors.New("the step is full")

// Find plans the next step of an erase.
func Find(ctx context.Context, v *state.View, s Selection) (*Plan, error) {
	p := (&search{
		ctx: ctx, view: v, resolver: v.NewResolver(), formerNames: map[string][]*pb.FormerName{},
		proven: map[uint64]bool{}, protected: map[uint64]bool{}, followed: map[removedParent]bool{},
	}).newPlanner(s)
	err := p.findFeeds()
	if err == nil && s.Filter == nil {
		err = p.addKey(s.Key)
	} else if err == nil {
		err = p.addMatches()
	}
	if err != nil && !errors.Is(err, errFull) {
		return nil, err
	}
	if p.Done = err == nil; s.Filter != nil {
		if err := p.addMatchingImages(); err != nil {
			return nil, err
		}
	}
	selected := len(p.protected)
	first, err := p.followRemoved()
	p.Held += uint64(len(p.protected) - selected)
	return first, err
}

// addSubject selects the events and the replies of a key, under each name that its collection has had.
func (p *planner) addSubject(collection string, key []byte) {
	p.subjects.Add(collection, key)
	for _, former := range p.formerNames[collection] {
		p.renamed.Add(former.Name, key)
		p.renamedAt[former.Name] = max(p.renamedAt[former.Name], former.Revision)
	}
}

// isSubject reports whether a collection and a key, taken from the event at a revision, name a record that is being
// erased. The collection may be a former name, if the event is from before the rename.
func (p *Plan) isSubject(collection string, key []byte, revision uint64) bool {
	return p.subjects.Has(collection, key) || revision <= p.renamedAt[collection] && p.renamed.Has(collection, key)
}

// isSelectedKey is like isSubject, but only for the key that the selection gives. Every record that has had that key is proven.
func (p *planner) isSelectedKey(collection string, key []byte, revision uint64) bool {
	s := p.selection
	if s.Filter != nil || !bytes.Equal(key, s.Key) || !p.isSubject(collection, key, revision) {
		return false
	}
	return collection == s.Collection || slices.ContainsFunc(p.formerNames[s.Collection], func(former *pb.FormerName) bool {
		return former.Name == collection && revision <= former.Revision
	})
}

// addKey adds the record under a key of the selected collection, with its descendants. If there is none, it adds only
// the key as a subject, so that its events and replies are redacted.
func (p *planner) addKey(key []byte) error {
	heldBelow := p.heldBelow
	c, r, err := p.load(p.selection.Collection, key)
	if r != nil {
		err = p.addTree(c, key, r, true)
	} else if err == nil {
		p.addSubject(p.selection.Collection, key)
	}
	if err == nil {
		p.Held = uint64(len(p.protected))
	} else {
		// The next step walks the rest of this tree, and counts the protected records that it can still find.
		p.Held += p.heldBelow - heldBelow
	}
	return err
}

// addMatches adds the stored records that match the filter, due or not.
func (p *planner) addMatches() error {
	s, reader := p.selection, query.At(p.view, p.view.Clock())
	scan := query.Scan{Selection: query.Selection{Collection: s.Collection, Filter: s.Filter, Scope: query.IncludingExpired}, AnyOrder: true}
	for range maxPages {
		scan.After = p.Cursor
		page, err := reader.Scan(p.ctx, scan)
		if err != nil {
			return err
		}
		for i, r := range page.Records {
			before := len(p.Records)
			if err := p.addKey(r.Key); err != nil {
				return err
			}
			if p.Cursor = page.Cursors[i]; len(p.Records) > before {
				last := p.Records[len(p.Records)-1]
				// The matching record is added after its descendants, unless it is protected. Apply checks the filter
				// again for that record alone.
				last.MustMatch = last.Name.Collection == s.Collection && bytes.Equal(last.Name.Key, r.Key)
			}
		}
		if page.Cursor == nil {
			return nil
		}
		p.Cursor = page.Cursor
	}
	return errFull
}

// addTree adds a stored record after its descendants. It leaves out those that are protected. If the record is not
// proven, it also leaves out the descendants of those, which are not due.
func (p *planner) addTree(c *pb.Collection, key []byte, r *pb.StoredRecord, proven bool) error {
	proven = proven || p.proven[r.CreatedRevision]
	protected, heldSeen, heldBelow := p.isProtected(c, r), p.heldSeen, p.heldBelow
	if p.seen[r.CreatedRevision] || protected && !proven {
		return nil
	}
	if r.Height > 0 {
		for _, children := range c.ChildCollections {
			if err := p.addChildren(children, c.Id, r.CreatedRevision, proven); err != nil {
				return err
			}
		}
	}
	switch {
	case protected:
		p.protected[r.CreatedRevision] = true
		p.heldSeen++
	case len(p.Records) >= maxRecords:
		return errFull
	default:
		p.Records = append(p.Records, &pb.Erase_Record{Name: &pb.Name{Collection: c.Name, Key: key}})
		p.addSubject(c.Name, key)
		p.heldBelow = heldBelow + p.heldSeen - heldSeen
	}
	if p.seen[r.CreatedRevision] = true; proven {
		p.proven[r.CreatedRevision] = true
	}
	return p.ctx.Err()
}

// addChildren adds the trees of the children that one parent, given by its created revision, has in a collection.
func (p *planner) addChildren(collection, parentCollection, parent uint64, proven bool) error {
	return storage.Walk(p.view.Snapshot, keys.LinkSpan(collection, parentCollection, parent), func(link, _ []byte) error {
		key := bytes.Clone(link[keys.LinkPrefixLen:])
		child, err := p.resolver.LoadRecord(collection, key)
		if child == nil {
			return err
		}
		return p.addTree(p.view.Catalog.ByID[collection], key, child, proven)
	})
}

// load returns a stored record, due or not, and its collection. Either may be nil.
func (p *planner) load(collection string, key []byte) (c *pb.Collection, r *pb.StoredRecord, err error) {
	if c = p.view.Settings(collection); c != nil {
		r, err = p.resolver.LoadRecord(c.Id, key)
	}
	return c, r, err
}

func (p *planner) isProtected(c *pb.Collection, r *pb.StoredRecord) bool {
	return p.resolver.Protected(c.Id, r, p.view.Clock())
}
