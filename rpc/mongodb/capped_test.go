package mongodb_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

func (f *fixture) capped(count int64) *mongo.Collection {
	db := f.driver("")
	f.must(db.CreateCollection(f.ctx, "log", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20).SetMaxDocuments(count)))
	return db.Collection("log")
}

// verify checks the stored indexes and statistics against the records.
func (f *fixture) verify() {
	f.t.Helper()
	if report := need(f.lapse.Verify(f.ctx))(f.t); !report.Complete() || len(report.Audits[0].Problems) > 0 {
		f.t.Errorf("verify has found %+v", report)
	}
}

func TestEvictionPassesOverProtectedDocuments(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, native := f.capped(2), f.lapse.Collection("app.log")
	need(c.InsertMany(f.ctx, []M{{"_id": "z"}, {"_id": "y"}}))(t)
	need(native.Hold(f.ctx, "z"))(t)
	need(native.Put(f.ctx, "x", M{}))(t)
	f.expect(f.ids(c.Find(f.ctx, M{})), `"z"`, `"x"`)

	f.must(native.Configure(f.ctx, client.MinRetention(time.Hour)))
	f.expectCode(errorOf(c.InsertOne(f.ctx, M{"_id": "w"})), 20)
	need(native.Release(f.ctx, "z"))(t)
	f.clock.Advance(time.Hour)
	need(c.InsertOne(f.ctx, M{"_id": "w"}))(t)
	f.expect(f.ids(c.Find(f.ctx, M{})), `"x"`, `"w"`)
	f.verify()
}

func TestATailableCursor(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.capped(3)
	tail := func(kind options.CursorType) *mongo.Cursor {
		return need(c.Find(f.ctx, M{"skip": nil}, options.Find().SetCursorType(kind).SetMaxAwaitTime(time.Minute)))(t)
	}
	if tail(options.Tailable).ID() != 0 {
		t.Error("a cursor on an empty collection has stayed open")
	}
	need(c.InsertOne(f.ctx, M{"_id": 9}))(t)
	awaiting, overtaken := tail(options.TailableAwait), tail(options.Tailable)
	next := func(cursor *mongo.Cursor) string {
		if !cursor.Next(f.ctx) {
			return cursor.Err().Error()
		}
		return idOf(cursor.Current)
	}
	f.expect([]string{next(awaiting), next(overtaken)}, "9", "9")
	if overtaken.TryNext(f.ctx) || overtaken.ID() == 0 {
		t.Errorf("at the end, got %s, %v", overtaken.Current, overtaken.Err())
	}
	found := make(chan string)
	go func() { found <- next(awaiting) }()
	need(c.InsertOne(f.ctx, M{"_id": 8, "skip": true}))(t)
	need(c.InsertOne(f.ctx, M{"_id": 7}))(t)
	f.expect([]string{<-found}, "7")

	need(c.InsertMany(f.ctx, []M{{"_id": 6}, {"_id": 5}}))(t)
	f.expect([]string{next(awaiting), next(awaiting)}, "6", "5")
	overtaken.Next(f.ctx)
	f.expectCode(overtaken.Err(), 136)
}

func TestATailableCursorGoesOnPastAHeldDocument(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	f.must(db.CreateCollection(f.ctx, "c", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20).SetMaxDocuments(3)))
	c := db.Collection("c")
	need(c.InsertOne(f.ctx, M{"_id": "held"}))(t)
	need(f.lapse.Collection("app.c").Hold(f.ctx, "held"))(t)
	need(c.InsertMany(f.ctx, []M{{"_id": 1}, {"_id": 2}, {"_id": 3}, {"_id": 4}}))(t)
	cursor := need(c.Find(f.ctx, M{}, options.Find().SetCursorType(options.Tailable).SetBatchSize(1)))(t)
	var ids []string
	for cursor.TryNext(f.ctx) {
		ids = append(ids, idOf(cursor.Current))
	}
	f.must(cursor.Err())
	f.expect(ids, `"held"`, "3", "4")
}
