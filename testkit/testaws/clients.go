// Package testaws makes clients of the AWS SDK for the tests and the chaos suite.
// They reach only the addresses that they are given, and read no configuration,
// environment or instance metadata.
package testaws

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	streamtypes "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"
)

// Config says how to reach some DynamoDB doors.
type Config struct {
	// Each attempt goes to the next of Addresses, as through a load balancer.
	Addresses []string
	// TLS and Token are for a cluster with security.
	TLS   *tls.Config
	Token string
	// Dial, if set, opens the TCP connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Attempts is the most for one call; 0 for as many as its context allows.
	Attempts int
	// RetriedCodes are error codes after which a call is tried again, besides the SDK's own.
	RetriedCodes map[string]struct{}
	// AttemptTimeout bounds one attempt, unless it is 0.
	AttemptTimeout time.Duration
	// Loses, if set, says whether an answer is lost on its way back.
	Loses func() bool
}

// Clients is the SDK's clients for DynamoDB and for DynamoDB Streams.
type Clients struct {
	*dynamodb.Client
	Streams *dynamodbstreams.Client
	web     *http.Client
}

// New returns clients, which have to be closed.
func New(config Config) *Clients {
	scheme := "http://"
	if config.TLS != nil {
		scheme = "https://"
	}
	id, secret, _ := strings.Cut(cmp.Or(config.Token, "test:test"), ":")
	c := &Clients{web: &http.Client{
		Timeout:   config.AttemptTimeout,
		Transport: &balancer{Config: config, Transport: &http.Transport{DialContext: config.Dial, TLSClientConfig: config.TLS, MaxIdleConnsPerHost: 64}},
	}}
	shared := aws.Config{
		Region: "eu-west-1", BaseEndpoint: new(scheme + config.Addresses[0]), HTTPClient: c.web,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: id, SecretAccessKey: secret}, nil
		}),
		Retryer: func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				o.MaxAttempts, o.RateLimiter = cmp.Or(config.Attempts, 1<<20), ratelimit.None
				o.Retryables = append(o.Retryables, retry.RetryableErrorCode{Codes: config.RetriedCodes})
				o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 20 * time.Millisecond, nil })
			})
		},
	}
	c.Client, c.Streams = dynamodb.NewFromConfig(shared), dynamodbstreams.NewFromConfig(shared)
	return c
}

// Close closes the connections.
func (c *Clients) Close() { c.web.CloseIdleConnections() }

type balancer struct {
	Config
	*http.Transport
	turn atomic.Uint32
}

func (b *balancer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Host, req.URL.Host = b.Addresses[0], b.Addresses[int(b.turn.Add(1))%len(b.Addresses)]
	resp, err := b.Transport.RoundTrip(req)
	if err == nil && b.Loses != nil && b.Loses() {
		return nil, errors.Join(errors.New("the test has lost the answer"), resp.Body.Close())
	}
	if err != nil {
		return nil, err
	}
	// The SDK does not retry if a response's body is cut short. Reading the body here turns that into a transport
	// error, which it does retry.
	body, err := io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(strings.NewReader(string(body)))
	return resp, nil
}

// Item is an item, a key, or the values of an expression.
type Item = map[string]types.AttributeValue

// S is a string.
func S(text string) types.AttributeValue { return &types.AttributeValueMemberS{Value: text} }

// N is a whole number.
func N(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

// Whole returns the value of an N, in an item or in a stream's image; 0 for anything else.
func Whole(attribute any) (n int64) {
	switch v := attribute.(type) {
	case *types.AttributeValueMemberN:
		n, _ = strconv.ParseInt(v.Value, 10, 64)
	case *streamtypes.AttributeValueMemberN:
		n, _ = strconv.ParseInt(v.Value, 10, 64)
	}
	return n
}

// Table describes a table whose key is the string id, with a stream of both images.
func Table(name string) *dynamodb.CreateTableInput {
	return &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("id"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("id"), AttributeType: types.ScalarAttributeTypeS}},
		StreamSpecification:  &types.StreamSpecification{StreamEnabled: new(true), StreamViewType: types.StreamViewTypeNewAndOldImages},
	}
}

// Oldest returns an iterator at the start of a table's latest stream.
func (c *Clients) Oldest(ctx context.Context, table string) (*string, error) {
	described, err := c.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &table})
	if err != nil {
		return nil, err
	}
	arn := described.Table.LatestStreamArn
	stream, err := c.Streams.DescribeStream(ctx, &dynamodbstreams.DescribeStreamInput{StreamArn: arn})
	if err != nil {
		return nil, err
	}
	start, err := c.Streams.GetShardIterator(ctx, &dynamodbstreams.GetShardIteratorInput{
		StreamArn: arn, ShardId: stream.StreamDescription.Shards[0].ShardId, ShardIteratorType: streamtypes.ShardIteratorTypeTrimHorizon,
	})
	if err != nil {
		return nil, err
	}
	return start.ShardIterator, nil
}

// Drain reads a stream up to its first empty page, and returns the records and the iterator to continue from. After an
// error, that is the iterator of the call that failed.
func (c *Clients) Drain(ctx context.Context, iterator *string) (records []streamtypes.Record, _ *string, _ error) {
	for {
		page, err := c.Streams.GetRecords(ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: iterator})
		if err != nil {
			return records, iterator, err
		}
		if records, iterator = append(records, page.Records...), page.NextShardIterator; len(page.Records) == 0 || iterator == nil {
			return records, iterator, nil
		}
	}
}
