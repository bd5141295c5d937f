package mongodb_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
)

// These tests do something to a collection while a command of many rounds works on it. What they require holds wherever
// the two interleave.

const manyDocuments = 4000

// largeCollection fills app.c with manyDocuments.
func (f *fixture) largeCollection() *mongo.Collection {
	c := f.driver("").Collection("c")
	f.fill(c, manyDocuments, func(i int) M { return M{"_id": i, "n": i} })
	return c
}

// during runs command, calls meanwhile once the command has written something, and returns the command's error.
func (f *fixture) during(command func() error, meanwhile func()) error {
	revision := func() uint64 { return need(f.lapse.Status(f.ctx))(f.t).Revision }
	before, ended := revision(), make(chan error, 1)
	go func() { ended <- command() }()
	for revision() == before && len(ended) == 0 {
		continue
	}
	meanwhile()
	return <-ended
}

func TestMergeIntoItsSourceBringsBackNothingThatHasExpired(t *testing.T) {
	t.Parallel()
	f := start(t)
	records := f.lapse.Collection("app.c")
	f.must(records.Configure(f.ctx, client.DefaultTTL(time.Minute)))
	c := f.largeCollection()
	f.must(f.during(func() error {
		return errorOf(c.Aggregate(f.ctx, []M{{"$sort": M{"n": 1}}, {"$set": M{"x": 1}}, {"$merge": "c"}}))
	}, func() { f.clock.Advance(time.Minute) }))
	if live := need(records.Count(f.ctx))(t); live != 0 {
		t.Errorf("%d documents have outlived their deadline", live)
	}
}

func TestOutUndoesNothingThatIsDoneToItsTargetMeanwhile(t *testing.T) {
	t.Parallel()
	f := start(t)
	c, records := f.largeCollection(), f.lapse.Collection("app.c")
	outDuring := func(meanwhile func()) {
		if err := f.during(func() error { return errorOf(c.Aggregate(f.ctx, []M{{"$out": "c"}})) }, meanwhile); err != nil {
			f.expectCode(err, 112)
		}
	}
	outDuring(func() { need(records.EraseWhere(f.ctx, `{"n": 0}`))(t) })
	if found := need(c.CountDocuments(f.ctx, M{"n": 0}))(t); found != 0 {
		t.Error("an erased document is back")
	}
	outDuring(func() { need(records.SetRule(f.ctx, client.Rule{Idle: time.Hour}))(t) })
	if policy, _, err := records.Policy(f.ctx); len(policy.Rules) != 1 {
		t.Errorf("the rules are %v: %v", policy.Rules, err)
	}
}

func TestDeleteManyThatARenameCutsShortFails(t *testing.T) {
	t.Parallel()
	f := start(t)
	c := f.largeCollection()
	err := f.during(func() error { return errorOf(c.DeleteMany(f.ctx, M{})) }, func() {
		f.must(errorOf(f.socket().run("admin", need(document.FromJSON([]byte(`{"renameCollection": "app.c", "to": "app.d"}`)))(t)).LookupErr("ok")))
	})
	if left := need(f.lapse.Collection("app.d").Count(f.ctx))(t); left > 0 {
		f.expectCode(err, 175)
	}
}
