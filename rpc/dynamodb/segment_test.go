package dynamodb_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/testkit/testaws"
)

// createKeyed creates the table tab, whose key is the text h and the number r, with an index on g and r.
func createKeyed(f *fixture, c *testaws.Clients, items []testaws.Item) {
	if status, reply := f.post("CreateTable", rewrite(`{TableName: "tab", BillingMode: "PAY_PER_REQUEST",
		KeySchema: [{AttributeName: "h", KeyType: "HASH"}, {AttributeName: "r", KeyType: "RANGE"}],
		AttributeDefinitions: [{AttributeName: "h", AttributeType: "S"}, {AttributeName: "r", AttributeType: "N"}, {AttributeName: "g", AttributeType: "S"}],
		GlobalSecondaryIndexes: [{IndexName: "by-g", Projection: {ProjectionType: "KEYS_ONLY"},
			KeySchema: [{AttributeName: "g", KeyType: "HASH"}, {AttributeName: "r", KeyType: "RANGE"}]}]}`, shorthands)); status != 200 {
		f.t.Fatal(reply)
	}
	for batch := range slices.Chunk(items, 16) {
		var writes []types.WriteRequest
		for _, item := range batch {
			writes = append(writes, types.WriteRequest{PutRequest: &types.PutRequest{Item: item}})
		}
		need(c.BatchWriteItem(f.ctx, &dynamodb.BatchWriteItemInput{RequestItems: map[string][]types.WriteRequest{"tab": writes}}))(f.t)
	}
}

// scanSegment returns the items of one segment, and the LastEvaluatedKey of each page that has one.
func scanSegment(f *fixture, c *testaws.Clients, in dynamodb.ScanInput) (items, lastKeys []testaws.Item) {
	in.TableName, in.ProjectionExpression = tab, new("h, r")
	for pages := dynamodb.NewScanPaginator(c, &in); pages.HasMorePages(); {
		page := need(pages.NextPage(f.ctx))(f.t)
		if items = append(items, page.Items...); page.LastEvaluatedKey != nil {
			lastKeys = append(lastKeys, page.LastEvaluatedKey)
		}
	}
	return items, lastKeys
}

// The hash keys are prefixes of each other, need escapes, or are stored as a digest. Each has enough items for a
// segment to seek past it.
func TestSegmentsSkipOnlyTheHashKeysOfOtherSegments(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c := f.sdk(testaws.Config{})
	var items []testaws.Item
	for _, hash := range []string{"a", "a0", "a/", "a%2F", "a\x00", "a\x00\x00b", "%#", "b", strings.Repeat("/", 2000), strings.Repeat("%", 2000)} {
		for r := range int64(40) {
			items = append(items, testaws.Item{"h": testaws.S(hash), "g": testaws.S(hash), "r": testaws.N(r)})
		}
	}
	createKeyed(f, c, items)
	const segments = 4
	for _, index := range []*string{nil, new("by-g")} {
		seen, total := map[string]bool{}, 0
		for segment := range int32(segments) {
			in := dynamodb.ScanInput{TableName: tab, IndexName: index, Segment: &segment, TotalSegments: new(int32(segments)), Limit: new(int32(50))}
			found, lastKeys := scanSegment(f, c, in)
			for _, item := range found {
				seen[fmt.Sprint(item["h"], item["r"])], total = true, total+1
			}
			in.Segment = new((segment + 1) % segments)
			for _, in.ExclusiveStartKey = range lastKeys {
				if _, err := c.Scan(f.ctx, &in); err == nil || !strings.Contains(err.Error(), "not in segment") {
					t.Errorf("a start key of another segment gives %v", err)
				}
			}
		}
		if len(seen) != len(items) || total != len(items) {
			t.Errorf("the segments have %d items, %d of them different; want %d", total, len(seen), len(items))
		}
	}
}

func TestASegmentWithFewItemsStillEndsItsPages(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c := f.sdk(testaws.Config{})
	var items []testaws.Item
	large := testaws.S(strings.Repeat("x", 399<<10))
	for i := range 170 {
		items = append(items, testaws.Item{"h": testaws.S(fmt.Sprint(i)), "r": testaws.N(1), "large": large})
	}
	createKeyed(f, c, items)
	found, lastKeys := scanSegment(f, c, dynamodb.ScanInput{Segment: new(int32(0)), TotalSegments: new(int32(1_000_000))})
	if len(found) != 0 || len(lastKeys) != 1 {
		t.Errorf("an empty segment of 66 MiB gives %d items in %d pages; want none in 2", len(found), len(lastKeys)+1)
	}
}
