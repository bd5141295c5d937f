package mongodb_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

func TestRenameMovesDocumentsIndexesRulesAndTheValidator(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	from, to := db.Collection("from"), db.Collection("to")
	f.must(db.CreateCollection(f.ctx, "from", options.CreateCollection().SetValidator(M{"bad": nil})))
	f.must(f.index(from, "at", expiring(1)))
	f.must(f.index(from, "u", options.Index().SetUnique(true)))
	onSource, onTarget := need(from.Watch(f.ctx, []M{}))(t), need(to.Watch(f.ctx, []M{}))(t)
	need(from.InsertMany(f.ctx, []M{{"_id": 1, "u": 1, "at": f.now()}, {"_id": 2, "u": 2}}))(t)
	need(to.InsertOne(f.ctx, M{"_id": 3}))(t)
	f.expectCode(f.rename(db, "app.from", "app.to", false), 48)
	f.expectCode(f.rename(db, "app.none", "app.to", true), 26)
	f.expectCode(f.rename(db, "app.from", "app.from", true), 20)
	f.expectCode(f.rename(db, "app.from", "app", true), 73)
	f.must(f.rename(db, "app.from", "app.to", true))

	f.expect(need(db.ListCollectionNames(f.ctx, M{}))(t), "to")
	f.expect(f.ids(to.Find(f.ctx, M{})), "1", "2")
	f.expectCode(errorOf(to.InsertOne(f.ctx, M{"u": 2})), 11000)
	f.expectCode(errorOf(to.InsertOne(f.ctx, M{"bad": 1})), 121)
	events, _ := f.summaries(onSource, 9)
	f.expect(events, "insert app from 1", "insert app from 2", "rename app from app to", "invalidate")
	events, _ = f.summaries(onTarget, 9)
	f.expect(events, "insert app to 3", "rename app from app to", "invalidate")
	f.clock.Advance(time.Second)
	f.expect(f.ids(to.Find(f.ctx, M{})), "2")
	f.verify()
}

func TestProtectedDocumentsAreNeitherRenamedNorReplaced(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	for _, name := range []string{"plain", "held", "retained"} {
		need(db.Collection(name).InsertOne(f.ctx, M{"_id": name}))(t)
	}
	need(f.lapse.Collection("app.held").Hold(f.ctx, "held"))(t)
	f.must(f.lapse.Collection("app.retained").Configure(f.ctx, client.MinRetention(time.Hour)))
	for _, name := range []string{"held", "retained"} {
		f.expectCode(f.rename(db, "app."+name, "app.new", false), 20)
		f.expectCode(f.rename(db, "app.plain", "app."+name, true), 20)
		f.expect(f.ids(db.Collection(name).Find(f.ctx, M{})), `"`+name+`"`)
	}
}

func TestAnEraseReachesTheEventsFromBeforeARename(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	start := need(db.Watch(f.ctx, []M{}))(t).ResumeToken()
	need(db.Collection("a").InsertMany(f.ctx, []M{{"_id": "ada"}, {"_id": "bob"}}))(t)
	f.must(f.rename(db, "app.a", "app.b", false))
	need(db.Collection("a").InsertOne(f.ctx, M{"_id": "ada"}))(t)
	need(f.lapse.Collection("app.b").Erase(f.ctx, "ada"))(t)
	events, _ := f.summaries(need(db.Watch(f.ctx, []M{}, options.ChangeStream().SetResumeAfter(start)))(t), 3)
	f.expect(events, `insert app a "bob"`, "rename app a app b", `insert app a "ada"`)
}

func TestAnEraseReachesTheEventsOfARenamedCollectionThatHasBeenDropped(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	start := need(db.Watch(f.ctx, []M{}))(t).ResumeToken()
	need(db.Collection("a").InsertMany(f.ctx, []M{{"_id": "ada"}, {"_id": "bob"}, {"_id": "cy"}}))(t)
	f.must(f.rename(db, "app.a", "app.b", false))
	f.must(db.Collection("b").Drop(f.ctx))
	need(f.lapse.Collection("app.b").Erase(f.ctx, "ada"))(t)
	f.must(db.CreateCollection(f.ctx, "b"))
	need(f.lapse.Collection("app.b").Erase(f.ctx, "bob"))(t)
	events, _ := f.summaries(need(db.Watch(f.ctx, []M{}, options.ChangeStream().SetResumeAfter(start)))(t), 2)
	f.expect(events, `insert app a "cy"`, "rename app a app b")
}
