package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/internal/migrate/mongodb"
)

type mongoFixture struct {
	*fixture
	ctx      context.Context
	proxy    *mongoProxy
	from, to *mongo.Database
}

func newMongoFixture(t *testing.T) *mongoFixture {
	f := &mongoFixture{fixture: newFixture(t, func(n *node) string { return n.MongoDBAddress }), ctx: t.Context()}
	connect := func(n *node) *mongo.Database {
		c := must(mongo.Connect(options.Client().SetHosts([]string{n.MongoDBAddress}).SetDirect(true)))
		t.Cleanup(func() { check(c.Disconnect(context.Background())) })
		return c.Database("app")
	}
	f.from, f.to, f.proxy = connect(f.source), connect(f.target), startMongoProxy(t, f.source.MongoDBAddress)
	f.options.Source = must(mongodb.Open("mongodb://"+f.proxy.address+"/app?directConnection=true&serverMonitoringMode=poll", "", poll))
	f.options.Into = "app"
	t.Cleanup(f.options.Source.Close)
	return f
}

// doc reads Extended JSON, and keeps the order of its fields.
func doc(format string, args ...any) (d bson.D) {
	check(bson.UnmarshalExtJSON(fmt.Appendf(nil, format, args...), false, &d))
	return d
}

func date(t time.Time) string { return fmt.Sprintf(`{"$date": {"$numberLong": "%d"}}`, t.UnixMilli()) }

// command runs a command in the source.
func (f *mongoFixture) command(format string, args ...any) {
	f.t.Helper()
	if err := f.from.RunCommand(f.ctx, doc(format, args...)).Err(); err != nil {
		f.t.Fatal(err)
	}
}

func (f *mongoFixture) set(collection, id, fields string) {
	f.t.Helper()
	f.command(`{"update": %q, "updates": [{"q": {"_id": %s}, "u": {"$set": %s}, "upsert": true}]}`, collection, id, fields)
}

func (f *mongoFixture) targetHas(collection, filter string) bool {
	return must(f.to.Collection(collection).CountDocuments(f.ctx, doc("%s", filter))) > 0
}

// sameOnBothSides compares the two collections through the driver, without the migration's own comparison.
func (f *mongoFixture) sameOnBothSides(collection string) {
	f.t.Helper()
	dump := func(db *mongo.Database) string {
		var docs, indexes []bson.Raw
		check(must(db.Collection(collection).Find(f.ctx, bson.D{}, options.Find().SetSort(doc(`{"_id": 1}`)))).All(f.ctx, &docs))
		check(must(db.Collection(collection).Indexes().List(f.ctx)).All(f.ctx, &indexes))
		slices.SortFunc(indexes, func(a, b bson.Raw) int {
			return strings.Compare(a.Lookup("name").StringValue(), b.Lookup("name").StringValue())
		})
		return fmt.Sprint(must(db.ListCollectionSpecifications(f.ctx, bson.M{"name": collection}))[0].Options, indexes, docs)
	}
	if source, target := dump(f.from), dump(f.to); source != target {
		f.t.Errorf("the source has\n%.2000s\nand the target\n%.2000s", source, target)
	}
}

func TestMongoDBIsCopiedWithItsDefinitions(t *testing.T) {
	f := newMongoFixture(t)
	f.set("users", `"older than the validator"`, `{"email": 7}`)
	f.command(`{"collMod": "users", "validator": {"email": {"$type": "string"}}, "validationLevel": "moderate"}`)
	f.command(`{"createIndexes": "users", "indexes": [{"key": {"email": 1}, "name": "email", "unique": true},
		{"key": {"z": -1, "a": 1}, "name": "pair", "partialFilterExpression": {"z": {"$gt": 1}}}, {"key": {"seen": 1}, "name": "ttl", "expireAfterSeconds": 60}]}`)
	for i, id := range []string{`7`, `"7"`, `2.5`, `null`, `{"$oid": "0123456789abcdef01234567"}`, `{"b": 1, "a": 2}`} {
		f.set("users", id, fmt.Sprintf(`{"email": "u%d", "n": {"$numberLong": "1"}, "seen": %s}`, i, date(f.source.now())))
	}
	f.command(`{"create": "empty"}`)

	plan := f.start(dryRun).ends(nil).plans["app.users"]
	equal(t, "records", plan.Records, 7)
	equal(t, "never to expire", plan.Invalid.Count, 1)
	equal(t, "collections after a dry run", len(must(f.target.db.Collections(f.ctx))), 0)
	if _, err := os.Stat(f.options.Checkpoint); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a dry run has left a checkpoint: %v", err)
	}

	equal(t, "the same", f.start().ends(nil).comparisons["app.users"].Same, 7)
	f.sameOnBothSides("users")
	f.sameOnBothSides("empty")
	if _, err := f.to.Collection("users").InsertOne(f.ctx, doc(`{"email": 8}`)); err == nil {
		t.Error("the target has no validator")
	}
	f.target.clock.Advance(time.Minute)
	again := f.start().ends(nil).comparisons["app.users"]
	equal(t, "the same, a minute later", again.Same, 1)
	equal(t, "expired, a minute later", again.Expired, 6)
}

func TestComparisonFindsEachKindOfDifference(t *testing.T) {
	f := newMongoFixture(t)
	for _, id := range []string{"1", "2", "3"} {
		f.set("c", id, `{"n": 1}`)
	}
	f.start().ends(nil)
	f.set("c", "1", `{"n": 1.0}`)
	f.set("c", "4", `{"n": 1}`)
	f.command(`{"delete": "c", "deletes": [{"q": {"_id": 2}, "limit": 1}]}`)
	must(f.to.Collection("c").Indexes().CreateOne(f.ctx, mongo.IndexModel{Keys: doc(`{"n": 1}`)}))
	c := f.start().ends(migrate.ErrDifferent, "app.c", "--recopy").comparisons["app.c"]
	equal(t, "the comparison", fmt.Sprint(c.Same, c.Different, c.Extra, c.Missing, c.DifferentParts), `1 {1 ["1"]} {1 ["2"]} {1 ["4"]} [index n_1]`)

	f.start(follow).ends(migrate.ErrStale, "copied without --follow")
	f.start(recopy, dryRun).ends(nil)
	equal(t, "a dry run keeps the copy", f.targetHas("c", `{"_id": 2}`), true)
	f.start(recopy).ends(nil)
	f.sameOnBothSides("c")
}

func TestTargetThatIsInUseIsLeftAlone(t *testing.T) {
	f := newMongoFixture(t)
	f.set("a", "1", `{"n": 1}`)
	f.set("b", "1", `{"n": 1}`)
	b := f.target.db.Collection("app.b")
	must(b.Put(f.ctx, "1", "theirs"))
	f.start(recopy, skipRefused).ends(migrate.ErrOccupied, "app.b has records")
	equal(t, "collections", len(must(f.target.db.Collections(f.ctx))), 1)
	must(b.Delete(f.ctx, "1"))
	check(b.Configure(f.ctx, client.DefaultTTL(time.Hour)))
	f.start().ends(migrate.ErrOccupied, "a TTL setting")
	check(b.Configure(f.ctx, client.NoDefaultTTL(), client.MinRetention(time.Hour)))
	f.start().ends(migrate.ErrOccupied, "a minimum retention")
	f.start(func(o *migrate.Options) { o.Door.Address, o.Into = f.source.MongoDBAddress, "other" }).ends(errOther, "does not belong to the cluster")
	equal(t, "the source's collections", len(must(f.source.db.Collections(f.ctx))), 2)

	other := func(o *migrate.Options) { o.Into = "other" }
	f.start(other).ends(nil)
	equal(t, "records under the other name", f.target.count(t, "other.b"), 1)
	f.start().ends(errOther, "it is of another migration")

	// The checkpoint gives no right to a collection that someone has created since.
	must(f.target.db.Collection("other.b").Drop(f.ctx))
	must(f.target.db.Collection("other.b").Put(f.ctx, "1", "theirs"))
	f.start(other, recopy).ends(migrate.ErrOccupied, "other.b has records")
}

func TestWritesDuringAndAfterTheCopyArrive(t *testing.T) {
	f := newMongoFixture(t)
	f.command(`{"createIndexes": "c", "indexes": [{"key": {"u": 1}, "name": "u", "unique": true}, {"key": {"at": 1}, "name": "ttl", "expireAfterSeconds": 0}]}`)
	for i := range 20 {
		f.set("c", fmt.Sprint(i), fmt.Sprintf(`{"u": %d}`, i))
	}
	f.set("c", `"session"`, `{"u": "s", "at": `+date(f.source.now().Add(time.Minute))+`}`)
	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !stop.Load(); i++ {
			f.set("c", fmt.Sprint(i%30), fmt.Sprintf(`{"u": %d}`, 100+i))
			f.command(`{"delete": "c", "deletes": [{"q": {"_id": %d}, "limit": 1}]}`, i*7%30)
		}
	})
	r := f.start(follow)
	func() {
		defer writer.Wait()
		defer stop.Store(true)
		r.following()
	}()
	f.start(follow).ends(errOther, "cannot lock the checkpoint")

	f.target.clock.Advance(2 * time.Minute)
	equal(t, "the session is served after its deadline", f.targetHas("c", `{"_id": "session"}`), false)
	f.set("c", `"session"`, `{"at": `+date(f.source.now().Add(time.Hour))+`}`)
	r.await("the renewed session was back, whole", func() bool { return f.targetHas("c", `{"_id": "session", "u": "s"}`) })
	f.set("new", "1", `{"n": 1}`)
	f.set("c", "40", `{"u": "a"}`)
	f.set("c", "41", `{"u": "b"}`)
	r.cutOver()
	f.sameOnBothSides("c")
	f.sameOnBothSides("new")

	// While no migration runs, two documents exchange their unique values, and an _id changes its type.
	f.set("c", "40", `{"u": "spare"}`)
	f.set("c", "41", `{"u": "a"}`)
	f.set("c", "40", `{"u": "b"}`)
	f.command(`{"delete": "new", "deletes": [{"q": {}, "limit": 0}]}`)
	f.set("new", "1.0", `{"n": 2}`)
	equal(t, "plans of a resumed run", len(f.start(follow).cutOver().plans), 0)
	f.sameOnBothSides("c")
	f.sameOnBothSides("new")
}

func TestDuplicateInAFuzzyCopyWaitsForTheChangeThatFreesItsValue(t *testing.T) {
	f := newMongoFixture(t)
	f.command(`{"createIndexes": "c", "indexes": [{"key": {"u": 1}, "name": "u", "unique": true}]}`)
	f.set("c", "1", `{"u": "x"}`)
	f.set("c", "2", `{"u": "y"}`)
	f.proxy.intercept(func(name string, command bson.Raw) bson.M {
		if name != "find" || command.Lookup("sort").Type == 0 {
			return nil
		}
		// The copy reads the first document before these changes, and the second after them.
		f.set("c", "1", `{"u": "z"}`)
		f.set("c", "2", `{"u": "x"}`)
		return firstBatch(doc(`{"_id": 1, "u": "x"}`), doc(`{"_id": 2, "u": "x"}`))
	})
	f.start(follow).cutOver()
	f.sameOnBothSides("c")
}

func TestCopyResumesAcrossTypesOfID(t *testing.T) {
	f := newMongoFixture(t)
	var docs []any
	for i := range 1010 {
		docs = append(docs, bson.M{"_id": i})
	}
	must(f.from.Collection("c").InsertMany(f.ctx, append(docs, bson.M{"_id": "text"}, bson.M{"_id": bson.NewObjectID()}, bson.M{"_id": true})))
	var sorted atomic.Bool
	f.proxy.intercept(func(name string, command bson.Raw) bson.M {
		// Every request after the copy's first fails, as during an election.
		if sorted.Load() && (name == "getMore" || name == "find") {
			return commandError(43, "cursor id not found")
		}
		sorted.CompareAndSwap(false, name == "find" && command.Lookup("sort").Type != 0)
		return nil
	})
	r := f.start()
	var killed []byte
	r.await("the first page was in the checkpoint", func() bool {
		killed, _ = os.ReadFile(f.options.Checkpoint)
		return strings.Contains(string(killed), `"copied": 1000`)
	}).stop()
	r.ends(migrate.ErrInterrupted)
	equal(t, "records so far", f.target.count(t, "app.c"), 1000)

	f.proxy.intercept(nil)
	for range 2 { // The second run starts from the checkpoint that a kill would have left after the same writes.
		r = f.start().ends(nil)
		equal(t, "copied in all", r.progress.Copied, 1013)
		equal(t, "the same", r.comparisons["app.c"].Same, 1013)
		check(os.WriteFile(f.options.Checkpoint, killed, 0o600))
	}
}

func TestChangeOfACollectionInTheSourceStopsTheMigration(t *testing.T) {
	f := newMongoFixture(t)
	f.set("kept", "1", `{"n": 1}`)
	f.set("c", "1", `{"n": 1}`)
	r := f.start(follow).following()
	f.command(`{"createIndexes": "c", "indexes": [{"key": {"n": 1}, "name": "n"}]}`)
	r.ends(migrate.ErrStale, "app.c", "index n")

	r = f.start(follow, recopy).following()
	f.sameOnBothSides("c")
	f.command(`{"drop": "c"}`)
	r.ends(migrate.ErrStale, "app.c", "dropped or renamed")
	equal(t, "plans", len(r.plans), 1)
	equal(t, "records that the target keeps", f.target.count(t, "app.c"), 1)
	f.start(follow).ends(migrate.ErrStale, "dropped or renamed")

	f.set("cache", "1", `{"n": 1}`)
	f.start(follow, recopy, exclude("c", "ca*")).cutOver()
	equal(t, "collections, with some excluded", fmt.Sprint(must(f.to.ListCollectionNames(f.ctx, bson.D{}))), "[c kept]")
	f.start(follow, recopy).cutOver()
	equal(t, "collections", fmt.Sprint(must(f.to.ListCollectionNames(f.ctx, bson.D{}))), "[cache kept]")
}

func TestAnotherServerIsNotTakenForLapse(t *testing.T) {
	f := newMongoFixture(t)
	equal(t, "Lapse is recognised", f.options.Source.IsLapse(f.ctx), true)
	for _, reply := range []bson.M{{"ok": 1.0, "gitVersion": "5d7a1c"}, commandError(13, "not authorized")} {
		f.proxy.intercept(func(name string, _ bson.Raw) bson.M { return map[string]bson.M{"buildInfo": reply}[name] })
		equal(t, fmt.Sprint(reply), f.options.Source.IsLapse(f.ctx), false)
	}
}

func TestExclusionMustMatchACollection(t *testing.T) {
	f := newMongoFixture(t)
	f.set("private", "1", `{"n": 1}`)
	f.set("public", "1", `{"n": 1}`)
	for _, pattern := range []string{"app.private", "privat", "app.priv*", "*ate"} {
		f.start(exclude("public", pattern)).ends(errOther, pattern+`" matches nothing`, `["private" "public"]`)
		f.start(exclude(pattern), dryRun).ends(errOther, "matches nothing")
	}
	equal(t, "collections", len(must(f.to.ListCollectionNames(f.ctx, bson.D{}))), 0)

	// The same command resumes after the excluded collection has gone.
	f.start(exclude("priv*")).ends(nil)
	f.command(`{"drop": "private"}`)
	f.start(exclude("priv*")).ends(nil)
	equal(t, "collections", fmt.Sprint(must(f.to.ListCollectionNames(f.ctx, bson.D{}))), "[public]")
}

func TestCappedCollectionKeepsItsOrderAndARenameIsCopiedAgain(t *testing.T) {
	f := newMongoFixture(t)
	f.command(`{"create": "jobs", "capped": true, "size": 100000, "max": 4}`)
	f.command(`{"insert": "jobs", "documents": [{"_id": 9}, {"_id": 3}, {"_id": 7}]}`)
	f.command(`{"createIndexes": "old", "indexes": [{"key": {"_id": "hashed"}, "name": "shard"}]}`)
	f.set("old", "1", `{"n": 1}`)
	r := f.start(follow).following()
	f.command(`{"insert": "jobs", "documents": [{"_id": 5}, {"_id": 1}]}`)
	r.cutOver()
	var jobs []struct {
		ID int `bson:"_id"`
	}
	check(must(f.to.Collection("jobs").Find(f.ctx, bson.D{})).All(f.ctx, &jobs))
	equal(t, "the order", fmt.Sprint(jobs), "[{3} {7} {5} {1}]")
	f.sameOnBothSides("jobs")

	r = f.start(follow).following()
	check(f.from.Client().Database("admin").RunCommand(f.ctx, doc(`{"renameCollection": "app.old", "to": "app.new"}`)).Err())
	r.ends(migrate.ErrStale, "app.old", "dropped or renamed")
	f.start(follow, recopy).cutOver()
	f.sameOnBothSides("new")
	equal(t, "records under the old name", f.target.count(t, "app.old"), 0)
}

// The replies here are of the forms that MongoDB's manual gives, for what Lapse as a source cannot have.
func TestWhatOnlyMongoDBHasIsReportedFirst(t *testing.T) {
	f := newMongoFixture(t)
	now := f.source.now()
	f.set("c", `"live"`, `{"at": `+date(now)+`}`)
	f.set("c", `"overdue"`, `{"at": `+date(now.Add(-time.Hour))+`}`)
	f.set("c", `"text"`, `{"at": "2030-01-01"}`)
	f.set("c", `"millis"`, fmt.Sprintf(`{"at": %d}`, now.UnixMilli()))
	oversize := firstBatch(bson.D{{Key: "_id", Value: "huge"}, {Key: "v", Value: make([]byte, 4<<20)}}, bson.M{"_id": strings.Repeat("k", 5000)}, bson.M{"_id": "small"},
		bson.D{{Key: "_id", Value: "dollar"}, {Key: "$price", Value: 1}}, bson.D{{Key: "_id", Value: "stamp"}, {Key: "at", Value: bson.Timestamp{}}})
	f.proxy.intercept(func(name string, command bson.Raw) bson.M {
		switch collection, _ := command.Index(0).Value().StringValueOK(); {
		case name == "listCollections":
			return firstBatch(
				doc(`{"name": "c", "type": "collection", "options": {"validator": {"$where": "true"}}, "info": {"readOnly": false}}`),
				doc(`{"name": "big", "type": "collection", "options": {}}`), doc(`{"name": "a/b", "type": "collection", "options": {}}`),
				doc(`{"name": "recent", "type": "view", "options": {"viewOn": "c", "pipeline": []}, "info": {"readOnly": true}}`),
				doc(`{"name": "weather", "type": "timeseries", "options": {"timeseries": {"timeField": "t", "granularity": "seconds"}}}`),
				doc(`{"name": "system.views", "type": "collection", "options": {}}`), doc(`{"name": "system.buckets.weather", "type": "collection", "options": {}}`))
		case name == "listIndexes" && collection == "c":
			return firstBatch(doc(`{"v": 2, "key": {"_id": 1}, "name": "_id_"}`),
				doc(`{"v": 2, "key": {"at": 1.0}, "name": "at_1", "background": true, "expireAfterSeconds": 60}`),
				doc(`{"v": 2, "key": {"_fts": "text", "_ftsx": 1}, "name": "words", "weights": {"title": 1}, "default_language": "english", "textIndexVersion": 3}`))
		case name == "listIndexes":
			return firstBatch(doc(`{"v": 2, "key": {"_id": 1}, "name": "_id_"}`))
		case name == "find" && collection == "big":
			return oversize
		}
		return nil
	})
	plans := f.start().ends(migrate.ErrRefused, "--skip-refused").plans
	equal(t, "collections after the refusal", len(must(f.target.db.Collections(f.ctx))), 0)
	equal(t, "plans", len(plans), 5)
	equal(t, "left out", plans["app.recent"].LeftOut && plans["app.weather"].LeftOut && plans["app.a/b"].LeftOut, true)
	contains(t, fmt.Sprint(plans["app.c"].RefusedParts), "index words", "option validator", "$where")
	equal(t, "refused parts", len(plans["app.c"].RefusedParts), 2)
	equal(t, "expired", fmt.Sprint(plans["app.c"].Expired), `{1 ["overdue"]}`)
	contains(t, fmt.Sprint(plans["app.c"].Invalid), "{2 ", `"text": at is the text`, `"millis": at is the number`)
	contains(t, fmt.Sprint(plans["app.big"].Refused), "{4 ", `"huge": it has`, "4 MiB", "kkk…", "starts with $", "empty timestamp")

	r := f.start(skipRefused).ends(nil)
	c, big := r.comparisons["app.c"], r.comparisons["app.big"]
	equal(t, "the comparisons", fmt.Sprint(c.Same, c.Expired, big.Same, big.Refused.Count), "3 1 1 4")
	equal(t, "the overdue document is served", f.targetHas("c", `{"_id": "overdue"}`), false)
}

func TestChangeStreamThatCannotBeRead(t *testing.T) {
	f := newMongoFixture(t)
	f.set("c", "1", `{"n": 1}`)
	answerWatch := func(reply bson.M) {
		f.proxy.intercept(func(name string, _ bson.Raw) bson.M {
			if name == "aggregate" {
				return reply
			}
			return nil
		})
	}
	answerWatch(commandError(40573, "The $changeStream stage is only supported on replica sets"))
	f.start(follow).ends(errOther, "standalone")
	equal(t, "collections", len(must(f.target.db.Collections(f.ctx))), 0)

	f.proxy.intercept(nil)
	f.start(follow).cutOver()
	f.set("c", "2", `{"n": 2}`)
	answerWatch(commandError(286, "the resume point may no longer be in the oplog"))
	f.start(follow).ends(migrate.ErrStale, "no longer has the changes", "--recopy")

	f.proxy.intercept(nil)
	f.start(follow, recopy).cutOver()
	f.sameOnBothSides("c")
	answerWatch(firstBatch(doc(`{"_id": {"_data": "00"}, "operationType": "rename"}`), doc(`{"_id": {"_data": "01"}, "operationType": "invalidate"}`)))
	f.start(follow).ends(migrate.ErrStale, "dropped or renamed")
}

func TestDrainGoesOnPastEmptyBatchesUntilTheSourcesTime(t *testing.T) {
	f := newMongoFixture(t)
	f.set("c", "1", `{"n": 1}`)
	batch := func(kind string, seconds int, events ...any) bson.M {
		token := bson.M{"_data": fmt.Sprintf("82%08X000000012B0229296E04", seconds)}
		return bson.M{"ok": 1.0, "cursor": bson.M{"id": int64(9), "ns": "app.c", kind: append(bson.A{}, events...), "postBatchResumeToken": token}}
	}
	var draining atomic.Bool
	var reads atomic.Int32
	f.proxy.intercept(func(name string, _ bson.Raw) bson.M {
		switch {
		case name == "aggregate":
			return batch("firstBatch", 100)
		case name == "ping":
			draining.Store(true)
			return bson.M{"ok": 1.0, "operationTime": bson.Timestamp{T: 200, I: 1}}
		case name != "getMore":
			return nil
		case !draining.Load():
			time.Sleep(poll)
			return batch("nextBatch", 100)
		}
		if n := reads.Add(1); n < 4 {
			return batch("nextBatch", 150)
		} else if n > 4 {
			return batch("nextBatch", 200)
		}
		// An event of a sharded collection has the shard key beside the _id.
		return batch("nextBatch", 160, doc(`{"_id": {"_data": "82"}, "operationType": "update", "documentKey": {"region": "eu", "_id": 1}}`))
	})
	r := f.start(follow).following()
	f.set("c", "1", `{"n": 2}`)
	r.cutOver()
	f.sameOnBothSides("c")
}
