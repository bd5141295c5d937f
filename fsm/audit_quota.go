package fsm

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/lapse/lapse/model/pb"
)

// usageCount is a collection's stored usage, and the charges of the records that this should have measured.
type usageCount struct {
	stored  *pb.Usage
	charged int64
}

func (a *auditor) countUsage(collection uint64, key []byte, r *pb.Record) {
	c := a.view.catalog.byID[collection]
	if c.GetMaxBytes() == 0 {
		return
	}
	u, seen := a.usages[collection]
	if !seen {
		tally, err := loadTally(a.view.snapshot, a.view.meta, c.Name)
		u.stored, a.err = tally.Usage, cmp.Or(a.err, err)
	}
	if !u.stored.GetMeasuring() || bytes.Compare(key, u.stored.Cursor) <= 0 {
		u.charged += a.view.catalog.charge(collection, key, r)
	}
	a.usages[collection] = u
}

func (a *auditor) checkUsage(collection uint64, usage *pb.Usage) {
	switch charged := a.usages[collection].charged; {
	case (usage == nil) != (a.view.catalog.byID[collection].MaxBytes == 0):
		a.problem(collection, nil, "it has a usage without a maximum size, or a maximum size without a usage")
	case measuredBytes(usage) != charged:
		a.problem(collection, nil, fmt.Sprintf("%d bytes are counted towards the maximum size, and the records come to %d", measuredBytes(usage), charged))
	}
}
