package dynamodb

import (
	"cmp"
	"errors"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/dynamo/expression"
	"github.com/lapse/lapse/node"
)

// projecting is the parameters that say which attributes of its items a get returns.
type projecting struct {
	ProjectionExpression     *string
	AttributesToGet          []string
	ExpressionAttributeNames map[string]string
	// ConsistentRead changes only the capacity that is reported. Every read is linearizable.
	ConsistentRead bool
}

// lookup is the get of one item, either alone or in a batch or a transaction.
type lookup struct {
	table string
	// given is the table's name or ARN, as the request has it.
	given      tableName
	key        dynamo.Item
	projection *expression.Projection
	// mismatched is set by fetch if the key does not have the attributes and types of the table's key.
	mismatched bool
}

func (in projecting) lookup(table tableName, key dynamo.Item) (lookup, error) {
	name, err := table.parse()
	scope := expression.NewScope(in.ExpressionAttributeNames, nil)
	projection := cmp.Or(scope.Projection(in.ProjectionExpression), scope.AttributesToGet(in.AttributesToGet))
	return lookup{table: name, given: table, key: key, projection: projection}, cmp.Or(err, scope.Close())
}

// fetch reads the items of some lookups from one view of the state. An absent item is nil. It stops early once the
// items come to maxBytes. It sets mismatched on every lookup whose key does not match its table's key schema, and
// returns errKeyMismatch if there is any.
func (c *call) fetch(lookups []lookup, maxBytes int) (items []dynamo.Item, err error) {
	_, err = c.Node.Read(c.ctx, node.Linearizable, access.Need{}, func(r *query.Reader) error {
		type name struct{ table, key string }
		seen, room := map[name]bool{}, maxBytes
		items = items[:0]
		var mismatch error
		for i, l := range lookups {
			if err := c.Node.Permit(c.ctx, access.Read(l.table)); err != nil {
				return err
			}
			t, err := c.tables.at(r, l.table)
			if err != nil {
				return err
			}
			key, err := t.recordKey(l.key)
			if lookups[i].mismatched = errors.Is(err, errKeyMismatch); lookups[i].mismatched {
				mismatch = err
				continue
			} else if err != nil {
				return err
			}
			if seen[name{l.table, string(key)}] {
				return errSameItem
			}
			if seen[name{l.table, string(key)}] = true; room <= 0 {
				continue
			}
			_, item, err := t.get(r, key)
			if err != nil {
				return err
			}
			items, room = append(items, item), room-len(item)
		}
		return mismatch
	})
	return items, err
}

type oneGet struct {
	TableName tableName
	Key       dynamo.Item
	projecting
}

type getRequest struct {
	oneGet
	metering
}

func (c *call) getItem(in *getRequest) ([]byte, error) {
	l, err := in.lookup(in.TableName, in.Key)
	if err = cmp.Or(err, in.check()); err != nil {
		return nil, err
	}
	// Any bound above 0 lets fetch read its first item.
	items, err := c.fetch([]lookup{l}, 1)
	if err != nil {
		return nil, err
	}
	meter := in.meter()
	meter.addGet(l.given, items[0], plainRead(in.ConsistentRead))
	return encode(struct {
		Item             dynamo.Item
		ConsumedCapacity *consumed
	}{l.projection.Apply(items[0]), meter.only()})
}
