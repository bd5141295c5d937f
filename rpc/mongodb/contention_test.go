package mongodb_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func TestRacingWorkersClaimEachJobOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const workers, count = 32, 400
	f := start(t)
	f.await("the newest format", func() bool { return f.Node.Format() > 1 })
	db := f.driver("")
	for _, c := range []struct {
		name, field            string
		direction              int
		indexed, sharesEntries bool
	}{
		{"ascending", "rank", 1, true, true},
		{"descending", "rank", -1, true, true},
		{"unindexed", "rank", 1, false, false},
		{"by _id", "_id", 1, false, false},
	} {
		jobs := db.Collection(c.name)
		if c.indexed {
			need(jobs.Indexes().CreateOne(f.ctx, mongo.IndexModel{Keys: bson.D{{Key: "state", Value: 1}, {Key: c.field, Value: 1}}}))(t)
		}
		var queued []bson.M
		for i := range count {
			queued = append(queued, bson.M{"_id": i, "rank": i * c.direction, "state": "ready", "runAt": f.now()})
		}
		need(jobs.InsertMany(f.ctx, queued))(t)
		events := need(jobs.Watch(f.ctx, mongo.Pipeline{}))(t)
		entriesBefore := need(f.Node.Stats(f.ctx))(t).Applied

		var claims [count]atomic.Int32
		var running sync.WaitGroup
		for worker := range workers {
			running.Go(func() {
				due := bson.D{{Key: "state", Value: "ready"}, {Key: "runAt", Value: bson.M{"$lte": f.now().Add(time.Duration(worker) * time.Second)}}}
				for {
					claimed, err := jobs.FindOneAndUpdate(f.ctx, due, bson.M{"$set": bson.M{"state": "running"}},
						options.FindOneAndUpdate().SetSort(bson.M{c.field: c.direction})).Raw()
					if err != nil {
						if left, countErr := jobs.CountDocuments(f.ctx, due); !errors.Is(err, mongo.ErrNoDocuments) || left > 0 || countErr != nil {
							t.Errorf("%s: with %d jobs left (%v), a claim failed: %v", c.name, left, countErr, err)
						}
						return
					}
					claims[claimed.Lookup("_id").AsInt64()].Add(1)
				}
			})
		}
		running.Wait()
		if entries := need(f.Node.Stats(f.ctx))(t).Applied - entriesBefore; c.sharesEntries && entries > count/2 {
			t.Errorf("%s: %d claims took %d entries", c.name, count, entries)
		}
		for i := range claims {
			if n := claims[i].Load(); n != 1 || !events.Next(f.ctx) || events.Current.Lookup("documentKey", "_id").AsInt64() != int64(i) {
				t.Fatalf("%s: job %d was claimed %d times, and the event in its place is %s", c.name, i, n, events.Current)
			}
		}
		f.must(events.Close(f.ctx))
	}
}
