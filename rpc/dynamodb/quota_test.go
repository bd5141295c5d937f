package dynamodb_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testaws"
)

func TestAFullTableRefusesAWriteAndItsDelayedAttempts(t *testing.T) {
	t.Parallel()
	f, c := withTable(t, testaws.Config{})
	table := f.db.Collection(*tab)
	f.must(table.Configure(f.ctx, client.MaxBytes(1)))
	_, err := c.UpdateItem(f.ctx, increment("a"))
	if e, ok := errors.AsType[*types.ItemCollectionSizeLimitExceededException](err); !ok || !strings.Contains(e.ErrorMessage(), "tab has a maximum size") {
		t.Fatalf("got %v", err)
	}
	put := func(attempt string) (int, string) {
		return f.post("PutItem", `{"TableName": "tab", "Item": {"id": {"S": "a"}}}`, "Amz-Sdk-Invocation-Id", "one", "Amz-Sdk-Request", attempt)
	}
	status, second := put("attempt=2; max=3")
	f.must(table.Configure(f.ctx, client.MaxBytes(0)))
	if _, first := put("attempt=1; max=3"); status != http.StatusBadRequest || first != second {
		t.Errorf("the second attempt was told %d %s, and the first, which came later, %s", status, second, first)
	}
	need(c.UpdateItem(f.ctx, increment("a")))(t)
}
