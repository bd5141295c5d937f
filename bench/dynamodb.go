package main

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// dynamoTable is a table with TTL, through the leader's DynamoDB door.
type dynamoTable struct {
	client *dynamodb.Client
	web    *http.Client
	name   *string
}

func dialDynamoTable(address string) *dynamoTable {
	t := &dynamoTable{name: new("records"), web: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}}
	t.client = dynamodb.New(dynamodb.Options{
		Region: "local", BaseEndpoint: new("http://" + address), HTTPClient: t.web,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "none", SecretAccessKey: "none"}, nil
		}),
	})
	return t
}

func openDynamoDoor(ctx context.Context, l *lapse) (writer, error) {
	leader, err := l.cluster.Leader(ctx)
	if err != nil {
		return nil, err
	}
	t := dialDynamoTable(leader.DynamoDBAddress)
	_, err = t.client.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName: t.name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("id"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("id"), AttributeType: types.ScalarAttributeTypeS}},
	})
	if err == nil {
		_, err = t.client.UpdateTimeToLive(ctx, &dynamodb.UpdateTimeToLiveInput{
			TableName: t.name, TimeToLiveSpecification: &types.TimeToLiveSpecification{Enabled: new(true), AttributeName: new("deadline")},
		})
	}
	return t, err
}

func (t *dynamoTable) close() error {
	t.web.CloseIdleConnections()
	return nil
}

func itemKey(i int) map[string]types.AttributeValue {
	return map[string]types.AttributeValue{"id": &types.AttributeValueMemberS{Value: key(i)}}
}

func (t *dynamoTable) put(ctx context.Context, i int, ttl time.Duration) (time.Time, error) {
	item, deadline := itemKey(i), time.Now().Add(ttl).Truncate(time.Second)
	item["value"] = &types.AttributeValueMemberB{Value: value(i)}
	item["deadline"] = &types.AttributeValueMemberN{Value: strconv.FormatInt(deadline.Unix(), 10)}
	return deadline, errorOf(t.client.PutItem(ctx, &dynamodb.PutItemInput{TableName: t.name, Item: item}))
}

func (t *dynamoTable) get(ctx context.Context, i int) ([]byte, error) {
	got, err := t.client.GetItem(ctx, &dynamodb.GetItemInput{TableName: t.name, Key: itemKey(i), ConsistentRead: new(true)})
	if err != nil {
		return nil, err
	}
	if body, ok := got.Item["value"].(*types.AttributeValueMemberB); ok {
		return body.Value, nil
	}
	return nil, errors.New(key(i) + " is missing")
}
