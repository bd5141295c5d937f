package web_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

type sample struct {
	Count uint64
	Keys  [][]byte
}

// String gives the count and the sorted keys, such as 2[a b].
func (s sample) String() string {
	return fmt.Sprintf("%d%s", s.Count, slices.SortedFunc(slices.Values(s.Keys), bytes.Compare))
}

type erasePreview struct {
	Erased map[string]sample
	Held   uint64
	Kept   []struct {
		Key           []byte
		Held          bool
		Holds         []string
		RetainedUntil int64
	}
	Truncated, MatchesAll bool
	Digest                string
}

func byKey(collection, key string) doc { return doc{"collection": collection, "key": []byte(key)} }

func byFilter(collection, filter string) doc {
	return doc{"collection": collection, "filter": doc{"json": filter}}
}

func TestErasePreviewCountsWhatTheEraseThenRemoves(t *testing.T) {
	s, db, clock := serveStopped(t)
	ctx, users := t.Context(), db.Collection("users")
	must(users.Put(ctx, "live", doc{"user": "ada"}))
	must(users.Put(ctx, "due", doc{"user": "ada"}, client.TTL(time.Second)))
	must(users.Put(ctx, "held", doc{"user": "ada"}))
	must(users.Put(ctx, "other", doc{"user": "bob"}))
	must(db.Collection("carts").Put(ctx, "child", "v", client.Parent("users", "live")))
	must(db.Collection("carts").Put(ctx, "held child", "v", client.Parent("users", "held")))
	must(users.Hold(ctx, "held", client.Matter("acme")))
	check(users.Pause(ctx))
	clock.Advance(time.Minute)

	const filter = `{"user": "ada"}`
	p := ask[erasePreview](t, s, "PreviewErase", byFilter("users", filter), nil)
	if got := fmt.Sprint(p.Erased); got != "map[carts:1[child] users:2[due live]]" || p.Held != 2 || p.Truncated || p.MatchesAll {
		t.Errorf("the preview is %+v", p)
	}
	if len(p.Kept) != 1 || string(p.Kept[0].Key) != "held" || !p.Kept[0].Held || !slices.Equal(p.Kept[0].Holds, []string{"acme"}) {
		t.Errorf("the preview keeps %+v", p.Kept)
	}
	if receipt := must(users.EraseWhere(ctx, filter)); receipt.Erased != 3 || receipt.Held != p.Held {
		t.Errorf("after the preview, the erase gives %+v", receipt)
	}
}

func TestErasePreviewNamesAMinimumRetention(t *testing.T) {
	s, db, _ := serveStopped(t)
	c := db.Collection("c")
	check(c.Configure(t.Context(), client.MinRetention(time.Hour)))
	until := must(c.Put(t.Context(), "k", "v")).UpdatedAt.Add(time.Hour)
	p := ask[erasePreview](t, s, "PreviewErase", byKey("c", "k"), nil)
	if len(p.Erased) != 0 || p.Held != 1 || len(p.Kept) != 1 || p.Kept[0].Held || p.Kept[0].RetainedUntil != until.UnixMilli() {
		t.Errorf("the preview is %+v, for a record that is retained until %d", p, until.UnixMilli())
	}
}

func TestErasePreviewNoticesAFilterThatMatchesEveryDocument(t *testing.T) {
	s, db, _ := serveStopped(t)
	must(db.Batch().Put("c", "a", doc{"user": "ada"}).Put("c", "b", doc{"user": "bob"}).Put("c", "opaque", "v").Commit(t.Context()))
	for filter, want := range map[string]bool{`{}`: true, `{"usr": null}`: true, `{"user": "ada"}`: false, `{"user": "eve"}`: false} {
		if p := ask[erasePreview](t, s, "PreviewErase", byFilter("c", filter), nil); p.MatchesAll != want {
			t.Errorf("%s gives %+v", filter, p)
		}
	}
	must(db.Collection("opaque").Put(t.Context(), "k", "v"))
	if p := ask[erasePreview](t, s, "PreviewErase", byFilter("opaque", `{"user": "ada"}`), nil); p.MatchesAll {
		t.Errorf("a collection without documents gives %+v", p)
	}
}

func TestErasePreviewHasAnotherDigestOnlyForOtherRecords(t *testing.T) {
	s, db, _ := serveStopped(t)
	ctx, c := t.Context(), db.Collection("c")
	digest := func() string { return ask[erasePreview](t, s, "PreviewErase", byKey("c", "k"), nil).Digest }
	must(c.Put(ctx, "k", "first"))
	first := digest()
	must(db.Batch().Put("c", "k", "second").Put("c", "other", "v").Commit(ctx))
	if digest() != first {
		t.Error("an overwrite, or a write of another key, has changed the digest")
	}
	must(c.Delete(ctx, "k"))
	must(c.Put(ctx, "k", "first"))
	second := digest()
	if second == first {
		t.Error("a new record under the key has the old one's digest")
	}
	must(c.Put(ctx, "child", "v", client.Parent("c", "k")))
	if digest() == second {
		t.Error("a new child has not changed the digest")
	}
}

func TestErasePreviewOfMoreThanOneStep(t *testing.T) {
	s, db, _ := serveStopped(t)
	const children = 2100 // One step of an erase takes 2,000 records.
	must(db.Collection("users").Put(t.Context(), "ada", "v"))
	check(testcluster.Load(t.Context(), db, children, func(b *client.Batch, i int) {
		b.Put("carts", fmt.Sprint(i), doc{"user": "ada"}, client.Parent("users", "ada"))
	}))
	p := ask[erasePreview](t, s, "PreviewErase", byFilter("carts", `{"user": "ada"}`), nil)
	if carts := p.Erased["carts"]; carts.Count != children || len(carts.Keys) != 10 || p.Truncated {
		t.Errorf("by filter, the preview is %+v", p)
	}
	if p = ask[erasePreview](t, s, "PreviewErase", byKey("users", "ada"), nil); p.Erased["carts"].Count != 2000 || !p.Truncated {
		t.Errorf("by the parent's key, the preview is %+v", p)
	}
}

func TestErasePreviewNamesNothingThatTheTokenMayNotRead(t *testing.T) {
	s, db, _ := serveSecured(t)
	must(db.Collection("users").Put(t.Context(), "ada", "v"))
	must(db.Collection("secrets").Put(t.Context(), "hidden", "v", client.Parent("users", "ada")))
	p := ask[erasePreview](t, s, "PreviewErase", byKey("users", "ada"), bearer(t, db, client.RoleAdmin, "users"))
	if got := fmt.Sprint(p.Erased); got != "map[:1[] users:1[ada]]" {
		t.Errorf("the preview has %s", got)
	}
}

func TestReleasePreviewSaysWhatBecomesOfEachRecord(t *testing.T) {
	s, db, clock := serveStopped(t)
	ctx, c := t.Context(), db.Collection("c")
	must(db.Collection("parents").Put(ctx, "p", "v"))
	must(c.Put(ctx, "late", doc{}, client.TTL(time.Second)))
	must(c.Put(ctx, "live", doc{}, client.TTL(time.Hour)))
	must(c.Put(ctx, "twice", doc{}, client.TTL(time.Second)))
	must(c.Put(ctx, "child", doc{}, client.TTL(time.Second), client.Parent("parents", "p")))
	must(c.Put(ctx, "matched", doc{"user": "ada"}, client.TTL(time.Second)))
	must(c.Put(ctx, "unnamed", doc{"user": "bob"}))
	for _, key := range []string{"late", "live", "twice", "child"} {
		must(c.Hold(ctx, key, client.Matter("acme")))
	}
	must(c.Hold(ctx, "twice"))
	must(db.Collection("parents").Hold(ctx, "p", client.Matter("acme")))
	check(c.HoldWhere(ctx, `{"user": "ada"}`, client.Matter("acme")))
	check(c.HoldWhere(ctx, `{"user": "bob"}`))
	clock.Advance(time.Minute)

	for _, release := range []struct {
		name string
		key  []byte
		// want has the records that are due, freed and still held.
		want string
	}{
		{"acme", nil, "{2[late matched] 1[live] 2[child twice]}"},
		{"acme", []byte("late"), "{1[late] 0[] 0[]}"},
		{"acme", []byte("matched"), "{0[] 0[] 0[]}"}, // A hold by filter cannot be released for one key.
		{"", []byte("twice"), "{0[] 0[] 1[twice]}"},
		{"", nil, "{0[] 1[unnamed] 0[]}"},
		{"unknown", nil, "{0[] 0[] 0[]}"},
	} {
		p := ask[struct{ Due, Freed, StillHeld sample }](t, s, "PreviewRelease", doc{"collection": "c", "name": release.name, "key": release.key}, nil)
		if got := fmt.Sprint(p); got != release.want {
			t.Errorf("the release of %q on %q would give %s, want %s", release.name, release.key, got, release.want)
		}
	}

	check(c.ReleaseMatter(ctx, client.Matter("acme")))
	for key, want := range map[string]string{"late": "absent", "matched": "absent", "live": "live", "child": "held", "twice": "held"} {
		if got := stateOf(t, c, key); got != want {
			t.Errorf("after the release, %s is %s, want %s", key, got, want)
		}
	}
}

func TestReleasePreviewNamesTheRecordsThatWouldLoseFields(t *testing.T) {
	s, db, clock := serveStopped(t)
	ctx, c := t.Context(), db.Collection("c")
	must(c.SetRule(ctx, client.Rule{Name: "ip", Lifetime: time.Hour, Unset: "ip"}))
	must(db.Batch().Put("c", "with", doc{"ip": "10.0.0.1"}).Put("c", "without", doc{}).Commit(ctx))
	check(c.HoldWhere(ctx, `{}`))
	for _, want := range []string{"{0[] 2[with without]}", "{1[with] 1[without]}"} {
		if got := fmt.Sprint(ask[struct{ LosingFields, Freed sample }](t, s, "PreviewRelease", doc{"collection": "c"}, nil)); got != want {
			t.Errorf("the preview is %s, want %s", got, want)
		}
		clock.Advance(time.Hour)
	}
}

func TestReleasePreviewHasAnotherDigestForAChangeBeyondItsSample(t *testing.T) {
	s, db, clock := serveStopped(t)
	ctx, c := t.Context(), db.Collection("c")
	check(c.Configure(ctx))
	check(c.HoldWhere(ctx, `{}`))
	for i := range 11 {
		must(c.Put(ctx, fmt.Sprintf("%02d", i), doc{}, client.TTL(time.Second)))
	}
	must(c.Put(ctx, "later", doc{}, client.TTL(time.Hour)))
	type dueRecords struct {
		Due    sample
		Digest string
	}
	preview := func() dueRecords {
		clock.Advance(40 * time.Minute)
		return ask[dueRecords](t, s, "PreviewRelease", doc{"collection": "c"}, nil)
	}
	before := preview()
	must(c.Hold(ctx, "10", client.Matter("acme")))
	if after := preview(); after.Due.String() != before.Due.String() || after.Digest == before.Digest {
		t.Errorf("the preview went from %v to %v, want the same sample and another digest", before, after)
	}
}
