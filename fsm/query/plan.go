package query

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// maxSortedEntries is the most entries that a page reads to put them in another
// order. Each page reads them again, so beyond that the records are the quicker way.
const maxSortedEntries = 50_000

// MaxCursorBytes bounds the cursors of a scan, in bytes.
const MaxCursorBytes = 1 + 8 + limit.IndexValue + limit.Key

// order is the first byte of a cursor, which says what the rest is a position in.
// A scan keeps its order, whatever indexes come and go between its pages.
type order byte

const (
	byKey order = 'k'
	// byKeyUnindexed saves the later pages from finding again that an index lists too much.
	byKeyUnindexed order = 'w'
	// byField is the ordered value to sort by, and the key.
	byField order = 's'
	// byEntry is an index's id, and an entry of it.
	byEntry order = 'i'
)

// accessPath is how a Scan finds its records.
type accessPath struct {
	*Reader
	Scan
	collection *pb.Collection
	// index is nil if the records are read.
	index     *pb.Index
	indexPlan index.Plan
	order     order
	// after is the position to continue behind; nil at the start.
	after      []byte
	passedOver string
}

// needsSort reports whether what is read is in another order than the scan's.
func (w *accessPath) needsSort() bool {
	return w.order == byField || w.order == byKey && w.index != nil && !w.indexPlan.ByKey
}

func (w *accessPath) cursor(dst, position []byte) []byte {
	if dst = append(dst, byte(w.order)); w.order == byEntry {
		dst = binary.BigEndian.AppendUint64(dst, w.index.Id)
	}
	return append(dst, position...)
}

var errOtherCursor = invalid("the cursor is not from a scan in this order, or its index has been dropped; scan again from the start")

func (r *Reader) plan(c *pb.Collection, s Scan) (*accessPath, error) {
	plain := &accessPath{Reader: r, Scan: s, collection: c, order: byKey}
	if s.Sort != "" {
		plain.order = byField
	}
	var wanted order
	if len(s.After) > 0 {
		wanted, plain.after = order(s.After[0]), s.After[1:]
	}
	if wanted == byKeyUnindexed && plain.order == byKey {
		plain.order = wanted
		return plain, nil
	}
	for _, w := range plain.indexPaths() {
		if wanted == byEntry {
			if position, ok := bytes.CutPrefix(s.After, w.cursor(nil, nil)); ok && w.order == byEntry {
				w.after = position
				return w, nil
			}
			continue
		}
		if wanted != 0 && w.order == byEntry {
			w.order = plain.order
		}
		if wanted != 0 && wanted != w.order {
			break
		}
		if few, err := w.fewEnoughToSort(); few || err != nil {
			return w, err
		}
		plain.passedOver = cmp.Or(plain.passedOver, w.index.Definition.Name)
	}
	if wanted != 0 && wanted != plain.order {
		return nil, errOtherCursor
	}
	if plain.passedOver != "" && plain.order == byKey {
		plain.order = byKeyUnindexed
	}
	return plain, nil
}

// indexPaths returns a way through each index that can help, the most promising first.
func (w *accessPath) indexPaths() (paths []*accessPath) {
	if len(w.collection.Indexes) == 0 {
		return nil
	}
	query := index.NewQuery(w.Filter)
	for _, x := range w.collection.Indexes {
		if x.State != pb.Index_STATE_READY {
			continue
		}
		indexPlan, ok := w.catalog.Indexes[x.Id].Plan(query, x.Multivalued, w.Sort)
		if !ok {
			continue
		}
		path := *w
		if path.index, path.indexPlan = x, indexPlan; indexPlan.Sorted || w.AnyOrder {
			path.order = byEntry
		}
		paths = append(paths, &path)
	}
	slices.SortStableFunc(paths, func(a, b *accessPath) int { return slices.Compare(b.rank(), a.rank()) })
	return paths
}

// rank ranks a way through an index. There are no statistics, so it goes by shape.
func (w *accessPath) rank() []int {
	rank := func(good bool) int {
		if good {
			return 1
		}
		return 0
	}
	return []int{rank(w.indexPlan.ByKey && w.index.Definition.Unique), w.indexPlan.Fixed, w.indexPlan.Bounded, rank(!w.needsSort())}
}

// fewEnoughToSort reports whether the way has few enough entries to sort, if it has to.
func (w *accessPath) fewEnoughToSort() (bool, error) {
	if !w.needsSort() {
		return true, nil
	}
	listed := 0
	err := w.walkIndex(nil, func(_, _ []byte) error {
		if listed++; listed > maxSortedEntries {
			return storage.ErrStop
		}
		return nil
	})
	return listed <= maxSortedEntries, err
}

// Explanation says how a Scan finds its records.
type Explanation struct {
	// Index is empty if the records are read.
	Index string
	// Bounded is how many of its leading fields the filter narrows.
	Bounded int
	// Sorts is set if each page reads all that is within those bounds.
	Sorts bool
	// PassedOver is an index that fits, and lists too many records to sort.
	PassedOver string
}

// Explain says how Scan would go about it.
func (r *Reader) Explain(s Scan) (Explanation, error) {
	c := r.catalog.ByName[s.Collection]
	if c == nil {
		return Explanation{}, state.CollectionNotFound(s.Collection)
	}
	w, err := r.plan(c, s)
	if err != nil {
		return Explanation{}, err
	}
	return Explanation{w.index.GetDefinition().GetName(), w.indexPlan.Bounded, w.needsSort(), w.passedOver}, nil
}
