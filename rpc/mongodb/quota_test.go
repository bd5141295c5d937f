package mongodb_test

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/rpc/mongodb/code"
)

func TestAFullCollectionRefusesTheFirstDocumentThatDoesNotFit(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, text := f.driver("").Collection("c"), strings.Repeat("x", 1000)
	f.must(f.lapse.Collection("app.c").Configure(f.ctx, client.MaxBytes(2500)))
	_, err := c.InsertMany(f.ctx, []bson.M{{"_id": 0, "text": text}, {"_id": 1, "text": text}, {"_id": 2, "text": text}, {"_id": 3}})
	refused, _ := errors.AsType[mongo.BulkWriteException](err)
	if !hasCode(err, int(code.OutOfDiskSpace)) || len(refused.WriteErrors) != 1 || refused.WriteErrors[0].Index != 2 || !strings.Contains(err.Error(), "app.c has a maximum size") {
		t.Fatalf("got %v", err)
	}
	if _, err := c.Indexes().CreateOne(f.ctx, mongo.IndexModel{Keys: bson.M{"text": 1}}); !hasCode(err, int(code.OutOfDiskSpace)) {
		t.Errorf("an index that does not fit gives %v", err)
	}
	need(c.DeleteOne(f.ctx, bson.M{"_id": 0}))(t)
	need(c.InsertOne(f.ctx, bson.M{"_id": 2, "text": text}))(t)
}
