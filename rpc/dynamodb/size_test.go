package dynamodb_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/testkit/testaws"
)

func TestAnIndexIsDescribedWithItsLiveItems(t *testing.T) {
	t.Parallel()
	// With the larger padding the items are more than a description reads.
	for _, padding := range []int{0, 20 << 10} {
		f := start(t, year2030, nil)
		c := f.sdk(testaws.Config{})
		var items []testaws.Item
		for i := range int64(40) {
			item := testaws.Item{"h": testaws.S(fmt.Sprint(10 + i)), "r": testaws.N(1), "pad": testaws.S(strings.Repeat("x", padding))}
			if item["ends"] = testaws.N(year2030.Unix() + 10 + i%2*1000); i < 20 {
				item["g"] = testaws.S("x")
			}
			items = append(items, item)
		}
		createKeyed(f, c, items)
		need(c.UpdateTimeToLive(f.ctx, &dynamodb.UpdateTimeToLiveInput{
			TableName: tab, TimeToLiveSpecification: &types.TimeToLiveSpecification{Enabled: new(true), AttributeName: new("ends")},
		}))(t)
		f.must(f.db.Collection(*tab).Pause(f.ctx))
		for _, want := range []int64{20, 10} {
			const keyBytes = 8 // Three names of a byte each, and values of two bytes, two and one.
			x := need(c.DescribeTable(f.ctx, &dynamodb.DescribeTableInput{TableName: tab}))(t).Table.GlobalSecondaryIndexes[0]
			if *x.ItemCount != want || *x.IndexSizeBytes != want*keyBytes {
				t.Errorf("with a padding of %d, the index has %d items of %d bytes; want %d items", padding, *x.ItemCount, *x.IndexSizeBytes, want)
			}
			f.clock.Advance(time.Minute)
		}
	}
}

func TestANewIndexLeavesOutAnOverlongRangeKey(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c := f.sdk(testaws.Config{})
	createKeyed(f, c, []testaws.Item{
		{"h": testaws.S("a"), "r": testaws.N(1), "s": testaws.S(strings.Repeat("x", 1024))},
		{"h": testaws.S("a"), "r": testaws.N(2), "s": testaws.S(strings.Repeat("x", 1025))},
	})
	need(c.UpdateTable(f.ctx, &dynamodb.UpdateTableInput{
		TableName: tab, AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("s"), AttributeType: "S"}},
		GlobalSecondaryIndexUpdates: []types.GlobalSecondaryIndexUpdate{{Create: &types.CreateGlobalSecondaryIndexAction{
			IndexName: new("by-s"), Projection: &types.Projection{ProjectionType: "KEYS_ONLY"},
			KeySchema: []types.KeySchemaElement{{AttributeName: new("h"), KeyType: "HASH"}, {AttributeName: new("s"), KeyType: "RANGE"}},
		}}},
	}))(t)
	items := need(c.Scan(f.ctx, &dynamodb.ScanInput{TableName: tab, IndexName: new("by-s")}))(t).Items
	if len(items) != 1 || testaws.Whole(items[0]["r"]) != 1 {
		t.Errorf("the index has %d items; want only the first", len(items))
	}
}

func TestAnOverlongNameIsRefusedUnlessItsItemAlreadyHasOne(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c, name := f.sdk(testaws.Config{}), strings.Repeat("n", 64<<10)
	need(c.CreateTable(f.ctx, testaws.Table(*tab)))(t)
	put := func(id, name string, v types.AttributeValue) error {
		_, err := c.PutItem(f.ctx, &dynamodb.PutItemInput{TableName: tab, Item: testaws.Item{"id": testaws.S(id), name: v}})
		return err
	}
	f.must(put("new", name[1:], testaws.N(1)))
	for _, err := range []error{put("new", name, testaws.N(1)), put("new", "m", &types.AttributeValueMemberM{Value: testaws.Item{name: testaws.N(1)}})} {
		if err == nil || !strings.Contains(err.Error(), "name is longer") {
			t.Errorf("an overlong name gives %v", err)
		}
	}
	need(f.db.Collection(*tab).Put(f.ctx, "old", json.RawMessage(`{"id": "old", "`+name+`": 1}`)))(t)
	need(c.UpdateItem(f.ctx, &dynamodb.UpdateItemInput{TableName: tab, Key: testaws.Item{"id": testaws.S("old")}, UpdateExpression: new("SET x = id")}))(t)
	f.must(put("old", name, testaws.N(2)))
}
