package dynamodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
)

// untilProcessed repeats a batch request until it leaves nothing unprocessed. count is the size of the batch, and send
// returns how many of its items are still unprocessed.
func (s service) untilProcessed(ctx context.Context, count int, send func() (left int, _ error)) error {
	for stalls := 0; ; {
		left, err := send()
		if err != nil || left == 0 {
			return err
		}
		if left < count {
			count, stalls = left, 0
		} else if stalls++; stalls == len(backoffs) {
			return fmt.Errorf("%s is %w: it leaves the items of a batch unprocessed", s.side, migrate.ErrUnavailable)
		}
		if !wait.For(ctx, backoffs[stalls]) {
			return ctx.Err()
		}
	}
}

// reader reads a table of the source or of the target.
type reader struct {
	service
	key []keyAttribute
}

func (s service) reader(d migrate.Definition) (reader, error) {
	defined, err := settingsOf(d.Parts)
	return reader{s, defined.Key}, err
}

func (r reader) Scan(ctx context.Context, visit func([]migrate.Record) error) error {
	return r.ScanFrom(ctx, nil, func(page []migrate.Record, _ []byte) error { return visit(page) })
}

// ScanFrom implements migrate.Collection. Its cursor is the key of the last item.
func (r reader) ScanFrom(ctx context.Context, cursor []byte, visit func([]migrate.Record, []byte) error) (err error) {
	in := object{"TableName": r.table, "ConsistentRead": true, "Limit": 1000}
	if cursor != nil {
		if in["ExclusiveStartKey"], err = keyAttributes(cursor); err != nil {
			return err
		}
	}
	for {
		var out struct {
			Items            []item
			LastEvaluatedKey item
		}
		if err := r.tables.read(ctx, "Scan", in, &out); err != nil {
			return r.explain(err)
		}
		page, err := r.records(out.Items)
		if len(page) > 0 {
			err = visit(page, page[len(page)-1].Key.Raw)
		}
		if in["ExclusiveStartKey"] = out.LastEvaluatedKey; err != nil || len(out.LastEvaluatedKey) == 0 {
			return err
		}
	}
}

// Get never returns migrate.ErrTooLarge, since a batch is at most 100 items of 400 KB.
func (r reader) Get(ctx context.Context, keys []migrate.Key) (_ []migrate.Record, err error) {
	wanted := make([]item, len(keys))
	for i, key := range keys {
		if wanted[i], err = keyAttributes(key.Raw); err != nil {
			return nil, err
		}
	}
	var items []item
	err = r.untilProcessed(ctx, len(wanted), func() (int, error) {
		var out struct {
			Responses       map[string][]item
			UnprocessedKeys map[string]struct{ Keys []item }
		}
		in := object{"RequestItems": object{r.table: object{"Keys": wanted, "ConsistentRead": true}}}
		if err := r.tables.read(ctx, "BatchGetItem", in, &out); err != nil {
			return 0, r.explain(err)
		}
		items, wanted = append(items, out.Responses[r.table]...), out.UnprocessedKeys[r.table].Keys
		return len(wanted), nil
	})
	if err != nil {
		return nil, err
	}
	return r.records(items)
}

type sourceTable struct {
	reader
	poll time.Duration
}

// ttlRule is the name that the door gives the rule of a table's TTL.
const ttlRule = "dynamodb-ttl"

func (*sourceTable) Model(parts []migrate.Part) (m migrate.Model, _ error) {
	defined, err := settingsOf(parts)
	if defined.TTL != "" {
		m.Rules = []*pb.Rule{{Name: ttlRule, Path: defined.TTL, Format: pb.Rule_FORMAT_DYNAMODB, KeepInvalid: true}}
	}
	m.Equal = migrate.EqualBodies(func(a, b bson.Raw) bool { return dynamo.Item(a).Equal(dynamo.Item(b)) })
	// An item that is older than a global index can have a value that the index's key does not allow. Neither DynamoDB
	// nor Lapse accepts a write of such an item.
	m.Check = func(r migrate.Record) error {
		for _, x := range defined.Indexes {
			for _, a := range x.Key {
				longest := dynamo.LongestHash
				if a.Role == "RANGE" {
					longest = dynamo.LongestRange
				}
				if v := dynamo.Item(r.Body).Get(a.Name); v.Exists() {
					if err := a.model().Check(v, longest); err != nil {
						return fmt.Errorf("it does not fit the index %s: %w", x.Name, err)
					}
				}
			}
		}
		return nil
	}
	return m, err
}
