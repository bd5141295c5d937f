package client_test

import (
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestIndexIsBuiltInTheBackgroundAndUsed(t *testing.T) {
	ctx, n, c := start(t)
	keys := fill(ctx, n.DB, 2500)
	name := must(c.CreateIndex(ctx, client.Index{Fields: []string{"i"}, Unique: true}))
	equal(t, must(c.AwaitIndex(ctx, name)), client.IndexInfo{Index: client.Index{Name: "i", Fields: []string{"i"}, Unique: true}, State: client.IndexReady})

	upper := client.Where(`{"i": {"$gte": 100}}`)
	equal(t, must(c.Explain(ctx, upper, client.SortBy("i"))), client.Plan{Index: "i", BoundedFields: 1})
	equal(t, scanned(ctx, c, upper, client.SortBy("i")), keys[100:])
	last := must(collect(c.Scan(ctx, client.SortBy("i"), client.Reverse(), client.Limit(1), client.KeysOnly())))[0]
	equal(t, last.HasBody(), false)
	equal(t, scanned(ctx, c, client.SortBy("i"), client.Reverse(), client.Limit(1), client.After(last.Cursor)), keys[2498:2499])

	must(c.Touch(ctx, keys[7], client.TTL(time.Second)))
	check(c.Pause(ctx))
	is(t, errOf(c.Put(ctx, "twin", doc{"i": 7})), client.ErrDuplicate, client.ErrConditionFailed)
	n.Advance(time.Second)
	must(c.Put(ctx, "twin", doc{"i": 7}))
	equal(t, must(n.DB.Verify(ctx)).Differs(), false)

	check(c.DropIndex(ctx, name))
	is(t, c.DropIndex(ctx, name), client.ErrNotFound)
	must(c.Put(ctx, "z", doc{"i": 7}))
	is(t, errOf(c.AwaitIndex(ctx, must(c.CreateIndex(ctx, client.Index{Fields: []string{"i"}, Unique: true})))), client.ErrConditionFailed)
}

func TestDeleteWhere(t *testing.T) {
	ctx, n, c := start(t)
	keys := fill(ctx, n.DB, 2500)
	must(c.AwaitIndex(ctx, must(c.CreateIndex(ctx, client.Index{Fields: []string{"i"}}))))
	must(c.Hold(ctx, keys[2000]))
	want := client.Deletion{Deleted: 2497, Held: 1, Samples: keys[2:7]}
	equal(t, must(c.DeleteWhere(ctx, `{"i": {"$gt": 1}}`, client.DryRun())), want)
	equal(t, must(c.Count(ctx)), 2500)
	equal(t, must(c.DeleteWhere(ctx, `{"i": {"$gt": 1}}`)), want)
	equal(t, scanned(ctx, c), []string{keys[0], keys[1], keys[2000]})
	for _, empty := range []client.Option{client.Prefix(""), client.To("")} {
		is(t, errOf(c.DeleteWhere(ctx, "{}", empty)), client.ErrInvalid)
		is(t, errOf(c.TouchAll(ctx, client.Persist(), empty)), client.ErrInvalid)
	}
	is(t, errOf(c.DeleteWhere(ctx, nil)), client.ErrInvalid)
	is(t, errOf(c.DeleteWhere(ctx, "")), client.ErrInvalid)
}
