package dynamodb

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/limit"
)

// DynamoDB's bounds on a batch.
const (
	maxBatchGets, maxBatchWrites = 100, 25
	// batchGetBytes is DynamoDB's 16 MB less one item, because fetch can exceed its maxBytes by one item.
	batchGetBytes = 16<<20 - dynamo.LargestItem
)

type keysToGet struct {
	Keys shortList[dynamo.Item]
	projecting
}

type batchGetRequest struct {
	RequestItems map[tableName]keysToGet
	metering
}

func (c *call) batchGetItem(in *batchGetRequest) ([]byte, error) {
	var lookups []lookup
	for _, table := range slices.Sorted(maps.Keys(in.RequestItems)) {
		wanted := in.RequestItems[table]
		l, err := wanted.lookup(table, nil)
		if err = cmp.Or(err, within("the number of Keys", len(wanted.Keys), 1, maxBatchGets)); err != nil {
			return nil, err
		}
		for _, l.key = range wanted.Keys {
			lookups = append(lookups, l)
		}
		if len(lookups) > maxBatchGets {
			return nil, dynamo.Invalid("Too many items requested for the BatchGetItem call: the limit is %d", maxBatchGets)
		}
	}
	if err := cmp.Or(in.check(), within("the number of RequestItems", len(in.RequestItems), 1, maxBatchGets)); err != nil {
		return nil, err
	}
	items, err := c.fetch(lookups, batchGetBytes)
	if err != nil {
		return nil, err
	}
	responses, unprocessed, meter := map[tableName][]dynamo.Item{}, map[tableName]keysToGet{}, in.meter()
	for i, l := range lookups {
		table, asked := l.given, in.RequestItems[l.given]
		if i >= len(items) {
			unprocessed[table] = keysToGet{append(unprocessed[table].Keys, l.key), asked.projecting}
			continue
		}
		found := responses[table] // A table in which nothing is found has an empty list.
		if items[i] != nil {
			found = append(found, l.projection.Apply(items[i]))
		}
		responses[table] = found
		meter.addGet(table, items[i], plainRead(asked.ConsistentRead))
	}
	return encode(struct {
		Responses        map[tableName][]dynamo.Item
		UnprocessedKeys  map[tableName]keysToGet
		ConsumedCapacity []*consumed
	}{responses, unprocessed, meter.all()})
}

type batchedWrite struct {
	PutRequest    *struct{ Item dynamo.Item }
	DeleteRequest *struct{ Key dynamo.Item }
}

type batchWriteRequest struct {
	RequestItems map[tableName][]batchedWrite
	writeMetering
}

func (w batchedWrite) change(table tableName) (*change, error) {
	switch in := (conditional{TableName: table}); {
	case (w.PutRequest == nil) == (w.DeleteRequest == nil):
		return nil, invalidParameter("each write of a batch is one PutRequest or one DeleteRequest")
	case w.PutRequest != nil:
		return in.change(putting, w.PutRequest.Item, nil)
	default:
		return in.change(deleting, w.DeleteRequest.Key, nil)
	}
}

// batchWriteItem atomically applies as many of the writes as fit in one command, and returns the rest as
// unprocessed.
func (c *call) batchWriteItem(in *batchWriteRequest) ([]byte, error) {
	var changes []*change
	// room is the bytes that are left for items in one command, after allowing for a key of the greatest
	// length in each write.
	unprocessed, count, room := map[tableName][]batchedWrite{}, 0, limit.BatchBytes-maxBatchWrites*limit.Key
	for _, table := range slices.Sorted(maps.Keys(in.RequestItems)) {
		writes := in.RequestItems[table]
		if count += len(writes); len(writes) == 0 || count > maxBatchWrites {
			return nil, dynamo.Invalid("Too many or too few items requested for the BatchWriteItem call: give up to %d, and some for each table", maxBatchWrites)
		}
		for _, w := range writes {
			ch, err := w.change(table)
			if err == nil {
				err = ch.item.Check()
			}
			if err != nil {
				return nil, err
			}
			if room -= len(ch.item); room >= 0 {
				changes = append(changes, ch)
			} else {
				unprocessed[table] = append(unprocessed[table], w)
			}
		}
	}
	if err := cmp.Or(in.check(), within("the number of RequestItems", len(in.RequestItems), 1, maxBatchWrites)); err != nil {
		return nil, err
	}
	return c.evaluate(c.evaluationOf(changes, func(planned []plannedChange) (any, error) {
		meter := in.meter()
		for i := range planned {
			if err := planned[i].decide(); err != nil {
				return nil, err
			}
			meter.addWrite(&planned[i], plainWrite)
		}
		collections, err := in.itemCollections(planned)
		return struct {
			UnprocessedItems      map[tableName][]batchedWrite
			ConsumedCapacity      []*consumed
			ItemCollectionMetrics map[tableName][]*itemCollectionMetrics
		}{unprocessed, meter.all(), collections}, err
	}))
}
