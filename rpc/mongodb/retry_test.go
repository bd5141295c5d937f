package mongodb_test

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
)

func TestASessionKeepsOneReplyHoweverManyItIsGiven(t *testing.T) {
	t.Parallel()
	f := startWith(t, nil, func(config *server.Config) { config.ReplyBytes = 1 << 20 })
	c := f.driver("").Collection("c")
	// Each document is another, and together they are several times the bound.
	for id := range 30 {
		change := bson.M{"$set": bson.M{"text": strings.Repeat(fmt.Sprintf("%02d", id), 50_000)}}
		var shown struct{ Text string }
		f.must(c.FindOneAndUpdate(f.ctx, bson.M{"_id": id}, change, options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&shown))
		if len(shown.Text) != 100_000 {
			t.Fatalf("document %d has a text of %d bytes", id, len(shown.Text))
		}
	}
}

func TestOnlyTheLatestWriteOfASessionCanBeRetried(t *testing.T) {
	t.Parallel()
	s := start(t).socket()
	increment := func(txnNumber int) bson.Raw {
		return s.run("app", need(document.FromJSON(fmt.Appendf(nil, `{"findAndModify": "c", "query": {"_id": 1}, "update": {"$inc": {"n": 1}}, "upsert": true, "new": true,
			"txnNumber": {"$numberLong": "%d"}, "lsid": {"id": {"$binary": {"base64": "AAAAAAAAAAAAAAAAAAAAAA==", "subType": "04"}}}}`, txnNumber)))(t))
	}
	for _, txnNumber := range []int{1, 2, 2} {
		if reply := increment(txnNumber); reply.Lookup("value", "n").AsInt64() != int64(txnNumber) {
			t.Fatalf("write %d gives %s", txnNumber, reply)
		}
	}
	if reply := increment(1); codeOf(reply) != int64(code.TransactionTooOld) {
		t.Errorf("an earlier write gives %s", reply)
	}
	if reply := increment(3); reply.Lookup("value", "n").AsInt64() != 3 {
		t.Errorf("the next gives %s", reply)
	}
}
