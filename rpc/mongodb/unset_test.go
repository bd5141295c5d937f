package mongodb_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

func TestADriverSeesNoFieldThatHasExpired(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	need(c.InsertMany(f.ctx, []M{{"_id": 1, "n": 2, "ip": "x"}, {"_id": 2, "n": 1, "ip": "y"}}))(t)
	need(f.lapse.Collection("app.c").SetRule(f.ctx, client.Rule{Unset: "ip", Lifetime: time.Minute}))(t)
	stream := need(c.Watch(f.ctx, []M{brief}))(t)
	sorted := need(c.Find(f.ctx, M{}, options.Find().SetSort(M{"n": 1}).SetBatchSize(1)))(t)
	derived := need(c.Aggregate(f.ctx, []M{{"$project": M{"address": "$ip"}}, {"$sort": M{"address": 1}}}, options.Aggregate().SetBatchSize(1)))(t)
	if !sorted.Next(f.ctx) || sorted.Current.Lookup("ip").IsZero() || !derived.Next(f.ctx) {
		t.Fatalf("before the deadline: %v, %v, %v", sorted.Current, sorted.Err(), derived.Err())
	}
	f.clock.Advance(time.Minute)

	// Both cursors have read their second document already.
	if !sorted.Next(f.ctx) || !sorted.Current.Lookup("ip").IsZero() {
		t.Errorf("a sorted cursor returned %v: %v", sorted.Current, sorted.Err())
	}
	if derived.Next(f.ctx) || !hasCode(derived.Err(), 175) {
		t.Errorf("a pipeline returned %v: %v", derived.Current, derived.Err())
	}
	events, _ := f.events(stream, 1)
	f.expect(events, `"operationType":"update","documentKey":{"_id":1},"updateDescription":{"updatedFields":{},"removedFields":["ip"],"truncatedArrays":[]}}`)
}

func TestACursorOnOneIDNoticesANewRuleThatUnsets(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	need(c.InsertOne(f.ctx, M{"_id": 1, "ip": "x", "all": []int{1, 2, 3}}))(t)
	cursor := need(c.Aggregate(f.ctx, []M{{"$match": M{"_id": 1}}, {"$unwind": "$all"}}, options.Aggregate().SetBatchSize(1)))(t)
	cursor.Next(f.ctx)
	f.clock.Advance(time.Minute)
	need(f.lapse.Collection("app.c").SetRule(f.ctx, client.Rule{Unset: "ip", Lifetime: time.Second}))(t)
	if cursor.Next(f.ctx) || !hasCode(cursor.Err(), 175) {
		t.Errorf("the pipeline returned %v: %v", cursor.Current, cursor.Err())
	}
}
