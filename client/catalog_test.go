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
