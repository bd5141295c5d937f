package query

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// maxSortedEntries is the most index entries that a page reads in order to sort them. Every page has to read them
// all again, so beyond this number it is quicker to walk the records.
const maxSortedEntries = 50_000

// MaxCursorBytes bounds the cursors of a scan, in bytes. The terms of the sum are the sizes of a cursor's parts: the
// order, the id of an index, a value and a key.
const MaxCursorBytes = 1 + 8 + limit.IndexValue + limit.Key

// order is the order of a scan. It is the first byte of a cursor, and says how to read the rest. A scan keeps its
// order even if indexes are created or dropped between its pages.
type order byte

const (
	byKey order = 'k'
	// byKeyUnindexed is key order, once the first page has found that an index lists too many records. The later
	// pages then need not find that out again.
	byKeyUnindexed order = 'w'
	// byField is the order of a field. The cursor has the field's encoded value, and the record's key.
	byField order = 's'
	// byDeadline is the order of the effective deadlines. The cursor has a deadline, and the record's key.
	byDeadline order = 'd'
	// byEntry is the order of an index. The cursor has the index's id, and an entry of it.
	byEntry order = 'i'
	// byID is the order of MongoDB's _ids. The cursor has a key. byIDUnindexed is the same order, once a page has found
	// that the indexes list too many records.
	byID          order = 'm'
	byIDUnindexed order = 'n'
)

// accessPath is how a Scan finds its records: by walking them, through the expiry index, or through
// secondary indexes: one, or one for each branch of an $or.
type accessPath struct {
	*Reader
	Scan
	collection *pb.Collection
	// index is nil if the path walks the records, reads the expiry index, or is in the order of _ids.
	index            *pb.Index
	indexPlan        index.Plan
	readsExpiryIndex bool
	order            order
	// ids is set for a path in the order of _ids.
	ids *idPlan
	// after is the position of the cursor. It is nil for the first page.
	after []byte
	// skippedIndex is Explanation.SkippedIndex.
	skippedIndex string
}

// needsSort reports whether the path finds records in another order than the scan's.
func (p *accessPath) needsSort() bool {
	return p.order == byField || p.order == byDeadline && !p.readsExpiryIndex || p.order == byKey && p.index != nil && !p.indexPlan.ByKey
}

func (p *accessPath) cursor(dst, position []byte) []byte {
	if dst = append(dst, byte(p.order)); p.order == byEntry {
		dst = binary.BigEndian.AppendUint64(dst, p.index.Id)
	}
	return append(dst, position...)
}

var errOtherCursor = invalid("the cursor is not from a scan in this order, or its index has been dropped; scan again from the start")

// plan chooses the access path for one page of a scan. It takes the best index that needs no sort, or lists few
// enough entries to sort, and otherwise walks the records. A cursor restricts the choice to paths that can
// continue its order.
func (r *Reader) plan(c *pb.Collection, s Scan) (*accessPath, error) {
	plain := &accessPath{Reader: r, Scan: s, collection: c, order: byKey}
	if s.Sort != "" {
		plain.order = byField
	}
	var wanted order
	if len(s.After) > 0 {
		wanted, plain.after = order(s.After[0]), s.After[1:]
	}
	if s.KeysAreIDs && (s.Sort == "_id" || s.Sort == "" && !s.Reverse) && (wanted == 0 || wanted == byID || wanted == byIDUnindexed) {
		if p, err := plain.planByID(wanted); p != nil || err != nil {
			return p, err
		}
	}
	if s.ExpiringWithin > 0 && (s.ByDeadline || s.AnyOrder) && (wanted == 0 || wanted == byDeadline) {
		if p, err := plain.planByDeadline(); s.ByDeadline || wanted != 0 || p.readsExpiryIndex || err != nil {
			return p, err
		}
	} else if s.ByDeadline {
		return nil, errOtherCursor
	}
	if wanted == byKeyUnindexed && plain.order == byKey {
		plain.order = wanted
		return plain, nil
	}
	for _, p := range plain.indexPaths() {
		if wanted == byEntry {
			if position, ok := bytes.CutPrefix(s.After, p.cursor(nil, nil)); ok && p.order == byEntry {
				p.after = position
				return p, nil
			}
			continue
		}
		if wanted != 0 && p.order == byEntry {
			p.order = plain.order
		}
		if wanted != 0 && wanted != p.order {
			break
		}
		if few, err := p.fewEnoughToSort(); few || err != nil {
			return p, err
		}
		plain.skippedIndex = cmp.Or(plain.skippedIndex, p.index.Definition.Name)
	}
	if wanted != 0 && wanted != plain.order {
		return nil, errOtherCursor
	}
	if plain.skippedIndex != "" && plain.order == byKey {
		plain.order = byKeyUnindexed
	}
	return plain, nil
}

// indexPaths returns an access path for each ready index that can serve the scan, the best first.
func (p *accessPath) indexPaths() (paths []*accessPath) {
	if len(p.collection.Indexes) == 0 {
		return nil
	}
	query := index.NewQuery(p.Filter)
	for _, x := range p.collection.Indexes {
		if x.State != pb.Index_STATE_READY {
			continue
		}
		query, sort := query, p.Sort
		if p.KeysAreIDs && !document.IsWithin(x.Definition.Fields[0], "_id") {
			// A record with no _id in its body takes its _id from its key, and the index does not list it under that value.
			if query = query.Without("_id"); document.IsWithin(sort, "_id") {
				sort = ""
			}
		}
		indexPlan, ok := p.catalog.Indexes[x.Id].Plan(query, x.Multivalued, sort)
		if !ok {
			continue
		}
		path := *p
		if path.index, path.indexPlan = x, indexPlan; indexPlan.Sorted || p.AnyOrder {
			path.order = byEntry
		}
		paths = append(paths, &path)
	}
	slices.SortStableFunc(paths, func(a, b *accessPath) int { return slices.Compare(b.rank(), a.rank()) })
	return paths
}

// rank scores a path through an index, with the most important criterion first. There are no statistics of values,
// so it uses only how the filter and the order match the index's fields.
func (p *accessPath) rank() []int {
	oneIf := func(good bool) int {
		if good {
			return 1
		}
		return 0
	}
	return []int{oneIf(p.indexPlan.ByKey && p.index.Definition.Unique), p.indexPlan.Fixed, p.indexPlan.Bounded, oneIf(!p.needsSort())}
}

// fewEnoughToSort reports whether the path needs no sort, or has at most maxSortedEntries entries.
func (p *accessPath) fewEnoughToSort() (bool, error) {
	if !p.needsSort() {
		return true, nil
	}
	listed := 0
	err := p.walkIndex(nil, func(_, _ []byte) error {
		if listed++; listed > maxSortedEntries {
			return storage.ErrStop
		}
		return nil
	})
	return listed <= maxSortedEntries, err
}

// Explanation says how a Scan finds its records.
type Explanation struct {
	// Index names the one index that is used, or is IDIndex for a sort or a range on _id. Otherwise it is empty.
	Index string
	// Bounded is how many of the index's leading fields the filter narrows.
	Bounded int
	// Sorts is set if each page has to read and sort everything within those bounds.
	Sorts bool
	// SkippedIndex names an index that matches the filter, but was not used because it lists too many records to
	// sort.
	SkippedIndex string
	// ExpiryIndex is set if the scan reads the expiry index.
	ExpiryIndex bool
	// Branches has the index of each branch, if the scan reads several for an $or.
	Branches []string
}

// Explain says how Scan would find its records, without reading them.
func (r *Reader) Explain(s Scan) (Explanation, error) {
	c := r.catalog.ByName[s.Collection]
	if c == nil {
		return Explanation{}, state.CollectionNotFound(s.Collection)
	}
	p, err := r.plan(c, s)
	if err != nil {
		return Explanation{}, err
	}
	e := Explanation{
		Index: p.index.GetDefinition().GetName(), Bounded: p.indexPlan.Bounded, Sorts: p.needsSort(), SkippedIndex: p.skippedIndex, ExpiryIndex: p.readsExpiryIndex,
	}
	switch ids := p.ids; {
	case ids == nil:
	case len(ids.indexes) > 1:
		e.Branches = ids.indexes
	case len(ids.indexes) == 1:
		e.Index = ids.indexes[0]
	case ids.exact || ids.interval.Type != 0:
		e.Index = IDIndex
	}
	return e, nil
}
