package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testaws"
)

// The tables of the DynamoDB door, which is used through the AWS SDK with its own retries.
const itemTable, itemCounterTable = "items", "item-counters"

const viaSDK = "sdk"

// connectDynamoDB makes the SDK's clients. Each attempt of the SDK goes to the next member.
func (c *Clients) connectDynamoDB() {
	e := c.endpoints
	config := testaws.Config{Addresses: e.DynamoDB, Dial: e.Network.DialContext, AttemptTimeout: shortTimeout / 2, Loses: losesAnswer}
	if e.Keys != nil {
		config.TLS, config.Token = e.Keys.TLS.Clone(), e.Keys.Root
		// A member whose clock is far off takes every signature to have expired.
		config.RetriedCodes = map[string]struct{}{"InvalidSignatureException": {}}
	}
	c.sdk = testaws.New(config)
}

func (c *Clients) prepareTables(ctx context.Context) error {
	_, itemsErr := c.sdk.CreateTable(ctx, testaws.Table(itemTable))
	_, countersErr := c.sdk.CreateTable(ctx, testaws.Table(itemCounterTable))
	_, err := c.sdk.UpdateTimeToLive(ctx, &dynamodb.UpdateTimeToLiveInput{
		TableName: new(itemTable), TimeToLiveSpecification: &types.TimeToLiveSpecification{Enabled: new(true), AttributeName: new("expires_at")},
	})
	return errors.Join(itemsErr, countersErr, err)
}

// doItem performs and records one operation through the SDK. A touch and a check have the condition that the item
// exists.
func (c *Clients) doItem(timeout time.Duration, req history.Request) history.Op {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	op := history.Op{Request: req, Via: viaSDK, Call: time.Now(), Outcome: history.OK}
	item, err := c.performOnItem(ctx, req)
	op.Return, op.Answer.Value = time.Now(), testaws.Whole(item["value"])
	answer, answered := errors.AsType[smithy.APIError](err)
	switch {
	case err == nil && item == nil,
		answered && (answer.ErrorCode() == "ConditionalCheckFailedException" || answer.ErrorCode() == "TransactionCanceledException"):
		op.Outcome = history.NotFound
	case err == nil:
	case refusedForClock(err):
		op.Outcome = history.ClockAhead
	case ctx.Err() == nil:
		op.Outcome, op.Error = history.Unexpected, err.Error()
	case req.Kind.Reads():
		op.Outcome = history.NotApplied
	default:
		op.Outcome = history.Unknown
	}
	c.History.Add(op)
	return op
}

// performOnItem returns no item if it has found none.
func (c *Clients) performOnItem(ctx context.Context, req history.Request) (testaws.Item, error) {
	table, key, exists := &req.Collection, testaws.Item{"id": testaws.S(req.Key)}, new("attribute_exists(id)")
	deadline := &types.AttributeValueMemberN{Value: fmt.Sprintf("%d.%03d", req.At/1000, req.At%1000)}
	update := &dynamodb.UpdateItemInput{TableName: table, Key: key, ReturnValues: types.ReturnValueAllNew}
	switch req.Kind {
	case history.Get:
		out, err := c.sdk.GetItem(ctx, &dynamodb.GetItemInput{TableName: table, Key: key})
		if err != nil {
			return nil, err
		}
		return out.Item, nil
	case history.Scan:
		out, err := c.sdk.Query(ctx, &dynamodb.QueryInput{
			TableName: table, KeyConditionExpression: new("id = :id"), ExpressionAttributeValues: testaws.Item{":id": key["id"]},
		})
		if err != nil || len(out.Items) == 0 {
			return nil, err
		}
		return out.Items[0], nil
	case history.Check:
		_, err := c.sdk.TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{TransactItems: []types.TransactWriteItem{
			{ConditionCheck: &types.ConditionCheck{TableName: table, Key: key, ConditionExpression: exists}},
		}})
		return key, err
	case history.Put:
		item := testaws.Item{"id": key["id"], "value": testaws.N(req.Value), "expires_at": deadline}
		_, err := c.sdk.PutItem(ctx, &dynamodb.PutItemInput{TableName: table, Item: item})
		return item, err
	case history.Touch:
		update.UpdateExpression, update.ExpressionAttributeValues, update.ConditionExpression = new("SET expires_at = :at"), testaws.Item{":at": deadline}, exists
	default:
		update.UpdateExpression, update.ExpressionAttributeValues = new("ADD #v :one"), testaws.Item{":one": testaws.N(1)}
		update.ExpressionAttributeNames = map[string]string{"#v": "value"}
	}
	out, err := c.sdk.UpdateItem(ctx, update)
	if err != nil {
		return nil, err
	}
	return out.Attributes, nil
}

func (c *Clients) dynamoDB() door {
	return door{Clients: c, items: itemTable, counters: itemCounterTable, do: c.doItem}
}
