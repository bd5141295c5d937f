package dynamodb_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testaws"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/ttl"
)

func secured(t *testing.T) (*fixture, *testaws.Clients) {
	f := start(t, time.Now(), need(testcluster.MakeKeys(t.TempDir()))(t))
	root := f.sdk(testaws.Config{Token: f.keys.Root})
	for _, name := range []string{*tab, "other"} {
		need(root.CreateTable(f.ctx, testaws.Table(name)))(t)
	}
	return f, root
}

func (f *fixture) holder(role client.Role, collection string, ttl time.Duration) (c *testaws.Clients, id string) {
	token, info, err := f.db.CreateToken(f.ctx, client.Grant{Role: role, Collections: []string{collection}, TTL: ttl})
	f.must(err)
	return f.sdk(testaws.Config{Token: token}), info.ID
}

func failure[T any](_ T, err error) error { return err }

func refused(t *testing.T, what string, err error, exception string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), exception) {
		t.Errorf("%s gives %v; want %s", what, err, exception)
	}
}

// tampering changes a request after it has been signed.
type tampering struct {
	aws.HTTPClient
	change func(*http.Request)
}

func (c tampering) Do(req *http.Request) (*http.Response, error) {
	c.change(req)
	return c.HTTPClient.Do(req)
}

func TestOnlyAFreshSignatureOfALiveTokenGetsIn(t *testing.T) {
	t.Parallel()
	f, root := secured(t)
	get := func(c *testaws.Clients, changes ...func(*http.Request)) error {
		return failure(c.GetItem(f.ctx, &dynamodb.GetItemInput{TableName: tab, Key: keyOf("a")}, func(o *dynamodb.Options) {
			for _, change := range changes {
				o.HTTPClient = tampering{o.HTTPClient, change}
			}
		}))
	}
	f.must(get(root))
	refused(t, "no signature", get(root, func(req *http.Request) { req.Header.Del("Authorization") }), "MissingAuthenticationToken")
	refused(t, "a bearer", get(root, func(req *http.Request) { req.Header.Set("Authorization", "Bearer "+f.keys.Root) }), "IncompleteSignature")
	refused(t, "another target", get(root, func(req *http.Request) { req.Header.Set("X-Amz-Target", "DynamoDB_20120810.DeleteItem") }), "InvalidSignature")
	refused(t, "another body", get(root, func(req *http.Request) {
		req.Body = io.NopCloser(strings.NewReader(strings.Replace(string(need(io.ReadAll(req.Body))(t)), `"a"`, `"b"`, 1)))
	}), "InvalidSignature")
	if err := get(root, func(req *http.Request) { req.URL.Scheme = "http" }); err == nil {
		t.Error("a request without TLS gets in") // Whether the refusal or the reset arrives first is chance.
	}
	refused(t, "a wrong secret", get(f.sdk(testaws.Config{Token: "root:wrong"})), "InvalidSignature")
	refused(t, "an unknown id", get(f.sdk(testaws.Config{Token: "nobody:wrong"})), "UnrecognizedClient")

	brief, _ := f.holder(client.RoleRead, *tab, time.Minute)
	revoked, id := f.holder(client.RoleRead, *tab, 0)
	f.must(get(brief))
	f.must(get(revoked))
	f.clock.Advance(time.Minute)
	f.must(f.db.RevokeToken(f.ctx, id))
	refused(t, "an expired token", get(brief), "UnrecognizedClient")
	refused(t, "a revoked token", get(revoked), "UnrecognizedClient")
	f.clock.Advance(time.Hour)
	refused(t, "an old signature", get(root), "Signature expired")
}

func TestTokenOfAnEarlierClusterKeyIsToldWhyItCannotSign(t *testing.T) {
	t.Parallel()
	f, _ := secured(t)
	token := &pb.Token{Role: pb.Role_ROLE_READ}
	secret := need(need(access.ParseKey(access.NewKeyText()))(t).Issue(token, nil))(t)
	root := need(f.Node.Authenticate(f.ctx, access.Bearer("Bearer "+f.keys.Root)))(t)
	need(f.Node.Do(root, &pb.Command{Kind: &pb.Command_CreateToken{CreateToken: token}}))(t)

	_, err := f.sdk(testaws.Config{Token: token.Id + ":" + secret}).GetItem(f.ctx, &dynamodb.GetItemInput{TableName: tab, Key: keyOf("a")})
	refused(t, "a token of another key", err, "UnrecognizedClient")
	refused(t, "a token of another key", err, "made under another cluster key")
}

func TestEachOperationNeedsItsRoleOnItsTable(t *testing.T) {
	t.Parallel()
	f, root := secured(t)
	iterator := need(root.Oldest(f.ctx, *tab))(t)
	table := need(root.DescribeTable(f.ctx, &dynamodb.DescribeTableInput{TableName: tab}))(t).Table
	stranger, _ := f.holder(client.RoleAdmin, "other", 0)
	holders := []*testaws.Clients{stranger}
	for _, role := range []client.Role{client.RoleRead, client.RoleWrite, client.RoleAdmin} {
		c, _ := f.holder(role, *tab, 0)
		holders = append(holders, c)
	}
	const reader, writer, admin = 1, 2, 3
	for holder, c := range holders {
		for i, op := range []struct {
			needs int
			err   error
		}{
			{reader, failure(c.GetItem(f.ctx, &dynamodb.GetItemInput{TableName: tab, Key: keyOf("a")}))},
			{reader, failure(c.Scan(f.ctx, &dynamodb.ScanInput{TableName: tab}))},
			{reader, failure(c.DescribeContinuousBackups(f.ctx, &dynamodb.DescribeContinuousBackupsInput{TableName: tab}))},
			{reader, failure(c.DescribeKinesisStreamingDestination(f.ctx, &dynamodb.DescribeKinesisStreamingDestinationInput{TableName: tab}))},
			{reader, failure(c.DescribeContributorInsights(f.ctx, &dynamodb.DescribeContributorInsightsInput{TableName: tab}))},
			{admin, failure(c.UpdateContributorInsights(f.ctx, &dynamodb.UpdateContributorInsightsInput{TableName: tab, ContributorInsightsAction: "DISABLE"}))},
			{admin, failure(c.DeleteResourcePolicy(f.ctx, &dynamodb.DeleteResourcePolicyInput{ResourceArn: table.TableArn}))},
			{admin, failure(c.UpdateContinuousBackups(f.ctx, &dynamodb.UpdateContinuousBackupsInput{
				TableName: tab, PointInTimeRecoverySpecification: &types.PointInTimeRecoverySpecification{PointInTimeRecoveryEnabled: new(false)},
			}))},
			{reader, failure(c.BatchGetItem(f.ctx, &dynamodb.BatchGetItemInput{RequestItems: map[string]types.KeysAndAttributes{*tab: {Keys: []testaws.Item{keyOf("a")}}}}))},
			{reader, failure(c.DescribeTable(f.ctx, &dynamodb.DescribeTableInput{TableName: tab}))},
			{reader, failure(c.Streams.GetRecords(f.ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: iterator}))},
			{reader, failure(c.TransactWriteItems(f.ctx, &dynamodb.TransactWriteItemsInput{TransactItems: []types.TransactWriteItem{
				{ConditionCheck: &types.ConditionCheck{TableName: tab, Key: keyOf("b"), ConditionExpression: new("attribute_not_exists(id)")}},
			}}))},
			{writer, failure(c.PutItem(f.ctx, &dynamodb.PutItemInput{TableName: tab, Item: keyOf("a")}))},
			{writer, failure(c.UpdateItem(f.ctx, increment("a")))},
			{writer, failure(c.DeleteItem(f.ctx, &dynamodb.DeleteItemInput{TableName: tab, Key: keyOf("b"), ReturnValues: types.ReturnValueAllOld}))},
			{admin, failure(c.UpdateTimeToLive(f.ctx, &dynamodb.UpdateTimeToLiveInput{
				TableName: tab, TimeToLiveSpecification: &types.TimeToLiveSpecification{Enabled: new(true), AttributeName: new("exp")},
			}))},
			{admin, failure(c.UntagResource(f.ctx, &dynamodb.UntagResourceInput{ResourceArn: table.TableArn, TagKeys: []string{"a"}}))},
			{admin, failure(c.DeleteTable(f.ctx, &dynamodb.DeleteTableInput{TableName: tab}))},
			{admin, failure(c.CreateTable(f.ctx, testaws.Table(*tab)))},
		} {
			if denied := op.err != nil && strings.Contains(op.err.Error(), "AccessDenied"); denied != (holder < op.needs) || op.err != nil && !denied {
				t.Errorf("operation %d gives holder %d %v", i, holder, op.err)
			}
		}
	}
	tables, streams := need(stranger.ListTables(f.ctx, nil))(t).TableNames, need(stranger.Streams.ListStreams(f.ctx, nil))(t).Streams
	if !slices.Equal(tables, []string{"other"}) || len(streams) != 1 {
		t.Errorf("a token for one table sees %v, and %d streams", tables, len(streams))
	}
}

func TestNoWebPageCanUseADoorWithoutSecurity(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	for what, c := range map[string]struct {
		headers []string
		status  int
	}{
		"a program":                       {nil, http.StatusOK},
		"a form":                          {[]string{"Content-Type", "text/plain"}, http.StatusNotFound},
		"a script of another site":        {[]string{"Origin", "https://example.com"}, http.StatusBadRequest},
		"a script of a name that rebinds": {[]string{"Origin", "http://" + f.DynamoDBAddress, "Sec-Fetch-Site", "same-origin"}, http.StatusBadRequest},
		"a script that hides its origin":  {[]string{"Origin", "null"}, http.StatusBadRequest},
	} {
		if status, reply := f.post("ListTables", "{}", c.headers...); status != c.status {
			t.Errorf("%s gets %d, %s", what, status, reply)
		}
	}
}

// setBack is a machine whose wall clock has been set back by some nanoseconds.
type setBack struct {
	ttl.Source
	by *atomic.Int64
}

func (s setBack) Read() ttl.Reading {
	now := s.Source.Read()
	now.Wall = now.Wall.Add(-time.Duration(s.by.Load()))
	return now
}

func TestASignatureIsJudgedByTheWallClock(t *testing.T) {
	t.Parallel()
	var by atomic.Int64
	f := start(t, time.Now().Add(time.Hour), need(testcluster.MakeKeys(t.TempDir()))(t), func(config *server.Config) {
		config.Time = setBack{config.Time, &by}
	})
	need(f.db.Collection("c").Put(f.ctx, "k", "v"))(t)
	root := f.sdk(testaws.Config{Token: f.keys.Root})
	by.Store(int64(time.Hour))
	if lead := time.Until(f.Node.Now().Std()); lead < 30*time.Minute {
		t.Fatalf("the cluster's clock is only %v ahead", lead)
	}
	need(root.ListTables(f.ctx, nil))(t)
}
