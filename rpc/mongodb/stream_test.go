package mongodb_test

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// brief leaves out of an event what is the same in all, or never the same.
var brief = M{"$unset": []string{"clusterTime", "wallTime", "ns", "fullDocument.at", "fullDocumentBeforeChange.at"}}

// events returns the next few without their tokens, and those tokens.
func (f *fixture) events(stream *mongo.ChangeStream, count int) (events []string, tokens []bson.Raw) {
	f.t.Helper()
	for len(events) < count && stream.Next(f.ctx) {
		token := stream.Current.Lookup("_id").Document()
		events = append(events, string(document.ToJSON(stream.Current))[len(document.ToJSON(token))+len(`{"_id":,`):])
		tokens = append(tokens, append(bson.Raw{}, token...))
	}
	f.must(stream.Err())
	return events, tokens
}

func TestChangeStream(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	f.must(db.CreateCollection(f.ctx, "c", options.CreateCollection().SetChangeStreamPreAndPostImages(M{"enabled": true})))
	f.must(f.index(c, "at", expiring(0)))
	watch := func(o *options.ChangeStreamOptionsBuilder) (*mongo.ChangeStream, error) {
		return c.Watch(f.ctx, []M{brief}, o.SetFullDocumentBeforeChange(options.Required))
	}
	stream := need(watch(options.ChangeStream()))(t)
	need(c.InsertOne(f.ctx, bson.D{{Key: "_id", Value: 1}, {Key: "a", Value: M{"b": 1}}, {Key: "c", Value: 1}}))(t)
	need(c.UpdateByID(f.ctx, 1, M{"$set": M{"a.b": 2}, "$unset": M{"c": 1}}))(t)
	need(c.ReplaceOne(f.ctx, M{"_id": 1}, M{"at": f.now().Add(time.Second)}))(t)
	need(c.InsertOne(f.ctx, M{"_id": "2"}))(t)
	need(c.DeleteOne(f.ctx, M{"_id": "2"}))(t)
	f.clock.Advance(time.Second)
	events, tokens := f.events(stream, 6)
	f.expect(events,
		`"operationType":"insert","documentKey":{"_id":1},"fullDocument":{"_id":1,"a":{"b":1},"c":1}}`,
		`"operationType":"update","documentKey":{"_id":1},"updateDescription":{"updatedFields":{"a.b":2},"removedFields":["c"],"truncatedArrays":[]},`+
			`"fullDocumentBeforeChange":{"_id":1,"a":{"b":1},"c":1}}`,
		`"operationType":"replace","documentKey":{"_id":1},"fullDocument":{"_id":1},"fullDocumentBeforeChange":{"_id":1,"a":{"b":2}}}`,
		`"operationType":"insert","documentKey":{"_id":"2"},"fullDocument":{"_id":"2"}}`,
		`"operationType":"delete","documentKey":{"_id":"2"},"fullDocumentBeforeChange":{"_id":"2"}}`,
		`"operationType":"delete","documentKey":{"_id":1},"fullDocumentBeforeChange":{"_id":1},"expired":true}`)

	resumed, _ := f.events(need(watch(options.ChangeStream().SetResumeAfter(tokens[1]).SetBatchSize(1)))(t), 4)
	f.expect(resumed, events[2:]...)

	f.must(c.Drop(f.ctx))
	events, tokens = f.events(stream, 3)
	f.expect(events, `"operationType":"drop"}`, `"operationType":"invalidate"}`)
	events, _ = f.events(need(watch(options.ChangeStream().SetResumeAfter(tokens[0])))(t), 2)
	f.expect(events, `"operationType":"invalidate"}`)
	if _, err := watch(options.ChangeStream().SetResumeAfter(tokens[1])); !hasCode(err, 260) {
		t.Errorf("resuming after the end: %v", err)
	}
	need(c.InsertOne(f.ctx, M{"_id": 3}))(t)
	events, _ = f.events(need(watch(options.ChangeStream().SetStartAfter(tokens[1])))(t), 1)
	f.expect(events, `"operationType":"insert","documentKey":{"_id":3},"fullDocument":{"_id":3}}`)
}

func TestAnOpenChangeStreamShowsImagesOnceTheyAreOn(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	need(c.InsertOne(f.ctx, M{"_id": 1}))(t)
	stream := need(c.Watch(f.ctx, []M{brief}, options.ChangeStream().SetFullDocumentBeforeChange(options.Required)))(t)
	f.must(db.RunCommand(f.ctx, bson.D{{Key: "collMod", Value: "c"}, {Key: "changeStreamPreAndPostImages", Value: M{"enabled": true}}}).Err())
	need(c.DeleteOne(f.ctx, M{"_id": 1}))(t)
	events, _ := f.events(stream, 1)
	f.expect(events, `"operationType":"delete","documentKey":{"_id":1},"fullDocumentBeforeChange":{"_id":1}}`)
}

func TestAChangeStreamOutlastsItsTimeLimit(t *testing.T) {
	t.Parallel()
	f := start(t)
	s := f.socket()
	// The limit does bound the opening, so it is doubled until this machine meets it.
	const timeLimitExceeded, awaitMS = 50, 100
	var opened bson.Raw
	limitMS := 1
	f.await("the stream to open within its limit", func() bool {
		limitMS *= 2
		opened = s.run("app", need(document.FromJSON(fmt.Appendf(nil,
			`{"aggregate":"c","pipeline":[{"$changeStream":{}}],"cursor":{},"maxTimeMS":%d}`, limitMS)))(t))
		return codeOf(opened) != timeLimitExceeded
	})
	if codeOf(opened) != 0 {
		t.Fatalf("opening it gave %s", opened)
	}
	// There are no events, so each getMore waits for all of its time.
	more := value.With("getMore", opened.Lookup("cursor", "id")).Add("collection", value.Text("c")).Add("maxTimeMS", value.Int(awaitMS)).Raw()
	for waitedMS := 0; waitedMS <= limitMS; waitedMS += awaitMS {
		if reply := s.run("app", more); codeOf(reply) != 0 || reply.Lookup("cursor", "id").Int64() == 0 {
			t.Fatalf("after %d ms of a stream with a limit of %d ms, got %s", waitedMS, limitMS, reply)
		}
	}
}

func TestAPassingErrorSaysWhetherTheMembersHaveChanged(t *testing.T) {
	t.Parallel()
	f := start(t)
	s := f.socket()
	f.Node.Drain(f.ctx)
	refusal := s.run("app", need(document.FromJSON([]byte(`{"aggregate":"c","pipeline":[{"$changeStream":{}}],"cursor":{}}`)))(t))
	hello := s.run("admin", value.With("hello", value.Int(1)).Raw())
	if codeOf(refusal) != 10107 || !document.Field(refusal, "topologyVersion").Equal(hello.Lookup("topologyVersion")) {
		t.Errorf("got %s, and then %s", refusal, hello)
	}
}

func TestChangeStreamWithoutImages(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	need(c.InsertOne(f.ctx, M{"_id": 1}))(t)
	pipeline := []M{{"$match": M{"operationType": "update"}}, brief, {"$unset": "updateDescription"}}
	available := need(c.Watch(f.ctx, pipeline, options.ChangeStream().SetFullDocumentBeforeChange(options.WhenAvailable).SetFullDocument(options.UpdateLookup)))(t)
	required := need(c.Watch(f.ctx, pipeline, options.ChangeStream().SetFullDocumentBeforeChange(options.Required)))(t)
	idle := need(c.Watch(f.ctx, []M{{"$match": M{"operationType": "delete"}}}, options.ChangeStream().SetMaxAwaitTime(time.Millisecond)))(t)
	before := idle.ResumeToken().String()
	need(c.InsertOne(f.ctx, M{"_id": 2}))(t)
	need(c.UpdateByID(f.ctx, 1, M{"$set": M{"n": 1}}))(t)
	events, _ := f.events(available, 1)
	f.expect(events, `"operationType":"update","documentKey":{"_id":1},"fullDocument":{"_id":1,"n":1},"fullDocumentBeforeChange":null}`)
	if required.Next(f.ctx) || !hasCode(required.Err(), 47) {
		t.Errorf("a required image: %v", required.Err())
	}
	f.await("the token of a stream that matches nothing to move on", func() bool {
		if idle.TryNext(f.ctx) || idle.Err() != nil {
			t.Fatalf("got %s, %v", idle.Current, idle.Err())
		}
		return idle.ResumeToken().String() != before
	})
}
