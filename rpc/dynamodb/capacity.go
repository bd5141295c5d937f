package dynamodb

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/lapse/lapse/model/dynamo"
)

// metering is the parameter that asks for the capacity units that a request would have consumed at AWS. Lapse
// reports the units, but does not throttle requests.
type metering struct{ ReturnConsumedCapacity string }

func (m metering) check() error {
	return oneOf("ReturnConsumedCapacity", m.ReturnConsumedCapacity, "INDEXES", "TOTAL", "NONE")
}

// capacity is a number of capacity units. Only a transaction also reports them as read units or write units.
type capacity struct {
	CapacityUnits                         *float64
	ReadCapacityUnits, WriteCapacityUnits float64
}

func noCapacity() capacity { return capacity{CapacityUnits: new(0.0)} }

func (c *capacity) add(units float64, at rate) {
	*c.CapacityUnits += units
	switch at {
	case transactionalRead:
		c.ReadCapacityUnits += units
	case transactionalWrite:
		c.WriteCapacityUnits += units
	}
}

// consumed is the capacity that a request has used in one table and its indexes.
type consumed struct {
	TableName tableName
	capacity
	Table                                         *capacity
	GlobalSecondaryIndexes, LocalSecondaryIndexes map[string]*capacity
}

// part returns the capacity used in one index, or in the table alone if src is nil or is the table.
func (c *consumed) part(src *source) *capacity {
	if src == nil || src.index == "" {
		return c.Table
	}
	indexes := &c.LocalSecondaryIndexes
	if src.global {
		indexes = &c.GlobalSecondaryIndexes
	}
	if *indexes == nil {
		*indexes = map[string]*capacity{}
	}
	if (*indexes)[src.index] == nil {
		(*indexes)[src.index] = new(noCapacity())
	}
	return (*indexes)[src.index]
}

// meter adds up capacity units by table. A request that does not ask for them has a nil meter, which counts
// nothing.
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

// rate is the capacity units charged for each block of bytes, where a partial block counts as a whole one.
type rate struct {
	block int
	units float64
}

var (
	plainWrite         = rate{1 << 10, 1}
	transactionalWrite = rate{1 << 10, 2}
	transactionalRead  = rate{4 << 10, 2}
)

func plainRead(consistent bool) rate {
	if consistent {
		return rate{4 << 10, 1}
	}
	return rate{4 << 10, 0.5}
}

func (r rate) cost(size int) float64 { return r.units * float64(max(1, (size+r.block-1)/r.block)) }

// charge adds units to a table's total and, if the meter is detailed, to the part for src. A nil src stands for
// the table alone.
func (m *meter) charge(table tableName, src *source, units float64, at rate) {
	i := slices.IndexFunc(m.tables, func(c *consumed) bool { return c.TableName == table })
	if i < 0 {
		i, m.tables = len(m.tables), append(m.tables, &consumed{TableName: table, capacity: noCapacity()})
		if m.detailed {
			m.tables[i].Table = new(noCapacity())
		}
	}
	if m.tables[i].add(units, at); m.detailed {
		m.tables[i].part(src).add(units, at)
	}
}

// addGet charges for the get of one item, which may be nil.
func (m *meter) addGet(table tableName, item dynamo.Item, at rate) {
	if m != nil {
		m.charge(table, nil, at.cost(item.Size()), at)
	}
}

// addWrite charges for a change, in the table and in each index that the change alters. decide must have been
// called on the change.
func (m *meter) addWrite(s *plannedChange, at rate) {
	if m == nil {
		return
	}
	old := s.old
	if s.needsNoRead() {
		// A change that needs no read has not read the old item, whose size the charge needs. The write does not depend on
		// this read, so a record that cannot be read as an item is treated as absent.
		_, old, _ = s.tableDef.get(s.view, s.op.Key)
	}
	m.charge(s.given, nil, at.cost(max(old.Size(), s.next.Size())), at)
	if s.op.GetCheck() != nil {
		return
	}
	for _, x := range s.tableDef.indexSources {
		if units := x.writeCost(old, s.next); units > 0 && storedIndex(s.view, s.table, x.index) != nil {
			m.charge(s.given, x, units, at)
		}
	}
}

// writeCost returns the units that an index uses when an item changes from old to next. Either may be nil. A change
// of the index's key costs a removal and an insertion.
func (s *source) writeCost(old, next dynamo.Item) (units float64) {
	was, is := s.indexesItem(old), s.indexesItem(next)
	before, after := s.project(old), s.project(next)
	if key := dynamo.IndexKey(s.key); was && is && bytes.Equal(key.Entry(old), key.Entry(next)) {
		if before.Equal(after) {
			return 0
		}
		return plainWrite.cost(max(before.Size(), after.Size()))
	}
	if was {
		units += plainWrite.cost(before.Size())
	}
	if is {
		units += plainWrite.cost(after.Size())
	}
	return units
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

// writeMetering adds the parameter that asks for the size of an item collection, which is the items that share a
// hash key in a table with a local index.
type writeMetering struct {
	metering
	ReturnItemCollectionMetrics string
}

func (m writeMetering) check() error {
	return cmp.Or(m.metering.check(), oneOf("ReturnItemCollectionMetrics", m.ReturnItemCollectionMetrics, "SIZE", "NONE"))
}

type itemCollectionMetrics struct {
	ItemCollectionKey   dynamo.Item
	SizeEstimateRangeGB [2]uint64
}

// itemCollections returns the metrics of each item collection that the planned changes write to, by table, or nil
// if there are none to report. Lapse keeps no size for an item collection. The range that it gives is from zero to
// the size of the whole table with its local indexes, rounded up.
func (m writeMetering) itemCollections(planned []plannedChange) (byTable map[tableName][]*itemCollectionMetrics, _ error) {
	if m.ReturnItemCollectionMetrics != "SIZE" {
		return nil, nil
	}
	for _, s := range planned {
		// copies counts the table and its local indexes, each of which is taken to be as large as the table. A table
		// without a local index has no item collections.
		copies, hash := uint64(1+len(s.tableDef.LocalSecondaryIndexes)), s.tableDef.key[0].Name
		key := dynamo.ItemOf([]dynamo.Attribute{{Name: hash, Value: s.item.Get(hash)}})
		reported := slices.ContainsFunc(byTable[s.given], func(other *itemCollectionMetrics) bool { return other.ItemCollectionKey.Equal(key) })
		if copies == 1 || s.kind == checking || reported {
			continue
		}
		stored, err := s.view.StoredBytes(s.table)
		if err != nil {
			return nil, err
		}
		if byTable == nil {
			byTable = map[tableName][]*itemCollectionMetrics{}
		}
		byTable[s.given] = append(byTable[s.given], &itemCollectionMetrics{key, [2]uint64{0, stored*copies>>30 + 1}})
	}
	return byTable, nil
}
