package client_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestLimitsOfNames(t *testing.T) {
	ctx, n, c := start(t)
	longest := strings.Repeat("k", 4<<10)
	must(c.Put(ctx, longest, "v"))
	equal(t, body(ctx, c, longest), "v")
	for _, key := range []string{"", longest + "k"} {
		is(t, errOf(c.Put(ctx, key, "v")), client.ErrInvalid)
		is(t, errOf(c.Get(ctx, key, nil)), client.ErrInvalid)
	}
	is(t, errOf(c.Add(ctx, "v", client.Prefix(longest))), client.ErrInvalid)

	must(n.DB.Collection(longest[:255]).Put(ctx, "a", "v"))
	for _, name := range []string{"", longest[:256], "a/b", "a\n", "\xff"} {
		bad := n.DB.Collection(name)
		for _, err := range []error{
			errOf(bad.Put(ctx, "a", "v")), errOf(bad.Get(ctx, "a", nil)), errOf(bad.Count(ctx)), errOf(bad.Info(ctx)),
			errOf(bad.Drop(ctx)), bad.Configure(ctx), errOf(collect(bad.Scan(ctx))), errOf(collect(bad.Watch(ctx))),
		} {
			is(t, err, client.ErrInvalid)
		}
	}
}

func TestLimitsOfBodies(t *testing.T) {
	ctx, _, c := start(t)
	largest := strings.Repeat("x", 4<<20)
	must(c.Put(ctx, "opaque", largest))
	equal(t, body(ctx, c, "opaque"), largest)
	is(t, errOf(c.Put(ctx, "opaque", largest+"x")), client.ErrInvalid)
	is(t, errOf(c.Put(ctx, "opaque", make([]byte, 33<<20))), client.ErrInvalid)

	const framing = 13 // of {"s": ""} in BSON
	must(c.Put(ctx, "document", doc{"s": largest[framing:]}))
	is(t, errOf(c.Put(ctx, "document", doc{"s": largest[framing-1:]})), client.ErrInvalid)
	is(t, errOf(c.Patch(ctx, "document", doc{"more": 1})), client.ErrInvalid)

	nested := doc{}
	for range 99 {
		nested = doc{"in": nested}
	}
	must(c.Put(ctx, "nested", nested))
	var got doc
	must(c.Get(ctx, "nested", &got))
	equal(t, got, nested)
	is(t, errOf(c.Put(ctx, "nested", doc{"in": nested})), client.ErrInvalid)
}

func TestLimitsOfDeadlines(t *testing.T) {
	ctx, _, c := start(t)
	last := time.Date(9999, 12, 31, 23, 59, 59, 999e6, time.UTC)
	must(c.Put(ctx, "a", "v", client.ExpiresAt(last)))
	for _, bad := range []client.Option{
		client.TTL(0), client.TTL(-1), client.TTL(-time.Hour), client.ExpiresAt(time.Time{}),
		client.ExpiresAt(last.Add(time.Millisecond)), client.ExpiresAt(time.Unix(1<<62, 0)),
	} {
		is(t, errOf(c.Put(ctx, "a", "w", bad)), client.ErrInvalid)
		is(t, errOf(c.Touch(ctx, "a", bad)), client.ErrInvalid)
		is(t, sumErr(c.Increment(ctx, "b", "n", 1, bad)), client.ErrInvalid)
	}
	equal(t, must(c.Get(ctx, "a", nil)).ExpiresAt, last)

	for _, past := range []time.Time{epoch, time.Unix(0, 0), time.Unix(-1e9, 0)} {
		left, expires := must(c.Put(ctx, "a", "w", client.ExpiresAt(past))).TTL()
		equal(t, []any{left, expires}, []any{time.Duration(0), true})
		is(t, errOf(c.Get(ctx, "a", nil)), client.ErrNotFound)
	}
}
