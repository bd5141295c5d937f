package fsm

import (
	"bytes"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// A collection with a maximum size has a pb.Usage in its tally. What holds:
//
//   - A write, or a row of an import, is refused if it grows the collection and leaves it above
//     its maximum. Nothing else that changes records is: a collection that is over can always shrink.
//   - A record counts from when it is stored until it is swept, with all that it adds to the indexes.
//   - The maximum outlasts a drop, since a tenant may drop its collection and may not raise the maximum.
//   - The usage is exact, except while it is being measured. See quota_measure.go.

// These are what a record and an index entry are charged beyond their contents. They are part of format 2.
const recordCharge, entryCharge = 64, 32

// charge is what a record, which may be nil, counts towards its collection's maximum size.
func (c *catalog) charge(collection uint64, key []byte, r *pb.Record) int64 {
	if r == nil {
		return 0
	}
	size := recordCharge + recordSize(key, r) + len(r.Parent.GetKey())
	for _, x := range c.byID[collection].Indexes {
		if x.State == pb.Index_STATE_FAILED {
			continue
		}
		for _, value := range c.entries(x.Id, key, r).Values {
			size += entryCharge + len(value) + len(key)
		}
	}
	return int64(size)
}

// resize is a change of a record's charge that its collection's usage has yet to follow.
type resize struct {
	key []byte
	by  int64
}

func (t *txn) noteResize(collection uint64, key []byte, old, next *pb.Record) {
	if t.catalog.byID[collection].GetMaxBytes() == 0 || old != nil && next != nil &&
		old.Document == next.Document && bytes.Equal(old.Body, next.Body) && len(old.Parent.GetKey()) == len(next.Parent.GetKey()) {
		return
	}
	if t.resizes == nil {
		t.resizes = map[uint64][]resize{}
	}
	t.resizes[collection] = append(t.resizes[collection], resize{key, t.catalog.charge(collection, key, next) - t.catalog.charge(collection, key, old)})
}

// settleUsage brings each usage up to the records.
func (t *txn) settleUsage() error {
	for id, resizes := range t.resizes {
		c := t.catalog.byID[id]
		if c.GetMaxBytes() == 0 {
			continue
		}
		tally, err := t.tally(c.Name)
		if err != nil {
			return err
		}
		old := tally.Usage
		next := &pb.Usage{Bytes: max(old.Bytes+growth(resizes), 0), Measuring: old.Measuring, Cursor: old.Cursor, Measured: old.Measured}
		for _, r := range resizes {
			if old.Measuring && bytes.Compare(r.key, old.Cursor) <= 0 {
				next.Measured += r.by
			}
		}
		t.setUsage(tally, next)
	}
	t.resizes = nil
	return nil
}

func growth(resizes []resize) (by int64) {
	for _, r := range resizes {
		by += r.by
	}
	return by
}

// setUsage is undone with its command.
func (t *txn) setUsage(tally *pb.Tally, usage *pb.Usage) {
	old := tally.Usage
	tally.Usage, t.undo = usage, append(t.undo, func() { tally.Usage = old })
}

// checkMaxBytes judges together all the changes since the usage was settled, so a batch may make room for itself.
func (t *txn) checkMaxBytes() error {
	if len(t.resizes) == 0 {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(t.resizes)) {
		c := t.catalog.byID[id]
		tally, err := t.tally(c.Name)
		if err != nil {
			return err
		}
		if by := growth(t.resizes[id]); by > 0 && uint64(tally.Usage.Bytes+by) > c.MaxBytes {
			return errcode.New(errcode.CollectionFull, "%s has a maximum size of %s and uses %s, and this write would add %s; "+
				"delete records, let them expire, or raise it: lapse collection set --max-bytes",
				c.Name, humanize.IBytes(c.MaxBytes), humanize.IBytes(uint64(tally.Usage.Bytes)), humanize.IBytes(uint64(by)))
		}
	}
	return nil
}

// followMaxBytes starts or ends the usage of a collection whose maximum size has been set.
func (t *txn) followMaxBytes(c *pb.Collection, tally *pb.Tally) error {
	switch {
	case c.MaxBytes == 0:
		t.setUsage(tally, nil)
	case tally.Usage == nil:
		t.setUsage(tally, &pb.Usage{Bytes: int64(tally.Bytes + tally.Records*recordCharge)})
		return t.remeasure(c.Id)
	}
	return nil
}

// inheritMaxBytes returns the maximum size that a new collection takes over from a dropped one of its name, or 0.
func (t *txn) inheritMaxBytes(name string) (_ uint64, err error) {
	// Not t.tally, which would store a tally even if the command then fails.
	tally, loaded := t.tallies[name]
	if !loaded {
		tally, err = loadTally(t.db, t.meta, name)
	}
	maxBytes := tally.GetDroppedMaxBytes()
	if err != nil || maxBytes == 0 {
		return 0, err
	}
	t.tallies[name], tally.DroppedMaxBytes = tally, 0
	t.undo = append(t.undo, func() { tally.DroppedMaxBytes = maxBytes })
	t.setUsage(tally, &pb.Usage{})
	return maxBytes, nil
}
