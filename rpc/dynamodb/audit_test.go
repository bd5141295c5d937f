package dynamodb_test

import (
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/lapse/lapse/client"
)

func TestChangesOfATableAreAudited(t *testing.T) {
	t.Parallel()
	f, _ := secured(t)
	c, id := f.holder(client.RoleAdmin, *tab, 0)
	need(c.UpdateItem(f.ctx, increment("a")))(t)
	need(c.UpdateTimeToLive(f.ctx, &dynamodb.UpdateTimeToLiveInput{
		TableName: tab, TimeToLiveSpecification: &types.TimeToLiveSpecification{AttributeName: new("until"), Enabled: new(true)},
	}))(t)
	need(c.DeleteTable(f.ctx, &dynamodb.DeleteTableInput{TableName: tab}))(t)

	var actions []string
	for i, e := range need(f.db.AuditLog(f.ctx, client.AuditQuery{Collection: *tab}))(t).Entries {
		if i == 0 && !e.Actor.Root || i > 0 && e.Actor.TokenID != id {
			t.Errorf("the log has %+v", e)
		}
		actions = append(actions, e.Action)
	}
	if want := []string{"collection-set", "policy-set", "collection-set", "drop"}; !slices.Equal(actions, want) {
		t.Errorf("the log has %q, want %q", actions, want)
	}
}
