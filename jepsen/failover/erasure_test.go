package failover

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/markers"
	"github.com/lapse/lapse/testkit/testaws"
	"github.com/lapse/lapse/testkit/testmongo"
)

// onDisk returns those of some markers that any member's files hold.
func (s *scene) onDisk(planted ...string) (left []string) {
	all := markers.Found{}
	for _, m := range s.Members {
		maps.Copy(all, need(markers.Search(vfs.Default, m.DataDir))(s.t))
	}
	for _, marker := range planted {
		if all[marker] != nil {
			left = append(left, fmt.Sprint(marker, all[marker]))
		}
	}
	return left
}

func (s *scene) requireOnDisk(want int, planted ...string) {
	s.t.Helper()
	if left := s.onDisk(planted...); len(left) != want {
		s.t.Fatalf("the members hold %v of the markers %v, want %d", left, planted, want)
	}
}

func TestEraseCommandGivesAReceiptOnlyOnceEveryMemberHasErased(t *testing.T) {
	t.Parallel()
	s := start(t)
	ada, body, note := markers.New(), markers.New(), markers.New()
	s.lapse("collection set users --feed values")
	s.lapse("put users " + ada + ` {"bio":"` + body + `"} --ttl 500ms`)
	s.lapse("put users bob {}")
	s.lapse("put notes " + note + " hello --parent users/bob")
	s.lapse("hold notes " + note)
	s.await("the record has expired", func() bool { return need(s.db.Collection("users").Why(s.ctx, ada))(t).Removal != nil })
	s.lapse("why users "+ada, "it is not erased: the feed keeps its key and its body")
	s.lapse("status", "erased       through", "feed users", "keys and bodies", "hold notes")
	s.requireOnDisk(2, ada, body)

	away := s.Others(s.leader())[0]
	away.Kill()
	s.exits(3, "erase users "+ada+" --timeout 3s", "not yet erased from every member", away.Name+": it does not answer")
	s.must(s.Start(s.ctx))
	var receipt struct {
		Collection   string
		Erased, Held int
		Members      []string
		CompletedAt  string `json:"completed_at"`
	}
	s.must(json.Unmarshal(need(s.command("erase", "users", ada, "--json").Output())(t), &receipt))
	if receipt.Collection != "users" || strings.Join(receipt.Members, " ") != "n1 n2 n3" || receipt.CompletedAt == "" {
		t.Errorf("the receipt is %+v", receipt)
	}
	s.requireOnDisk(0, ada, body)
	s.exits(1, "why users "+ada, "an erase has redacted")
	s.lapse("watch users --from 0 --no-follow --json", `"redacted":true`, `"key":"bob"`)

	s.exits(1, "erase users bob", "1 record", "a legal hold or a minimum retention keeps 1 record")
	s.requireOnDisk(1, note)
	s.exits(1, "erase user bob", "there is no collection user")
	s.exits(2, "erase users bob --where {}", "takes COLL alone")
	s.verify()
}

func TestEraseByHTTPGivesAReceiptOnlyOnceEveryMemberHasErased(t *testing.T) {
	t.Parallel()
	s := start(t)
	ada, body := markers.New(), markers.New()
	need(s.db.Collection("users").Put(s.ctx, ada, body))(t)
	s.requireOnDisk(2, ada, body)
	followers := s.Others(s.leader())
	erase := func(timeout string, status int, text string) {
		t.Helper()
		resp := need(http.Post("http://"+followers[0].HTTPAddress+"/v1/collections/users/erase/"+ada+"?timeout="+timeout, "", nil))(t) //nolint:bodyclose // It is closed below.
		reply := string(need(io.ReadAll(resp.Body))(t))
		if s.must(resp.Body.Close()); resp.StatusCode != status || !strings.Contains(reply, text) {
			t.Fatalf("the reply is %d %s, want %d with %s", resp.StatusCode, reply, status, text)
		}
	}
	followers[1].Kill()
	erase("1s", http.StatusServiceUnavailable, followers[1].Name+": it does not answer")
	s.must(s.Start(s.ctx))
	erase("1m", http.StatusOK, `"members":["n1","n2","n3"]`)
	s.requireOnDisk(0, ada, body)
}

func TestWhySaysWhenABodyHasBeenErased(t *testing.T) {
	t.Parallel()
	s, body := start(t, "--erase-within", "5s"), markers.New()
	s.lapse("put sessions ada " + body)
	s.lapse("del sessions ada")
	s.await("the body is reported erased", func() bool {
		trace := need(s.db.Collection("sessions").Why(s.ctx, "ada"))(t)
		if trace.Body != client.BodyErased && (trace.Body != client.BodyPending || trace.EraseBy.IsZero()) {
			t.Fatalf("the trace is %+v", trace)
		}
		return trace.Body == client.BodyErased
	})
	s.requireOnDisk(0, body)
	s.lapse("why sessions ada", "its body has been erased from every member")
}

func TestEraseReachesTheOtherDoorsWhoseStreamsPassIt(t *testing.T) {
	t.Parallel()
	s := start(t)
	id, body, item, attribute := markers.New(), markers.New(), markers.New(), markers.New()

	documents := s.driver(testmongo.Options(s.MongoDBAddresses(), func() bool { return false }))
	token := need(documents.Watch(s.ctx, mongo.Pipeline{}))(t).ResumeToken()
	need(documents.InsertOne(s.ctx, bson.M{"_id": id, "who": "ada", "bio": strings.Repeat(body, 40)}))(t)
	need(documents.InsertOne(s.ctx, bson.M{"_id": "bob"}))(t)
	// Each session keeps its last reply: a document, and an error that quotes the _id.
	sessions := [2]*mongo.Session{}
	for i := range sessions {
		sessions[i] = need(documents.Database().Client().StartSession())(t)
		defer sessions[i].EndSession(s.ctx)
	}
	s.must(documents.FindOneAndUpdate(mongo.NewSessionContext(s.ctx, sessions[0]), bson.M{"who": "ada"}, bson.M{"$inc": bson.M{"n": 1}}).Err())
	if _, err := documents.InsertOne(mongo.NewSessionContext(s.ctx, sessions[1]), bson.M{"_id": id}); !mongo.IsDuplicateKeyError(err) {
		t.Fatalf("the second insert gave %v", err)
	}

	aws, table := testaws.New(testaws.Config{Addresses: []string{s.Members[0].DynamoDBAddress}}), "people"
	defer aws.Close()
	need(aws.CreateTable(s.ctx, testaws.Table(table)))(t)
	for _, key := range []string{item, item, "bob"} {
		value := testaws.Item{"id": testaws.S(key)}
		if key == item {
			value["who"], value["bio"] = testaws.S("ada"), testaws.S(attribute)
		}
		need(aws.PutItem(s.ctx, &dynamodb.PutItemInput{TableName: &table, Item: value, ReturnValues: types.ReturnValueAllOld}))(t)
	}
	s.requireOnDisk(4, id, body, item, attribute)

	for _, collection := range []string{"app.counters", table} {
		if receipt := need(s.db.Collection(collection).EraseWhere(s.ctx, `{"who": "ada"}`))(t); receipt.Erased != 1 || receipt.RedactedReplies == 0 {
			t.Errorf("the receipt is %+v", receipt)
		}
	}
	s.requireOnDisk(0, id, body, item, attribute)

	stream := need(documents.Watch(s.ctx, mongo.Pipeline{}, options.ChangeStream().SetResumeAfter(token)))(t)
	need(documents.InsertOne(s.ctx, bson.M{"_id": "eve"}))(t)
	for _, want := range []string{"bob", "eve"} {
		if !stream.Next(s.ctx) || stream.Current.Lookup("documentKey", "_id").StringValue() != want {
			t.Fatalf("the change stream gave %v, %v, want the insert of %s", stream.Current, stream.Err(), want)
		}
	}
	if records, _, err := aws.Drain(s.ctx, need(aws.Oldest(s.ctx, table))(t)); err != nil || len(records) != 1 {
		t.Errorf("the DynamoDB stream has %d records, %v, want only bob's", len(records), err)
	}
	s.verify()
}
