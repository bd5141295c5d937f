package dynamodb_test

import (
	"bytes"
	"fmt"
	"math/big"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/testkit/testaws"
)

// ascending has, for each type, values that an encoding could get out of order.
var ascending = map[types.ScalarAttributeType][]string{
	"S": {"\x00", "/", "a", "a\x00", "a\x00b", "a/", "ab", "b", "é"},
	"B": {"\x00", "\x00\x00", "\x00\xff", "\x01", "\x01\x00\x00", "\xfe\xff", "\xff", "\xff\x00", "\xff\xff"},
	"N": {
		"-1e125", "-10", "-1.01", "-1", "0", "1e-130", "0.1", "0.10000000000000000001", "9", "10",
		"99999999999999999999999999999999999998", "99999999999999999999999999999999999999", "1e38",
	},
}

func typed(kind types.ScalarAttributeType, text string) types.AttributeValue {
	return map[types.ScalarAttributeType]types.AttributeValue{
		"S": testaws.S(text), "N": &types.AttributeValueMemberN{Value: text}, "B": &types.AttributeValueMemberB{Value: []byte(text)},
	}[kind]
}

// Each item has a value as its range key, the same in an index, and its place among the values.
func fill(f *fixture, c *testaws.Clients, name string, kind types.ScalarAttributeType) {
	key := func(hash, sort string) []types.KeySchemaElement {
		return []types.KeySchemaElement{{AttributeName: &hash, KeyType: "HASH"}, {AttributeName: &sort, KeyType: "RANGE"}}
	}
	table := &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: types.BillingModePayPerRequest, KeySchema: key("h", "r"),
		GlobalSecondaryIndexes: []types.GlobalSecondaryIndex{{IndexName: new("copy"), KeySchema: key("g", "s"), Projection: &types.Projection{ProjectionType: "ALL"}}},
	}
	for _, attribute := range []string{"h", "r", "g", "s"} {
		table.AttributeDefinitions = append(table.AttributeDefinitions, types.AttributeDefinition{AttributeName: &attribute, AttributeType: kind})
	}
	need(c.CreateTable(f.ctx, table))(f.t)
	for _, hash := range ascending[kind] {
		var writes []types.WriteRequest
		for i, text := range ascending[kind] {
			h, r := typed(kind, hash), typed(kind, text)
			writes = append(writes, types.WriteRequest{PutRequest: &types.PutRequest{Item: testaws.Item{"h": h, "g": h, "r": r, "s": r, "place": testaws.N(int64(i))}}})
		}
		need(c.BatchWriteItem(f.ctx, &dynamodb.BatchWriteItemInput{RequestItems: map[string][]types.WriteRequest{name: writes}}))(f.t)
	}
}

func TestAQueryReadsExactlyItsRangeInOrder(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c := f.sdk(testaws.Config{})
	for kind, values := range ascending {
		name := "of-" + string(kind)
		fill(f, c, name, kind)
		if kind == "N" && !slices.IsSortedFunc(values, func(a, b string) int {
			x, _ := new(big.Rat).SetString(a)
			y, _ := new(big.Rat).SetString(b)
			return x.Cmp(y)
		}) || kind != "N" && !slices.IsSorted(values) {
			t.Fatalf("the values of %s are not ascending", kind)
		}
		for at, value := range values {
			upper := min(at+2, len(values)-1)
			conditions := map[string]func(i int) bool{
				"#r = :v": func(i int) bool { return i == at }, "#r < :v": func(i int) bool { return i < at }, "#r <= :v": func(i int) bool { return i <= at },
				"#r > :v": func(i int) bool { return i > at }, "#r >= :v": func(i int) bool { return i >= at },
				"#r BETWEEN :v AND :w": func(i int) bool { return at <= i && i <= upper },
			}
			if kind != "N" {
				conditions["begins_with(#r, :v)"] = func(i int) bool { return bytes.HasPrefix([]byte(values[i]), []byte(value)) }
			}
			for condition, holds := range conditions {
				for variant := range 4 {
					in := &dynamodb.QueryInput{
						TableName: &name, KeyConditionExpression: new("#h = :v AND " + condition), Limit: new(int32(4)), ScanIndexForward: new(variant%2 == 0),
						ExpressionAttributeNames: map[string]string{"#h": "h", "#r": "r"}, ExpressionAttributeValues: testaws.Item{":v": typed(kind, value)},
					}
					if variant >= 2 {
						in.IndexName, in.ExpressionAttributeNames = new("copy"), map[string]string{"#h": "g", "#r": "s"}
					}
					if condition == "#r BETWEEN :v AND :w" {
						in.ExpressionAttributeValues[":w"] = typed(kind, values[upper])
					}
					var got, want []int64
					for i := range values {
						if holds(i) {
							want = append(want, int64(i))
						}
					}
					for pages := dynamodb.NewQueryPaginator(c, in); pages.HasMorePages(); {
						for _, item := range need(pages.NextPage(f.ctx))(t).Items {
							got = append(got, testaws.Whole(item["place"]))
						}
					}
					if !*in.ScanIndexForward {
						slices.Reverse(want)
					}
					if !slices.Equal(got, want) {
						t.Errorf("%s of %q, variant %d, gives %v; want %v", condition, value, variant, got, want)
					}
				}
			}
		}
	}
}

func TestSegmentsShareTheItemsOut(t *testing.T) {
	t.Parallel()
	const segments = 3
	f := start(t, year2030, nil)
	c := f.sdk(testaws.Config{})
	fill(f, c, *tab, "N")
	for _, index := range []*string{nil, new("copy")} {
		seen, total := map[string]bool{}, 0
		for segment := range int32(segments) {
			before := total
			in := &dynamodb.ScanInput{TableName: tab, IndexName: index, Segment: &segment, TotalSegments: new(int32(segments)), Limit: new(int32(7))}
			for pages := dynamodb.NewScanPaginator(c, in); pages.HasMorePages(); {
				for _, item := range need(pages.NextPage(f.ctx))(t).Items {
					seen[fmt.Sprint(item["h"], item["r"])], total = true, total+1
				}
			}
			if total == before {
				t.Errorf("segment %d is empty", segment)
			}
		}
		if want := len(ascending["N"]) * len(ascending["N"]); len(seen) != want || total != want {
			t.Errorf("the segments have %d items, %d of them different; want %d", total, len(seen), want)
		}
	}
}

// As in DynamoDB, a new index leaves out the items that could not have been written under it, and takes any that could.
func TestAnIndexListsExactlyTheValuesThatAKeyCanHave(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	c, name := f.sdk(testaws.Config{}), new("tab")
	need(c.CreateTable(f.ctx, &dynamodb.CreateTableInput{
		TableName: name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("id"), KeyType: "HASH"}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("id"), AttributeType: "S"}},
	}))(t)
	put := func(id string, length int) {
		item := testaws.Item{"id": testaws.S(id), "g": typed("B", string(make([]byte, length)))}
		need(c.PutItem(f.ctx, &dynamodb.PutItemInput{TableName: name, Item: item}))(t)
	}
	for id, length := range map[string]int{"empty": 0, "longest": 2048, "over": 2049, "far over": 5000} {
		put(id, length)
	}
	need(c.UpdateTable(f.ctx, &dynamodb.UpdateTableInput{
		TableName: name, AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("g"), AttributeType: "B"}},
		GlobalSecondaryIndexUpdates: []types.GlobalSecondaryIndexUpdate{{Create: &types.CreateGlobalSecondaryIndexAction{
			IndexName: new("by-g"), KeySchema: []types.KeySchemaElement{{AttributeName: new("g"), KeyType: "HASH"}},
			Projection: &types.Projection{ProjectionType: "KEYS_ONLY"},
		}}},
	}))(t)
	put("written later", 2048)
	var listed []string
	for pages := dynamodb.NewScanPaginator(c, &dynamodb.ScanInput{TableName: name, IndexName: new("by-g"), Limit: new(int32(1))}); pages.HasMorePages(); {
		for _, item := range need(pages.NextPage(f.ctx))(t).Items {
			listed = append(listed, item["id"].(*types.AttributeValueMemberS).Value)
		}
	}
	if want := []string{"longest", "written later"}; !slices.Equal(listed, want) {
		t.Errorf("the index lists %q, not %q", listed, want)
	}
}
