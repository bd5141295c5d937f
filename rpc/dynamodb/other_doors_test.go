package dynamodb_test

import (
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/testkit/testaws"
)

func TestDeletionProtectionStopsADropThroughGRPC(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	protect := func(on bool) {
		need(c.UpdateTable(f.ctx, &dynamodb.UpdateTableInput{TableName: tab, DeletionProtectionEnabled: &on}))(t)
	}
	protect(true)
	_, err := f.db.Collection(*tab).Drop(f.ctx)
	if refused(t, "a drop", err, "--no-deletion-protection-enabled"); !errors.Is(err, client.ErrConditionFailed) {
		t.Errorf("a drop gives %v", err)
	}
	protect(false)
	drop := &lapsev1.DropCollectionRequest{Collection: *tab, RequestId: &lapsev1.RequestId{Id: []byte("0123456789abcdef"), IssuedAt: timestamppb.New(year2030)}}
	first := need(rpc.Service(f.Node).DropCollection(f.ctx, drop))(t)

	need(c.CreateTable(f.ctx, testaws.Table(*tab)))(t)
	protect(true)
	if again := need(rpc.Service(f.Node).DropCollection(f.ctx, drop))(t); again.Revision != first.Revision {
		t.Errorf("the drop was at revision %d, and its retry at %d", first.Revision, again.Revision)
	}
	need(c.DescribeTable(f.ctx, &dynamodb.DescribeTableInput{TableName: tab}))(t)
}

func TestTheRuleOfATablesTTLGoesOnlyByItsName(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	collection := f.db.Collection(*tab)
	enable := func() error {
		return failure(c.UpdateTimeToLive(f.ctx, &dynamodb.UpdateTimeToLiveInput{
			TableName: tab, TimeToLiveSpecification: &types.TimeToLiveSpecification{Enabled: new(true), AttributeName: new("exp")},
		}))
	}
	isOn := func() bool {
		described := need(c.DescribeTimeToLive(f.ctx, &dynamodb.DescribeTimeToLiveInput{TableName: tab}))(t)
		return described.TimeToLiveDescription.TimeToLiveStatus == types.TimeToLiveStatusEnabled
	}
	f.must(enable())
	if refused(t, "a clear of all", failure(collection.ClearRules(f.ctx)), `--name "dynamodb-ttl"`); !isOn() {
		t.Error("the refused clear has turned TTL off")
	}
	for _, rule := range []client.Rule{
		{Field: "exp", Format: client.Millis}, {Field: "exp", After: time.Hour}, {Field: "exp", When: `{"n": 1}`}, {Field: "a.exp"}, {Idle: time.Hour},
	} {
		rule.Name = "dynamodb-ttl"
		if need(collection.SetRule(f.ctx, rule))(t); isOn() {
			t.Errorf("under %+v TTL is said to be on", rule)
		}
		refused(t, "turning TTL on over another rule", enable(), "lapse policy clear tab --name dynamodb-ttl")
	}
	if need(collection.SetRule(f.ctx, client.Rule{Name: "dynamodb-ttl", Field: "exp"}))(t); !isOn() {
		t.Error("under a rule that reads its seconds TTL is said to be off")
	}
	if need(collection.ClearRule(f.ctx, "dynamodb-ttl"))(t); isOn() {
		t.Error("without its rule TTL is said to be on")
	}
	f.must(enable())
}

func TestLapsesOwnExpiryAppliesToATableInEitherOrder(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	status := func(name string) types.TimeToLiveStatus {
		return need(c.DescribeTimeToLive(f.ctx, &dynamodb.DescribeTimeToLiveInput{TableName: &name}))(t).TimeToLiveDescription.TimeToLiveStatus
	}
	for kind, set := range map[string]func(*client.Collection){
		"default": func(c *client.Collection) { f.must(c.Configure(f.ctx, client.DefaultTTL(time.Hour))) },
		"rule":    func(c *client.Collection) { need(c.SetRule(f.ctx, client.Rule{Name: "idle", Idle: time.Hour}))(t) },
	} {
		before, after := kind+"-before", kind+"-after"
		set(f.db.Collection(before))
		need(c.CreateTable(f.ctx, testaws.Table(before)))(t)
		need(c.CreateTable(f.ctx, testaws.Table(after)))(t)
		set(f.db.Collection(after))
		for _, name := range []string{before, after} {
			key := *testaws.Table(name).KeySchema[0].AttributeName
			need(c.PutItem(f.ctx, &dynamodb.PutItemInput{TableName: &name, Item: map[string]types.AttributeValue{key: &types.AttributeValueMemberS{Value: "a"}}}))(t)
			if record := need(f.db.Collection(name).Get(f.ctx, "a", nil))(t); record.ExpiresAt.IsZero() || status(name) != types.TimeToLiveStatusDisabled {
				t.Errorf("in %s the item expires at %v, and the table's own TTL is %s", name, record.ExpiresAt, status(name))
			}
		}
	}
	need(f.db.Collection("earlier").SetRule(f.ctx, client.Rule{Name: "dynamodb-ttl", Field: "exp"}))(t)
	need(c.CreateTable(f.ctx, testaws.Table("earlier")))(t)
	if got := status("earlier"); got != types.TimeToLiveStatusEnabled {
		t.Errorf("with the rule of a TTL, TTL is %s", got)
	}
}

func TestAnIndexThatIsDroppedThroughGRPCIsGoneFromTheTable(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	in := testaws.Table("indexed")
	in.AttributeDefinitions = append(in.AttributeDefinitions, types.AttributeDefinition{AttributeName: new("g"), AttributeType: types.ScalarAttributeTypeS})
	in.GlobalSecondaryIndexes = []types.GlobalSecondaryIndex{{
		IndexName: new("by-g"), KeySchema: []types.KeySchemaElement{{AttributeName: new("g"), KeyType: types.KeyTypeHash}},
		Projection: &types.Projection{ProjectionType: types.ProjectionTypeAll},
	}}
	need(c.CreateTable(f.ctx, in))(t)
	f.must(f.db.Collection("indexed").DropIndex(f.ctx, "by-g"))
	table := need(c.DescribeTable(f.ctx, &dynamodb.DescribeTableInput{TableName: in.TableName}))(t).Table
	if len(table.GlobalSecondaryIndexes) != 0 || len(table.AttributeDefinitions) != 1 {
		t.Errorf("the table has the indexes %+v and the attributes %+v", table.GlobalSecondaryIndexes, table.AttributeDefinitions)
	}
	_, err := c.Scan(f.ctx, &dynamodb.ScanInput{TableName: in.TableName, IndexName: new("by-g")})
	refused(t, "a scan of the index", err, "does not have the specified index")
}
