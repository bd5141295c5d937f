package migrate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/internal/migrate/dynamodb"
	"github.com/lapse/lapse/testkit/testaws"
)

const table, awsSecret = "things", "the-secret-key"

type dynamoFixture struct {
	*fixture
	ctx      context.Context
	proxy    *dynamoProxy
	from, to *testaws.Clients
}

func newDynamoFixture(t *testing.T, create *sdk.CreateTableInput) *dynamoFixture {
	f := &dynamoFixture{fixture: newFixture(t, func(n *node) string { return n.DynamoDBAddress }), ctx: t.Context()}
	connect := func(n *node) *testaws.Clients {
		c := testaws.New(testaws.Config{Addresses: []string{n.DynamoDBAddress}, Attempts: 3})
		t.Cleanup(c.Close)
		return c
	}
	f.from, f.to, f.proxy = connect(f.source), connect(f.target), startDynamoProxy(t, f.source.DynamoDBAddress)
	variables := map[string]string{"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": awsSecret}
	f.options.Source = must(dynamodb.Open("dynamodb://"+table+"?endpoint="+f.proxy.URL, func(name string) string { return variables[name] }, poll))
	f.options.Into = table
	t.Cleanup(f.options.Source.Close)
	must(f.from.CreateTable(f.ctx, create))
	return f
}

func (f *dynamoFixture) put(item testaws.Item) {
	must(f.from.PutItem(f.ctx, &sdk.PutItemInput{TableName: new(table), Item: item}))
}

func (f *dynamoFixture) set(id, attribute string, n int64) {
	f.put(testaws.Item{"id": testaws.S(id), attribute: testaws.N(n)})
}

func (f *dynamoFixture) sameOnBothSides() {
	f.t.Helper()
	dump := func(c *testaws.Clients) string {
		var items []testaws.Item
		for pages := sdk.NewScanPaginator(c, &sdk.ScanInput{TableName: new(table)}); pages.HasMorePages(); {
			items = append(items, must(pages.NextPage(f.ctx)).Items...)
		}
		d := must(c.DescribeTable(f.ctx, &sdk.DescribeTableInput{TableName: new(table)})).Table
		parts := []any{
			d.KeySchema, d.StreamSpecification, d.DeletionProtectionEnabled, d.ProvisionedThroughput,
			must(c.DescribeTimeToLive(f.ctx, &sdk.DescribeTimeToLiveInput{TableName: new(table)})).TimeToLiveDescription,
			must(c.ListTagsOfResource(f.ctx, &sdk.ListTagsOfResourceInput{ResourceArn: d.TableArn})).Tags,
		}
		for _, x := range d.GlobalSecondaryIndexes {
			parts = append(parts, x.IndexName, x.KeySchema, x.Projection, x.ProvisionedThroughput)
		}
		for _, x := range d.LocalSecondaryIndexes {
			parts = append(parts, x.IndexName, x.KeySchema, x.Projection)
		}
		return string(must(json.Marshal(append(parts, items))))
	}
	if source, target := dump(f.from), dump(f.to); source != target {
		f.t.Errorf("the source has\n%.3000s\nand the target\n%.3000s", source, target)
	}
}

func TestDynamoDBIsCopiedWithItsDefinitionAndFollowed(t *testing.T) {
	var create sdk.CreateTableInput
	check(json.Unmarshal([]byte(`{"TableName": "things", "DeletionProtectionEnabled": true, "Tags": [{"Key": "team", "Value": "web"}],
		"AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "B"}, {"AttributeName": "n", "AttributeType": "N"}, {"AttributeName": "s", "AttributeType": "S"}],
		"KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}, {"AttributeName": "n", "KeyType": "RANGE"}],
		"ProvisionedThroughput": {"ReadCapacityUnits": 5, "WriteCapacityUnits": 6}, "StreamSpecification": {"StreamEnabled": true, "StreamViewType": "KEYS_ONLY"},
		"GlobalSecondaryIndexes": [{"IndexName": "global", "KeySchema": [{"AttributeName": "s", "KeyType": "HASH"}],
			"Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["a"]}, "ProvisionedThroughput": {"ReadCapacityUnits": 7, "WriteCapacityUnits": 8}}],
		"LocalSecondaryIndexes": [{"IndexName": "local", "Projection": {"ProjectionType": "ALL"},
			"KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}, {"AttributeName": "s", "KeyType": "RANGE"}]}]}`), &create))
	f := newDynamoFixture(t, &create)
	must(f.from.UpdateTimeToLive(f.ctx, &sdk.UpdateTimeToLiveInput{
		TableName: new(table), TimeToLiveSpecification: &types.TimeToLiveSpecification{AttributeName: new("exp"), Enabled: new(true)},
	}))
	key := func(n int) testaws.Item {
		return testaws.Item{"id": &types.AttributeValueMemberB{Value: []byte{0xff, '/', 0}}, "n": &types.AttributeValueMemberN{Value: fmt.Sprint(n, ".50")}}
	}
	put := func(n int, name string, v types.AttributeValue) {
		item := key(n)
		item[name] = v
		f.put(item)
	}
	put(100, "all", &types.AttributeValueMemberM{Value: testaws.Item{"$set": &types.AttributeValueMemberL{Value: []types.AttributeValue{
		&types.AttributeValueMemberN{Value: strings.Repeat("9", 38)}, &types.AttributeValueMemberB{Value: []byte{}}, testaws.S("<\u2028>"),
		&types.AttributeValueMemberNULL{Value: true}, &types.AttributeValueMemberBOOL{}, &types.AttributeValueMemberL{Value: []types.AttributeValue{}},
		&types.AttributeValueMemberM{Value: testaws.Item{}},
		&types.AttributeValueMemberSS{Value: []string{"b", "a"}}, &types.AttributeValueMemberNS{Value: []string{"2", "1"}},
		&types.AttributeValueMemberBS{Value: [][]byte{{1}, {}}},
	}}}})
	put(101, "exp", testaws.N(f.source.now().Unix()+60))

	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !stop.Load(); i++ {
			put(i%30, "s", testaws.S(fmt.Sprint(i)))
			must(f.from.DeleteItem(f.ctx, &sdk.DeleteItemInput{TableName: new(table), Key: key(i * 7 % 30)}))
		}
	})
	r := f.start(follow)
	func() {
		defer writer.Wait()
		defer stop.Store(true)
		r.following()
	}()
	f.target.clock.Advance(2 * time.Minute)
	equal(t, "expired", r.cutOver().comparisons[table].Expired, 1)

	put(101, "exp", testaws.N(f.source.now().Unix()+3600))
	equal(t, "changes after resuming", f.start(follow).cutOver().progress.Changes, 1)
	f.sameOnBothSides()
	if strings.Contains(string(must(os.ReadFile(f.options.Checkpoint))), awsSecret) {
		t.Error("the checkpoint has the secret key")
	}
}

func TestThrottledCopyOfATableResumes(t *testing.T) {
	create := testaws.Table(table)
	create.StreamSpecification = nil
	f := newDynamoFixture(t, create)
	for i := range 5 { // They fill more than one page.
		f.put(testaws.Item{"id": testaws.S(fmt.Sprint(i)), "v": testaws.S(strings.Repeat("v", 350<<10))})
	}
	f.start(follow).ends(errOther, "which is off", "aws dynamodb update-table --table-name things")
	f.start(func(o *migrate.Options) { o.Door.Address, o.Into = f.source.DynamoDBAddress, "other" }).ends(errOther, "does not belong to the cluster")
	equal(t, "the source's collections", len(must(f.source.db.Collections(f.ctx))), 1)

	scans := 0
	f.proxy.intercept(func(operation string, request object) object {
		if operation == "Scan" && request["ExclusiveStartKey"] == nil {
			scans++
		} else if operation == "Scan" && scans > 1 { // It is the copy's second page.
			return exception("ProvisionedThroughputExceededException")
		}
		return nil
	})
	r := f.start()
	r.await("a page was copied", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.progress.Copied > 0
	}).stop()
	r.ends(migrate.ErrInterrupted)
	equal(t, "the copy is partial", f.target.count(t, table) < 5, true)

	calls := map[string]int{}
	f.proxy.intercept(func(operation string, request object) object {
		switch calls[operation]++; {
		case calls[operation] > 1:
			return nil
		case operation == "BatchGetItem":
			return object{"Responses": object{}, "UnprocessedKeys": request["RequestItems"]}
		}
		return exception("ThrottlingException")
	})
	equal(t, "copied in all", f.start().ends(nil).progress.Copied, 5)
	f.proxy.intercept(func(string, object) object { return exception("ThrottlingException") })
	f.start(func(o *migrate.Options) { o.RetryFor = 0 }).ends(migrate.ErrUnavailable, "the source is unavailable", "ThrottlingException")
	f.sameOnBothSides()
}

// The replies here are of the forms that DynamoDB's API reference gives, for what Lapse as a source cannot have.
func TestWhatOnlyDynamoDBHasIsReportedFirst(t *testing.T) {
	f := newDynamoFixture(t, testaws.Table(table))
	now := f.source.now()
	f.set("live", "exp", now.Unix()+60)
	f.set("overdue", "exp", now.Unix()-60)
	f.set("millis", "exp", now.UnixMilli())
	f.set("ancient", "exp", 1000)
	f.set("none", "other", 1)
	f.set("older than the index", "s", 1)
	var described object
	check(json.Unmarshal([]byte(`{"Table": {"TableName": "things", "TableStatus": "ACTIVE", "TableArn": "arn:aws:dynamodb:eu-west-1:1:table/things",
		"AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}, {"AttributeName": "s", "AttributeType": "S"}],
		"KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}], "BillingModeSummary": {"BillingMode": "PAY_PER_REQUEST"},
		"GlobalSecondaryIndexes": [{"IndexName": "by-s", "KeySchema": [{"AttributeName": "s", "KeyType": "HASH"}], "Projection": {"ProjectionType": "ALL"}}],
		"SSEDescription": {"Status": "ENABLED", "SSEType": "KMS"}, "Replicas": [{"RegionName": "us-east-2"}]}}`), &described))
	f.proxy.intercept(func(operation string, _ object) object {
		return map[string]object{
			"DescribeTable":      described,
			"DescribeTimeToLive": {"TimeToLiveDescription": object{"TimeToLiveStatus": "ENABLED", "AttributeName": "exp"}},
			"ListTagsOfResource": exception("AccessDeniedException"),
			"DescribeContinuousBackups": {"ContinuousBackupsDescription": object{
				"ContinuousBackupsStatus": "ENABLED", "PointInTimeRecoveryDescription": object{"PointInTimeRecoveryStatus": "ENABLED"},
			}},
		}[operation]
	})
	plan := f.start().ends(migrate.ErrRefused).plans[table]
	equal(t, "collections after the refusal", len(must(f.target.db.Collections(f.ctx))), 0)
	contains(t, fmt.Sprint(plan.RefusedParts), "encryption by KMS", "replicas", "point-in-time recovery", "dynamodb:ListTagsOfResource")
	contains(t, fmt.Sprint(plan.Refused), "{1 ", "older than the index", "by-s")
	contains(t, fmt.Sprint(plan.Expired), "{1 ", "overdue")
	contains(t, fmt.Sprint(plan.Invalid), "{2 ", "millis", "ancient")
	contains(t, fmt.Sprint(plan.Exempt), "{1 ", "none")

	c := f.start(skipRefused).ends(nil).comparisons[table]
	equal(t, "the comparison", fmt.Sprint(c.Same, c.Expired, c.Refused.Count), "4 1 1")
	equal(t, "items", f.target.count(t, table), 4)
	f.start().ends(migrate.ErrRefused)
}

func TestShardsAreFollowedThroughTheirSplits(t *testing.T) {
	f := newDynamoFixture(t, testaws.Table(table))
	a, b := &fakeShard{id: "a", parent: "old"}, &fakeShard{id: "b", parent: "trimmed"}
	stream := &fakeStream{t: t, shards: []*fakeShard{{id: "old", ids: []string{"x"}, delivered: 1, closed: true}, a, b}}
	f.proxy.intercept(stream.answer)
	var version int64
	change := func(sh *fakeShard, ids ...string) {
		for _, id := range ids {
			version++
			f.set(id, "n", version)
			f.proxy.locked(func() { sh.ids = append(sh.ids, id) })
		}
	}
	split := func(parent *fakeShard) (left, right *fakeShard) {
		left, right = &fakeShard{id: parent.id + "l", parent: parent.id}, &fakeShard{id: parent.id + "r", parent: parent.id}
		f.proxy.locked(func() { parent.closed, stream.shards = true, append(stream.shards, left, right) })
		return left, right
	}
	change(a, "1")
	r := f.start(follow).following()
	change(a, "1", "2", "3")
	change(b, "4")
	left, right := split(a)
	change(left, "1")
	change(right, "5")
	r.cutOver()
	f.sameOnBothSides()

	// Two generations of shards begin while no migration runs, and the oldest shard is trimmed.
	change(left, "6", "7")
	child, _ := split(left)
	change(child, "6")
	grandchild, _ := split(child)
	change(grandchild, "8")
	f.proxy.locked(func() { stream.shards = stream.shards[1:] })
	equal(t, "changes after resuming", f.start(follow).cutOver().progress.Changes, 4)
	f.sameOnBothSides()

	saved, shards := must(os.ReadFile(f.options.Checkpoint)), stream.shards
	change(b, "9", "10")
	for message, lose := range map[string]func(){
		"no longer has the changes since the checkpoint, in the shard b": func() { b.trimmed = 2 },
		"trimmed the shard b before it was read to its end":              func() { stream.shards = append([]*fakeShard{a}, shards[2:]...) },
		"trimmed the shard unseen before it was read":                    func() { stream.shards = append(stream.shards, &fakeShard{id: "z", parent: "unseen"}) },
		// Shards without a record may have had some since, which TRIM_HORIZON would pass over in silence.
		"no longer has the changes": func() {
			yesterday := `"since": "` + time.Now().Add(-25*time.Hour).Format(time.RFC3339) + `"`
			check(os.WriteFile(f.options.Checkpoint, regexp.MustCompile(`"since": "[^"]*"`).ReplaceAll(saved, []byte(yesterday)), 0o600))
		},
	} {
		check(os.WriteFile(f.options.Checkpoint, saved, 0o600))
		f.proxy.locked(func() {
			b.trimmed, stream.shards = 0, shards
			lose()
		})
		f.start(follow).ends(migrate.ErrStale, message)
	}
}

func TestATableThatExistsIsChangedOnlyIfItCanBeCompleted(t *testing.T) {
	create := testaws.Table(table)
	create.Tags, create.DeletionProtectionEnabled = []types.Tag{{Key: new("team"), Value: new("web")}}, new(true)
	f := newDynamoFixture(t, create)
	bare := testaws.Table(table)
	bare.StreamSpecification = nil
	must(f.to.CreateTable(f.ctx, bare))
	f.start(dryRun).ends(migrate.ErrOccupied, "differs from the source's in: stream")
	f.start().ends(migrate.ErrOccupied)
	must(f.to.DeleteTable(f.ctx, &sdk.DeleteTableInput{TableName: new(table)})) // It has not been given the protection.

	arn := must(f.to.CreateTable(f.ctx, testaws.Table(table))).TableDescription.TableArn
	f.start().ends(nil)
	equal(t, "tags", len(must(f.to.ListTagsOfResource(f.ctx, &sdk.ListTagsOfResourceInput{ResourceArn: arn})).Tags), 1)
}

func TestExpiriesInTheSourceDoNotDelayTheCutover(t *testing.T) {
	f := newDynamoFixture(t, testaws.Table(table))
	must(f.from.UpdateTimeToLive(f.ctx, &sdk.UpdateTimeToLiveInput{
		TableName: new(table), TimeToLiveSpecification: &types.TimeToLiveSpecification{AttributeName: new("exp"), Enabled: new(true)},
	}))
	for i := range 100 {
		f.set(fmt.Sprint(i), "exp", f.source.now().Unix()+int64(i+1)*3600)
	}
	r := f.start(follow).following()
	// Each read of the stream finds one more expiry.
	f.proxy.intercept(func(operation string, _ object) object {
		if operation == "GetRecords" {
			r.stop()
			f.source.clock.Advance(time.Hour)
			f.target.clock.Advance(time.Hour)
			await(t, "the sweep", func() bool { return must(f.source.db.Collection(table).Info(f.ctx)).Backlog == 0 })
		}
		return nil
	})
	if r.ends(nil); f.source.count(t, table) == 0 {
		t.Error("the migration has waited for the last expiry")
	}
}
