//go:build browser

package web_test

import (
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/lapse/lapse/client"
)

func TestPlacingAndReleasingHolds(t *testing.T) {
	address, db, clock := stopped(t)
	ctx, orders := t.Context(), db.Collection("orders")
	must(orders.Put(ctx, "41", doc{"customer": "acme"}, client.TTL(time.Hour)))
	must(orders.Put(ctx, "42", doc{"customer": "bolt"}))
	b := browse(t, address+"#/collections/orders/holds")
	b.await("main", `Minimum retention: none .* There is no hold by filter.* No records`)

	b.press("Place a hold")
	b.enter("Which records", kb.End)
	b.enter("Filter", `{"customer":"acme"}`)
	b.enter("Name", "<b>acme")
	b.enter("Reason", "<img src=x>")
	b.look("hold")
	b.keys(kb.Enter)
	b.await("#by-filter tbody", `^<b>acme \{"customer": ?"acme"\} <img src=x> 2100-`)
	b.press("Place a hold")
	b.enter("Key", "42"+kb.Enter)
	b.await("#held tbody", `^41 <b>acme by filter <img src=x> .* 42 no name by key .* Release$`)
	b.look("holds")
	b.checkNoMarkup()

	b.press("Release 42")
	b.await("dialog", `^Release the hold without a name on 42\? 1 record will no longer be held`)
	b.press("Release")
	b.await("main", `Released the hold without a name on 42`)
	if state := stateOf(t, orders, "42"); state != "live" {
		t.Errorf("the released record is %s", state)
	}

	b.press("Release every hold named <b>acme")
	b.await("dialog", `1 record will no longer be held.*: 41`)
	clock.Advance(2 * time.Hour)
	b.press("Release")
	b.await("dialog", `1 record will go at once.*: 41 .* Nothing was released`)
	b.look("release")
	if state := stateOf(t, orders, "41"); state != "held" {
		t.Fatalf("a release that was not previewed has left the record %s", state)
	}
	b.press("Release")
	b.await("main", `Released every hold named <b>acme.* There is no hold by filter`)
	if state := stateOf(t, orders, "41"); state != "absent" {
		t.Errorf("the record that was released after its deadline is %s", state)
	}
}

func TestSettingsOfACollectionAndOfARecord(t *testing.T) {
	address, db, _ := stopped(t)
	ctx, c := t.Context(), db.Collection("invoices")
	check(c.Configure(ctx, client.DefaultTTL(72*time.Hour), client.MaxTTL(96*time.Hour), client.MinRetention(time.Hour),
		client.Notice(10*time.Minute), client.Jitter(time.Minute), client.MaxBytes(1<<20), client.SweepRate(50)))
	must(c.SetRule(ctx, client.Rule{Name: "ip", Lifetime: 24 * time.Hour, Unset: "ip"}))
	must(c.Put(ctx, "k", doc{"ip": "10.0.0.1"}))
	b := browse(t, address+"#/collections/invoices")
	b.await("main", `Rule ip: unset ip 1d after creation Default TTL 3d Maximum TTL 4d Minimum retention 1h; records are retained until 2100-01-01T01:00:00\.\d+Z `+
		`Notice 10m before each deadline Jitter up to 1m Maximum size 1\.0 MiB, \d+ B used Sweeper limited to 50 records a second `+
		`Feed keys, .* every event after revision \d+ Feed bodies none, until a stream needs them`)
	b.await("#records tbody", "^k ")
	b.look("settings")
	b.press("k")
	b.await("dialog", `ip will be unset at 2100-01-0\S+ by rule ip Retained until 2100-01-01T01:00:00`)
	b.press("Place a hold")
	b.enter("Name", "tax"+kb.Enter)
	b.await("#records", `The hold tax is on k.* on legal hold`)
	b.press("Holds")
	b.await("main", `Minimum retention: 1h; records are retained until .* tax 1 0 Release`)
}

func TestProtectedRecordsOfferNoDelete(t *testing.T) {
	address, db, _ := stopped(t)
	ctx, c := t.Context(), db.Collection("c")
	must(c.Put(ctx, "retained", doc{}))
	check(c.Configure(ctx, client.MinRetention(time.Hour)))
	check(c.Configure(ctx, client.NoMinRetention()))
	must(c.Put(ctx, "free", doc{}))
	must(c.Put(ctx, "held", doc{}))
	must(c.Hold(ctx, "held"))
	check(c.HoldWhere(ctx, `{"n": 1}`))
	b := browse(t, address+"#/collections/c")
	b.await("#records tbody", `^free .* Renew ?Delete held .* on legal hold Renew retained .* no deadline retained until 2100-01-01T01:00:00\S+ Renew$`)
	b.press("Holds")
	b.await("#by-name tbody", `^no name, by filter – 1 Release$`)
	b.await("#held tbody", `^held no name by key`)
}
