package dynamodb

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/dynamo"
)

const (
	// batchWrites is the most writes in a BatchWriteItem, and parallelWrites the most of those requests in flight.
	batchWrites    = 25
	parallelWrites = 8
)

// target is one table behind Lapse's DynamoDB door. Its methods ignore the source's name for the table.
type target struct{ service }

func (t target) ClusterID(ctx context.Context) (string, error) {
	_, header, err := t.tables.post(ctx, "DescribeLimits", object{})
	return header.Get(dynamo.ClusterHeader), t.explain(err)
}

func (t target) LapseName(string) string { return t.table }

func (t target) Describe(ctx context.Context, _ string) (*migrate.Definition, error) {
	return t.describe(ctx)
}

func (t target) Create(ctx context.Context, d migrate.Definition) error {
	defined, err := settingsOf(d.Parts)
	if err != nil {
		return err
	}
	if err = t.tables.call(ctx, "CreateTable", createInput(t.table, defined), nil); hasCode(err, "ResourceInUseException") {
		err = t.addTags(ctx, defined.Tags) // The table exists already. The caller checks that its definition is right.
	}
	if err == nil && defined.TTL != "" {
		err = t.enableTTL(ctx, defined.TTL)
	}
	if err == nil && defined.Protected {
		err = t.tables.call(ctx, "UpdateTable", object{"TableName": t.table, "DeletionProtectionEnabled": true}, nil)
	}
	if refusal, refused := refusalOf(err); refused {
		return refusal
	}
	return t.explain(err)
}

func (target) CanAdd(part migrate.Part) bool { return part.Name == ttlPart }

// addTags adds tags to the table, which exists.
func (t target) addTags(ctx context.Context, tags []tag) error {
	if len(tags) == 0 {
		return nil
	}
	var out struct{ Table tableDescription }
	if err := t.tables.call(ctx, "DescribeTable", object{"TableName": t.table}, &out); err != nil {
		return err
	}
	return t.tables.call(ctx, "TagResource", object{"ResourceArn": out.Table.TableArn, "Tags": tags}, nil)
}

func (t target) enableTTL(ctx context.Context, attribute string) error {
	if current, err := t.ttlAttribute(ctx); err != nil || current != "" {
		return err
	}
	specification := object{"AttributeName": attribute, "Enabled": true}
	return t.tables.call(ctx, "UpdateTimeToLive", object{"TableName": t.table, "TimeToLiveSpecification": specification}, nil)
}

func createInput(table string, s settings) object {
	var attributes []attributeDefinition
	schemaOf := func(key []keyAttribute) (schema []keySchemaElement) {
		for _, a := range key {
			schema = append(schema, keySchemaElement{a.Name, a.Role})
			if defined := (attributeDefinition{a.Name, a.Type}); !slices.Contains(attributes, defined) {
				attributes = append(attributes, defined)
			}
		}
		return schema
	}
	in := object{"TableName": table, "KeySchema": schemaOf(s.Key), "BillingMode": "PAY_PER_REQUEST"}
	if s.Throughput != nil {
		in["BillingMode"], in["ProvisionedThroughput"] = "PROVISIONED", s.Throughput[""]
	}
	for _, x := range s.Indexes {
		kind, index := "GlobalSecondaryIndexes", object{"IndexName": x.Name, "KeySchema": schemaOf(x.Key), "Projection": x.Projection}
		if x.Local {
			kind = "LocalSecondaryIndexes"
		} else if s.Throughput != nil {
			index["ProvisionedThroughput"] = s.Throughput[x.Name]
		}
		earlier, _ := in[kind].([]object)
		in[kind] = append(earlier, index)
	}
	if in["AttributeDefinitions"] = attributes; s.Class != "" {
		in["TableClass"] = s.Class
	}
	if s.Tags != nil {
		in["Tags"] = s.Tags
	}
	if s.Stream != "" {
		in["StreamSpecification"] = object{"StreamEnabled": true, "StreamViewType": s.Stream}
	}
	if s.Encrypted {
		in["SSESpecification"] = object{"Enabled": true, "SSEType": "KMS"}
	}
	return in
}

func (t target) Drop(ctx context.Context, _ string) error {
	if err := t.tables.call(ctx, "DeleteTable", object{"TableName": t.table}, nil); !isNotFound(err) {
		return t.explain(err)
	}
	return nil
}

func (t target) Collection(d migrate.Definition) (migrate.Writer, error) {
	r, err := t.reader(d)
	return writer{r}, err
}

type writer struct{ reader }

// writeRequest is one write of a BatchWriteItem, such as {"PutRequest": {"Item": …}}.
type writeRequest map[string]map[string]item

func (w writer) Put(ctx context.Context, records []migrate.Record) (map[string]migrate.Refusal, error) {
	writes := make([]writeRequest, len(records))
	for i, r := range records {
		writes[i] = writeRequest{"PutRequest": {"Item": r.Native.(item)}}
	}
	err := w.writeAll(ctx, writes)
	if _, refused := refusalOf(err); !refused {
		return nil, err
	}
	// One invalid item fails its whole batch, so the items are written singly to find it.
	refusals := map[string]migrate.Refusal{}
	for i, r := range records {
		err := w.writeBatch(ctx, writes[i:i+1])
		if refusal, refused := refusalOf(err); refused {
			refusals[r.Key.ID] = refusal
		} else if err != nil {
			return nil, err
		}
	}
	return refusals, nil
}

func (w writer) Delete(ctx context.Context, keys []migrate.Key) error {
	writes := make([]writeRequest, len(keys))
	for i, key := range keys {
		attributes, err := keyAttributes(key.Raw)
		if err != nil {
			return err
		}
		writes[i] = writeRequest{"DeleteRequest": {"Key": attributes}}
	}
	return w.writeAll(ctx, writes)
}

// writeAll applies writes whose keys are distinct, in parallel. It waits for every request even after one has
// failed, so that no request can apply after a later write of the same key.
func (w writer) writeAll(ctx context.Context, writes []writeRequest) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for batch := range slices.Chunk(writes, batchWrites) {
		group.Go(func() error { return w.writeBatch(ctx, batch) })
	}
	return group.Wait()
}

func (w writer) writeBatch(ctx context.Context, writes []writeRequest) error {
	return w.untilProcessed(ctx, len(writes), func() (int, error) {
		var out struct{ UnprocessedItems map[string][]writeRequest }
		if err := w.tables.call(ctx, "BatchWriteItem", object{"RequestItems": object{w.table: writes}}, &out); err != nil {
			return 0, w.explain(err)
		}
		writes = out.UnprocessedItems[w.table]
		return len(writes), nil
	})
}
