package client_test

import (
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestRecordIsAbsentFromItsDeadline(t *testing.T) {
	ctx, n, c := start(t)
	put := must(c.Put(ctx, "a", "v", client.TTL(time.Minute)))
	equal(t, put, client.Record{
		Key: "a", Revision: 1, CreatedRevision: 1, CreatedAt: epoch, UpdatedAt: epoch, AsOf: epoch,
		ExpiresAt: epoch.Add(time.Minute), OwnExpiresAt: epoch.Add(time.Minute),
	})
	n.Advance(time.Minute - time.Millisecond)
	left, expires := must(c.Get(ctx, "a", nil, client.Stale())).TTL()
	equal(t, []any{left, expires}, []any{time.Millisecond, true})

	n.Advance(time.Millisecond)
	is(t, errOf(c.Get(ctx, "a", nil)), client.ErrNotFound)
	is(t, errOf(c.Get(ctx, "a", nil, client.Stale())), client.ErrNotFound)
	is(t, errOf(c.Touch(ctx, "a", client.TTL(time.Hour))), client.ErrNotFound)
	is(t, errOf(c.Patch(ctx, "a", `{}`)), client.ErrNotFound)
	is(t, errOf(c.Take(ctx, "a", nil)), client.ErrNotFound)
	is(t, errOf(c.Delete(ctx, "a")), client.ErrNotFound)
	equal(t, must(c.Delete(ctx, "a", client.MissingOK())).Revision, 0)
	equal(t, must(c.Put(ctx, "a", "w", client.IfAbsent())).CreatedRevision, 3)
}

func TestEachWriteTreatsTheDeadlineInItsOwnWay(t *testing.T) {
	ctx, n, c := start(t)
	expect := func(r client.Record, after time.Duration) {
		t.Helper()
		equal(t, r.ExpiresAt, epoch.Add(after))
	}
	expect(must(c.Put(ctx, "a", doc{}, client.TTL(time.Nanosecond))), time.Millisecond)
	expect(must(c.Put(ctx, "a", doc{}, client.ExpiresAt(epoch.Add(time.Hour+time.Microsecond)))), time.Hour)
	n.Advance(time.Second)
	expect(must(c.Put(ctx, "a", doc{}, client.KeepTTL())), time.Hour)
	expect(must(c.Patch(ctx, "a", doc{"x": 1})), time.Hour)
	expect(must(c.Touch(ctx, "a")), time.Hour)
	expect(must(c.Touch(ctx, "a", client.TTL(time.Minute), client.ExtendOnly())), time.Hour)
	expect(must(c.Touch(ctx, "a", client.TTL(time.Hour), client.ExtendOnly())), time.Hour+time.Second)
	var got doc
	touched := must(c.Get(ctx, "a", &got, client.Touch(), client.TTL(time.Second)))
	expect(touched, 2*time.Second)
	equal(t, got, doc{"x": 1.0})
	equal(t, []time.Time{touched.CreatedAt, touched.UpdatedAt}, []time.Time{epoch, epoch.Add(time.Second)})

	if _, err := c.Put(ctx, "a", doc{}); !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("a put that would make the record immortal gave %v", err)
	}
	_, expires := must(c.Put(ctx, "a", doc{}, client.Persist())).TTL()
	equal(t, expires, false)
	check(c.Configure(ctx, client.DefaultTTL(time.Minute)))
	expect(must(c.Put(ctx, "a", doc{})), time.Minute+time.Second)
	equal(t, must(c.Touch(ctx, "a", client.Persist())).ExpiresAt, time.Time{})
	check(c.Configure(ctx, client.NoDefaultTTL()))
	equal(t, must(c.Put(ctx, "b", doc{})).ExpiresAt, time.Time{})
}

func TestEveryWriteToAKeyTakesConditions(t *testing.T) {
	ctx, _, c := start(t)
	for name, write := range map[string]func(...client.Option) error{
		"put":       func(o ...client.Option) error { return errOf(c.Put(ctx, "put", "v", o...)) },
		"touch":     func(o ...client.Option) error { return errOf(c.Touch(ctx, "touch", o...)) },
		"patch":     func(o ...client.Option) error { return errOf(c.Patch(ctx, "patch", `{}`, o...)) },
		"increment": func(o ...client.Option) error { return sumErr(c.Increment(ctx, "increment", "n", 1, o...)) },
		"take":      func(o ...client.Option) error { return errOf(c.Take(ctx, "take", nil, o...)) },
		"delete":    func(o ...client.Option) error { return errOf(c.Delete(ctx, "delete", o...)) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, condition := range []client.Option{client.IfExists(), client.IfRevision(1), client.If(`{}`)} {
				is(t, write(condition), client.ErrNotFound)
			}
			at := must(c.Put(ctx, name, doc{"n": 1})).Revision
			is(t, errOf(c.Put(ctx, name, "v", client.IfAbsent())), client.ErrConditionFailed)
			is(t, write(client.IfRevision(at+1)), client.ErrConditionFailed)
			is(t, write(client.IfRevision(0)), client.ErrConditionFailed)
			is(t, write(client.IfRevision(at), client.If(doc{"n": 2})), client.ErrConditionFailed)
			is(t, write(client.IfExists(), client.IfRevision(at), client.If(`{"n": {"$lt": 2}}`)), nil)
		})
	}
}

func TestAddedKeysSortInTheOrderOfTheirMaking(t *testing.T) {
	ctx, n, c := start(t)
	last := ""
	for i := range 20 {
		added := must(c.Add(ctx, "v", client.Prefix("room/"), client.TTL(time.Hour)))
		if !strings.HasPrefix(added.Key, "room/") || added.Key <= last || !added.ExpiresAt.Equal(n.Now().Add(time.Hour)) {
			t.Fatalf("after %q came %+v", last, added)
		}
		last = added.Key
		n.Advance(time.Duration(i%2) * time.Second)
	}
	equal(t, body(ctx, c, last), "v")
}

func TestPatchMerges(t *testing.T) {
	ctx, _, c := start(t)
	must(c.Put(ctx, "a", doc{"gone": 1, "in": doc{"x": 1}}))
	equal(t, string(must(c.Patch(ctx, "a", `{"gone": null, "in": {"y": 2}}`)).Bytes()), `{"in":{"x":1,"y":2}}`)
	is(t, errOf(c.Patch(ctx, "a", `[1]`)), client.ErrInvalid)
	must(c.Put(ctx, "opaque", `{"x": 1}`))
	is(t, errOf(c.Patch(ctx, "opaque", `{}`)), client.ErrInvalid)
}

func TestIncrement(t *testing.T) {
	ctx, n, c := start(t)
	for _, step := range []struct{ by, want int64 }{{2, 2}, {0, 2}, {-5, -3}, {8, 5}} {
		sum, record, err := c.Increment(ctx, "a", "in.n", step.by, client.Max(5), client.TTL(time.Minute))
		is(t, err, nil)
		equal(t, sum, step.want)
		equal(t, record.ExpiresAt, epoch.Add(time.Minute))
		n.Advance(time.Second)
	}
	is(t, sumErr(c.Increment(ctx, "a", "in.n", 1, client.Max(5))), client.ErrConditionFailed)
	is(t, sumErr(c.Increment(ctx, "a", "in.n", 1, client.IfAbsent())), client.ErrConditionFailed)
	is(t, sumErr(c.Increment(ctx, "a", "in.n", math.MaxInt64)), client.ErrInvalid)
	for _, field := range []string{"in", "", "in..n", "\xff"} {
		is(t, sumErr(c.Increment(ctx, "a", field, 1)), client.ErrInvalid)
	}
	equal(t, body(ctx, c, "a"), `{"in":{"n":5}}`)

	must(c.Put(ctx, "b", doc{"list": []float64{0, 1.5}, "huge": 1e300}))
	sum, _, err := c.Increment(ctx, "b", "list.1", 1)
	equal(t, []any{sum, err}, []any{int64(2), nil})
	is(t, sumErr(c.Increment(ctx, "b", "huge", 1)), client.ErrDecode)
}

func TestRacingCallersShareNothing(t *testing.T) {
	ctx, _, c := start(t)
	const callers, maxRecords = 32, 20
	must(c.Put(ctx, "code", "481516"))
	var takers atomic.Int32
	var sums [maxRecords + 1]atomic.Int32
	var racing sync.WaitGroup
	for range callers {
		racing.Go(func() {
			var code string
			if _, err := c.Take(ctx, "code", &code); err != nil {
				is(t, err, client.ErrNotFound)
			} else if equal(t, code, "481516"); takers.Add(1) > 1 {
				t.Error("the code was taken twice")
			}
			sum, _, err := c.Increment(ctx, "counter", "n", 1, client.Max(maxRecords))
			if sums[sum].Add(1); err != nil {
				is(t, err, client.ErrConditionFailed)
			}
		})
	}
	racing.Wait()
	equal(t, takers.Load(), 1)
	equal(t, sums[0].Load(), callers-maxRecords)
	for sum := 1; sum <= maxRecords; sum++ {
		equal(t, sums[sum].Load(), 1)
	}
}
