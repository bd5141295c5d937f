package mongodb_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
)

// command runs a command that is given as JSON.
func (f *fixture) command(db *mongo.Database, text string) (bson.Raw, error) {
	return db.RunCommand(f.ctx, need(document.FromJSON([]byte(text)))(f.t)).Raw()
}

// expectFields checks the fields of a reply, which are given by their paths.
func (f *fixture) expectFields(reply bson.Raw, want M) {
	f.t.Helper()
	for path, wanted := range want {
		var got any
		if err := reply.Lookup(strings.Split(path, ".")...).Unmarshal(&got); err != nil || fmt.Sprint(got) != fmt.Sprint(wanted) {
			f.t.Errorf("%s is %v, and should be %v, in %s", path, got, wanted, reply)
		}
	}
}

func TestRepliesDescribeTheMember(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	f.fill(db.Collection("c"), 3, func(i int) M { return M{"_id": i} })
	f.must(db.Collection("c").FindOne(f.ctx, M{}).Err())
	for name, want := range map[string]M{
		"hostInfo":         {"system.hostname": need(os.Hostname())(t), "system.numCores": runtime.NumCPU()},
		"getCmdLineOpts":   {"argv": bson.A{}, "parsed.replication.replSetName": "lapse", "parsed.security.authorization": "disabled"},
		"replSetGetStatus": {"set": "lapse", "myState": 1, "members.0.name": f.MongoDBAddress, "members.0.stateStr": "PRIMARY", "members.0.self": true},
		"replSetGetConfig": {"config._id": "lapse", "config.members.0.host": f.MongoDBAddress, "config.members.0.votes": 1},
		"getDiagnosticData": {
			"data.serverStatus.opcounters.insert": 3, "data.serverStatus.opcounters.query": 1, "data.serverStatus.opcounters.delete": 0,
			"data.replSetGetStatus.myState": 1,
		},
	} {
		reply := need(db.Client().Database("admin").RunCommand(f.ctx, M{name: 1}).Raw())(t)
		f.expectFields(reply, want)
		if name == "hostInfo" && (reply.Lookup("system", "memSizeMB").AsInt64() <= 0 || !strings.EqualFold(reply.Lookup("os", "type").StringValue(), runtime.GOOS)) {
			t.Errorf("hostInfo gives %s", reply)
		}
	}
}

func TestStatisticsMeasureIndexesAndCountOnlyLiveDocuments(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	f.must(f.index(db.Collection("c"), "at", expiring(60)))
	f.fill(db.Collection("c"), 10, func(i int) M { return M{"_id": i, "at": f.now().Add(time.Duration(i) * time.Hour)} })
	stats := need(f.command(db, `{"collStats":"c"}`))(t)
	size := stats.Lookup("indexSizes", "at_1").AsInt64()
	if size < 10*8 {
		t.Errorf("an index of ten dates has %d bytes", size)
	}
	f.expectFields(stats, M{"totalIndexSize": size, "totalSize": size + stats.Lookup("storageSize").AsInt64()})
	f.expectFields(need(f.command(db, `{"dbStats":1}`))(t), M{"indexSize": size})
	f.clock.Advance(time.Minute)
	f.expectFields(need(f.command(db, `{"aggregate":"c","pipeline":[{"$collStats":{"storageStats":{}}}],"cursor":{}}`))(t),
		M{"cursor.firstBatch.0.storageStats.count": 9, "cursor.firstBatch.0.storageStats.avgObjSize": stats.Lookup("avgObjSize").AsInt64()})
}

func TestDBStatsMeasuresABoundedNumberOfIndexes(t *testing.T) {
	t.Parallel()
	f := start(t)
	db := f.driver("")
	for i := range 129 {
		if i == 128 {
			f.expectFields(need(f.command(db, `{"dbStats":1}`))(t), M{"indexSize": 0})
		}
		f.must(f.index(db.Collection(fmt.Sprint("c", i/32)), fmt.Sprint("a", i), nil))
	}
	if reply := need(f.command(db, `{"dbStats":1}`))(t); reply.Lookup("indexSize").Type != 0 {
		t.Errorf("with 129 indexes: %s", reply)
	}
}

func TestExplainListsTheLaterStagesOfAPipeline(t *testing.T) {
	t.Parallel()
	f := start(t)
	reply := need(f.command(f.driver(""), `{"explain":{"aggregate":"c","pipeline":[{"$match":{"a":1}},{"$count":"n"}],"cursor":{}}}`))(t)
	f.expectFields(reply, M{"stages.0.$cursor.queryPlanner.namespace": "app.c", "stages.1.$count": "n"})
}

func TestReportsShowATokenOnlyWhatItMayRead(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	root := f.driver(f.keys.Root)
	f.must(root.CreateCollection(f.ctx, "secret", options.CreateCollection().SetCapped(true).SetSizeInBytes(4096)))
	need(root.Collection("secret").InsertOne(f.ctx, M{}))(t)
	need(root.Collection("c").InsertOne(f.ctx, M{}))(t)
	token, _, err := f.lapse.CreateToken(f.ctx, client.Grant{Role: client.RoleAdmin, Collections: []string{"app.c"}})
	f.must(err)
	scoped := f.driver(token)
	for db, commands := range map[string][]string{
		"admin": {
			`{"hostInfo":1}`, `{"getCmdLineOpts":1}`, `{"replSetGetStatus":1}`, `{"replSetGetConfig":1}`, `{"getDiagnosticData":1}`, `{"currentOp":1}`,
			`{"aggregate":1,"pipeline":[{"$currentOp":{"allUsers":true}}],"cursor":{}}`, `{"dataSize":"app.secret"}`,
		},
		"app": {
			`{"collStats":"secret"}`, `{"aggregate":"secret","pipeline":[{"$collStats":{}}],"cursor":{}}`,
			`{"aggregate":"secret","pipeline":[{"$indexStats":{}}],"cursor":{}}`, `{"explain":{"aggregate":"secret","pipeline":[]}}`, `{"explain":{"count":"secret"}}`,
		},
	} {
		for _, command := range commands {
			need(f.command(root.Client().Database(db), command))(t)
			// Compass fails to connect if the refusal of hostInfo lacks these words.
			if _, err := f.command(scoped.Client().Database(db), command); !hasCode(err, 13) || !strings.Contains(err.Error(), "not authorized") {
				t.Errorf("%s: got %v", command, err)
			}
		}
	}
	f.expectFields(need(f.command(scoped, `{"dbStats":1}`))(t), M{"collections": 1, "objects": 1})

	// A tailable cursor keeps a getMore in progress until the next insert.
	tail := need(root.Collection("secret").Find(f.ctx, M{}, options.Find().SetCursorType(options.TailableAwait).SetMaxAwaitTime(time.Minute)))(t)
	tail.Next(f.ctx)
	followed := make(chan bool, 1)
	go func() { followed <- tail.Next(f.ctx) }()
	var reply bson.Raw
	f.await("the getMore to be in progress", func() bool {
		reply = need(f.command(root.Client().Database("admin"), `{"currentOp":1,"active":true,"op":"getmore"}`))(t)
		return reply.Lookup("inprog", "0").Type != 0
	})
	f.expectFields(reply, M{"inprog.0.ns": "app.secret", "inprog.0.command.getMore": "secret"})
	for _, command := range []string{`{"currentOp":1,"$ownOps":true,"$all":true}`, `{"aggregate":1,"pipeline":[{"$currentOp":{}}],"cursor":{}}`} {
		if own := need(f.command(scoped.Client().Database("admin"), command))(t).String(); strings.Contains(own, "secret") || !strings.Contains(own, "microsecs_running") {
			t.Errorf("%s gives %s", command, own)
		}
	}
	need(root.Collection("secret").InsertOne(f.ctx, M{}))(t)
	if !<-followed {
		t.Errorf("the cursor ended: %v", tail.Err())
	}
}
