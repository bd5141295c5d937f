package mongodb_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// ids returns the _ids of a cursor's documents, as JSON.
func (f *fixture) ids(cursor *mongo.Cursor, err error) (ids []string) {
	f.t.Helper()
	for f.must(err); cursor.Next(f.ctx); {
		ids = append(ids, idOf(cursor.Current))
	}
	f.must(cursor.Err())
	return ids
}

func idOf(doc bson.Raw) string {
	return strings.TrimSuffix(string(document.ToJSON(value.With("", doc.Lookup("_id")).Raw()))[len(`{"":`):], "}")
}

func TestQueriesOnIDsOfEveryTypeAgreeWithAPlainSort(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	inDir := func(config *server.Config) { config.Dir = dir }
	f := startWith(t, nil, inDir)
	oid := func(hex string) bson.ObjectID { return need(bson.ObjectIDFromHex(strings.Repeat(hex, 8)))(t) }
	ids := []any{
		int64(math.MinInt64), int64(math.MaxInt64), 2.5, -7.5, 1e30, math.Inf(-1), nil, true, time.UnixMilli(5), M{"a": 1}, bson.Binary{Data: []byte{1}},
		"", "=x", "7", "12", "12!", "120", "-3", "007", "1a", "a", "ab", "abc", "b", "é", strings.Repeat("abc", 8), oid("123"), oid("abc"), oid("fff"),
	}
	for n := -120; n <= 1200; n += 3 {
		ids = append(ids, n)
	}
	var docs []bson.Raw
	for i, id := range ids {
		docs = append(docs, need(bson.Marshal(M{"_id": id, "n": i % 50, "tag": i % 7}))(t))
	}
	c := f.driver("").Collection("c")
	need(c.InsertMany(f.ctx, docs))(t)
	f.must(f.index(c, "n", options.Index()))
	slices.SortFunc(docs, func(a, b bson.Raw) int { return document.Compare(a.Lookup("_id"), b.Lookup("_id")) })

	check := func(c *mongo.Collection) {
		for _, where := range []M{
			{}, {"tag": 3}, {"n": 4}, {"n": M{"$gt": 47}},
			{"_id": M{"$gt": 2, "$lte": 111}}, {"_id": M{"$gte": -99.5, "$lt": 2.6}}, {"_id": M{"$lt": -1e30}}, {"_id": M{"$gt": 1e19}},
			{"_id": M{"$gte": "12", "$lte": "12!"}}, {"_id": M{"$gt": ""}}, {"_id": M{"$lt": oid("abd")}}, {"_id": M{"$gte": time.UnixMilli(0)}},
			{"_id": M{"$gt": bson.MinKey{}}}, {"_id": M{"$gt": 5, "$lt": "b"}}, {"_id": M{"$in": []any{102, 9, "7", 2.5, 12, 4}}},
			{"_id": bson.Regex{Pattern: "^ab"}}, {"_id": M{"$regex": "^12?"}}, {"_id": M{"$regex": "^A", "$options": "i"}}, {"_id": M{"$regex": "^a|b"}},
			{"$or": []M{{"_id": 9}, {"n": 4}, {"_id": M{"$gt": 1100}}, {"_id": M{"$regex": "^="}}}}, {"$or": []M{{"_id": 9}, {"tag": 1}}},
		} {
			var want []string
			matcher := need(filter.Parse(need(bson.Marshal(where))(t)))(t)
			for _, doc := range docs {
				if need(matcher.Match(doc, new(filter.Work)))(t) {
					want = append(want, idOf(doc))
				}
			}
			unsorted := f.ids(c.Find(f.ctx, where, options.Find().SetBatchSize(23)))
			if counted := need(c.CountDocuments(f.ctx, where))(t); int(counted) != len(want) || !slices.Equal(slices.Sorted(slices.Values(unsorted)), slices.Sorted(slices.Values(want))) {
				t.Errorf("%v: counted %d and found %v, want %v", where, counted, unsorted, want)
			}
			for _, direction := range []int{1, -1} {
				if got := f.ids(c.Find(f.ctx, where, options.Find().SetSort(M{"_id": direction}).SetBatchSize(int32(len(want)/9+1)))); !slices.Equal(got, want) {
					t.Errorf("%v in the direction %d: got %v, want %v", where, direction, got, want)
				}
				slices.Reverse(want)
			}
		}
	}
	check(c)

	// A member that has started again knows nothing of the keys.
	f.must(c.Database().Client().Disconnect(f.ctx))
	f.must(f.Close())
	f = startWith(t, nil, inDir)
	check(f.driver("").Collection("c"))
}

func TestNumericIDsComeInOrderAsTheyAreAddedAndRemoved(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	f.must(f.index(c, "state", options.Index()))
	var docs []M
	var want []string
	for n := 1; n <= 2000; n++ {
		docs, want = append(docs, M{"_id": n, "state": n / 20}), append(want, fmt.Sprint(n))
	}
	need(c.InsertMany(f.ctx, docs))(t)
	f.expect(f.ids(c.Find(f.ctx, M{})), want...)
	f.expect(f.ids(c.Find(f.ctx, M{"state": 0})), want[:19]...)

	need(c.DeleteMany(f.ctx, M{"_id": M{"$lt": 1000}}))(t)
	f.expect(f.ids(c.Find(f.ctx, M{}, options.Find().SetLimit(2))), "1000", "1001")
	need(f.lapse.Collection("app.c").Put(f.ctx, "150", M{"through": "grpc"}))(t)
	f.expect(f.ids(c.Find(f.ctx, M{}, options.Find().SetLimit(2))), "150", "1000")
}

func TestExplainShowsTheIndexesOfIDQueries(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	need(db.Collection("c").InsertMany(f.ctx, []M{{"_id": 1, "n": 1}, {"_id": "a"}}))(t)
	f.must(f.index(db.Collection("c"), "n", options.Index()))
	f.must(f.index(db.Collection("c"), "_id.user", options.Index()))
	const byID = `{"stage":"FETCH","inputStage":{"stage":"IXSCAN","indexName":"_id_"}}`
	for query, want := range map[string]string{
		`"filter":{"_id.user":1}`:                           `{"stage":"FETCH","inputStage":{"stage":"IXSCAN","indexName":"_id.user_1"}}`,
		`"sort":{"_id":-1}`:                                 byID,
		`"filter":{"_id":{"$gt":0}}`:                        byID,
		`"filter":{"_id":{"$regex":"^a"}}`:                  byID,
		`"filter":{"_id":{"$in":[1,2]}},"sort":{"_id":1}`:   byID,
		`"filter":{"_id":{"$gt":0,"$lt":9}},"sort":{"n":1}`: `{"stage":"SORT","inputStage":` + byID + `}`,
		`"filter":{"_id":{"$regex":"a"}}`:                   `{"stage":"COLLSCAN"}`,
		`"filter":{"$or":[{"_id":1},{"other":2}]}`:          `{"stage":"COLLSCAN"}`,
		`"filter":{"$or":[{"_id":1},{"n":2}]}`: `{"stage":"FETCH","inputStage":{"stage":"OR","inputStages":[` +
			`{"stage":"IXSCAN","indexName":"_id_"},{"stage":"IXSCAN","indexName":"n_1"}]}}`,
	} {
		reply := need(db.RunCommand(f.ctx, need(document.FromJSON([]byte(`{"explain":{"find":"c",`+query+`}}`)))(t)).Raw())(t)
		if got := string(document.ToJSON(reply.Lookup("queryPlanner", "winningPlan").Document())); got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}
