package mongodb_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/importer"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

type M = bson.M

func (f *fixture) index(c *mongo.Collection, field string, o *options.IndexOptionsBuilder) error {
	_, err := c.Indexes().CreateOne(f.ctx, mongo.IndexModel{Keys: M{field: 1}, Options: o})
	return err
}

func expiring(seconds int32) *options.IndexOptionsBuilder {
	return options.Index().SetExpireAfterSeconds(seconds)
}

func (f *fixture) fill(c *mongo.Collection, count int, doc func(int) M) {
	f.t.Helper()
	docs := make([]M, count)
	for i := range docs {
		docs[i] = doc(i)
	}
	need(c.InsertMany(f.ctx, docs))(f.t)
}

// all returns the rest of a cursor, as JSON.
func (f *fixture) all(cursor *mongo.Cursor, err error) (docs []string) {
	f.t.Helper()
	for f.must(err); cursor.Next(f.ctx); {
		docs = append(docs, string(document.ToJSON(cursor.Current)))
	}
	f.must(cursor.Err())
	return docs
}

func (f *fixture) expect(got []string, want ...string) {
	f.t.Helper()
	if !slices.Equal(got, want) {
		f.t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestExpiryIsExactAndCounted(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	c := db.Collection("sessions")
	f.must(f.index(c, "at", expiring(60)))
	need(c.InsertMany(f.ctx, []M{{"_id": "due", "at": f.now()}, {"_id": "text", "at": "soon"}, {"_id": "none"}}))(t)
	f.clock.Advance(time.Minute - time.Millisecond)
	f.must(c.FindOne(f.ctx, M{"_id": "due"}).Err())
	f.clock.Advance(time.Millisecond)
	if err := c.FindOne(f.ctx, M{"_id": "due"}).Err(); !errors.Is(err, mongo.ErrNoDocuments) {
		t.Fatalf("at its deadline: %v", err)
	}
	var status struct {
		Metrics struct{ TTL map[string]int64 }
	}
	f.await("the sweep", func() bool {
		f.must(db.RunCommand(f.ctx, M{"serverStatus": 1}).Decode(&status))
		return status.Metrics.TTL["pendingDocuments"] == 0
	})
	if counts := status.Metrics.TTL; counts["deletedDocuments"] != 1 || counts["invalidDocuments"] != 2 || counts["passes"] == 0 {
		t.Errorf("the counts are %v", counts)
	}
	policy, info, err := f.lapse.Collection("app.sessions").Policy(f.ctx)
	want := client.Rule{Name: "at_1", Field: "at", After: time.Minute, Format: "date", KeepInvalid: true}
	if err != nil || len(policy.Rules) != 1 || policy.Rules[0] != want || info.Invalid != 2 {
		t.Errorf("the command line sees %+v, %+v, %v", policy, info, err)
	}
}

func TestACursorShowsNothingThatExpiredWhileItRested(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	f.must(f.index(c, "at", expiring(0)))
	f.fill(c, 600, func(i int) M {
		return M{"_id": fmt.Sprintf("k%03d", i), "n": i, "two": []int{1, 2}, "at": f.now().Add(time.Duration(1+i/599) * time.Hour)}
	})
	find := func(sort bson.D) *mongo.Cursor {
		return need(c.Find(f.ctx, M{}, options.Find().SetSort(sort).SetBatchSize(1)))(t)
	}
	aggregate := func(stages ...M) *mongo.Cursor {
		return need(c.Aggregate(f.ctx, stages, options.Aggregate().SetBatchSize(1)))(t)
	}
	cursors := map[string]*mongo.Cursor{
		"a scan": find(bson.D{}), "a sort": find(bson.D{{Key: "n", Value: 1}}), "an index and a sort": find(bson.D{{Key: "at", Value: 1}, {Key: "n", Value: 1}}),
		"a later sort": aggregate(M{"$unset": "two"}, M{"$sort": M{"n": 1}}),
		"an unwinding": aggregate(M{"$unwind": "$two"}, M{"$match": M{"$or": []M{{"n": 0}, {"two": 2}}}}),
	}
	f.clock.Advance(time.Hour)
	for name, cursor := range cursors {
		if docs := f.all(cursor, nil); len(docs) != 2 || !strings.Contains(docs[0], "k000") || !strings.Contains(docs[1], "k599") {
			t.Errorf("%s gave %d documents, of which the first are %q", name, len(docs), docs[:min(len(docs), 3)])
		}
	}
}

func TestConcurrentWritesLoseNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	f.must(f.index(c, "name", options.Index().SetUnique(true).SetSparse(true)))
	const workers, rounds = 8, 25
	f.fill(c, workers*rounds, func(i int) M { return M{"job": i} })
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for round := range rounds {
				// Filters that differ do not take turns, and so race for the unique name.
				_, byName := c.UpdateOne(f.ctx, M{"name": round, "n": M{"$ne": -1 - worker}}, M{"$inc": M{"n": 1}}, options.UpdateOne().SetUpsert(true))
				_, byID := c.UpdateOne(f.ctx, M{"_id": "counter"}, M{"$inc": M{"n": 1}}, options.UpdateOne().SetUpsert(true))
				_, many := c.UpdateMany(f.ctx, M{"_id": M{"$type": "string"}}, M{"$inc": M{"many": 1}})
				taken := c.FindOneAndDelete(f.ctx, M{"job": M{"$gt": -1 - worker}}, options.FindOneAndDelete().SetSort(M{"job": 1}))
				if err := errors.Join(byName, byID, many, taken.Err()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	f.expect(f.all(c.Aggregate(f.ctx, []M{{"$sortByCount": []string{"$n", "$many"}}})),
		fmt.Sprintf(`{"_id":[%d,null],"count":%d}`, workers, rounds), fmt.Sprintf(`{"_id":[%d,%[1]d],"count":1}`, workers*rounds))
}

func TestLargeWritesGoInRounds(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	f.must(f.index(c, "u", options.Index().SetUnique(true)))
	docs := make([]M, 2000)
	for i := range docs {
		docs[i] = M{"u": i - i%100/99}
	}
	_, err := c.InsertMany(f.ctx, docs, options.InsertMany().SetOrdered(false))
	if e, _ := errors.AsType[mongo.BulkWriteException](err); len(e.WriteErrors) != 20 || e.WriteErrors[19].Index != 1999 ||
		!strings.Contains(e.WriteErrors[0].Message, "index: u_1 dup key: { u: 98 }") {
		t.Fatalf("got %v", err)
	}
	// Each moves ahead in the index that finds it.
	if r := need(c.UpdateMany(f.ctx, M{"u": M{"$gte": 0}}, M{"$inc": M{"u": 5000}}))(t); r.ModifiedCount != 1980 {
		t.Errorf("updated %+v", r)
	}
	if r := need(c.DeleteMany(f.ctx, M{"u": M{"$gte": 5001, "$lt": 7000}}))(t); r.DeletedCount != 1979 {
		t.Errorf("deleted %+v", r)
	}
}

func TestAFailedBuildExpiresNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	f.fill(c, 1500, func(i int) M { return M{"at": f.now().Add(-time.Duration(1+min(i, 1498)) * time.Second)} })
	if err := f.index(c, "at", expiring(0).SetUnique(true)); !mongo.IsDuplicateKeyError(err) {
		t.Fatalf("got %v", err)
	}
	if n, indexes := need(c.CountDocuments(f.ctx, M{}))(t), need(f.lapse.Collection("app.c").Indexes(f.ctx))(t); n != 1500 || len(indexes) != 0 {
		t.Fatalf("there are %d documents, and the indexes %+v", n, indexes)
	}
	f.must(f.index(c, "at", expiring(2)))
	if n := need(c.CountDocuments(f.ctx, M{}))(t); n != 1 {
		t.Fatalf("%d documents are left", n)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	padding := strings.Repeat("x", 1<<20)
	f.fill(c, 12, func(i int) M { return M{"n": -i, "padding": padding, "l": make([]int, 8)} })
	// A sort of records lets go of their documents, and one of results cannot.
	sorted := f.all(c.Find(f.ctx, M{}, options.Find().SetSort(M{"n": 1}).SetProjection(bson.D{{Key: "_id", Value: 0}, {Key: "n", Value: 1}})))
	if len(sorted) != 12 || sorted[0] != `{"n":-11}` || sorted[11] != `{"n":0}` {
		t.Errorf("got %q", sorted)
	}
	for range 5 { // More than a member's memory, if any were kept.
		if _, err := c.Aggregate(f.ctx, []M{{"$unwind": "$l"}, {"$sort": M{"n": 1}}}); !hasCode(err, 292) {
			t.Fatalf("a large sort: %v", err)
		}
	}
	if _, err := c.Aggregate(f.ctx, slices.Repeat([]M{{"$replaceWith": M{"a": "$$ROOT", "b": "$$ROOT"}}}, 60)); !hasCode(err, 10334) {
		t.Errorf("a document that doubles: %v", err)
	}
	if _, err := c.UpdateOne(f.ctx, M{}, M{"$set": M{"more": strings.Repeat("x", limit.Body-1<<19)}}); !hasCode(err, 10334) {
		t.Errorf("a document over the limit: %v", err)
	}
	s, open := f.socket(), value.With("find", value.Text("c")).Add("batchSize", value.Int(0)).Raw()
	opened := 0
	for opened < 5000 && codeOf(s.run("app", open)) == 0 {
		opened++
	}
	if opened != 4096 {
		t.Errorf("opened %d cursors", opened)
	}
}

func TestAnUpdateOfEveryElementIsRefusedBeforeItIsLarge(t *testing.T) {
	f := start(t)
	c := f.driver("").Collection("c")
	need(c.InsertMany(f.ctx, []M{{"_id": "few", "l": slices.Repeat([]M{{}}, 300)}, {"_id": "many", "l": slices.Repeat([]M{{}}, 25_000)}}))(t)
	for id, path := range map[string]string{"few": strings.Repeat("x", 1<<20), "many": strings.Repeat("x.", 90) + "x"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := c.UpdateByID(f.ctx, id, M{"$set": M{"l.$[]." + path: 1}})
		runtime.ReadMemStats(&after)
		if taken := after.TotalAlloc - before.TotalAlloc; !hasCode(err, 10334) && !hasCode(err, 2) || taken > 256<<20 {
			t.Errorf("%s took %d MiB, and got %v", id, taken>>20, err)
		}
	}
}

func TestASingleBatchHoldsAsMuchAsInMongoDB(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	f.fill(c, 12, func(int) M { return M{"padding": strings.Repeat("x", 1<<20)} })
	if docs := f.all(c.Find(f.ctx, M{}, options.Find().SetLimit(-11))); len(docs) != 11 {
		t.Errorf("got %d documents", len(docs))
	}
}

func TestAnIndexOfTheIDLeavesItsKeyPatternUnambiguous(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	need(c.InsertOne(f.ctx, M{"_id": 1}))(t)
	need(f.lapse.Collection("app.c").CreateIndex(f.ctx, client.Index{Fields: []string{"_id"}}))(t)
	f.expect(f.all(c.Find(f.ctx, M{}, options.Find().SetHint(M{"_id": 1}))), `{"_id":1}`)
}

func TestBrokenMessagesHarmOnlyTheirConnection(t *testing.T) {
	t.Parallel()
	f := start(t)
	ping := value.With("ping", value.Int(1)).Add("$db", value.Text("admin")).Raw()
	for name, broken := range map[string][]byte{
		"too long": append([]byte{0xff, 0xff, 0xff, 0x7f}, make([]byte, 12)...), "HTTP": []byte("GET / HTTP/1.1\r\n\r\n"), "an unknown flag": message(4, ping),
	} {
		s := f.socket()
		need(s.Write(broken))(t)
		if answer, _ := io.ReadAll(s); len(answer) > 0 {
			t.Errorf("%s got %q", name, answer)
		}
	}
	s := f.socket()
	if reply := s.exchange(message(0, []byte{6, 0, 0, 0, 2, 0})); codeOf(reply) != 22 {
		t.Errorf("malformed BSON got %s", reply)
	}
	need(s.Write(message(2, need(document.FromJSON([]byte(`{"insert":"c","documents":[{}],"writeConcern":{"w":0},"$db":"app"}`)))(t))))(t)
	if reply := s.run("app", value.With("count", value.Text("c")).Raw()); !strings.HasPrefix(string(document.ToJSON(reply)), `{"n":1,"ok":1.0,"$clusterTime":`) {
		t.Errorf("after a write without a reply came %s", reply)
	}
}

func TestRecordsOfOtherDoors(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, same := f.driver("").Collection("c"), f.lapse.Collection("app.c")
	timed := need(same.Put(f.ctx, "ada", M{"n": 1}, client.TTL(time.Hour)))(t)
	need(same.Put(f.ctx, "7", M{"_id": "other"}))(t)
	need(same.Put(f.ctx, "raw", "bytes"))(t)
	f.expect(f.all(c.Find(f.ctx, M{"_id": M{"$ne": "other"}})),
		`{"_id":7}`, `{"_id":"ada","n":1}`, `{"_id":"raw","value":{"$binary":{"base64":"Ynl0ZXM=","subType":"00"}}}`)
	need(c.UpdateMany(f.ctx, M{"_id": M{"$in": []any{7, "ada"}}}, M{"$inc": M{"n": 1}}))(t)
	var ada, seven map[string]any
	need(same.Get(f.ctx, "7", &seven))(t)
	if got := need(same.Get(f.ctx, "ada", &ada))(t); !got.ExpiresAt.Equal(timed.ExpiresAt) || fmt.Sprint(ada, seven) != "map[n:2] map[_id:other n:1]" {
		t.Errorf("they have become %v and %v, with the deadline %v", ada, seven, got.ExpiresAt)
	}
	need(same.Hold(f.ctx, "7"))(t)
	_, held := c.DeleteOne(f.ctx, M{"_id": 7})
	if _, opaque := c.UpdateOne(f.ctx, M{"_id": "raw"}, M{"$set": M{"n": 1}}); !hasCode(held, 20) || !hasCode(opaque, 20) {
		t.Errorf("a held record gave %v, and an opaque one %v", held, opaque)
	}

	need(same.CreateIndex(f.ctx, client.Index{Fields: []string{"n", "m"}, Sparse: true}))(t)
	need(same.SetRule(f.ctx, client.Rule{Name: "seen_1", Idle: time.Hour}))(t)
	if err := f.index(c, "seen", expiring(1)); !hasCode(err, 85) {
		t.Errorf("an index with the name of a rule: %v", err)
	}
	f.must(f.index(c, "at", expiring(1)))
	need(same.SetRule(f.ctx, client.Rule{Name: "at_1", Field: "at", After: time.Minute, KeepInvalid: true}))(t)
	f.expect(f.all(c.Indexes().List(f.ctx))[1:],
		`{"v":2,"key":{"n":1,"m":1},"name":"n,m","sparse":true}`, `{"v":2,"key":{"at":1},"name":"at_1","expireAfterSeconds":60}`)
	f.must(c.Indexes().DropAll(f.ctx))
	if policy, _, err := same.Policy(f.ctx); err != nil || len(policy.Rules) != 1 || policy.Rules[0].Name != "seen_1" {
		t.Errorf("the policy is %+v, %v", policy, err)
	}
}

func TestDriversReadAnImportedExport(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	ids := []string{
		`{"$oid":"5f0000000000000000000001"}`, `"5f0000000000000000000001"`, `7`, `"7"`, `{"$numberDouble":"2.5"}`, `""`, `null`, `{"a":{"$numberLong":"1"}}`,
		`{"$date":{"$numberLong":"1700000000000"}}`, `{"$binary":{"base64":"ASNFZ4mrTe+BI0VniavN7w==","subType":"04"}}`,
	}
	var file strings.Builder
	for _, id := range ids {
		fmt.Fprintf(&file, `{"_id":%s,"at":{"$date":%q}}`+"\n", id, f.now().UTC().Add(time.Hour).Format(document.TimeLayout))
	}
	f.must(f.index(c, "at", expiring(0)))
	need(importer.Run(f.ctx, f.lapse, strings.NewReader(file.String()), importer.Options{
		Collection: "app.c", Remark: func(text string) { t.Error(text) }, Progress: func(int64, int) {},
	}))(t)
	for line := range strings.Lines(file.String()) {
		want := need(document.FromJSON([]byte(line)))(t)
		if got, err := c.FindOne(f.ctx, M{"_id": want.Lookup("_id")}).Raw(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s came back as %s, %v", line, got, err)
		}
	}
	f.clock.Advance(time.Hour)
	f.expect(f.all(c.Find(f.ctx, M{})))
}

func TestAnEndlessQueryEndsWithItsTimeOrItsClient(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	need(db.Collection("c").InsertOne(f.ctx, M{"l": make([]int, 1000)}))(t)
	stages := strings.Repeat(`{"$set":{"e":"$l"}},{"$unwind":"$e"},`, 5)
	endless := need(document.FromJSON([]byte(`{"aggregate":"c","cursor":{},"$db":"app","pipeline":[` + stages + `{"$count":"n"}]}`)))(t)
	s := f.socket()
	if reply := s.exchange(message(0, new(value.Doc).Extend(endless).Add("maxTimeMS", value.Int(150)).Raw())); codeOf(reply) != 50 {
		t.Fatalf("got %s", reply)
	}
	lazy := need(document.FromJSON([]byte(`{"aggregate":"c","cursor":{"batchSize":0},"maxTimeMS":150,"pipeline":[` + stages + `{"$count":"n"}]}`)))(t)
	f.must(s.SetReadDeadline(time.Now().Add(time.Minute)))
	reply := s.run("app", lazy)
	if codeOf(reply) == 0 {
		reply = s.run("app", value.With("getMore", reply.Lookup("cursor", "id")).Add("collection", value.Text("c")).Raw())
	}
	if codeOf(reply) != 50 {
		t.Fatalf("a later batch got %s", reply)
	}
	need(s.Write(message(0, endless)))(t)
	f.must(s.Conn.(*net.TCPConn).CloseWrite())
	f.must(s.SetReadDeadline(time.Now().Add(time.Minute)))
	if answer := need(io.ReadAll(s))(t); codeOf(answer[21:]) != 11600 {
		t.Fatalf("got %s", bson.Raw(answer[21:]))
	}
}

func TestAnIndexChangesNoResult(t *testing.T) {
	t.Parallel()
	f := start(t)
	db, dice := f.driver(""), rand.New(rand.NewPCG(1, 2))
	values := []any{nil, 1, 2.0, 2.5, int64(3), "a", "b", []any{}, []any{1, 3}, []any{"a", 2}, M{"x": 1}}
	pick := func() any { return values[dice.IntN(len(values))] }
	docs := make([]bson.D, 300)
	for i := range docs {
		docs[i] = bson.D{{Key: "_id", Value: i}}
		for _, name := range []string{"a", "b"} {
			if dice.IntN(4) > 0 {
				docs[i] = append(docs[i], bson.E{Key: name, Value: pick()})
			}
		}
	}
	plain, indexed := db.Collection("plain"), db.Collection("indexed")
	need(plain.InsertMany(f.ctx, docs))(t)
	need(indexed.InsertMany(f.ctx, docs))(t)
	need(indexed.Indexes().CreateMany(f.ctx, []mongo.IndexModel{{Keys: bson.D{{Key: "a", Value: 1}, {Key: "b", Value: -1}}}, {Keys: M{"b": 1}}}))(t)
	for range 100 {
		field := func() string { return []string{"a", "b"}[dice.IntN(2)] }
		filter := []M{{}, {field(): pick()}, {field(): M{"$gte": pick()}}, {field(): M{"$in": []any{pick(), pick()}}}}[dice.IntN(4)]
		sort := bson.D{{Key: field(), Value: 1 - 2*dice.IntN(2)}, {Key: "_id", Value: 1 - 2*dice.IntN(2)}}
		skip, limit := dice.Int64N(5), []int64{0, 1, 40}[dice.IntN(3)]
		o := options.Find().SetSort(sort).SetSkip(skip).SetLimit(limit).SetBatchSize(7 + dice.Int32N(60))
		if got, want := f.all(indexed.Find(f.ctx, filter, o)), f.all(plain.Find(f.ctx, filter, o)); !slices.Equal(got, want) {
			t.Fatalf("%v by %v, from %d and up to %d: got\n%q\nwant\n%q", filter, sort, skip, limit, got, want)
		}
	}
}
