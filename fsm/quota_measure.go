package fsm

import (
	"bytes"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// A collection is measured when it is given a maximum size, and whenever its indexes change.
// That reads every record, so the command takes the first step and the sweeper the rest.
// Meanwhile writes are judged by the earlier usage, which goes on following them.
//
// The build of an index waits for the measurement, and fails if that passes the
// maximum. So an index that does not fit is refused before its entries are written.

// remeasure does nothing for a collection without a maximum size.
func (t *txn) remeasure(collection uint64) error {
	c := t.catalog.byID[collection]
	if c.MaxBytes == 0 {
		return nil
	}
	if err := t.settleUsage(); err != nil {
		return err
	}
	tally, err := t.tally(c.Name)
	if err != nil {
		return err
	}
	t.setUsage(tally, &pb.Usage{Bytes: tally.Usage.Bytes, Measuring: true})
	t.schedule(collection, t.now())
	return t.measureNext(collection, tally, t.firstStep)
}

// measureNext adds the next few records to a measurement.
func (t *txn) measureNext(collection uint64, tally *pb.Tally, most int) error {
	from, measured := tally.Usage.Cursor, tally.Usage.Measured
	last, err := t.step(recordSpan(collection).after(recordKey(collection, from)), &most, func(k []byte) error {
		r, err := t.record(collection, k[recordPrefix:])
		charge := t.catalog.charge(collection, k[recordPrefix:], r)
		measured, t.work = measured+charge, t.work+int(charge)
		return err
	})
	if err != nil {
		return err
	}
	if last != nil {
		last = last[recordPrefix:]
	}
	// The step finds its keys in Pebble, which lacks those that this entry has added.
	for _, c := range t.cells {
		if c.collection == collection && c.stored == nil && bytes.Compare(c.key, from) > 0 && (last == nil || bytes.Compare(c.key, last) <= 0) {
			measured += t.catalog.charge(collection, c.key, c.record)
		}
	}
	if last == nil {
		t.setUsage(tally, &pb.Usage{Bytes: measured})
	} else {
		t.setUsage(tally, &pb.Usage{Bytes: tally.Usage.Bytes, Measuring: true, Cursor: last, Measured: measured})
	}
	return nil
}

// measuredBytes is the exact charge of the records that have been measured.
func measuredBytes(usage *pb.Usage) int64 {
	if usage.GetMeasuring() {
		return usage.Measured
	}
	return usage.GetBytes()
}

// checkIndexesFit refuses the indexes of a collection, if as much as has been measured with them is over its maximum.
func (t *txn) checkIndexesFit(collection uint64) error {
	c := t.catalog.byID[collection]
	if c.MaxBytes == 0 {
		return nil
	}
	tally, err := t.tally(c.Name)
	if err != nil {
		return err
	}
	if uint64(measuredBytes(tally.Usage)) <= c.MaxBytes {
		return nil
	}
	return errcode.New(errcode.CollectionFull, "%s has a maximum size of %s, and would be larger with this index; "+
		"delete records, let them expire, or raise it: lapse collection set --max-bytes", c.Name, humanize.IBytes(c.MaxBytes))
}

// measure is the sweeper's step. It reports whether it had anything to measure.
func (t *txn) measure(collection uint64, most int) (bool, error) {
	c := t.catalog.byID[collection]
	if c.MaxBytes == 0 {
		return false, nil
	}
	if err := t.settleUsage(); err != nil {
		return false, err
	}
	tally, err := t.tally(c.Name)
	if err != nil || !tally.Usage.Measuring {
		return false, err
	}
	earlier := tally.Usage.Bytes
	if err := t.measureNext(collection, tally, most); err != nil || !Building(c) {
		return true, err
	}
	refusal := t.checkIndexesFit(collection)
	if !errcode.Is(refusal, errcode.CollectionFull) {
		return true, refusal
	}
	for _, x := range c.Indexes {
		if isBuilding(x) {
			t.failIndex(collection, x.Id, refusal)
		}
	}
	tally.BuildCursor, tally.Built = nil, 0
	t.setUsage(tally, &pb.Usage{Bytes: earlier})
	return true, t.remeasure(collection)
}
