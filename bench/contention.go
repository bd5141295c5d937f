package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	mongooptions "go.mongodb.org/mongo-driver/v2/mongo/options"
)

// scatteredKeys is how many records the scattered updates go round, and queuedJobs is how many jobs wait to be claimed.
const scatteredKeys, queuedJobs = 10_000, 50_000

// incrementer is a door whose updates read their record before they write it.
type incrementer interface {
	// increment adds 1 to a field of record i, which it creates if need be, and returns the sum.
	increment(ctx context.Context, i int) (int, error)
}

// contention measures updates of scattered keys, updates of one key, and claims of jobs, as far as a door has them.
func contention(ctx context.Context, w writer, f figures) (err error) {
	counters, ok := w.(incrementer)
	if !ok {
		return nil
	}
	const hot = scatteredKeys
	if _, f["update"], err = saturateFor(phase, func(i int) error { return errorOf(counters.increment(ctx, i%scatteredKeys)) }); err != nil {
		return err
	}
	var done int
	if done, f["update, hot key"], err = saturateFor(phase, func(int) error { return errorOf(counters.increment(ctx, hot)) }); err != nil {
		return err
	}
	sum, err := counters.increment(ctx, hot)
	if err == nil && sum != done+1 {
		err = fmt.Errorf("%d increments of one key came to %d", done+1, sum)
	}
	if m, ok := w.(mongoDoor); ok && err == nil {
		f["job claim"], err = m.claimJobs(ctx)
	}
	return err
}

func (m mongoDoor) increment(ctx context.Context, i int) (int, error) {
	var counter struct{ N int }
	err := m.records.FindOneAndUpdate(ctx, bson.M{"_id": key(i)}, bson.M{"$inc": bson.M{"n": 1}},
		mongooptions.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(mongooptions.After)).Decode(&counter)
	return counter.N, err
}

func (t *dynamoTable) increment(ctx context.Context, i int) (int, error) {
	out, err := t.client.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName: t.name, Key: itemKey(i), UpdateExpression: new("ADD n :one"), ReturnValues: types.ReturnValueUpdatedNew,
		ExpressionAttributeValues: map[string]types.AttributeValue{":one": &types.AttributeValueMemberN{Value: "1"}},
	})
	if err != nil {
		return 0, err
	}
	if sum, ok := out.Attributes["n"].(*types.AttributeValueMemberN); ok {
		return strconv.Atoi(sum.Value)
	}
	return 0, fmt.Errorf("the update of %s returned no sum", key(i))
}

// claimJobs fills a queue, and measures how fast the clients claim the jobs at its head. It fails if one is claimed twice.
func (m mongoDoor) claimJobs(ctx context.Context) (perSecond float64, err error) {
	jobs, queuedAt := m.records.Database().Collection("jobs"), time.Now().Add(-time.Hour)
	if _, err := jobs.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.D{{Key: "state", Value: 1}, {Key: "runAt", Value: 1}}}); err != nil {
		return 0, err
	}
	if err := inChunks(4, 250, 0, queuedJobs, func(first, end int) error {
		var chunk []bson.M
		for i := first; i < end; i++ {
			chunk = append(chunk, bson.M{"_id": key(i), "state": "ready", "runAt": queuedAt.Add(time.Duration(i) * time.Millisecond), "value": value(i)})
		}
		return errorOf(jobs.InsertMany(ctx, chunk))
	}); err != nil {
		return 0, err
	}
	var claimed sync.Map
	_, perSecond, err = saturate(clients, func(i int, elapsed time.Duration) bool { return i < queuedJobs && elapsed < phase }, func(int) error {
		var job mongoRecord
		if err := jobs.FindOneAndUpdate(ctx, bson.D{{Key: "state", Value: "ready"}, {Key: "runAt", Value: bson.M{"$lte": time.Now()}}},
			bson.M{"$set": bson.M{"state": "running"}}, mongooptions.FindOneAndUpdate().SetSort(bson.M{"runAt": 1})).Decode(&job); err != nil {
			return err
		}
		if _, twice := claimed.LoadOrStore(job.Key, true); twice {
			return fmt.Errorf("the job %s was claimed twice", job.Key)
		}
		return nil
	})
	return perSecond, err
}
