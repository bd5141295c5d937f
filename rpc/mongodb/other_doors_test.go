package mongodb_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func TestTheRuleOfATTLIndexGoesOnlyByItsName(t *testing.T) {
	t.Parallel()
	f := start(t)
	codes, c := f.driver("").Collection("codes"), f.lapse.Collection("app.codes")
	claimsTTL := func() bool {
		return strings.Contains(strings.Join(f.all(codes.Indexes().List(f.ctx)), ""), "expireAfterSeconds")
	}
	f.must(f.index(codes, "at", expiring(600)))
	need(c.SetRule(f.ctx, client.Rule{Idle: time.Hour}))(t)
	if _, err := c.ClearRules(f.ctx); !errors.Is(err, client.ErrConditionFailed) || !strings.Contains(err.Error(), `--name "at_1"`) {
		t.Errorf("a clear of all gives %v", err)
	}
	if policy, _, err := c.Policy(f.ctx); len(policy.Rules) != 2 || !claimsTTL() {
		t.Errorf("the refused clear has left %v, %v", policy, err)
	}
	for _, rule := range []client.Rule{{Field: "at", Format: client.Seconds}, {Field: "other"}, {Lifetime: time.Hour}, {Field: "at", When: M{"n": 1}}} {
		rule.Name = "at_1"
		if need(c.SetRule(f.ctx, rule))(t); claimsTTL() {
			t.Errorf("under %+v the index is listed with a TTL", rule)
		}
	}
	if need(c.SetRule(f.ctx, client.Rule{Name: "at_1", Field: "at", After: time.Minute}))(t); !claimsTTL() {
		t.Error("under a rule that reads its dates the index is listed without a TTL")
	}
	if need(c.ClearRule(f.ctx, "at_1"))(t); claimsTTL() {
		t.Error("without its rule the index is listed with a TTL")
	}
	need(c.ClearRules(f.ctx))(t)
}

func TestATTLIndexIsNotDroppedWithoutItsRule(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.lapse.Collection("app.codes")
	f.must(f.index(f.driver("").Collection("codes"), "at", expiring(600)))
	if err := c.DropIndex(f.ctx, "at_1"); !errors.Is(err, client.ErrConditionFailed) || !strings.Contains(err.Error(), `policy clear app.codes --name "at_1"`) {
		t.Errorf("a drop gives %v", err)
	}
	need(c.ClearRule(f.ctx, "at_1"))(t)
	f.must(c.DropIndex(f.ctx, "at_1"))
	if left := need(c.Indexes(f.ctx))(t); len(left) != 0 {
		t.Errorf("%v is left", left)
	}
}

func (f *fixture) collMod(option string, to any) {
	f.t.Helper()
	f.must(f.driver("").RunCommand(f.ctx, bson.D{{Key: "collMod", Value: "people"}, {Key: option, Value: to}}).Err())
}

func TestAValidatorBindsAnImport(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.driver("").CreateCollection(f.ctx, "people", options.CreateCollection().SetValidator(M{"age": M{"$gte": 0}, "_id": M{"$type": "string"}})))
	people := f.lapse.Collection("app.people")
	rows := []client.Row{{Key: "a", Value: M{"age": -4}}, {Key: "b", Value: M{"age": 4}}, {Key: "c", Value: "opaque"}, {Key: "d", Value: M{"age": 5}}}
	imports := func(want string, rows []client.Row, o ...client.Option) {
		t.Helper()
		var got []string
		for _, result := range need(people.Import(f.ctx, rows, o...))(t) {
			if got = append(got, string(result.Outcome)); result.Outcome == client.RowRefused && !strings.Contains(result.Problem, "validator") {
				t.Errorf("a row is refused because %s", result.Problem)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("the rows were %v, want %s", got, want)
		}
	}
	imports("refused written refused written", rows, client.DryRun())
	imports("refused written refused written", rows)
	imports("refused", rows[:1])
	if n := need(people.Count(f.ctx))(t); n != 2 {
		t.Errorf("there are %d documents", n)
	}
	f.collMod("validationLevel", "off")
	imports("written", rows[:1])
	f.collMod("validationLevel", "moderate")
	imports("written refused", []client.Row{{Key: "a", Value: M{"age": -5}}, {Key: "b", Value: M{"age": -5}}}, client.OnConflict(client.Replace))
	f.collMod("validationAction", "warn")
	imports("written", rows[2:3])
}

func TestAValidatorBindsEveryWriteThroughGRPC(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.driver("").CreateCollection(f.ctx, "people", options.CreateCollection().SetValidator(M{"age": M{"$gte": 0}, "_id": M{"$type": "string"}})))
	for key, bundling := range map[string]bool{"alone": false, "bundled": true} {
		db := need(client.Dial(f.ctx, []string{f.Address}, client.Bundling(bundling)))(t)
		people := db.Collection("app.people")
		refused := func(what, message string, err error) {
			t.Helper()
			if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), message) {
				t.Errorf("%s, %s gives %v", key, what, err)
			}
		}
		increment := func(by int64, o ...client.Option) error {
			_, _, err := people.Increment(f.ctx, key, "age", by, o...)
			return err
		}
		const fails = "would fail the collection's MongoDB validator"
		first := client.IfRevision(need(people.Put(f.ctx, key, M{"age": 1}))(t).Revision)
		need(people.Add(f.ctx, M{"age": 1}))(t)
		refused("a put", fails, errorOf(people.Put(f.ctx, key, M{"age": -1})))
		refused("a put of bytes", fails, errorOf(people.Put(f.ctx, key, "opaque")))
		refused("an add", fails, errorOf(people.Add(f.ctx, M{"age": -1})))
		refused("a batch", fails, errorOf(db.Batch().Put("other", "k", "v").Put("app.people", key, M{"age": -1}).Commit(f.ctx)))
		refused("a patch", fails, errorOf(people.Patch(f.ctx, key, M{"age": -1}, first)))
		refused("an increment", fails, increment(-2, first))
		refused("a patch of any revision", "--if-revision", errorOf(people.Patch(f.ctx, key, M{"age": 2})))
		refused("an increment of any revision", "--if-revision", increment(1))
		f.must(increment(-1, first))
		if err := increment(1, first); !errors.Is(err, client.ErrConditionFailed) {
			t.Errorf("an increment of an old revision gives %v", err)
		}
		touched := need(people.Touch(f.ctx, key, client.TTL(time.Hour)))(t)
		need(people.Patch(f.ctx, key, M{"name": "Ada"}, client.IfRevision(touched.Revision)))(t)
		f.must(db.Close())
	}
	if n := need(f.driver("").Collection("people").CountDocuments(f.ctx, M{"age": M{"$not": M{"$gte": 0}}}))(t); n != 0 {
		t.Errorf("%d documents fail the validator", n)
	}
	people := f.lapse.Collection("app.people")
	f.collMod("validationAction", "warn")
	failing := need(people.Put(f.ctx, "old", M{"age": -1}))(t)
	f.collMod("validationAction", "error")
	f.collMod("validationLevel", "moderate")
	need(people.Patch(f.ctx, "old", M{"age": -2}, client.IfRevision(failing.Revision)))(t)
}

func TestARetryOfAPutIsNotJudgedByALaterValidator(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.driver("").CreateCollection(f.ctx, "people"))
	put := &lapsev1.PutRequest{
		Collection: "app.people", Key: []byte("k"), Value: &lapsev1.Value{Kind: &lapsev1.Value_Json{Json: `{"age": -1}`}},
		RequestId: &lapsev1.RequestId{Id: []byte("0123456789abcdef"), IssuedAt: timestamppb.New(f.now())},
	}
	first := need(rpc.Service(f.Node).Put(f.ctx, put))(t)
	f.collMod("validator", M{"age": M{"$gte": 0}})
	if again := need(rpc.Service(f.Node).Put(f.ctx, put))(t); again.Record.Revision != first.Record.Revision {
		t.Errorf("the put was at revision %d, and its retry at %d", first.Record.Revision, again.Record.Revision)
	}
}

func TestARetryOfAnImportIsNotJudgedByALaterValidator(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.driver("").CreateCollection(f.ctx, "people"))
	send := func(id string, ages ...string) (outcomes []lapsev1.Outcome, _ error) {
		request := &lapsev1.ImportRequest{Collection: "app.people", RequestId: &lapsev1.RequestId{Id: []byte(strings.Repeat(id, 16)), IssuedAt: timestamppb.New(f.now())}}
		for _, age := range ages {
			request.Rows = append(request.Rows, &lapsev1.Row{Key: []byte(age), Value: &lapsev1.Value{Kind: &lapsev1.Value_Json{Json: `{"age": ` + age + `}`}}})
		}
		reply, err := rpc.Service(f.Node).Import(f.ctx, request)
		for _, result := range reply.GetResults() {
			outcomes = append(outcomes, result.Outcome)
		}
		return outcomes, err
	}
	const written, refused = lapsev1.Outcome_OUTCOME_WRITTEN, lapsev1.Outcome_OUTCOME_REFUSED
	need(send("a", "-1", "1"))(t)
	f.collMod("validator", M{"age": M{"$gte": 0}})
	if got := need(send("a", "-1", "1"))(t); !slices.Equal(got, []lapsev1.Outcome{written, written}) {
		t.Errorf("the retry of an import from before the validator gives %v", got)
	}
	for range 2 {
		if got := need(send("b", "-2", "2"))(t); !slices.Equal(got, []lapsev1.Outcome{refused, written}) {
			t.Errorf("an import gives %v", got)
		}
	}
	f.collMod("validator", M{"age": M{"$gte": 10}})
	if got, err := send("b", "-2", "2"); err == nil || !strings.Contains(err.Error(), "has been answered") {
		t.Errorf("a retry whose first rows cannot be told gives %v, %v", got, err)
	}
}

func TestARetryOfAnImportFromFormat1GetsItsReplyDespiteAValidator(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.must(f.driver("").CreateCollection(f.ctx, "people"))
	row := &lapsev1.Row{Key: []byte("a"), Value: &lapsev1.Value{Kind: &lapsev1.Value_Json{Json: `{"age": -1}`}}, Held: true}
	request := &lapsev1.ImportRequest{
		Collection: "app.people", Rows: []*lapsev1.Row{row},
		RequestId: &lapsev1.RequestId{Id: []byte(strings.Repeat("a", 16)), IssuedAt: timestamppb.New(f.now())},
	}
	// Format 1 stores the command without the mark of an inherited hold, so the first attempt is sent without it.
	need(rpc.Service(f.Node).Import(f.ctx, request))(t)
	row.HoldInherited = true
	f.collMod("validator", M{"age": M{"$gte": 0}})
	if got := need(rpc.Service(f.Node).Import(f.ctx, request))(t).Results; got[0].Outcome != lapsev1.Outcome_OUTCOME_WRITTEN {
		t.Errorf("the retry gives %v", got)
	}
}

func TestAWriteToManyGoesOnPastWhatItCannotChange(t *testing.T) {
	t.Parallel()
	const count = 600
	f := start(t)
	mail, c := f.driver("").Collection("mail"), f.lapse.Collection("app.mail")
	f.fill(mail, count, func(i int) M { return M{"_id": fmt.Sprintf("m%03d", i)} })
	for _, key := range []string{"m000", "m001", "m300", "m599"} {
		need(c.Hold(f.ctx, key))(t)
	}
	need(c.Put(f.ctx, "m100 opaque", "bytes"))(t)
	leaves := func(err error, message string) {
		t.Helper()
		if !hasCode(err, 20) || !strings.Contains(err.Error(), message) || !strings.Contains(err.Error(), "app.mail/m000: it is under a legal hold") {
			t.Errorf("got %v, want %s", err, message)
		}
	}
	updated, err := mail.UpdateMany(f.ctx, M{}, M{"$inc": M{"n": 1}})
	if leaves(err, "5 of the matching"); updated.ModifiedCount != count-4 || need(mail.CountDocuments(f.ctx, M{"n": 1}))(t) != count-4 {
		t.Errorf("the update reports %+v", updated)
	}
	_, err = mail.UpdateMany(f.ctx, M{"_id": M{"$lt": "m002"}}, M{"$inc": M{"n": 1}}, options.UpdateMany().SetUpsert(true))
	leaves(err, "2 of the matching")
	deleted, err := mail.DeleteMany(f.ctx, M{})
	if leaves(err, "4 of the matching"); deleted.DeletedCount != count-3 || need(c.Count(f.ctx))(t) != 4 {
		t.Errorf("the delete reports %+v", deleted)
	}
}

func TestADriverCannotDropAProtectedTable(t *testing.T) {
	t.Parallel()
	f := startWith(t, nil, func(config *server.Config) { config.DynamoDB = config.Listen })
	request := need(http.NewRequestWithContext(f.ctx, http.MethodPost, "http://"+f.DynamoDBAddress, strings.NewReader(`{"TableName": "app.tab",
		"BillingMode": "PAY_PER_REQUEST", "DeletionProtectionEnabled": true, "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
		"AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}]}`)))(t)
	request.Header = http.Header{"Content-Type": {"application/x-amz-json-1.0"}, "X-Amz-Target": {"DynamoDB_20120810.CreateTable"}}
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	f.must(err)
	f.must(reply.Body.Close())

	db := f.driver("")
	if err := db.Collection("tab").Drop(f.ctx); !hasCode(err, 20) {
		t.Errorf("a drop gives %v", err)
	}
	f.must(db.Drop(f.ctx))
	need(f.lapse.Collection("app.tab").Info(f.ctx))(t)
}

func TestACompoundIndexFindsTheDocumentsThatHaveTheirIDFromTheirKey(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.driver("").Collection("c")
	for _, key := range []string{"a", "b", "c"} {
		need(f.lapse.Collection("app.c").Put(f.ctx, key, M{"u": 1}))(t)
	}
	need(c.InsertOne(f.ctx, M{"_id": "bb", "u": 1}))(t)
	need(f.lapse.Collection("app.c").CreateIndex(f.ctx, client.Index{Fields: []string{"u", "_id"}}))(t)
	later := M{"u": 1, "_id": M{"$gt": "a"}}
	f.expect(f.ids(c.Find(f.ctx, later, options.Find().SetSort(M{"_id": 1}))), `"b"`, `"bb"`, `"c"`)
	if deleted := need(c.DeleteMany(f.ctx, later))(t).DeletedCount; deleted != 3 {
		t.Errorf("deleted %d", deleted)
	}
}
