package mongodb_test

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/internal/server"
)

func TestWhatTheDoorDoesAtFormat1(t *testing.T) {
	t.Parallel()
	f := startWith(t, nil, func(config *server.Config) { config.KeepFormat = true })
	db := f.driver("")
	c := db.Collection("c")
	need(c.Watch(f.ctx, []M{}))(t)
	in, commit := f.begin(db)
	need(c.InsertMany(in, []M{{"_id": 10}, {"_id": 9}}))(t)
	f.must(commit())
	f.expect(f.ids(c.Find(f.ctx, M{})), "9", "10")

	// This is the token that release 1.0.0 gives for the event at revision 1.
	events, _ := f.summaries(need(c.Watch(f.ctx, []M{}, options.ChangeStream().SetResumeAfter(M{"_data": "000000000000000101"})))(t), 1)
	f.expect(events, "insert app c 9")

	for _, err := range []error{
		db.CreateCollection(f.ctx, "log", options.CreateCollection().SetCapped(true).SetSizeInBytes(100)),
		f.rename(db, "app.c", "app.d", false), errorOf(db.Watch(f.ctx, []M{})),
	} {
		if err == nil || !strings.Contains(err.Error(), "needs format 2") {
			t.Errorf("got %v, want a refusal that names the format", err)
		}
	}
	f.must(db.Drop(f.ctx))
}
