package apply

import (
	"bytes"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// A collection with a maximum size has a pb.Usage in its statistics. The invariants are:
//
//   - A write, or a row of an import, is refused if it grows the collection and leaves it above its maximum. No
//     other change of records is refused, so a collection that is over its maximum can always shrink.
//   - A record counts, with its index entries, from when it is stored until it is swept.
//   - The maximum outlasts a drop, because a tenant may drop its collection but may not raise the maximum.
//   - The usage is exact, except while the collection is being measured. See remeasure.

// sizeChange is a change in a record's size, as state.Catalog.Charge counts it, that has not yet been added to its
// collection's usage.
type sizeChange struct {
	key []byte
	by  int64
}

func (t *Txn) noteSizeChange(collection uint64, key []byte, old, next *pb.StoredRecord) {
	if t.Catalog.ByID[collection].GetMaxBytes() == 0 || old != nil && next != nil &&
		old.Document == next.Document && bytes.Equal(old.Body, next.Body) && state.ContentSize(old) == state.ContentSize(next) &&
		len(old.Parent.GetKey()) == len(next.Parent.GetKey()) {
		return
	}
	if t.sizeChanges == nil {
		t.sizeChanges = map[uint64][]sizeChange{}
	}
	t.sizeChanges[collection] = append(t.sizeChanges[collection], sizeChange{key, t.Catalog.Charge(collection, key, next) - t.Catalog.Charge(collection, key, old)})
}

// updateUsage adds the outstanding size changes to the usage of their collections.
func (t *Txn) updateUsage() error {
	for id, changes := range t.sizeChanges {
		c := t.Catalog.ByID[id]
		if c.GetMaxBytes() == 0 {
			continue
		}
		stats, err := t.loadStats(c.Name)
		if err != nil {
			return err
		}
		old := stats.Usage
		next := &pb.Usage{Bytes: max(old.Bytes+growth(changes), 0), Measuring: old.Measuring, Cursor: old.Cursor, Measured: old.Measured}
		for _, r := range changes {
			if old.Measuring && bytes.Compare(r.key, old.Cursor) <= 0 {
				next.Measured += r.by
			}
		}
		t.setUsage(stats, next)
	}
	t.sizeChanges = nil
	return nil
}

func growth(changes []sizeChange) (by int64) {
	for _, r := range changes {
		by += r.by
	}
	return by
}

// setUsage replaces a collection's usage. It is undone if the command fails.
func (t *Txn) setUsage(stats *pb.CollectionStats, usage *pb.Usage) {
	old := stats.Usage
	stats.Usage, t.undo = usage, append(t.undo, func() { stats.Usage = old })
}

// checkMaxBytes refuses the outstanding size changes if they take a collection above its maximum size. It sums
// them first, so the deletes of a batch can make room for its puts.
func (t *Txn) checkMaxBytes() error {
	if len(t.sizeChanges) == 0 {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(t.sizeChanges)) {
		c := t.Catalog.ByID[id]
		stats, err := t.loadStats(c.Name)
		if err != nil {
			return err
		}
		if by := growth(t.sizeChanges[id]); by > 0 && uint64(stats.Usage.Bytes+by) > c.MaxBytes {
			return errcode.New(errcode.CollectionFull, "%s has a maximum size of %s and uses %s, and this write would add %s; "+
				"delete records, let them expire, or raise it: lapse collection set --max-bytes",
				c.Name, humanize.IBytes(c.MaxBytes), humanize.IBytes(uint64(stats.Usage.Bytes)), humanize.IBytes(uint64(by)))
		}
	}
	return nil
}

// startOrEndUsage is called when a collection's maximum size has been set. It deletes the pb.Usage if there is now no
// maximum, and creates one and starts a measurement if there was none before.
func (t *Txn) startOrEndUsage(c *pb.Collection, stats *pb.CollectionStats) error {
	switch {
	case c.MaxBytes == 0:
		t.setUsage(stats, nil)
	case stats.Usage == nil:
		t.setUsage(stats, &pb.Usage{Bytes: int64(stats.Bytes + stats.Records*state.RecordCharge)})
		return t.remeasure(c.Id)
	}
	return nil
}

// inheritMaxBytes returns the maximum size that a new collection takes over from a dropped one of its name, or 0.
func (t *Txn) inheritMaxBytes(name string) (_ uint64, err error) {
	// This does not use t.loadStats, which would store the statistics even if the command then fails.
	stats, loaded := t.stats[name]
	if !loaded {
		stats, err = state.LoadStats(t.db, t.meta, name)
	}
	maxBytes := stats.GetDroppedMaxBytes()
	if err != nil || maxBytes == 0 {
		return 0, err
	}
	t.stats[name], stats.DroppedMaxBytes = stats, 0
	t.undo = append(t.undo, func() { stats.DroppedMaxBytes = maxBytes })
	t.setUsage(stats, &pb.Usage{})
	return maxBytes, nil
}

// A collection is measured when it is given a maximum size, and whenever its indexes change. Measuring reads every
// record, so the command measures the first inlineRecords and the sweeper the rest. Meanwhile writes are checked
// against the earlier usage, which they keep updating.
//
// The build of an index waits for the measurement, and fails if the measured size passes the maximum. So an index
// that does not fit is refused before its entries are written.

// remeasure starts to measure a collection from its first record. It does nothing if the collection has no maximum
// size.
func (t *Txn) remeasure(collection uint64) error {
	c := t.Catalog.ByID[collection]
	if c.MaxBytes == 0 {
		return nil
	}
	if err := t.updateUsage(); err != nil {
		return err
	}
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	t.setUsage(stats, &pb.Usage{Bytes: stats.Usage.Bytes, Measuring: true})
	t.schedule(collection, t.now())
	return t.measureNext(collection, stats, t.inlineRecords)
}

// measureNext adds up to maxRecords more records to a measurement, and ends it after the last record.
func (t *Txn) measureNext(collection uint64, stats *pb.CollectionStats, maxRecords int) error {
	from, measured := stats.Usage.Cursor, stats.Usage.Measured
	last, err := t.walkRecords(collection, from, maxRecords, func(key []byte) error {
		r, err := t.record(collection, key)
		charge := t.Catalog.Charge(collection, key, r)
		measured, t.Work = measured+charge, t.Work+int(charge)
		return err
	})
	if err != nil {
		return err
	}
	// The walk has found its records in Pebble, which lacks the records that this entry has created. They are
	// added here.
	for _, p := range t.pending {
		if p.collection == collection && p.stored == nil && bytes.Compare(p.key, from) > 0 && (last == nil || bytes.Compare(p.key, last) <= 0) {
			measured += t.Catalog.Charge(collection, p.key, p.record)
		}
	}
	if last == nil {
		t.setUsage(stats, &pb.Usage{Bytes: measured})
	} else {
		t.setUsage(stats, &pb.Usage{Bytes: stats.Usage.Bytes, Measuring: true, Cursor: last, Measured: measured})
	}
	return nil
}

// checkIndexesFit refuses a collection's indexes, if the size that has been measured with them so far is over the
// maximum.
func (t *Txn) checkIndexesFit(collection uint64) error {
	c := t.Catalog.ByID[collection]
	if c.MaxBytes == 0 {
		return nil
	}
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return err
	}
	if uint64(state.MeasuredBytes(stats.Usage)) <= c.MaxBytes {
		return nil
	}
	return errcode.New(errcode.CollectionFull, "%s has a maximum size of %s, and would be larger with this index; "+
		"delete records, let them expire, or raise it: lapse collection set --max-bytes", c.Name, humanize.IBytes(c.MaxBytes))
}

// measure continues a measurement for the sweeper, and reports whether one was in progress. If the indexes that
// are being built prove too large, it marks them as failed, and starts again without them.
func (t *Txn) measure(collection uint64, maxRecords int) (bool, error) {
	c := t.Catalog.ByID[collection]
	if c.MaxBytes == 0 {
		return false, nil
	}
	if err := t.updateUsage(); err != nil {
		return false, err
	}
	stats, err := t.loadStats(c.Name)
	if err != nil || !stats.Usage.Measuring {
		return false, err
	}
	earlier := stats.Usage.Bytes
	if err := t.measureNext(collection, stats, maxRecords); err != nil || !state.BuildsIndex(c) {
		return true, err
	}
	refusal := t.checkIndexesFit(collection)
	if !errcode.Is(refusal, errcode.CollectionFull) {
		return true, refusal
	}
	for _, x := range c.Indexes {
		if state.IsBuilding(x) {
			t.failIndex(collection, x.Id, refusal)
		}
	}
	stats.BuildCursor, stats.Built = nil, 0
	t.setUsage(stats, &pb.Usage{Bytes: earlier})
	return true, t.remeasure(collection)
}
