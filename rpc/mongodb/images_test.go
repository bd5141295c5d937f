package mongodb_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testcluster"
)

// feedImages returns the cause of each event in the feed of app.c, with the images that are kept.
func (f *fixture) feedImages() (events []string) {
	for e, err := range f.lapse.Collection("app.c").Watch(f.ctx, client.Oldest(), client.NoFollow()) {
		f.must(err)
		events = append(events, string(e.Cause)+map[bool]string{true: "+old"}[e.Old.Exists()]+map[bool]string{true: "+new"}[e.New.Exists()])
	}
	return events
}

func (f *fixture) setImages(db *mongo.Database, enabled bool) error {
	return db.RunCommand(f.ctx, bson.D{{Key: "collMod", Value: "c"}, {Key: "changeStreamPreAndPostImages", Value: M{"enabled": enabled}}}).Err()
}

func TestAPlainChangeStreamKeepsNoOldDocument(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	stream := need(c.Watch(f.ctx, []M{brief}))(t)
	need(c.InsertOne(f.ctx, bson.D{{Key: "_id", Value: 1.0}, {Key: "a", Value: bson.D{{Key: "b", Value: 1}, {Key: "c", Value: 1}}}}))(t)
	need(c.UpdateByID(f.ctx, 1, M{"$set": M{"a.b": 2}, "$unset": M{"a.c": 1}}))(t)
	need(c.DeleteOne(f.ctx, M{"_id": 1}))(t)
	f.expect(f.feedImages(), "put+new", "put+new", "deleted")

	// The stream can still read the events before a drop, which nobody else can.
	f.must(c.Drop(f.ctx))
	f.expect(f.feedImages(), "put", "put", "deleted", "dropped")
	events, _ := f.events(stream, 4)
	f.expect(events,
		`"operationType":"insert","documentKey":{"_id":1.0},"fullDocument":{"_id":1.0,"a":{"b":1,"c":1}}}`,
		`"operationType":"update","documentKey":{"_id":1.0},"updateDescription":{"updatedFields":{"a.b":2},"removedFields":["a.c"],"truncatedArrays":[]}}`,
		`"operationType":"delete","documentKey":{"_id":1.0}}`,
		`"operationType":"drop"}`)
}

func TestTurningImagesOffDiscardsTheOldDocuments(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	stream := need(c.Watch(f.ctx, []M{brief}))(t)
	f.must(f.setImages(db, true))
	need(c.InsertOne(f.ctx, M{"_id": 1}))(t)
	need(c.UpdateByID(f.ctx, 1, M{"$set": M{"n": 1}}))(t)
	f.expect(f.feedImages(), "put+new", "put+old+new")
	f.expect(need(f.lapse.Collection("app.c").Info(f.ctx))(t).NewImagesFor.Names(), "mongodb_images", "mongodb_change_stream")
	f.must(f.setImages(db, false))
	f.expect(f.feedImages(), "put+new", "put+new")
	events, _ := f.events(stream, 2)
	f.expect(events[1:], `"operationType":"update","documentKey":{"_id":1},"updateDescription":{"updatedFields":{"n":1},"removedFields":[],"truncatedArrays":[]}}`)
}

func TestAChangeStreamDoesNotOverrideAFeedSetToKeys(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	f.must(f.lapse.Collection("app.c").Configure(f.ctx, client.Feed(client.FeedKeys)))
	_, refusal := c.Watch(f.ctx, []M{})
	for _, err := range []error{refusal, f.setImages(db, true)} {
		if err == nil || !strings.Contains(err.Error(), "lapse collection set app.c --feed auto") {
			t.Errorf("got %v", err)
		}
	}
	need(c.InsertOne(f.ctx, M{"_id": 1}))(t)
	f.must(f.lapse.Collection("app.c").Configure(f.ctx, client.Feed(client.FeedAuto)))
	need(c.Watch(f.ctx, []M{}))(t)
	need(c.InsertOne(f.ctx, M{"_id": 2}))(t)
	f.expect(f.feedImages(), "put", "put+new")
}

func TestDocumentsAreKeptOnlyWhileAChangeStreamIsRead(t *testing.T) {
	t.Parallel()
	keys := need(testcluster.MakeKeys(filepath.Join(t.TempDir(), "certs")))(t)
	f := startWith(t, keys, func(config *server.Config) { config.Feed.Age = time.Second })
	admin := f.driver(keys.Root).Collection("c")
	token, _, err := f.lapse.CreateToken(f.ctx, client.Grant{Role: client.RoleRead})
	f.must(err)
	reader := f.driver(token).Collection("c")
	if _, err := reader.Watch(f.ctx, []M{}); !hasCode(err, 13) {
		t.Errorf("a reader opens the first stream: %v", err)
	}
	f.must(need(admin.Watch(f.ctx, []M{}))(t).Close(f.ctx))
	kept := func() bool {
		return need(f.lapse.Collection("app.c").Info(f.ctx))(t).NewImagesFor == client.ForMongoDBChangeStream
	}
	f.clock.Advance(2 * time.Minute)
	f.await("the request to lapse", func() bool { return !kept() })
	need(admin.InsertOne(f.ctx, M{"_id": 1}))(t)
	f.expect(f.feedImages(), "put")

	// No admin is needed again, and a stream that is still open asks again when it is read.
	stream := need(reader.Watch(f.ctx, []M{brief}, options.ChangeStream().SetMaxAwaitTime(time.Millisecond)))(t)
	if !kept() {
		t.Error("a second stream has the feed keep nothing")
	}
	f.clock.Advance(2 * time.Minute)
	f.await("the request to lapse again", func() bool { return !kept() })
	f.await("the stream to renew it", func() bool {
		stream.TryNext(f.ctx)
		f.must(stream.Err())
		return kept()
	})
}

func TestOnlyAChildOfAnExpiredParentIsMarkedAsExpired(t *testing.T) {
	t.Parallel()
	f := start(t)
	parents := f.lapse.Collection("parents")
	stream := need(f.driver("").Collection("c").Watch(f.ctx, []M{{"$match": M{"operationType": "delete"}}, brief}))(t)
	for _, c := range []struct {
		remove func()
		mark   string
	}{
		{func() { f.clock.Advance(time.Second) }, `,"expired":true`},
		{func() { need(parents.Delete(f.ctx, "p"))(t) }, ""},
		{func() { need(parents.Drop(f.ctx))(t) }, ""},
	} {
		need(parents.Put(f.ctx, "p", "", client.TTL(time.Second)))(t)
		need(f.lapse.Collection("app.c").Put(f.ctx, "a", M{}, client.Parent("parents", "p")))(t)
		c.remove()
		events, _ := f.events(stream, 1)
		f.expect(events, `"operationType":"delete","documentKey":{"_id":"a"}`+c.mark+"}")
	}
}

func TestAChangeStreamInFormat1HasTheFeedKeepValues(t *testing.T) {
	t.Parallel()
	f := startWith(t, nil, func(config *server.Config) { config.KeepFormat = true })
	db := f.driver("")
	c := db.Collection("c")
	stream := need(c.Watch(f.ctx, []M{brief}))(t)
	f.must(f.setImages(db, true))
	f.must(f.setImages(db, false))
	need(c.InsertOne(f.ctx, M{"_id": 1}))(t)
	need(c.UpdateByID(f.ctx, 1, M{"$set": M{"n": 1}}))(t)
	f.expect(f.feedImages(), "put+new", "put+old+new")
	events, _ := f.events(stream, 2)
	f.expect(events[1:], `"operationType":"update","documentKey":{"_id":1},"updateDescription":{"updatedFields":{"n":1},"removedFields":[],"truncatedArrays":[]}}`)
}
