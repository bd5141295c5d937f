package fsm

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// mostSortedEntries is the most entries that a page reads to put them in another
// order. Each page reads them again, so beyond that the records are the quicker way.
const mostSortedEntries = 50_000

// LongestCursor bounds the cursors of a scan, in bytes.
const LongestCursor = 1 + 8 + limit.IndexValue + limit.Key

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

// way is how a Scan finds its records.
type way struct {
	*Reader
	Scan
	collection *pb.Collection
	// index is nil if the records are read.
	index *pb.Index
	part  index.Plan
	order order
	// after is the position to continue behind; nil at the start.
	after      []byte
	passedOver string
}

// sorts reports whether what is read is in another order than the scan's.
func (w *way) sorts() bool {
	return w.order == byField || w.order == byKey && w.index != nil && !w.part.ByKey
}

func (w *way) cursor(dst, position []byte) []byte {
	if dst = append(dst, byte(w.order)); w.order == byEntry {
		dst = binary.BigEndian.AppendUint64(dst, w.index.Id)
	}
	return append(dst, position...)
}

var errOtherCursor = invalid("the cursor is not from a scan in this order, or its index has been dropped; scan again from the start")

func (r *Reader) plan(c *pb.Collection, s Scan) (*way, error) {
	plain := &way{Reader: r, Scan: s, collection: c, order: byKey}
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
	for _, w := range plain.indexed() {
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
		if few, err := w.listsFew(); few || err != nil {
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

// indexed returns a way through each index that can help, the most promising first.
func (w *way) indexed() (ways []*way) {
	if len(w.collection.Indexes) == 0 {
		return nil
	}
	query := index.NewQuery(w.Filter)
	for _, x := range w.collection.Indexes {
		if x.State != pb.Index_STATE_READY {
			continue
		}
		part, ok := w.catalog.indexes[x.Id].Plan(query, x.Multivalued, w.Sort)
		if !ok {
			continue
		}
		through := *w
		if through.index, through.part = x, part; part.Sorted || w.AnyOrder {
			through.order = byEntry
		}
		ways = append(ways, &through)
	}
	slices.SortStableFunc(ways, func(a, b *way) int { return slices.Compare(b.promise(), a.promise()) })
	return ways
}

// promise ranks a way through an index. There are no statistics, so it goes by shape.
func (w *way) promise() []int {
	rank := func(good bool) int {
		if good {
			return 1
		}
		return 0
	}
	return []int{rank(w.part.ByKey && w.index.Definition.Unique), w.part.Fixed, w.part.Bounded, rank(!w.sorts())}
}

// listsFew reports whether the way has few enough entries to sort, if it has to.
func (w *way) listsFew() (bool, error) {
	if !w.sorts() {
		return true, nil
	}
	listed := 0
	err := w.entries(nil, func(_, _ []byte) error {
		if listed++; listed > mostSortedEntries {
			return errEnough
		}
		return nil
	})
	return listed <= mostSortedEntries, err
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
	c := r.catalog.byName[s.Collection]
	if c == nil {
		return Explanation{}, collectionNotFound(s.Collection)
	}
	w, err := r.plan(c, s)
	if err != nil {
		return Explanation{}, err
	}
	return Explanation{w.index.GetDefinition().GetName(), w.part.Bounded, w.sorts(), w.passedOver}, nil
}
