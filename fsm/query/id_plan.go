package query

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/keyshape"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/mongoid"
)

// This file plans a scan whose keys stand for MongoDB's _ids. Such a scan either walks the keys shape by shape (see
// id_walk.go), or gathers the keys that some indexes list and sorts them. Both give the same order, so each page
// chooses afresh.

const (
	// IDIndex is the name under which an Explanation shows the keys themselves.
	IDIndex = "_id_"
	// maxGatheredBytes bounds the keys that one page gathers, as maxSortedEntries bounds their number.
	maxGatheredBytes = 4 << 20
	// maxBranches is the most branches of an $or that are planned one by one.
	maxBranches = 1000
	// surveyStep is the most keys that a scan surveys (see package keyshape) if it need not be in the order of _ids. If
	// the survey is then still incomplete, the scan uses another order.
	surveyStep = 250_000
)

// idPlan is how an access path in the order of _ids finds its keys.
type idPlan struct {
	// exact is set for the order of mongoid.SortKey. Otherwise it is that of mongoid.ScanKey.
	exact    bool
	interval mongoid.Interval
	ranges   *keyshape.Ranges
	// If indexes is not nil, the scan reads only the keys in gathered, which were collected from the indexes with those
	// names. gatheredBytes is the size of the keys that gather has added.
	indexes       []string
	gathered      [][]byte
	gatheredBytes int
}

func (ids *idPlan) position(key []byte) []byte {
	if ids.exact {
		return mongoid.SortKey(key)
	}
	return mongoid.ScanKey(key)
}

// gather adds a key to ids.gathered. It returns storage.ErrStop once that has more than atMost keys, or more
// than maxGatheredBytes.
func (ids *idPlan) gather(key []byte, atMost int) error {
	if ids.gathered, ids.gatheredBytes = append(ids.gathered, bytes.Clone(key)), ids.gatheredBytes+len(key); ids.exceeds(atMost) {
		return storage.ErrStop
	}
	return nil
}

func (ids *idPlan) exceeds(atMost int) bool {
	return len(ids.gathered) > atMost || ids.gatheredBytes > maxGatheredBytes
}

// planByID returns a path in the order of _ids, or nil if the scan is better served in another order. wanted is the
// order of the cursor, or 0.
func (p accessPath) planByID(wanted order) (_ *accessPath, err error) {
	var terms []filter.Term
	if p.Filter != nil {
		terms = p.Filter.Terms()
	}
	ids := &idPlan{exact: p.Sort != "", interval: mongoid.IntervalOf(terms)}
	p.order, p.ids, p.Sort = byID, ids, ""
	// first is set for the first page, and bounded if the filter limits the _id to an interval. mayDecline is set if
	// the scan is free to use another order.
	first, bounded := wanted == 0, ids.interval.Type != 0
	mayDecline := first && p.AnyOrder && !ids.exact

	if wanted == byIDUnindexed {
		p.order = wanted
	} else if best := p.bestIndex(p.Filter); best != nil && (!bounded || best.indexPlan.Fixed > 0) {
		atMost := maxSortedEntries
		if mayDecline {
			// An index has its own order, in which only equal values are in the order of their keys.
			if atMost = limit.PageRecords; !best.indexPlan.ByKey || best.index.Definition.Unique || p.keysAreInOrder() {
				return nil, nil
			}
		}
		if err := best.gatherEntries(ids, atMost); err != nil || !ids.exceeds(atMost) {
			return &p, err
		}
		if p.order = byIDUnindexed; mayDecline {
			return nil, nil
		}
	} else if !bounded {
		if found, err := p.gatherBranches(terms); found || err != nil {
			return &p, err
		}
		if ids.indexes != nil {
			p.order = byIDUnindexed
		}
	}
	ids.indexes, ids.gathered = nil, nil

	if ids.ranges, err = p.keyRanges(first && !ids.exact && !bounded); ids.ranges == nil || err != nil {
		return nil, err
	}
	if first && (ids.exact || bounded) {
		// Each page of an exact scan sorts all the keys of the shape mongoid.Unordered, so there must be few of them.
		unordered, err := p.unorderedKeys(limit.PageRecords + 1)
		if len(unordered) > limit.PageRecords || err != nil {
			return nil, err
		}
	}
	return &p, nil
}

// keysAreInOrder reports whether the order of the collection's keys is known to be that of mongoid.ScanKey.
func (p *accessPath) keysAreInOrder() bool {
	survey, shapes := p.view.Store.KeyShapes.Survey(p.collection.Id, p.view.Index()), 0
	for shape, within := range survey.Ranges {
		if within.Empty() {
			continue
		}
		if shapes++; shapes > 1 || mongoid.Shape(shape).Descends() {
			return false
		}
	}
	return survey.Complete
}

// bestIndex returns the best path through a secondary index for a filter, or nil. It skips an index whose first field
// is _id. A record with no _id in its body takes its _id from its key, and such an index does not list it under that
// value.
func (p accessPath) bestIndex(f *filter.Filter) *accessPath {
	p.Filter, p.Reverse, p.ids = f, false, nil
	for _, path := range p.indexPaths() {
		if path.index.Definition.Fields[0] != "_id" {
			return path
		}
	}
	return nil
}

func (p *accessPath) gatherEntries(ids *idPlan, atMost int) error {
	ids.indexes = append(ids.indexes, p.index.Definition.Name)
	return p.walkIndex(nil, func(k, v []byte) error {
		_, key := keys.ParseIndexEntry(k, v)
		return ids.gather(key, atMost)
	})
}

// gatherBranches gathers the candidates of an $or whose branches are each served by an index. It reports false if
// the terms have no such $or, or it has too many candidates.
func (p *accessPath) gatherBranches(terms []filter.Term) (found bool, _ error) {
	for _, t := range terms {
		if t.Operator != "$or" || t.Path != "" {
			continue
		}
		var branches []func() error
		for _, branch := range document.Fields(t.Argument.Value) {
			f, err := filter.Parse(branch.Value)
			if err != nil {
				return false, invalid("%v", err)
			}
			if branches = append(branches, p.planBranch(f)); branches[len(branches)-1] == nil || len(branches) > maxBranches {
				branches = nil
				break
			}
		}
		for _, gather := range branches {
			if err := gather(); err != nil || p.ids.exceeds(maxSortedEntries) {
				return false, err
			}
		}
		if branches != nil {
			return true, nil
		}
	}
	return false, nil
}

// planBranch returns a function that gathers the candidates of one branch of an $or, or nil if no index serves it.
func (p *accessPath) planBranch(f *filter.Filter) func() error {
	ids, terms := p.ids, f.Terms()
	if listed, ok := mongoid.ListedBy(terms); ok {
		return func() error {
			ids.indexes, ids.gathered = append(ids.indexes, IDIndex), append(ids.gathered, listed...)
			return nil
		}
	}
	interval := mongoid.IntervalOf(terms)
	if best := p.bestIndex(f); best != nil && (interval.Type == 0 || best.indexPlan.Fixed > 0) {
		return func() error { return best.gatherEntries(ids, maxSortedEntries) }
	}
	if interval.Type == 0 {
		return nil
	}
	return func() (err error) {
		branch := *p
		branch.Reverse, branch.ids, ids.indexes = false, &idPlan{interval: interval}, append(ids.indexes, IDIndex)
		if branch.ids.ranges, err = p.keyRanges(false); err != nil {
			return err
		}
		return branch.walkShapes(nil, func(c idCandidate) error { return ids.gather(c.key, maxSortedEntries) })
	}
}

// keyRanges returns where the collection has keys of each shape. It first surveys the keys that the member does not
// know yet. If optional is set, it returns nil when that would take more than surveyStep keys.
func (p *accessPath) keyRanges(optional bool) (*keyshape.Ranges, error) {
	// The tracker describes only stored keys. It lacks the keys that dry runs have added to a storage.Overlay,
	// and those must not be reported to it.
	if err := storage.RefuseOverlay(p.view.Snapshot); err != nil {
		return nil, err
	}
	tracker, id := &p.view.Store.KeyShapes, p.collection.Id
	survey := tracker.Survey(id, p.view.Index())
	if survey.Complete {
		return &survey.Ranges, nil
	}
	passed, last, complete := 0, slices.Clone(survey.Resume), true
	err := storage.Walk(p.view.Snapshot, keys.RecordSpan(id).After(keys.Record(id, last)), func(k, _ []byte) error {
		if passed++; optional && passed > surveyStep {
			complete = false
			return storage.ErrStop
		}
		last = append(last[:0], k[keys.RecordPrefixLen:]...)
		survey.Add(last)
		return p.metered.canceled()
	})
	survey.Resume, survey.Complete = last, complete && err == nil
	if tracker.Report(id, p.view.Index(), survey); !survey.Complete {
		return nil, err
	}
	return &survey.Ranges, nil
}
