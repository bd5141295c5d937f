package dynamodb_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testaws"
)

func TestLargeRepliesShareTheirBytesAndAreThrottledBeyondTheBound(t *testing.T) {
	t.Parallel()
	var answers atomic.Int32
	f, lossy := withTable(t, testaws.Config{Attempts: 100, Loses: func() bool { return answers.Add(1)%10 == 0 }},
		func(config *server.Config) { config.ReplyBytes = 1 << 20 })
	c, text := f.sdk(testaws.Config{}), testaws.S(strings.Repeat("x", 300_000))
	for _, id := range []string{"hot", "other"} {
		need(c.PutItem(f.ctx, &dynamodb.PutItemInput{TableName: tab, Item: testaws.Item{"id": testaws.S(id), "text": text}}))(t)
	}
	returningAll := func(id string) *dynamodb.UpdateItemInput {
		in := increment(id)
		in.ReturnValues = types.ReturnValueAllNew
		return in
	}
	for want := 1; want <= 20; want++ {
		item := need(lossy.UpdateItem(f.ctx, returningAll("hot")))(t).Attributes
		if got := testaws.Whole(item["n"]); int(got) != want || fmt.Sprint(item["text"]) != fmt.Sprint(text) {
			t.Fatalf("increment %d is told %d, or another text", want, got)
		}
	}
	if _, err := c.UpdateItem(f.ctx, returningAll("other")); !strings.Contains(fmt.Sprint(err), "ThrottlingException") || !strings.Contains(fmt.Sprint(err), "--reply-size") {
		t.Fatalf("a large reply about another item gives %v", err)
	}
	if n := testaws.Whole(need(c.UpdateItem(f.ctx, increment("other")))(t).Attributes["n"]); n != 1 {
		t.Errorf("after one increment that was throttled and one with a small reply, the item has %d", n)
	}
}
