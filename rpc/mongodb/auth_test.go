package mongodb_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/client"
)

func TestTokens(t *testing.T) {
	t.Parallel()
	f := startSecure(t)
	grant := func(g client.Grant) (token, id string) {
		token, info, err := f.lapse.CreateToken(f.ctx, g)
		f.must(err)
		return token, info.ID
	}
	root := f.driver(f.keys.Root)
	f.must(f.index(root.Collection("c"), "at", expiring(60)))
	f.fill(root.Collection("c"), 3, func(i int) M { return M{"_id": i} })
	need(root.Collection("secret").InsertOne(f.ctx, M{}))(t)
	refused := func(what string, errs ...error) {
		t.Helper()
		for i, err := range errs {
			if !hasCode(err, 13) {
				t.Errorf("%s, %d: got %v", what, i, err)
			}
		}
	}

	nobody := f.driver("")
	f.must(nobody.Client().Ping(f.ctx, nil))
	refused("no token", nobody.Collection("c").FindOne(f.ctx, M{}).Err(), errorOf(nobody.Collection("c").InsertOne(f.ctx, M{})),
		errorOf(nobody.ListCollectionNames(f.ctx, M{})))

	writer, writerID := grant(client.Grant{Role: client.RoleWrite, Collections: []string{"app.c"}, TTL: time.Hour})
	for _, wrong := range []string{writerID + ":wrong", "nosuch:wrong"} {
		if err := f.driver(wrong).Client().Ping(f.ctx, nil); err == nil || !strings.Contains(err.Error(), "(AuthenticationFailed) Authentication failed.") {
			t.Errorf("%s: got %v", wrong, err)
		}
	}

	db := f.driver(writer)
	c := db.Collection("c")
	need(c.InsertOne(f.ctx, M{"large": strings.Repeat("x", 1<<20)}))(t)
	f.must(f.index(c, "at", expiring(60))) // It is there already.
	refused("a writer", f.index(c, "other", nil), c.Indexes().DropAll(f.ctx), c.Drop(f.ctx), db.Drop(f.ctx), db.Collection("secret").FindOne(f.ctx, M{}).Err(),
		errorOf(c.InsertOne(f.ctx, M{}, options.InsertOne().SetBypassDocumentValidation(true))), errorOf(c.Watch(f.ctx, []M{})),
		db.RunCommand(f.ctx, M{"serverStatus": 1}).Err())
	refused("an empty first batch", errorOf(db.Collection("secret").Find(f.ctx, M{}, options.Find().SetBatchSize(0))))
	keeper, _ := grant(client.Grant{Role: client.RoleAdmin, Collections: []string{"app.c"}})
	if err := f.driver(keeper).Drop(f.ctx); !hasCode(err, 13) || strings.Contains(err.Error(), "secret") {
		t.Errorf("the admin of one collection drops its database: %v", err)
	}
	if names := need(db.ListCollectionNames(f.ctx, M{}))(t); !slices.Equal(names, []string{"c"}) {
		t.Errorf("the writer sees %q", names)
	}

	reader, readerID := grant(client.Grant{Role: client.RoleRead})
	read := f.driver(reader).Collection("c")
	f.must(read.FindOne(f.ctx, M{"_id": 1}).Err())
	cursor := need(c.Find(f.ctx, M{}, options.Find().SetBatchSize(1)))(t)
	refused("a reader", errorOf(read.DeleteOne(f.ctx, M{"_id": 404})), errorOf(read.UpdateMany(f.ctx, M{}, M{"$set": M{"a": 1}})),
		read.Database().RunCommand(f.ctx, bson.D{{Key: "getMore", Value: cursor.ID()}, {Key: "collection", Value: "c"}}).Err())
	f.must(f.lapse.RevokeToken(f.ctx, readerID))
	refused("a revoked token", read.FindOne(f.ctx, M{"_id": 1}).Err())

	f.clock.Advance(time.Hour)
	refused("an expired token", errorOf(c.InsertOne(f.ctx, M{})), cursor.All(f.ctx, new([]M)))
	if err := f.driver(writer).Client().Ping(f.ctx, nil); err == nil || !strings.Contains(err.Error(), "AuthenticationFailed") {
		t.Errorf("an expired token connects: %v", err)
	}
}
