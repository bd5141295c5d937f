package dynamodb

import (
	"cmp"
	"slices"
)

// metering is the parameter that asks for the capacity units that a request would have consumed at AWS. Lapse
// reports them, and throttles nothing by them.
type metering struct{ ReturnConsumedCapacity string }

func (m metering) check() error {
	return oneOf("ReturnConsumedCapacity", m.ReturnConsumedCapacity, "INDEXES", "TOTAL", "NONE")
}

// writeMetering adds the parameter that asks for the size of an item collection. Lapse has no limit on that, and
// reports none.
type writeMetering struct {
	metering
	ReturnItemCollectionMetrics string
}

func (m writeMetering) check() error {
	return cmp.Or(m.metering.check(), oneOf("ReturnItemCollectionMetrics", m.ReturnItemCollectionMetrics, "SIZE", "NONE"))
}

type consumed struct {
	TableName     string
	CapacityUnits float64
	Table         struct{ CapacityUnits float64 }
}

// meter adds up capacity units by table. It is nil if the request did not ask for them, and then counts nothing.
type meter struct {
	detailed bool
	tables   []*consumed
}

func (m metering) meter() *meter {
	if m.ReturnConsumedCapacity == "" || m.ReturnConsumedCapacity == "NONE" {
		return nil
	}
	return &meter{detailed: m.ReturnConsumedCapacity == "INDEXES"}
}

// rate is the capacity units charged for each block of bytes, or part of one.
type rate struct {
	block int
	units float64
}

var (
	writing         = rate{1 << 10, 1}
	writingTogether = rate{1 << 10, 2}
	readingTogether = rate{4 << 10, 2}
)

func reading(consistent bool) rate {
	if consistent {
		return rate{4 << 10, 1}
	}
	return rate{4 << 10, 0.5}
}

// add charges a table for an item. It calls size only if the meter is not nil.
func (m *meter) add(table string, at rate, size func() int) {
	if m == nil {
		return
	}
	i := slices.IndexFunc(m.tables, func(c *consumed) bool { return c.TableName == table })
	if i < 0 {
		i, m.tables = len(m.tables), append(m.tables, &consumed{TableName: table})
	}
	c := m.tables[i]
	if c.CapacityUnits += at.units * float64(max(1, (size()+at.block-1)/at.block)); m.detailed {
		c.Table.CapacityUnits = c.CapacityUnits
	}
}

func (m *meter) all() []*consumed {
	if m == nil {
		return nil
	}
	return m.tables
}

// only returns the capacity consumed by a request on a single table.
func (m *meter) only() *consumed {
	if m == nil {
		return nil
	}
	return m.tables[0]
}
