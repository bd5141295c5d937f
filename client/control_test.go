package client_test

import (
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestRescueUndoesARuleInSeveralSteps(t *testing.T) {
	ctx, n, c := start(t)
	children, grandchildren := n.DB.Collection("children"), n.DB.Collection("grandchildren")
	keys, batch := fill(ctx, n.DB, 1100), n.DB.Batch()
	for i := 0; i < len(keys); i += 10 {
		batch.Put("children", keys[i], "v", client.Parent("c", keys[i])).Put("grandchildren", keys[i], "v", client.Parent("children", keys[i]))
	}
	must(batch.Commit(ctx))
	old := must(c.Get(ctx, keys[0], nil))
	n.Advance(time.Hour)
	check(c.Pause(ctx))
	check(children.Pause(ctx))
	must(c.SetRule(ctx, client.Rule{Lifetime: time.Hour}))
	must(c.ClearRules(ctx))
	n.Advance(0)
	info := must(c.Info(ctx))
	equal(t, []any{info.Paused, info.Records, info.Backlog}, []any{true, uint64(0), uint64(1100)})
	equal(t, must(grandchildren.Count(ctx)), 0)
	equal(t, must(collect(c.Scan(ctx, client.IncludeExpired(), client.Limit(1))))[0].Expired, true)

	equal(t, must(children.Rescue(ctx)), client.Rescued{Orphans: 110})
	equal(t, must(c.Rescue(ctx, client.Where(`{"i": {"$lt": 1090}}`))), client.Rescued{Records: 1090})
	equal(t, must(grandchildren.Count(ctx)), 109)
	check(c.Resume(ctx))
	n.Advance(0)
	equal(t, scanned(ctx, c, client.IncludeExpired()), keys[:1090])
	equal(t, removals(ctx, c, client.Expired), 1100)
	rescued := must(c.Get(ctx, keys[0], nil))
	equal(t, []any{rescued.Bytes(), rescued.CreatedAt, rescued.CreatedRevision > old.Revision}, []any{old.Bytes(), n.Now(), true})
}

func TestRescueSkipsWhatWouldBeDueAgain(t *testing.T) {
	ctx, n, c := start(t)
	is(t, c.Pause(ctx), client.ErrNotFound)
	must(c.Put(ctx, "k", "v", client.TTL(time.Second)))
	check(c.Pause(ctx))
	n.Advance(time.Second)
	for _, option := range []client.Option{client.Persist(), client.ExpiresAt(epoch), client.TTL(0), client.Prefix("k")} {
		is(t, errOf(c.Rescue(ctx, option)), client.ErrInvalid)
	}
	equal(t, must(c.Rescue(ctx)), client.Rescued{Skipped: 1})
	equal(t, must(c.Rescue(ctx, client.TTL(time.Second))), client.Rescued{Records: 1})
	expires(t, must(c.Get(ctx, "k", nil)), 2*time.Second, "")
}

func TestHeldRecordIsExemptUntilRelease(t *testing.T) {
	ctx, n, c := start(t)
	is(t, errOf(c.Hold(ctx, "k")), client.ErrNotFound)
	must(c.Put(ctx, "parent", "v", client.TTL(time.Minute)))
	must(c.Put(ctx, "k", doc{"n": 1}, client.Parent("c", "parent")))
	must(c.Put(ctx, "free", "v"))
	is(t, errOf(c.Hold(ctx, "k", client.If(doc{"n": 2}))), client.ErrConditionFailed)
	held := must(c.Hold(ctx, "k"))
	equal(t, []any{held.Held, held.ExpiresAt}, []any{true, time.Time{}})
	n.Advance(time.Hour)
	for _, err := range []error{
		errOf(c.Put(ctx, "k", "v")), errOf(c.Patch(ctx, "k", doc{})), sumErr(c.Increment(ctx, "k", "n", 1)),
		errOf(c.Take(ctx, "k", nil)), errOf(c.Delete(ctx, "k")), errOf(c.Drop(ctx)), errOf(c.Release(ctx, "k", client.IfRevision(1))),
	} {
		is(t, err, client.ErrConditionFailed)
	}
	equal(t, scanned(ctx, c, client.OnlyHeld()), []string{"k"})
	equal(t, must(c.Info(ctx)).Held, 1)
	is(t, errOf(c.Count(ctx, client.OnlyHeld(), client.OnlyInvalid())), client.ErrInvalid)

	equal(t, must(c.Release(ctx, "k")).Held, false)
	equal(t, scanned(ctx, c), []string{"free"})
	n.Advance(0)
	equal(t, removals(ctx, c, client.Cascade), 1)
}

func TestSweepRatePacesTheBacklog(t *testing.T) {
	ctx, n, c := start(t)
	fill(ctx, n.DB, 100)
	is(t, c.Configure(ctx, client.SweepRate(-1)), client.ErrInvalid)
	check(c.Configure(ctx, client.SweepRate(10)))
	must(c.SetRule(ctx, client.Rule{Lifetime: time.Second}))
	n.Advance(time.Second)
	for _, err := range c.Watch(ctx, client.Oldest(), client.Only(client.Expired)) {
		check(err)
		break
	}
	if info := must(c.Info(ctx)); info.SweepRate != 10 || info.Records != 0 || info.Backlog < 90 {
		t.Errorf("got %+v, want a backlog of 90 or more while the clock stands", info)
	}
	check(c.Configure(ctx, client.SweepRate(0)))
	n.Advance(0) // The old rate would remove nothing until time has passed.
	equal(t, must(c.Info(ctx)).Backlog, 0)
}
