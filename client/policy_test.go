package client_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

// expires requires a record's deadline, counted from the epoch, and the rule that gives it.
func expires(t *testing.T, r client.Record, after time.Duration, rule string) {
	t.Helper()
	equal(t, []any{r.ExpiresAt, r.Rule}, []any{epoch.Add(after), rule})
}

func scanned(ctx context.Context, c *client.Collection, options ...client.Option) []string {
	return keysOf(must(collect(c.Scan(ctx, options...))))
}

func removals(ctx context.Context, c *client.Collection, cause client.Cause) int {
	return len(must(collect(c.Watch(ctx, client.Oldest(), client.NoFollow(), client.Only(cause)))))
}

func TestRulesAreSetReplacedAndCleared(t *testing.T) {
	ctx, _, c := start(t)
	is(t, errOf(c.ClearRules(ctx)), client.ErrNotFound)
	field := client.Rule{Name: "a", Field: "x.y", After: time.Hour, Format: client.Seconds, KeepInvalid: true, When: json.RawMessage(`{"n":1}`)}
	must(c.SetRule(ctx, client.Rule{Lifetime: time.Hour}))
	must(c.SetRule(ctx, client.Rule{Name: "default", Idle: time.Minute}))
	want := client.Policy{Rules: []client.Rule{field, {Name: "default", Idle: time.Minute}}, Version: 3, Since: epoch}
	equal(t, must(c.SetRule(ctx, field)), want)
	policy, _, err := c.Policy(ctx)
	check(err)
	for _, same := range policy.Rules {
		equal(t, must(c.SetRule(ctx, same)), want)
	}
	is(t, errOf(c.ClearRule(ctx, "")), client.ErrInvalid)
	is(t, errOf(c.ClearRule(ctx, "b")), client.ErrNotFound)
	equal(t, must(c.ClearRule(ctx, "default")).Rules, []client.Rule{field})
	equal(t, must(c.ClearRules(ctx)), client.Policy{Version: 5, Since: epoch})
}

func TestMalformedRulesAreInvalid(t *testing.T) {
	ctx, _, c := start(t)
	for _, rule := range []client.Rule{
		{}, {Idle: -1}, {Idle: 1, Lifetime: 1}, {Field: "a", Idle: 1}, {Idle: 1, After: 1}, {Lifetime: 1, KeepInvalid: true},
		{Field: "a", Format: "iso"}, {Field: "a", After: -1}, {Field: "\xff"}, {Idle: 1, When: ""}, {Idle: 1, When: 7},
	} {
		is(t, errOf(c.SetRule(ctx, rule)), client.ErrInvalid)
		is(t, errOf(c.PreviewRule(ctx, rule)), client.ErrInvalid)
	}
	is(t, errOf(c.Info(ctx)), client.ErrNotFound)
}

func TestSlidingSessionWithAHardLimit(t *testing.T) {
	ctx, n, c := start(t)
	must(c.SetRule(ctx, client.Rule{Name: "idle", Idle: 30 * time.Minute}))
	must(c.SetRule(ctx, client.Rule{Name: "limit", Lifetime: time.Hour}))
	expires(t, must(c.Put(ctx, "own", "v", client.TTL(time.Minute))), time.Minute, "")
	expires(t, must(c.Put(ctx, "read", "v", client.Persist())), 30*time.Minute, "idle")
	must(c.Put(ctx, "used", "v"))
	n.Advance(20 * time.Minute)
	expires(t, must(c.Get(ctx, "read", nil)), 30*time.Minute, "idle")
	expires(t, must(c.Get(ctx, "used", nil, client.Touch())), 50*time.Minute, "idle")
	n.Advance(20 * time.Minute)
	expires(t, must(c.Put(ctx, "used", "w")), time.Hour, "limit")
	n.Advance(20*time.Minute - time.Millisecond)
	equal(t, scanned(ctx, c), []string{"used"})
	n.Advance(time.Millisecond)
	is(t, errOf(c.Touch(ctx, "used")), client.ErrNotFound)
}

func TestConditionalRuleIsJudgedAtEveryWrite(t *testing.T) {
	ctx, n, c := start(t)
	must(c.SetRule(ctx, client.Rule{Lifetime: time.Hour, When: doc{"verified": false}}))
	expires(t, must(c.Put(ctx, "ada", doc{"verified": false})), time.Hour, "default")
	must(c.Put(ctx, "bob", doc{"verified": true}))
	must(c.Put(ctx, "opaque", "v"))
	n.Advance(time.Minute)
	must(c.Patch(ctx, "ada", doc{"verified": true}))
	expires(t, must(c.Patch(ctx, "bob", doc{"verified": false})), time.Hour, "default")
	n.Advance(time.Hour)
	equal(t, scanned(ctx, c), []string{"ada", "opaque"})
}

func TestEachFormatReadsItsOwnKindOfTime(t *testing.T) {
	ctx, _, c := start(t)
	at := epoch.Add(time.Hour)
	values := map[client.TimeFormat]any{
		client.Date: at, client.Seconds: at.Unix(), client.Millis: at.UnixMilli(), client.RFC3339: at.Format(time.RFC3339),
	}
	for _, format := range []client.TimeFormat{client.Auto, client.Date, client.Seconds, client.Millis, client.RFC3339} {
		must(c.SetRule(ctx, client.Rule{Field: "a.at", After: time.Minute, Format: format}))
		for kind, value := range values {
			record, err := c.Put(ctx, "k", doc{"a": doc{"at": value}})
			if format == kind || format == client.Auto {
				expires(t, must(record, err), 61*time.Minute, "default")
			} else {
				is(t, err, client.ErrInvalid)
			}
		}
	}
}

func TestDeadlineFollowsTheField(t *testing.T) {
	ctx, _, c := start(t)
	must(c.SetRule(ctx, client.Rule{Field: "at"}))
	expires(t, must(c.Put(ctx, "k", doc{"at": []time.Time{epoch.Add(time.Hour), epoch.Add(time.Minute)}})), time.Minute, "default")
	expires(t, must(c.Patch(ctx, "k", doc{"at": epoch.Add(time.Hour)})), time.Hour, "default")
	equal(t, must(c.Patch(ctx, "k", doc{"at": nil})).ExpiresAt, time.Time{})
	equal(t, must(c.Put(ctx, "k", doc{"at": nil})).ExpiresAt, time.Time{})
}

func TestInvalidValuesAreRefusedOrKeptAndListed(t *testing.T) {
	ctx, _, c := start(t)
	values := map[string]any{
		`at is the text "soon"`: doc{"at": "soon"}, "at is the number 0": doc{"at": 0}, "opaque bytes": "v",
		"with a zone": doc{"at": "2100-01-02T00:00:00"}, "the zero time": doc{"at": time.Time{}},
	}
	must(c.Put(ctx, "at is true", doc{"at": true}))
	must(c.SetRule(ctx, client.Rule{Field: "at"}))
	for problem, value := range values {
		err := errOf(c.Put(ctx, "k", value))
		if is(t, err, client.ErrInvalid); err != nil && !strings.Contains(err.Error(), problem) {
			t.Errorf("%q does not say %q", err, problem)
		}
	}
	equal(t, must(c.Info(ctx)).Invalid, 1)

	must(c.SetRule(ctx, client.Rule{Field: "at", KeepInvalid: true}))
	for problem, value := range values {
		if written := must(c.Put(ctx, problem, value)); !strings.Contains(written.Problem, problem) {
			t.Errorf("the write says %q, and not %q", written.Problem, problem)
		}
	}
	equal(t, must(c.Info(ctx)).Invalid, 6)
	must(c.Put(ctx, "opaque bytes", doc{}))
	listed := must(collect(c.Scan(ctx, client.OnlyInvalid())))
	equal(t, len(listed), 5)
	for _, r := range listed {
		if !strings.Contains(r.Problem, r.Key) || !r.ExpiresAt.IsZero() {
			t.Errorf("%s has the problem %q and the deadline %v", r.Key, r.Problem, r.ExpiresAt)
		}
	}
}

func TestPreviewSortsRecordsAndChangesNothing(t *testing.T) {
	ctx, n, c := start(t)
	const day = 24 * time.Hour
	for key, left := range map[string]time.Duration{"now": 0, "hour": time.Hour, "day": day, "week": 7 * day, "later": 7*day + time.Millisecond} {
		must(c.Put(ctx, key, doc{"at": epoch.Add(left)}))
	}
	must(c.Put(ctx, "odd", doc{"at": 0}))
	must(n.DB.Collection("d").Put(ctx, "child", "v", client.Parent("c", "now")))
	before := must(c.Info(ctx))

	p := must(c.PreviewRule(ctx, client.Rule{Field: "at"}))
	one := func(key string) client.Bucket { return client.Bucket{Count: 1, Samples: []string{key}} }
	equal(t, []client.Bucket{p.Now, p.WithinHour, p.WithinDay, p.WithinWeek, p.Later, p.Never, p.Invalid},
		[]client.Bucket{one("now"), one("hour"), one("day"), one("week"), one("later"), one("odd"), one("odd")})
	equal(t, []any{p.Cascaded, len(p.Problems)}, []any{uint64(1), 1})
	equal(t, must(c.Info(ctx)), before)
}

func TestRuleHoldsAtOnceForAFilledCollectionAndClearingItBringsNothingBack(t *testing.T) {
	ctx, n, c := start(t)
	keys := fill(ctx, n.DB, 3000)
	n.Advance(time.Hour)
	rule := client.Rule{Lifetime: time.Hour, When: `{"i": {"$gte": 10}}`}
	equal(t, must(c.PreviewRule(ctx, rule)).Now, client.Bucket{Count: 2990, Samples: keys[10:15]})

	must(c.SetRule(ctx, rule))
	is(t, errOf(c.Get(ctx, keys[2999], nil)), client.ErrNotFound)
	must(c.ClearRules(ctx))
	equal(t, must(c.Count(ctx)), 10)

	n.Advance(0)
	info := must(c.Info(ctx))
	equal(t, []any{info.Records, info.Backlog, info.Rebuilding}, []any{uint64(10), uint64(0), false})
	equal(t, scanned(ctx, c, client.IncludeExpired()), keys[:10])
	equal(t, removals(ctx, c, client.Expired), 2990)
}
