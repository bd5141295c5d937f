package dynamodb

import (
	"cmp"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/ttl"
)

const active, creating = "ACTIVE", "CREATING"

type tableDescription struct {
	TableName, TableArn, TableStatus string
	TableID                          string `json:"TableId"`
	CreationDateTime                 float64
	KeySchema                        []keyElement
	AttributeDefinitions             []attributeDefinition
	ItemCount, TableSizeBytes        *uint64

	GlobalSecondaryIndexes, LocalSecondaryIndexes []indexDescription

	throughputDescription
	BillingModeSummary        billingSummary
	TableClassSummary         struct{ TableClass string }
	DeletionProtectionEnabled *bool

	StreamSpecification                *streamSpecification
	LatestStreamArn, LatestStreamLabel string
}

type billingSummary struct {
	BillingMode                       string
	LastUpdateToPayPerRequestDateTime float64
}

type changedTable struct{ TableDescription *tableDescription }

type indexDescription struct {
	IndexName, IndexArn, IndexStatus string
	KeySchema                        []keyElement
	Projection                       indexProjection
	Backfilling                      bool
	ItemCount, IndexSizeBytes        *uint64
	throughputDescription
}

func seconds(t ttl.Time) float64 { return float64(t) / 1000 }

// indexStatus returns the status of a stored index. DynamoDB has no status for a failed build, so such an index
// stays CREATING.
func indexStatus(r *query.Reader, table, name string) string {
	if storedIndex(r, table, name).GetState() == pb.Index_STATE_READY {
		return active
	}
	return creating
}

// describe returns the table's description, with its counts of items and bytes left at zero.
func (t *table) describe(statusOf func(index string) string) *tableDescription {
	d := &tableDescription{
		TableName: t.name, TableArn: t.arn(), TableID: t.ID, TableStatus: active, CreationDateTime: seconds(t.CreatedAt),
		KeySchema: t.KeySchema, AttributeDefinitions: t.AttributeDefinitions, ItemCount: new(uint64), TableSizeBytes: new(uint64),
		throughputDescription: t.throughput.describe(t.BillingMode), DeletionProtectionEnabled: cmp.Or(t.DeletionProtectionEnabled, new(false)),
	}
	d.BillingModeSummary.BillingMode, d.TableClassSummary.TableClass = cmp.Or(t.BillingMode, "PROVISIONED"), t.TableClass
	if t.BillingMode == onDemand && !t.switchedToOnDemand() {
		d.BillingModeSummary.LastUpdateToPayPerRequestDateTime = d.CreationDateTime
	}
	for i, x := range t.indexes() {
		index := indexDescription{IndexName: x.IndexName, IndexArn: t.arn() + "/index/" + x.IndexName, KeySchema: x.KeySchema, Projection: x.Projection}
		index.ItemCount, index.IndexSizeBytes = new(uint64), new(uint64)
		if i >= len(t.GlobalSecondaryIndexes) {
			d.LocalSecondaryIndexes = append(d.LocalSecondaryIndexes, index)
			continue
		}
		index.IndexStatus, index.throughputDescription = statusOf(x.IndexName), x.describe(t.BillingMode)
		index.Backfilling = index.IndexStatus == creating
		d.GlobalSecondaryIndexes = append(d.GlobalSecondaryIndexes, index)
	}
	if s := t.latestStream(); s != nil {
		if d.LatestStreamArn, d.LatestStreamLabel = t.streamARN(s), s.label(); !s.Closed {
			d.StreamSpecification = &streamSpecification{new(true), s.View}
		}
	}
	return d
}

func (c *call) describe(r *query.Reader, name string) (*tableDescription, error) {
	t, err := loadTable(r, name)
	if err != nil {
		return nil, err
	}
	t.forgetDroppedIndexes(r)
	d := t.describe(func(index string) string { return indexStatus(r, name, index) })
	summary, err := r.Collection(c.ctx, name)
	if err != nil {
		return nil, err
	}
	d.ItemCount, d.TableSizeBytes = &summary.Records, &summary.Bytes
	for _, x := range slices.Concat(d.GlobalSecondaryIndexes, d.LocalSecondaryIndexes) {
		if indexStatus(r, name, x.IndexName) != active {
			continue
		}
		if *x.ItemCount, *x.IndexSizeBytes, err = c.measureIndex(r, t.indexSource(x.IndexName), summary); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// indexSampleBytes bounds the bytes of items that measureIndex reads from one index.
const indexSampleBytes = 128 << 10

// measureIndex returns the number of an index's items, and the size of their projected attributes. Both are
// exact for a small index. For a larger index they are estimates: the number of stored entries is multiplied by
// the fraction of the table's records that are live, and the mean size is that of the first items.
func (c *call) measureIndex(r *query.Reader, s *source, table query.Summary) (items, bytes uint64, _ error) {
	loaded := 0
	err := r.Walk(c.ctx, query.Range{Collection: s.table.name, Index: s.index}, func(key []byte, record *pb.StoredRecord) bool {
		if item := s.itemIn(key, record); item != nil {
			items, bytes = items+1, bytes+uint64(s.project(item).Size())
		}
		loaded += len(record.Body)
		return loaded < indexSampleBytes
	})
	if err != nil || loaded < indexSampleBytes {
		return items, bytes, err
	}
	stored, err := r.IndexSize(c.ctx, s.table.name, s.index)
	liveShare := float64(table.Records) / float64(max(1, table.Records+table.Backlog))
	estimate := min(max(items, uint64(float64(stored.Entries)*liveShare)), table.Records)
	return estimate, estimate * bytes / max(1, items), err
}

// read answers a request from one linearizable view of the state.
func (c *call) read(need access.Need, answer func(*query.Reader) (any, error)) ([]byte, error) {
	var reply any
	if _, err := c.Node.Read(c.ctx, node.Linearizable, need, func(r *query.Reader) (err error) {
		reply, err = answer(r)
		return err
	}); err != nil {
		return nil, err
	}
	return encode(reply)
}

// readTable answers a request about one table. answer must not modify the table, which is shared through the
// cache.
func (c *call) readTable(given tableName, answer func(*query.Reader, *table) (any, error)) ([]byte, error) {
	name, err := given.parse()
	if err != nil {
		return nil, err
	}
	return c.read(access.Read(name), func(r *query.Reader) (any, error) {
		t, err := c.tables.at(r, name)
		if err != nil {
			return nil, err
		}
		return answer(r, t)
	})
}

func (c *call) describeTable(in *tableRequest) ([]byte, error) {
	return c.readTable(in.TableName, func(r *query.Reader, t *table) (any, error) {
		described, err := c.describe(r, t.name)
		return struct{ Table *tableDescription }{described}, err
	})
}

// maxListed bounds a page of tables or of streams.
const maxListed = 100

// visibleTables returns the names of the tables that the caller may read, in order.
func (c *call) visibleTables(r *query.Reader) (names []string) {
	for _, collection := range r.Catalog() {
		if isTable(collection) && c.Node.Permit(c.ctx, access.Read(collection.Name)) == nil {
			names = append(names, collection.Name)
		}
	}
	return names
}

type listTablesRequest struct {
	ExclusiveStartTableName string
	Limit                   *int
}

func (c *call) listTables(in *listTablesRequest) ([]byte, error) {
	pageSize, err := limitOf(in.Limit, maxListed)
	if err == nil && in.ExclusiveStartTableName != "" {
		err = checkName("ExclusiveStartTableName", in.ExclusiveStartTableName)
	}
	if err != nil {
		return nil, err
	}
	return c.read(access.Need{}, func(r *query.Reader) (any, error) {
		page := struct {
			TableNames             []string
			LastEvaluatedTableName string
		}{TableNames: []string{}}
		for _, name := range c.visibleTables(r) {
			if len(page.TableNames) == pageSize {
				page.LastEvaluatedTableName = page.TableNames[pageSize-1]
				break
			}
			if name > in.ExclusiveStartTableName {
				page.TableNames = append(page.TableNames, name)
			}
		}
		return page, nil
	})
}
