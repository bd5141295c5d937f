package mongodb_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

func TestAPipelineReturnsNoJoinedDocumentThatHasExpired(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	need(db.Collection("c").InsertMany(f.ctx, []M{{"_id": 1}, {"_id": 2}}))(t)
	need(db.Collection("sessions").InsertMany(f.ctx, []M{{"_id": 1}, {"_id": 2}}))(t)
	need(f.lapse.Collection("app.sessions").SetRule(f.ctx, client.Rule{Lifetime: time.Minute}))(t)
	lookup, sort := M{"$lookup": M{"from": "sessions", "localField": "_id", "foreignField": "_id", "as": "found"}}, M{"$sort": M{"_id": 1}}
	open := func(read int, stages ...M) func() (bson.Raw, error) {
		cursor := need(db.Collection("c").Aggregate(f.ctx, stages, options.Aggregate().SetBatchSize(1)))(t)
		for range read {
			if !cursor.Next(f.ctx) {
				t.Fatal(cursor.Err())
			}
		}
		return func() (bson.Raw, error) {
			if cursor.Next(f.ctx) {
				return cursor.Current, nil
			}
			return nil, cursor.Err()
		}
	}
	streamed, union := open(1, lookup), open(3, M{"$unionWith": "sessions"})
	sorted, sortedUnion := open(1, lookup, sort), open(1, M{"$unionWith": "sessions"}, sort)
	f.clock.Advance(time.Minute)

	if doc, err := streamed(); err != nil || doc.Lookup("found").String() != "[]" {
		t.Errorf("a join gave %v, %v", doc, err)
	}
	if doc, err := union(); doc != nil || err != nil {
		t.Errorf("a union gave %v, %v", doc, err)
	}
	for _, next := range []func() (bson.Raw, error){sorted, sortedUnion} {
		if doc, err := next(); !hasCode(err, 175) {
			t.Errorf("a sorted pipeline gave %v, %v", doc, err)
		}
	}
}

func TestAPipelineLooksUpAgainTheJoinedDocumentsThatItHasKept(t *testing.T) {
	t.Parallel()
	f := start(t)
	db, sessions := f.driver(""), f.lapse.Collection("app.sessions")
	need(db.Collection("c").InsertOne(f.ctx, M{"_id": "a", "of": []string{"1", "2", "3"}}))(t)
	lookup, sort := M{"$lookup": M{"from": "sessions", "localField": "of", "foreignField": "_id", "as": "found"}}, M{"$sort": M{"_id": 1}}
	unwind := M{"$unwind": "$found"}
	for name, c := range map[string]struct {
		change func()
		fails  bool
	}{
		"nothing":                 {func() {}, false},
		"an erase of the first":   {func() { need(sessions.Erase(f.ctx, `="1"`))(t) }, false},
		"an erase of a later one": {func() { need(sessions.Erase(f.ctx, `="3"`))(t) }, true},
		"a deadline that was not there": {func() {
			need(sessions.Touch(f.ctx, `="3"`, client.TTL(time.Second)))(t)
			f.clock.Advance(time.Second)
		}, true},
	} {
		f.must(db.Collection("sessions").Drop(f.ctx))
		need(db.Collection("sessions").InsertMany(f.ctx, []M{{"_id": "1"}, {"_id": "2"}, {"_id": "3"}}))(t)
		var cursors []*mongo.Cursor
		for _, stages := range [][]M{{lookup, unwind}, {lookup, unwind, sort}, {{"$match": M{"_id": "none"}}, {"$unionWith": "sessions"}, sort}} {
			cursors = append(cursors, need(db.Collection("c").Aggregate(f.ctx, stages, options.Aggregate().SetBatchSize(1)))(t))
		}
		c.change()
		for i, cursor := range cursors {
			var docs []M
			if err := cursor.All(f.ctx, &docs); c.fails && !hasCode(err, 175) || !c.fails && (err != nil || len(docs) != 3) {
				t.Errorf("after %s, pipeline %d gave %v, %v", name, i, docs, err)
			}
		}
	}
}

func TestAPipelineNeedsAccessToEachOfItsCollections(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	token, _, err := f.lapse.CreateToken(f.ctx, client.Grant{Role: client.RoleAdmin, Collections: []string{"app.c"}})
	f.must(err)
	need(f.lapse.Collection("app.secrets").Put(f.ctx, "a", M{"secret": 1}))(t)
	c := f.driver(token).Collection("c")
	need(c.InsertOne(f.ctx, M{"_id": "a"}))(t)
	for _, stage := range []M{
		{"$lookup": M{"from": "secrets", "localField": "_id", "foreignField": "_id", "as": "found"}},
		{"$lookup": M{"from": "secrets", "pipeline": []M{{"$count": "n"}}, "as": "found"}},
		{"$facet": M{"all": []M{{"$unionWith": "secrets"}}}}, {"$merge": "secrets"}, {"$out": "secrets"},
	} {
		if _, err := c.Aggregate(f.ctx, []M{stage}); !hasCode(err, 13) {
			t.Errorf("%v gave %v", stage, err)
		}
	}
}

func TestOutKeepsRulesAndIsBoundByHolds(t *testing.T) {
	t.Parallel()
	f := start(t)
	db, target := f.driver(""), f.lapse.Collection("app.target")
	need(db.Collection("c").InsertOne(f.ctx, M{"_id": "a", "n": 2}))(t)
	need(target.Put(f.ctx, "a", M{"n": 1}))(t)
	need(target.SetRule(f.ctx, client.Rule{Lifetime: 2 * time.Hour}))(t)
	need(target.Hold(f.ctx, "a"))(t)
	for _, stage := range []string{"$out", "$merge"} {
		if _, err := db.Collection("c").Aggregate(f.ctx, []M{{stage: "target"}}); err == nil {
			t.Errorf("%s has replaced a held document", stage)
		}
	}
	if names := need(db.ListCollectionNames(f.ctx, M{}))(t); len(names) != 2 {
		t.Errorf("the collections are %v", names)
	}

	need(target.Release(f.ctx, "a"))(t)
	need(db.Collection("c").Aggregate(f.ctx, []M{{"$out": "target"}}))(t)
	var doc struct{ N int }
	if left, _ := need(target.Get(f.ctx, "a", &doc))(t).TTL(); doc.N != 2 || left != 2*time.Hour {
		t.Errorf("the result is %+v, and expires in %v", doc, left)
	}

	f.must(target.Configure(f.ctx, client.MinRetention(time.Minute)))
	if _, err := db.Collection("c").Aggregate(f.ctx, []M{{"$out": "target"}}); !hasCode(err, 20) {
		t.Errorf("with a minimum retention, $out gave %v", err)
	}
}

func TestANameMayRepeatInAFilterOrAnUpdateButNotInADocument(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	twice := func(name string, a, b any) bson.D { return bson.D{{Key: name, Value: a}, {Key: name, Value: b}} }
	need(c.InsertMany(f.ctx, []M{{"n": 1}, {"n": 5}, {"n": 9}}))(t)
	need(c.UpdateMany(f.ctx, twice("n", M{"$gt": 1}, M{"$lt": 9}), twice("$set", M{"a": 1}, M{"b": 1})))(t)
	if n := need(c.CountDocuments(f.ctx, M{"a": 1, "b": 1}))(t); n != 1 {
		t.Errorf("%d documents were updated", n)
	}
	for _, err := range []error{errorOf(c.InsertOne(f.ctx, twice("n", 1, 2))), errorOf(c.UpdateOne(f.ctx, M{}, M{"$set": M{"o": twice("n", 1, 2)}}))} {
		if !hasCode(err, 22) {
			t.Errorf("storing a name twice gave %v", err)
		}
	}
}

func TestOutOntoItsSourceLengthensNoLife(t *testing.T) {
	t.Parallel()
	f := start(t)
	put := func(collection string, options ...client.Option) {
		need(f.lapse.Collection("app."+collection).Put(f.ctx, "a", M{"n": 1}, options...))(t)
	}
	put("own", client.TTL(time.Hour))
	put("parents")
	put("children", client.Parent("app.parents", "a"))
	put("lifetime")
	need(f.lapse.Collection("app.lifetime").SetRule(f.ctx, client.Rule{Lifetime: time.Hour}))(t)
	put("plain")
	for name, refused := range map[string]bool{"own": true, "parents": true, "children": true, "lifetime": true, "plain": false} {
		if _, err := f.driver("").Collection(name).Aggregate(f.ctx, []M{{"$out": name}}); refused && !hasCode(err, 20) || !refused && err != nil {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for _, join := range []M{
		{"$unionWith": "own"}, {"$facet": M{"all": []M{{"$lookup": M{"from": "own", "pipeline": []M{}, "as": "joined"}}}}},
	} {
		f.expectCode(errorOf(f.driver("").Collection("plain").Aggregate(f.ctx, []M{join, {"$out": "own"}})), 20)
	}
}

func TestOutLeavesNoEventsOfItsOwnAndKeepsTheFeedsMode(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	need(db.Collection("c").InsertMany(f.ctx, []M{{"_id": "ada", "n": 1}, {"_id": "bob", "n": 1}}))(t)
	need(db.Collection("unique").Indexes().CreateOne(f.ctx, mongo.IndexModel{Keys: M{"n": 1}, Options: options.Index().SetUnique(true)}))(t)
	stream := need(db.Watch(f.ctx, []M{}))(t)
	if _, err := db.Collection("c").Aggregate(f.ctx, []M{{"$out": "unique"}}); !hasCode(err, 11000) {
		t.Errorf("a duplicate gave %v", err)
	}
	need(db.Collection("c").Aggregate(f.ctx, []M{{"$out": "copy"}}))(t)
	need(db.Collection("copy").InsertOne(f.ctx, M{"_id": "cy"}))(t)
	events, _ := f.summaries(stream, 2)
	f.expect(events, "rename app tmp.agg_out.0 app copy", `insert app copy "cy"`)

	target := f.lapse.Collection("app.copy")
	for _, feed := range []client.FeedMode{client.FeedOff, client.FeedKeys, client.FeedValues, client.FeedAuto} {
		f.must(target.Configure(f.ctx, client.Feed(feed)))
		before := need(target.Info(f.ctx))(t)
		need(db.Collection("c").Aggregate(f.ctx, []M{{"$out": "copy"}}))(t)
		if after := need(target.Info(f.ctx))(t); after.Feed != before.Feed || after.FeedKeysChosen != before.FeedKeysChosen {
			t.Errorf("$out has changed the feed from %+v to %+v", before, after)
		}
	}
}

func TestUnwindCountsTheArraysThatItHolds(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	need(c.InsertOne(f.ctx, M{"text": strings.Repeat("x", 3<<20), "a": []int{1}}))(t)
	facets := M{}
	for i := range 30 {
		facets[strconv.Itoa(i)] = []M{{"$set": M{"a": []any{"$text", 1}}}, {"$unwind": "$a"}, {"$count": "n"}}
	}
	// Each pipeline lets go of its array before the next one runs.
	need(c.Aggregate(f.ctx, []M{{"$facet": facets}}))(t)
	nested := slices.Repeat([]M{{"$set": M{"a": []int{1, 2}}}, {"$unwind": "$a"}}, 30)
	if _, err := c.Aggregate(f.ctx, append(nested, M{"$limit": 1})); !hasCode(err, 292) {
		t.Errorf("30 stages that each hold 3 MiB gave %v", err)
	}
}
