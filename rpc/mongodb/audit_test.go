package mongodb_test

import (
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

func TestIndexesAndDropsAreAudited(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	token, info, err := f.lapse.CreateToken(f.ctx, client.Grant{Role: client.RoleAdmin, Collections: []string{"app.*"}})
	f.must(err)
	c := f.driver(token).Collection("c")
	need(c.InsertOne(f.ctx, bson.M{"_id": "secret"}))(t)
	ttl := options.Index().SetExpireAfterSeconds(60).SetPartialFilterExpression(bson.M{"who": "secret"})
	name := need(c.Indexes().CreateOne(f.ctx, mongo.IndexModel{Keys: bson.M{"at": 1}, Options: ttl}))(t)
	f.must(c.Indexes().DropOne(f.ctx, name))
	f.must(c.Drop(f.ctx))

	var actions []string
	for _, e := range need(f.lapse.AuditLog(f.ctx, client.AuditQuery{Collection: "app.c"}))(t).Entries {
		if e.Actor.TokenID != info.ID || strings.Contains(e.Name+e.Detail, "secret") {
			t.Errorf("the log has %+v", e)
		}
		actions = append(actions, e.Action)
	}
	// Each change of the indexes also stores the door's definition of the collection.
	want := []string{"index-create", "collection-set", "policy-set", "collection-set", "index-drop", "policy-clear", "collection-set", "drop"}
	if !slices.Equal(actions, want) {
		t.Errorf("the log has %q, want %q", actions, want)
	}
}
