package client_test

import (
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestLifeOfACollection(t *testing.T) {
	ctx, n, c := start(t)
	is(t, errOf(c.Info(ctx)), client.ErrNotFound)
	is(t, errOf(c.Drop(ctx)), client.ErrNotFound)

	check(c.Configure(ctx, client.DefaultTTL(time.Hour)))
	check(c.Configure(ctx, client.Feed(client.FeedOff)))
	must(c.Put(ctx, "key", "value"))
	info := client.CollectionInfo{Name: c.Name(), DefaultTTL: time.Hour, Feed: client.FeedOff, Records: 1, Bytes: 8}
	equal(t, must(c.Info(ctx)), info)
	check(n.DB.Collection("b").Configure(ctx))
	equal(t, must(n.DB.Collections(ctx)), []client.CollectionInfo{{Name: "b", Feed: client.FeedKeys}, info})

	must(c.Drop(ctx))
	is(t, errOf(c.Get(ctx, "key", nil)), client.ErrNotFound)
	equal(t, must(c.Put(ctx, "key", "value")).ExpiresAt, time.Time{})
}

func TestMaxBytesRefusesWhatWouldGrowTheCollection(t *testing.T) {
	ctx, _, c := start(t)
	check(c.Configure(ctx, client.MaxBytes(150)))
	// An import keeps the rows that fit.
	results, err := c.Import(ctx, []client.Row{{Key: "a", Value: "v"}, {Key: "b", Value: "v"}, {Key: "c", Value: "v"}})
	is(t, err, client.ErrCollectionFull)
	equal(t, len(results), 2)
	is(t, errOf(c.Put(ctx, "c", "v")), client.ErrCollectionFull)
	info := must(c.Info(ctx))
	equal(t, []uint64{info.Records, info.MaxBytes, info.UsedBytes}, []uint64{2, 150, 132})

	check(c.Configure(ctx, client.MaxBytes(0)))
	must(c.Put(ctx, "c", "v"))
}

func TestMaxTTLRefusesWhatWouldLiveLonger(t *testing.T) {
	ctx, _, c := start(t)
	must(c.Put(ctx, "older", "v"))
	is(t, c.Configure(ctx, client.MaxTTL(0)), client.ErrInvalid)
	check(c.Configure(ctx, client.MaxTTL(time.Hour)))
	equal(t, must(c.Info(ctx)).MaxTTL, time.Hour)
	equal(t, must(c.Get(ctx, "older", nil)).ExpiresAt, time.Time{})

	is(t, errOf(c.Put(ctx, "k", "v")), client.ErrInvalid)
	is(t, errOf(c.Put(ctx, "k", "v", client.TTL(time.Hour+time.Millisecond))), client.ErrInvalid)
	must(c.Put(ctx, "k", "v", client.TTL(time.Hour)))
	is(t, errOf(c.Touch(ctx, "k", client.Persist())), client.ErrInvalid)

	// A deadline from a parent or a rule will do.
	must(c.Put(ctx, "child", "v", client.Parent("c", "k")))
	must(c.SetRule(ctx, client.Rule{Idle: time.Hour, When: doc{"n": 1}}))
	must(c.Put(ctx, "ruled", doc{"n": 1}))
	is(t, errOf(c.Patch(ctx, "ruled", doc{"n": 2})), client.ErrInvalid)
	check(c.Configure(ctx, client.NoMaxTTL()))
	equal(t, must(c.Patch(ctx, "ruled", doc{"n": 2})).ExpiresAt, time.Time{})
}
