package client_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func keysOf(records []client.Record) (keys []string) {
	for _, r := range records {
		keys = append(keys, r.Key)
	}
	return keys
}

func reversed(keys []string) []string {
	keys = slices.Clone(keys)
	slices.Reverse(keys)
	return keys
}

func TestScanCrossesPagesBothWays(t *testing.T) {
	ctx, n, c := start(t)
	all := fill(ctx, n.DB, 2100)
	for name, test := range map[string]struct {
		options []client.Option
		want    []string
	}{
		"all":      {nil, all},
		"prefix":   {[]client.Option{client.Prefix("k01"), client.Stale()}, all[1000:2000]},
		"range":    {[]client.Option{client.From(all[5]), client.To(all[1006])}, all[5:1006]},
		"inverted": {[]client.Option{client.From(all[9]), client.To(all[5])}, nil},
		"filter":   {[]client.Option{client.Where(`{"i": {"$gte": 2098}}`)}, all[2098:]},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, keysOf(must(collect(c.Scan(ctx, test.options...)))), test.want)
			equal(t, keysOf(must(collect(c.Scan(ctx, append(test.options, client.Reverse())...)))), reversed(test.want))
			equal(t, must(c.Count(ctx, test.options...)), uint64(len(test.want)))
		})
	}
	for direction, want := range map[*client.Option][]string{{}: all, new(client.Reverse()): reversed(all)} {
		first := must(collect(c.Scan(ctx, *direction, client.Limit(1001), client.After(""))))
		equal(t, keysOf(first), want[:1001])
		equal(t, keysOf(must(collect(c.Scan(ctx, *direction, client.After(first[1000].Cursor))))), want[1001:])
	}
}

func TestScanOfLargeBodiesUnderBinaryKeys(t *testing.T) {
	ctx, _, c := start(t)
	keys := []string{"\x00", "\x00\x00", "\xff", strings.Repeat("\xff", 4<<10)}
	large := strings.Repeat("x", 600<<10)
	for _, key := range keys {
		must(c.Put(ctx, key, key+large))
	}
	records := must(collect(c.Scan(ctx)))
	equal(t, keysOf(records), keys)
	for i, r := range records {
		equal(t, string(r.Bytes()), r.Key+large)
		equal(t, len(must(collect(c.Scan(ctx, client.After(r.Cursor), client.Reverse())))), i)
	}
	equal(t, keysOf(must(collect(c.Scan(ctx, client.Prefix("\xff"), client.Reverse())))), reversed(keys[2:]))
}

func TestScanSkipsWhatHasExpired(t *testing.T) {
	ctx, n, c := start(t)
	equal(t, must(collect(c.Scan(ctx))), nil)
	must(c.Put(ctx, "a", "v", client.TTL(time.Second)))
	must(c.Put(ctx, "b", "v"))
	n.Advance(time.Second)
	equal(t, keysOf(must(collect(c.Scan(ctx)))), []string{"b"})
}

func TestIteratorsStopWithinAPage(t *testing.T) {
	ctx, n, c := start(t)
	fill(ctx, n.DB, 10)

	// Each loop sees one item and one error, although the rest has been fetched.
	scanning, cancel := context.WithCancel(ctx)
	defer cancel()
	var errs []error
	for _, err := range c.Scan(scanning) {
		errs = append(errs, err)
		cancel()
	}
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, err := range c.Watch(watching, client.Oldest()) {
		errs = append(errs, err)
		cancel()
	}
	db := dial(t, n.Address())
	for _, err := range db.Collection("c").Scan(ctx) {
		errs = append(errs, err, db.Close())
	}
	exporting, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, err := range c.Export(exporting) {
		errs = append(errs, err)
		cancel()
	}
	if len(errs) != 10 {
		t.Fatalf("got %v", errs)
	}
	is(t, errs[1], client.ErrUnavailable, context.Canceled)
	is(t, errs[3], context.Canceled)
	is(t, errs[6], client.ErrClosed)
	is(t, errs[9], client.ErrUnavailable, context.Canceled)
}
