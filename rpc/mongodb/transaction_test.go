package mongodb_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/document"
)

// begin starts a transaction, and returns the context of its commands and a function that commits it.
func (f *fixture) begin(db *mongo.Database) (_ context.Context, commit func() error) {
	session := need(db.Client().StartSession())(f.t)
	f.t.Cleanup(func() { session.EndSession(f.ctx) })
	f.must(session.StartTransaction())
	return mongo.NewSessionContext(f.ctx, session), func() error { return session.CommitTransaction(f.ctx) }
}

func (f *fixture) expectTransient(err error, code int) {
	f.t.Helper()
	if labeled, ok := errors.AsType[mongo.ServerError](err); !ok || !hasCode(err, code) || !labeled.HasErrorLabel("TransientTransactionError") {
		f.t.Fatalf("got %v, want a transient error %d", err, code)
	}
}

func (f *fixture) expectCode(err error, code int) {
	f.t.Helper()
	if !hasCode(err, code) {
		f.t.Fatalf("got %v, want the error %d", err, code)
	}
}

func TestATransactionReadsItsSnapshotAndItsOwnWrites(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c, other := db.Collection("c"), db.Collection("other")
	f.must(f.index(c, "n", options.Index()))
	need(c.InsertMany(f.ctx, []M{{"_id": 1, "n": 5}, {"_id": 2, "n": 4}, {"_id": 10, "n": 3}, {"_id": 11, "n": 2}, {"_id": 12, "n": 1}}))(t)
	in, commit := f.begin(db)
	need(c.UpdateMany(in, M{"n": M{"$gte": 4}}, M{"$inc": M{"n": 10}}))(t)
	need(c.DeleteOne(f.ctx, M{"_id": 11}))(t)
	need(c.UpdateByID(f.ctx, 12, M{"$set": M{"n": 99}}))(t)
	need(c.InsertOne(f.ctx, M{"_id": 13}))(t)
	need(c.InsertMany(in, []M{{"_id": 3, "n": 0}, {"_id": 4}, {"_id": 20, "n": 7}}))(t)
	need(c.DeleteMany(in, M{"_id": M{"$in": []int{4, 10}}}))(t)
	f.must(c.FindOneAndUpdate(in, M{"n": 7}, M{"$inc": M{"n": 1}}).Err())
	need(other.UpdateMany(in, M{"_id": M{"$gt": 0}}, M{"$setOnInsert": M{"_id": 5}}, options.UpdateMany().SetUpsert(true)))(t)

	inTwos := func() *options.FindOptionsBuilder { return options.Find().SetBatchSize(2) }
	ids := func(cursor *mongo.Cursor, err error) (ids []string) {
		for f.must(err); cursor.Next(in); {
			ids = append(ids, idOf(cursor.Current))
		}
		f.must(cursor.Err())
		return ids
	}
	f.expect(ids(c.Find(in, M{}, inTwos())), "1", "2", "3", "11", "12", "20")
	f.expect(ids(c.Find(in, M{}, inTwos().SetSort(M{"n": -1}))), "1", "2", "20", "11", "12", "3")
	f.expect(ids(c.Find(in, M{"_id": M{"$in": []int{3, 10, 11}}}, inTwos().SetSort(M{"_id": -1}))), "11", "3")
	if n := need(c.CountDocuments(in, M{"n": M{"$gt": 5}}))(t); n != 3 {
		t.Errorf("counted %d", n)
	}
	f.expect(f.ids(c.Find(f.ctx, M{})), "1", "2", "10", "12", "13")
	f.expect(f.ids(other.Find(f.ctx, M{})))

	f.must(commit())
	f.must(commit())
	f.expect(f.all(c.Find(f.ctx, M{"n": M{"$gt": 5}})), `{"_id":20,"n":8}`, `{"_id":2,"n":14}`, `{"_id":1,"n":15}`, `{"_id":12,"n":99}`)
	f.expect(f.ids(other.Find(f.ctx, M{})), "5")
}

func TestConcurrentTransactionsLoseNoUpdate(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	need(c.InsertMany(f.ctx, []M{{"_id": "from", "n": 20}, {"_id": "to", "n": 0}}))(t)
	transfer := func(in context.Context) (any, error) {
		var from struct{ N int }
		if err := c.FindOne(in, M{"_id": "from"}).Decode(&from); err != nil {
			return nil, err
		}
		if _, err := c.UpdateByID(in, "from", M{"$set": M{"n": from.N - 1}}); err != nil {
			return nil, err
		}
		return c.UpdateByID(in, "to", M{"$inc": M{"n": 1}})
	}
	var clients sync.WaitGroup
	for range 4 {
		session := need(db.Client().StartSession())(t)
		clients.Go(func() {
			defer session.EndSession(f.ctx)
			for range 5 {
				if _, err := session.WithTransaction(f.ctx, transfer); err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	f.expect(f.all(c.Find(f.ctx, M{})), `{"_id":"from","n":0}`, `{"_id":"to","n":20}`)
}

func TestADocumentThatExpiresDuringATransaction(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c, orders := db.Collection("c"), db.Collection("orders")
	f.must(f.index(c, "at", expiring(0)))
	soon := f.now().Add(time.Second)
	need(c.InsertMany(f.ctx, []M{{"_id": "written", "at": soon}, {"_id": "read", "at": soon}, {"_id": "shortened"}}))(t)
	writer, commitWriter := f.begin(db)
	need(c.UpdateByID(writer, "written", M{"$set": M{"at": soon.Add(time.Hour)}}))(t)
	reader, commitReader := f.begin(db)
	f.must(c.FindOne(reader, M{"_id": "read"}).Err())
	need(orders.InsertOne(reader, M{"_id": 1}))(t)
	late, commitLate := f.begin(db)
	need(c.InsertOne(late, M{"_id": "own", "at": soon}))(t)
	unaware, _ := f.begin(db)
	f.expect(f.ids(orders.Find(unaware, M{})))
	need(c.UpdateByID(f.ctx, "shortened", M{"$set": M{"at": soon}}))(t)

	f.clock.Advance(time.Second)
	f.expect(f.ids(c.Find(late, M{"at": M{"$exists": true}})))
	f.must(commitLate())
	f.expectTransient(c.FindOne(unaware, M{"_id": "shortened"}).Err(), 112)
	f.expectTransient(commitWriter(), 112)
	f.expectTransient(commitReader(), 112)
	f.expect(append(f.ids(c.Find(f.ctx, M{})), f.ids(orders.Find(f.ctx, M{}))...))
}

func TestATransactionDeletesAParentAndThenItsChild(t *testing.T) {
	t.Parallel()
	f := start(t)
	need(f.lapse.Collection("app.c").Put(f.ctx, "a", M{}))(t)
	need(f.lapse.Collection("app.c").Put(f.ctx, "b", M{}, client.Parent("app.c", "a")))(t)
	c := f.driver("").Collection("c")
	f.must(c.Database().Client().UseSession(f.ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		f.must(session.StartTransaction())
		need(c.DeleteMany(ctx, M{}))(t)
		return session.CommitTransaction(ctx)
	}))
	if count := need(c.CountDocuments(f.ctx, M{}))(t); count != 0 {
		t.Errorf("%d documents are left", count)
	}
}

func TestWhatATransactionIsRefused(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	token := func(g client.Grant) string {
		token, _, err := f.lapse.CreateToken(f.ctx, g)
		f.must(err)
		return token
	}
	db := f.driver(token(client.Grant{Role: client.RoleAdmin}))
	c := db.Collection("c")
	f.must(db.CreateCollection(f.ctx, "c", options.CreateCollection().SetValidator(M{"bad": nil})))
	f.must(db.CreateCollection(f.ctx, "log", options.CreateCollection().SetCapped(true).SetSizeInBytes(100)))
	f.must(f.index(c, "u", options.Index().SetUnique(true).SetSparse(true)))
	need(c.InsertMany(f.ctx, []M{{"_id": "held"}, {"_id": "a", "u": 1}}))(t)
	need(f.lapse.Collection("app.c").Hold(f.ctx, "held"))(t)
	var many []M
	for range 1001 {
		many = append(many, M{})
	}
	large := M{"text": strings.Repeat("x", 3<<20)}
	for name, refused := range map[string]struct {
		code int
		run  func(context.Context) error
	}{
		"a taken _id":     {11000, func(in context.Context) error { return errorOf(c.InsertOne(in, M{"_id": "first"})) }},
		"a stored value":  {11000, func(in context.Context) error { return errorOf(c.InsertOne(in, M{"u": 1})) }},
		"its own value":   {11000, func(in context.Context) error { return errorOf(c.InsertMany(in, []M{{"u": 2}, {"u": 2}})) }},
		"the validator":   {121, func(in context.Context) error { return errorOf(c.InsertOne(in, M{"bad": 1})) }},
		"a hold":          {20, func(in context.Context) error { return errorOf(c.DeleteOne(in, M{"_id": "held"})) }},
		"too many writes": {257, func(in context.Context) error { return errorOf(c.InsertMany(in, many)) }},
		"too many bytes":  {257, func(in context.Context) error { return errorOf(c.InsertMany(in, []M{large, large, large})) }},
		"a capped one":    {263, func(in context.Context) error { return errorOf(db.Collection("log").InsertOne(in, M{})) }},
		"a drop":          {263, func(in context.Context) error { return db.RunCommand(in, M{"drop": "c"}).Err() }},
	} {
		in, commit := f.begin(db)
		need(c.InsertOne(in, M{"_id": "first"}))(t)
		if err := refused.run(in); !hasCode(err, refused.code) {
			t.Errorf("%s: got %v, want %d", name, err, refused.code)
		}
		f.expectTransient(commit(), 251)
	}

	// A unique value may move between documents, but not to one that another write has taken meanwhile.
	in, commit := f.begin(db)
	need(c.UpdateByID(in, "a", M{"$set": M{"u": 2}}))(t)
	need(c.InsertOne(in, M{"_id": "b", "u": 1}))(t)
	need(c.InsertOne(f.ctx, M{"_id": "c", "u": 2}))(t)
	f.expectTransient(commit(), 112)

	reader := f.driver(token(client.Grant{Role: client.RoleRead, Collections: []string{"app.c"}}))
	in, _ = f.begin(reader)
	f.expectCode(errorOf(reader.Collection("c").InsertOne(in, M{})), 13)
	in, _ = f.begin(reader)
	f.expectCode(reader.Collection("log").FindOne(in, M{}).Err(), 13)
	f.expect(f.ids(c.Find(f.ctx, M{})), `"a"`, `"c"`, `"held"`)
}

func TestACommitHasOneOutcomeOnAMemberThatHasLostTheTransaction(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	inDir := func(config *server.Config) { config.Dir = dir }
	f := startWith(t, nil, inDir)
	run := func(db string, session, number int, command string) bson.Raw {
		return f.socket().run(db, need(document.FromJSON(fmt.Appendf(nil, `{%s, "autocommit": false, "txnNumber": {"$numberLong": "%d"},
			"lsid": {"id": {"$binary": {"base64": "%dAAAAAAAAAAAAAAAAAAAAA==", "subType": "04"}}}}`, command, number, session)))(t))
	}
	const commit = `"commitTransaction": 1`
	increment := func(session, number int) {
		if reply := run("app", session, number, `"update": "c", "updates": [{"q": {"_id": 1}, "u": {"$inc": {"n": 1}}, "upsert": true}], "startTransaction": true`); codeOf(reply) != 0 {
			t.Fatal(reply)
		}
	}
	expect := func(reply bson.Raw, code int64) {
		t.Helper()
		if codeOf(reply) != code {
			t.Errorf("got %s, want the code %d", reply, code)
		}
	}
	increment(1, 5)
	expect(run("admin", 1, 5, commit), 0)
	expect(run("admin", 1, 5, `"abortTransaction": 1`), 256)
	expect(run("app", 1, 4, `"find": "c", "startTransaction": true`), 225)
	increment(2, 1)
	f.must(f.Close())

	f = startWith(t, nil, inDir)
	expect(run("admin", 1, 5, commit), 0)
	expect(run("app", 2, 1, `"find": "c"`), 251)
	expect(run("admin", 2, 1, commit), 251)
	// Once a driver has been told to start again, an attempt that was still on its way cannot apply.
	increment(2, 1)
	expect(run("admin", 2, 1, commit), 251)
	increment(2, 2)
	expect(run("admin", 2, 2, `"abortTransaction": 1`), 0)
	expect(run("admin", 2, 2, commit), 251)
	f.expect(f.all(f.driver("").Collection("c").Find(f.ctx, M{})), `{"_id":1,"n":1}`)
}

func TestATransactionDoesNotCommitOnceAnotherHasTakenTheLeaseThatItRead(t *testing.T) {
	t.Parallel()
	for _, keepFormat := range []bool{false, true} {
		f := startWith(t, nil, func(c *server.Config) { c.KeepFormat = keepFormat })
		db := f.driver("")
		leases := db.Collection("leases")
		f.must(f.index(leases, "at", expiring(0)))
		need(leases.InsertMany(f.ctx, []M{{"_id": "lost", "at": f.now().Add(time.Second)}, {"_id": "renewed", "at": f.now().Add(time.Second)}}))(t)
		commits := map[string]func() error{}
		for _, lease := range []string{"lost", "renewed"} {
			in, commit := f.begin(db)
			f.must(leases.FindOne(in, M{"_id": lease}).Err())
			need(db.Collection("work").InsertOne(in, M{"_id": lease}))(t)
			commits[lease] = commit
		}
		need(leases.UpdateByID(f.ctx, "renewed", M{"$set": M{"at": f.now().Add(time.Hour)}}))(t)
		f.clock.Advance(time.Second)
		need(leases.InsertOne(f.ctx, M{"_id": "lost", "at": f.now().Add(time.Hour)}))(t)
		f.expectTransient(commits["lost"](), 112)
		f.must(commits["renewed"]())
	}
}

func TestATransactionShowsNothingThatHasExpiredByADeadlineSetAfterItsSnapshot(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("c")
	f.must(f.index(c, "at", expiring(0)))
	need(f.lapse.Collection("app.c").SetRule(f.ctx, client.Rule{Name: "code", Field: "until", Unset: "code,until"}))(t)
	late, soon := f.now().Add(time.Hour), f.now().Add(time.Second)
	need(c.InsertMany(f.ctx, []M{{"_id": "field", "code": "secret", "until": late}, {"_id": "written", "at": late}}))(t)
	reader, _ := f.begin(db)
	f.expect(f.ids(db.Collection("other").Find(reader, M{})))
	writer, _ := f.begin(db)
	need(c.UpdateByID(writer, "written", M{"$set": M{"n": 1}}))(t)
	need(c.UpdateByID(f.ctx, "field", M{"$set": M{"until": soon}}))(t)
	need(c.UpdateByID(f.ctx, "written", M{"$set": M{"at": soon}}))(t)

	f.clock.Advance(time.Second)
	f.expectTransient(c.FindOne(reader, M{"_id": "field"}).Err(), 112)
	f.expectTransient(c.FindOne(writer, M{"_id": "written"}).Err(), 112)
}
