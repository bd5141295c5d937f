package failover

import (
	"debug/buildinfo"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"

	"github.com/lapse/lapse/testkit/testaws"
)

func TestIncrementsAndTheirStreamAreExactThroughAFailover(t *testing.T) {
	t.Parallel()
	const workers, each = 6, 30
	s := start(t)
	config := testaws.Config{AttemptTimeout: 2 * time.Second}
	for _, m := range s.Members {
		config.Addresses = append(config.Addresses, m.DynamoDBAddress)
	}
	c, table := testaws.New(config), "counters"
	defer c.Close()
	need(c.CreateTable(s.ctx, testaws.Table(table)))(t)
	var running sync.WaitGroup
	defer running.Wait()
	for range workers {
		running.Go(func() {
			for range each {
				if _, err := c.UpdateItem(s.ctx, &dynamodb.UpdateItemInput{
					TableName: &table, Key: testaws.Item{"id": testaws.S("hot")},
					UpdateExpression: new("ADD n :one"), ExpressionAttributeValues: testaws.Item{":one": testaws.N(1)},
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}

	// The leader dies with writes in flight, and the reader goes on from where it was.
	oldest, page := &dynamodbstreams.GetRecordsInput{ShardIterator: need(c.Oldest(s.ctx, table))(t)}, &dynamodbstreams.GetRecordsOutput{}
	for len(page.Records) < workers {
		page = need(c.Streams.GetRecords(s.ctx, oldest))(t)
	}
	s.leader().Kill()
	running.Wait()
	rest, _, err := c.Drain(s.ctx, page.NextShardIterator)
	s.must(err)
	records := slices.Concat(page.Records, rest)
	for i, r := range records {
		if n := testaws.Whole(r.Dynamodb.NewImage["n"]); n != int64(i+1) || len(records) != workers*each {
			t.Fatalf("record %d of %d has the sum %d; there were %d increments", i+1, len(records), n, workers*each)
		}
	}
	s.verify()
}

func TestTheBinaryLinksNoSDK(t *testing.T) {
	t.Parallel()
	for _, module := range need(buildinfo.ReadFile(binary))(t).Deps {
		if strings.HasPrefix(module.Path, "github.com/aws/") {
			t.Errorf("it links %s", module.Path)
		}
	}
}
