package mongodb_test

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

// summaries returns the next few events, each as its type, its namespaces and its _id, and their tokens.
func (f *fixture) summaries(stream *mongo.ChangeStream, count int) (events []string, tokens []bson.Raw) {
	f.t.Helper()
	for len(events) < count && stream.Next(f.ctx) {
		var e struct {
			Type   string `bson:"operationType"`
			NS, To struct{ DB, Coll string }
			Key    bson.Raw `bson:"documentKey"`
		}
		f.must(stream.Decode(&e))
		words := []string{e.Type, e.NS.DB, e.NS.Coll, e.To.DB, e.To.Coll}
		if e.Key != nil {
			words = append(words, idOf(e.Key))
		}
		events = append(events, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
		tokens = append(tokens, append(bson.Raw{}, stream.Current.Lookup("_id").Document()...))
	}
	f.must(stream.Err())
	return events, tokens
}

func (f *fixture) rename(db *mongo.Database, from, to string, dropTarget bool) error {
	return db.Client().Database("admin").RunCommand(f.ctx, bson.D{{Key: "renameCollection", Value: from}, {Key: "to", Value: to}, {Key: "dropTarget", Value: dropTarget}}).Err()
}

func TestChangeStreamsOnADatabaseAndOnTheCluster(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	need(db.Collection("old").InsertOne(f.ctx, M{"_id": 0}))(t)
	database, cluster := need(db.Watch(f.ctx, []M{}))(t), need(db.Client().Watch(f.ctx, []M{}))(t)
	need(db.Collection("later").InsertOne(f.ctx, M{"_id": 1}))(t)
	need(db.Client().Database("apple").Collection("c").InsertOne(f.ctx, M{"_id": 2}))(t)
	need(db.Collection("old").UpdateByID(f.ctx, 0, M{"$set": M{"n": 1}}))(t)
	need(db.Collection("later").DeleteOne(f.ctx, M{}))(t)
	f.must(f.rename(db, "app.later", "app.new", false))
	f.must(db.Drop(f.ctx))
	need(db.Collection("again").InsertOne(f.ctx, M{"_id": 3}))(t)

	want := []string{"insert app later 1", "update app old 0", "delete app later 1", "rename app later app new", "drop app new", "drop app old", "dropDatabase app", "invalidate"}
	events, tokens := f.summaries(database, 99)
	f.expect(events, want...)
	for i, token := range tokens[:len(tokens)-1] {
		events, _ = f.summaries(need(db.Watch(f.ctx, []M{}, options.ChangeStream().SetResumeAfter(token).SetBatchSize(1)))(t), 99)
		f.expect(events, want[i+1:]...)
	}
	events, _ = f.summaries(need(db.Watch(f.ctx, []M{}, options.ChangeStream().SetStartAfter(tokens[len(tokens)-1])))(t), 1)
	f.expect(events, "insert app again 3")
	events, _ = f.summaries(cluster, 9)
	f.expect(events, append(append([]string{want[0], "insert apple c 2"}, want[1:7]...), "insert app again 3")...)
}

func TestADatabaseStreamKeepsOrderAcrossPages(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	stream := need(db.Watch(f.ctx, []M{}))(t)
	const count = 24
	for n := range count {
		need(db.Collection(string(rune('a'+n*n%5))).InsertOne(f.ctx, M{"_id": n, "text": strings.Repeat("x", 50<<10)}))(t)
	}
	for n := range int32(count) {
		if !stream.Next(f.ctx) || stream.Current.Lookup("fullDocument", "_id").Int32() != n {
			t.Fatalf("event %d is %.200s, %v", n, stream.Current, stream.Err())
		}
	}
}

func TestADatabaseStreamNeedsATokenForTheWholeDatabase(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	as := func(role client.Role, collections ...string) *mongo.Database {
		token, _, err := f.lapse.CreateToken(f.ctx, client.Grant{Role: role, Collections: collections})
		f.must(err)
		return f.driver(token)
	}
	admin, reader := as(client.RoleAdmin, "app.*"), as(client.RoleRead, "app.*")
	f.expectCode(errorOf(reader.Watch(f.ctx, []M{})), 13)
	need(admin.Watch(f.ctx, []M{}))(t)
	f.expectCode(errorOf(as(client.RoleAdmin, "app.c").Watch(f.ctx, []M{})), 13)
	f.expectCode(errorOf(admin.Client().Watch(f.ctx, []M{})), 13)
	f.clock.Advance(2 * time.Minute)
	stream := need(reader.Watch(f.ctx, []M{}))(t)
	need(admin.Collection("c").InsertOne(f.ctx, M{"_id": 1}))(t)
	events, _ := f.summaries(stream, 1)
	f.expect(events, "insert app c 1")
}

func TestAChangeStreamStartsAtTheOperationTimeOfAWrite(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	need(db.Watch(f.ctx, []M{}))(t)
	var times []bson.Timestamp
	for n := range 9 {
		var reply struct {
			OperationTime bson.Timestamp `bson:"operationTime"`
		}
		f.must(db.RunCommand(f.ctx, bson.D{{Key: "insert", Value: "c"}, {Key: "documents", Value: []M{{"_id": n}}}}).Decode(&reply))
		need(db.Collection("other").InsertOne(f.ctx, M{}))(t)
		times = append(times, reply.OperationTime)
		f.clock.Advance(400 * time.Millisecond)
	}
	for n, at := range times {
		for _, watch := range []func(options.Lister[options.ChangeStreamOptions]) (*mongo.ChangeStream, error){
			func(o options.Lister[options.ChangeStreamOptions]) (*mongo.ChangeStream, error) {
				return c.Watch(f.ctx, []M{}, o)
			},
			func(o options.Lister[options.ChangeStreamOptions]) (*mongo.ChangeStream, error) {
				return db.Watch(f.ctx, []M{}, o)
			},
		} {
			stream := need(watch(options.ChangeStream().SetStartAtOperationTime(&at)))(t)
			if !stream.Next(f.ctx) {
				t.Fatal(stream.Err())
			}
			if seconds, counter := stream.Current.Lookup("clusterTime").Timestamp(); seconds != at.T || counter != at.I || stream.Current.Lookup("documentKey", "_id").Int32() != int32(n) {
				t.Errorf("from %v, got %s", at, stream.Current)
			}
		}
	}

	// Turning the feed off and on discards its events.
	f.must(f.lapse.Collection("app.c").Configure(f.ctx, client.Feed(client.FeedOff)))
	f.must(f.lapse.Collection("app.c").Configure(f.ctx, client.Feed(client.FeedAuto)))
	f.expectCode(errorOf(c.Watch(f.ctx, []M{}, options.ChangeStream().SetStartAtOperationTime(&times[8]))), 286)
	future := bson.Timestamp{T: uint32(f.now().Unix() + 2)}
	stream := need(c.Watch(f.ctx, []M{}, options.ChangeStream().SetStartAtOperationTime(&future)))(t)
	need(c.InsertOne(f.ctx, M{"_id": "early"}))(t)
	f.clock.Advance(2 * time.Second)
	need(c.InsertOne(f.ctx, M{"_id": "late"}))(t)
	events, _ := f.summaries(stream, 1)
	f.expect(events, `insert app c "late"`)
}
