package dynamodb_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	streamtypes "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/internal/offline"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testaws"
)

var tab = new("tab")

func keyOf(id any) testaws.Item { return testaws.Item{"id": testaws.S(fmt.Sprint(id))} }

func increment(id string) *dynamodb.UpdateItemInput {
	return &dynamodb.UpdateItemInput{
		TableName: tab, Key: keyOf(id), UpdateExpression: new("ADD n :one"),
		ExpressionAttributeValues: testaws.Item{":one": testaws.N(1)}, ReturnValues: types.ReturnValueUpdatedNew,
	}
}

// withTable returns a client of a member that has the table tab.
func withTable(t *testing.T, config testaws.Config, changes ...func(*server.Config)) (*fixture, *testaws.Clients) {
	f := start(t, year2030, nil, changes...)
	c := f.sdk(config)
	need(c.CreateTable(f.ctx, testaws.Table(*tab)))(t)
	return f, c
}

func TestTheSDKWaitsForTablesAndReadsItsErrors(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	describe := &dynamodb.DescribeTableInput{TableName: tab}
	described := need(dynamodb.NewTableExistsWaiter(c).WaitForOutput(f.ctx, describe, time.Second))(t).Table
	if !described.CreationDateTime.Equal(year2030) || *described.TableArn != "arn:aws:dynamodb:eu-west-1:000000000000:table/tab" {
		t.Errorf("the table is %s, from %v", *described.TableArn, described.CreationDateTime)
	}
	need(c.UpdateItem(f.ctx, increment("a")))(t)

	_, err := c.TransactWriteItems(f.ctx, &dynamodb.TransactWriteItemsInput{TransactItems: []types.TransactWriteItem{{Put: &types.Put{
		TableName: tab, Item: keyOf("a"), ConditionExpression: new("attribute_not_exists(id)"),
		ReturnValuesOnConditionCheckFailure: types.ReturnValuesOnConditionCheckFailureAllOld,
	}}}})
	if e, ok := errors.AsType[*types.TransactionCanceledException](err); !ok || e.ErrorMessage() == "" || testaws.Whole(e.CancellationReasons[0].Item["n"]) != 1 {
		t.Errorf("a transaction fails with %v", err)
	}
	_, err = c.DeleteItem(f.ctx, &dynamodb.DeleteItemInput{TableName: tab, Key: keyOf("b"), ConditionExpression: new("attribute_exists(id)")})
	if e, ok := errors.AsType[*types.ConditionalCheckFailedException](err); !ok || e.ErrorMessage() == "" {
		t.Errorf("a condition fails with %v", err)
	}
	need(c.DeleteTable(f.ctx, &dynamodb.DeleteTableInput{TableName: tab}))(t)
	f.must(dynamodb.NewTableNotExistsWaiter(c).Wait(f.ctx, describe, time.Second))
}

func TestARetryAfterALostAnswerAppliesOnce(t *testing.T) {
	t.Parallel()
	const workers, each = 8, 10
	var answers atomic.Int32
	f, c := withTable(t, testaws.Config{Attempts: 100, Loses: func() bool { return answers.Add(1)%2 == 1 }})
	var told sync.Map
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for range each {
				out, err := c.UpdateItem(f.ctx, increment("hot"))
				if err != nil {
					t.Error(err)
				} else if _, twice := told.LoadOrStore(testaws.Whole(out.Attributes["n"]), true); twice {
					t.Errorf("two increments were told %v", out.Attributes["n"])
				}
			}
		})
	}
	running.Wait()
	sum := testaws.Whole(need(c.GetItem(f.ctx, &dynamodb.GetItemInput{TableName: tab, Key: keyOf("hot")}))(t).Item["n"])
	if sum != workers*each || answers.Load() < 2*workers*each {
		t.Errorf("%d increments, in %d attempts, came to %d", workers*each, answers.Load(), sum)
	}
}

func TestLargeItemsGoInPiecesAndNoneIsLost(t *testing.T) {
	t.Parallel()
	const items = 50
	f, c := withTable(t, testaws.Config{})
	sized := func(id, bytes int) testaws.Item {
		return testaws.Item{"id": testaws.S(fmt.Sprintf("%02d", id)), "x": testaws.S(strings.Repeat("x", bytes-len("id00x")))}
	}
	if _, err := c.PutItem(f.ctx, &dynamodb.PutItemInput{TableName: tab, Item: sized(0, 400<<10+1)}); err == nil || !strings.Contains(err.Error(), "maximum allowed size") {
		t.Errorf("an item of one byte too many gives %v", err)
	}
	var writes []types.WriteRequest
	var keys []testaws.Item
	for i := range items {
		writes, keys = append(writes, types.WriteRequest{PutRequest: &types.PutRequest{Item: sized(i, 400<<10)}}), append(keys, keyOf(fmt.Sprintf("%02d", i)))
	}
	var calls, got [3]int
	for ; len(writes) > 0; calls[0]++ {
		n := min(len(writes), 25)
		out := need(c.BatchWriteItem(f.ctx, &dynamodb.BatchWriteItemInput{RequestItems: map[string][]types.WriteRequest{*tab: writes[:n]}}))(t)
		writes, got[0] = append(out.UnprocessedItems[*tab], writes[n:]...), got[0]+n-len(out.UnprocessedItems[*tab])
	}
	for left := map[string]types.KeysAndAttributes{*tab: {Keys: keys, ProjectionExpression: new("id")}}; len(left) > 0; calls[1]++ {
		out := need(c.BatchGetItem(f.ctx, &dynamodb.BatchGetItemInput{RequestItems: left}))(t)
		left, got[1] = out.UnprocessedKeys, got[1]+len(out.Responses[*tab])
	}
	for pages := dynamodb.NewScanPaginator(c, &dynamodb.ScanInput{TableName: tab, Select: types.SelectCount}); pages.HasMorePages(); calls[2]++ {
		got[2] += int(need(pages.NextPage(f.ctx))(t).Count)
	}
	if got != [3]int{items, items, items} || calls != [3]int{3, 2, 17} {
		t.Errorf("writing, getting and scanning came to %v items in %v calls", got, calls)
	}
}

func TestAReaderThatTheTrimOvertakesIsTold(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{}, func(config *server.Config) { config.Feed.Age = time.Minute })
	oldest := need(c.Oldest(f.ctx, *tab))(t)
	_, behind, err := c.Drain(f.ctx, oldest)
	f.must(err)
	need(c.UpdateItem(f.ctx, increment("trimmed")))(t)
	f.until("the record is trimmed", func() bool {
		f.clock.Advance(time.Minute)
		_, err = c.Streams.GetRecords(f.ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: behind})
		return err != nil
	})
	if _, ok := errors.AsType[*streamtypes.TrimmedDataAccessException](err); !ok {
		t.Errorf("it is told %v", err)
	}
	need(c.UpdateItem(f.ctx, increment("kept")))(t)
	if records, _, err := c.Drain(f.ctx, oldest); err != nil || len(records) != 1 {
		t.Errorf("from the horizon there are %d records, %v", len(records), err)
	}
}

func TestARetryByTheSDKForPHPAppliesOnce(t *testing.T) {
	t.Parallel()
	f, _ := withTable(t, testaws.Config{})
	const add = `{"TableName": "tab", "Key": {"id": {"S": "a"}}, "UpdateExpression": "ADD n :one",
		"ExpressionAttributeValues": {":one": {"N": "1"}}, "ReturnValues": "UPDATED_NEW"}`
	for _, attempt := range [][3]string{{"first", "0/0", "1"}, {"first", "1/50", "1"}, {"second", "0/0", "2"}} {
		if _, reply := f.post("UpdateItem", add, "aws-sdk-invocation-id", attempt[0], "aws-sdk-retry", attempt[1]); !strings.Contains(reply, `{"N":"`+attempt[2]+`"}`) {
			t.Errorf("the attempt %s of the %s call gets %s", attempt[1], attempt[0], reply)
		}
	}
}

func TestASequenceNumberThatARestoreHasLostGivesNoIterator(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	var backup bytes.Buffer
	need(c.UpdateItem(f.ctx, increment("kept")))(t)
	need(f.db.Backup(f.ctx, &backup, nil))(t)
	need(c.UpdateItem(f.ctx, increment("lost")))(t)
	records, lastIterator, err := c.Drain(f.ctx, need(c.Oldest(f.ctx, *tab))(t))
	f.must(err)

	dir := t.TempDir()
	need(offline.Restore(f.ctx, &backup, dir, server.Defaults().Version, apply.Reseed{Now: year2030}, nil))(t)
	c = start(t, year2030, nil, func(config *server.Config) { config.Dir = dir }).sdk(testaws.Config{})
	need(c.UpdateItem(f.ctx, increment("new")))(t)
	arn := need(c.DescribeTable(f.ctx, &dynamodb.DescribeTableInput{TableName: tab}))(t).Table.LatestStreamArn
	shard := need(c.Streams.DescribeStream(f.ctx, &dynamodbstreams.DescribeStreamInput{StreamArn: arn}))(t).StreamDescription.Shards[0].ShardId
	after := func(record streamtypes.Record) (*dynamodbstreams.GetShardIteratorOutput, error) {
		return c.Streams.GetShardIterator(f.ctx, &dynamodbstreams.GetShardIteratorInput{
			StreamArn: arn, ShardId: shard, ShardIteratorType: streamtypes.ShardIteratorTypeAfterSequenceNumber, SequenceNumber: record.Dynamodb.SequenceNumber,
		})
	}
	refused(t, "an iterator after a lost record", failure(after(records[1])), "TrimmedDataAccessException")
	refused(t, "an iterator of the old cluster", failure(c.Streams.GetRecords(f.ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: lastIterator})), "TrimmedDataAccessException")
	if rest, _, err := c.Drain(f.ctx, need(after(records[0]))(t).ShardIterator); err != nil || len(rest) != 1 {
		t.Errorf("after the last record that was kept there are %d, %v", len(rest), err)
	}
}
