// Package redaction finds what an erase has to remove: records and their descendants, and the events and stored
// replies that hold their keys or bodies. It only reads a view. The member turns what it finds into commands.
//
// An erase goes in steps of a bounded number of records, and stores nothing between them. So each step must leave
// the next able to find the rest:
//
//   - A record is removed after its descendants, which are found through it.
//   - A record's events and replies are redacted before it is removed, because a filter cannot find its key
//     afterwards. They are searched again after that, for what was written in between.
//   - An event through which a removed record has been found, which is called a clue, is redacted only after all that
//     has been found through it is gone.
//
// Start at Find, in plan.go. feeds.go chooses the feeds to search, removed.go follows records that are no longer
// stored, and commands.go makes the commands that redact.
package redaction

import (
	"bytes"
	"context"
	"errors"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
)

// One step removes up to maxRecords records and as many orphans, and reads up to maxPages pages of a scan to find them.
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
	// hasOrphans is set if Records has a child of a record that has been removed.
	hasOrphans bool
	// renamed has the subjects under the former names of their collections. renamedAt has, for each such name, the
	// revision of the rename. Later events in that name's feed belong to another collection.
	renamed   *reply.Subjects
	renamedAt map[string]uint64
}

// planner makes a Plan.
type planner struct {
	*Plan
	ctx      context.Context
	view     *state.View
	resolver state.Resolver
	// seen has the created revisions of the stored records that have been visited. held counts the protected ones.
	seen map[uint64]bool
	held uint64
	// room is how many records the plan may have.
	room int
	// formerNames has the former names of the selected collection, and of those in which it can have descendants.
	formerNames map[string][]*pb.FormerName
	// replaced has those of reusedKeys under which a record to erase has been removed. Its descendants are erased too.
	replaced *reply.Subjects
}

func newPlan(s Selection) *Plan {
	return &Plan{
		Cursor: s.Cursor, selection: s, subjects: reply.NewSubjects(), reusedKeys: reply.NewSubjects(), renamed: reply.NewSubjects(),
		createdRevisions: map[uint64]bool{}, isClue: map[uint64]bool{}, renamedAt: map[string]uint64{},
	}
}

// errFull ends the search for records once a step has all that it can take.
var errFull = errors.New("the step is full")

// Find plans the next step of an erase.
func Find(ctx context.Context, v *state.View, s Selection) (*Plan, error) {
	p := &planner{
		Plan: newPlan(s), ctx: ctx, view: v, resolver: v.NewResolver(), seen: map[uint64]bool{}, room: maxRecords,
		formerNames: map[string][]*pb.FormerName{}, replaced: reply.NewSubjects(),
	}
	err := p.findFeeds()
	if err == nil && s.Filter == nil {
		err = p.addKey(s.Key)
	} else if err == nil {
		err = p.addMatches()
	}
	if err != nil && !errors.Is(err, errFull) {
		return nil, err
	}
	p.Done = err == nil
	return p.Plan, p.addRemovedDescendants()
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

// addKey adds the record under a key of the selected collection, with its descendants. If there is none, it adds only
// the key as a subject, so that its events and replies are redacted.
func (p *planner) addKey(key []byte) error {
	c, r, err := p.load(p.selection.Collection, key)
	if r != nil {
		err = p.addTree(c, key, r)
	} else if err == nil {
		p.addSubject(p.selection.Collection, key)
	}
	if err == nil {
		p.Held = p.held
	}
	return err
}

// addMatches adds the stored records that match the filter, due or not. After the last of them, it adds the events
// whose images match the filter.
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
			return p.addMatchingImages()
		}
		p.Cursor = page.Cursor
	}
	return errFull
}

// addTree adds a stored record after its descendants. It leaves out those that are protected.
func (p *planner) addTree(c *pb.Collection, key []byte, r *pb.StoredRecord) error {
	if p.seen[r.CreatedRevision] {
		return nil
	}
	if r.Height > 0 {
		if err := p.addAllChildren(c, r.CreatedRevision); err != nil {
			return err
		}
	}
	switch {
	case p.protected(c, r):
		p.held++
	case len(p.Records) >= p.room:
		return errFull
	default:
		p.Records = append(p.Records, &pb.Erase_Record{Name: &pb.Name{Collection: c.Name, Key: key}})
		p.addSubject(c.Name, key)
	}
	p.seen[r.CreatedRevision] = true
	return p.ctx.Err()
}

// addAllChildren adds the trees of the children of a record of c, which is given by its created revision.
func (p *planner) addAllChildren(c *pb.Collection, parent uint64) error {
	for _, children := range c.ChildCollections {
		if err := p.addChildren(p.view.Catalog.ByID[children], c.Id, parent); err != nil {
			return err
		}
	}
	return nil
}

// addChildren adds the trees of the children that one parent, given by its created revision, has in a collection.
func (p *planner) addChildren(c *pb.Collection, parentCollection, parent uint64) error {
	return storage.Walk(p.view.Snapshot, keys.LinkSpan(c.Id, parentCollection, parent), func(link, _ []byte) error {
		key := bytes.Clone(link[keys.LinkPrefixLen:])
		child, err := p.resolver.LoadRecord(c.Id, key)
		if child == nil {
			return err
		}
		return p.addTree(c, key, child)
	})
}

// load returns a stored record, due or not, and its collection. Either may be nil.
func (p *planner) load(collection string, key []byte) (c *pb.Collection, r *pb.StoredRecord, err error) {
	if c = p.view.Settings(collection); c != nil {
		r, err = p.resolver.LoadRecord(c.Id, key)
	}
	return c, r, err
}

func (p *planner) protected(c *pb.Collection, r *pb.StoredRecord) bool {
	return p.resolver.Protected(c.Id, r, p.view.Clock())
}
