//go:build browser

package web_test

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/ttl"
)

// stopped is serveStopped for a browser: it returns the address of the console.
func stopped(t *testing.T) (address string, _ *client.DB, _ *ttl.Manual) {
	s, db, clock := serveStopped(t)
	return "http://" + s.HTTPAddress + "/", db, clock
}

func TestConsoleFollowsAClusterThroughAFailover(t *testing.T) {
	ctx := t.Context()
	cluster := must(testcluster.New(testcluster.Config{Binary: must(testcluster.Build(ctx, t.TempDir())), Dir: t.TempDir()}))
	defer func() { check(cluster.Close()) }()
	check(cluster.Start(ctx))
	db := must(cluster.Dial(ctx))
	defer func() { check(db.Close()) }()
	sessions := db.Collection("sessions")
	must(sessions.SetRule(ctx, client.Rule{Name: "idle", Idle: 9 * time.Minute}))
	must(sessions.SetRule(ctx, client.Rule{Name: "guests", Lifetime: 5 * time.Minute, When: doc{"plan": "guest"}}))
	// With -shots, records go on expiring for long enough to fill the chart of removals.
	expiring := 2 * time.Second
	if *shots != "" {
		expiring = 62 * time.Second
	}
	const short, long = 6000, 4000
	for i := 0; i < short+long; {
		batch := db.Batch()
		for ; batch.Len() < 1000; i++ {
			share := float64(i*7919%1000)/2000 + float64(i*104729%997)/1994
			life := time.Duration(share*float64(expiring)) + time.Second
			if i >= short {
				life = expiring + time.Minute + time.Duration(share*float64(8*time.Minute))
			}
			batch.Put("sessions", fmt.Sprintf("%08x", uint32(i+1)*2654435761), doc{"user": i, "plan": []string{"team", "pro", "free", "guest", "free"}[i%5]}, client.TTL(life))
		}
		must(batch.Commit(ctx))
	}
	must(db.Collection("codes").Put(ctx, "ada", "481516"))

	leader := must(cluster.Leader(ctx))
	follower := cluster.Others(leader)[0]
	b := browse(t, "http://"+follower.HTTPAddress)
	b.await("main", `Expiry: keeping up.* Format 2 Members .*`+leader.Name+` leader healthy \d+\.\d+\.\d+`)
	b.await("main", `codes by each record 1 .* sessions rule guests, rule idle`)
	b.look("cluster")
	b.press("sessions")
	b.await("#removals", `, [1-9][\d,]* at most .* removals; lag \d+m?s.* on average`)
	b.await("#feed", ` expired [0-9a-f]{8}`)
	for must(sessions.Count(ctx)) > long+short/100 {
		time.Sleep(100 * time.Millisecond)
	}
	b.look("collection")
	b.await("#forecast", `4,000 records within 10m`)

	b.press("Lapse")
	leader = must(cluster.Leader(ctx))
	if leader == follower {
		leader = cluster.Others(follower)[0]
		check(db.TransferLead(ctx, leader.Name))
	}
	leader.Kill()
	b.await("main", leader.Name+` follower unreachable`)
	b.await("main", `leader healthy`)
	check(follower.Freeze())
	b.await("main", `^Cluster This member is slow to answer`)
	check(follower.Thaw())
	b.await("main", `^Cluster Expiry: `)
	follower.Kill()
	b.await("main", `^Cluster This member does not answer[^:]* Collections`)
}

func TestTurningOnTTL(t *testing.T) {
	address, db, clock := stopped(t)
	ctx, exports := t.Context(), db.Collection("exports")
	for key, at := range map[string]any{"old": epoch.Add(-time.Hour), "soon": epoch.Add(time.Minute).Unix(), "wrong": "tomorrow", "none": nil} {
		must(exports.Put(ctx, key, doc{"meta": doc{"until": at}}))
	}
	b := browse(t, address+"#/collections/exports")
	b.await("#records", `none .* never no deadline`)
	b.press("Pause")
	b.await("main", `Paused\.`)
	b.press("Turn on TTL")
	b.await("h1", "Turn on TTL for exports")
	b.enter("Field", "meta.until")
	b.enter("Time to add", "1 fortnight"+kb.Enter)
	b.await("form", "is not a duration")
	b.enter("Time to add", "30 seconds"+kb.Enter)
	b.await("#preview", `At once 1 old Within an hour 1 soon .* Never 2 none, wrong 1 record with an invalid value.* wrong: .*"tomorrow"`)
	b.look("rule")
	if offered := b.eval(`() => [...document.querySelectorAll('datalist option')].map((o) => o.value)`); offered != "meta.until" {
		t.Errorf("the fields on offer are %q", offered)
	}
	b.enter("Time to add", "1m")
	b.await("#preview", "^$") // What is confirmed is what was previewed.
	b.keys(kb.Enter)
	b.await("#preview", "1m after the time in meta.until")
	if n := must(exports.Count(ctx)); n != 4 {
		t.Fatalf("the previews have left %d records", n)
	}
	b.press("Set the rule, and expire 1 record now")
	b.await("main", `Records 3 Due, not yet removed 1 Invalid values 1 .* Rule default: 1m after the time in meta.until`)
	b.await("#records", `soon \S+ \S* ?(2m|1m 5\ds) rule default`)
	b.await("#forecast", `1 record within 10m`)
	b.reach("What will expire when")
	b.keys(strings.Repeat(kb.ArrowRight, 12))
	b.await("#forecast", `1 record from 1m 50s to 2m`)

	b.press("Resume")
	b.await("#feed", `expired old`)
	clock.Advance(2 * time.Minute)
	b.await("#feed", `Key \S+ expired soon`)
	b.enter("Show", "Invalid")
	b.press("Search")
	b.await("#records tbody", `^wrong .*"tomorrow".*Delete$`)

	b.press("Add or replace a rule")
	b.await("h1", "Turn on TTL")
	b.enter("Records expire", kb.End)
	b.enter("After how long", "1h30m")
	b.enter("Only those that match", `{"meta.until": "tomorrow"}`+kb.Enter)
	b.await("form [role=alert]", `already has the rule "default"`)
	b.enter("Name of the rule", "default"+kb.Enter)
	b.await("#preview", `This replaces the rule default: 1m after .* Within a day 1 wrong`)
	b.press("Set the rule")
	b.await("main", `Rule default: 1h 30m after the last write or touch, when \{"meta.until": ?"tomorrow"\}`)
}

func TestFindingRenewingAndDeletingRecords(t *testing.T) {
	address, db, _ := stopped(t)
	ctx, carts := t.Context(), db.Collection("carts")
	must(db.Collection("sessions").Put(ctx, "ada", "token", client.TTL(2*time.Hour+30*time.Second)))
	must(carts.Put(ctx, "child", doc{"id": int64(9007199254740993)}, client.Parent("sessions", "ada")))
	for i := range 20 {
		must(carts.Put(ctx, fmt.Sprintf("k%02d", i), doc{"i": i}, client.TTL(50*time.Second)))
	}
	b := browse(t, address+"#/collections/carts")
	b.await("#records tbody", `^child \{"id": ?9007199254740993\} 2h with sessions/ada .* k13 .* its own TTL Renew ?Delete$`)
	b.await("#records tbody", ` 49\.\ds `) // It counts down between answers.
	b.press("Next")
	b.await("#records tbody", `^k14 .* k19 `)
	b.press("Previous")
	b.await("#records tbody", `^child `)
	b.press("child")
	b.await("dialog", `Expires at 2100-01-01T02:00:30\.000Z: with sessions/ada .*:9007199254740993`)
	b.look("record")
	b.keys(kb.Escape)

	b.enter("Filter", `{"i": {"$near": 1}}`+kb.Enter)
	b.await("#records [role=alert]", `\$near`)
	b.enter("Filter", `{"i": {"$in": [3, 17]}}`)
	b.enter("Key starts with", "k1"+kb.Enter)
	b.await("#records tbody", `^k17 [^k]*$`)
	b.press("Renew k17")
	b.look("renew")
	b.keys("7d" + kb.Enter)
	b.await("#records", `k17 expires in 7d: its own TTL`)
	if left, _ := must(carts.Get(ctx, "k17", nil)).TTL(); left != 7*24*time.Hour {
		t.Errorf("the renewed record has %v left", left)
	}
	b.await("#records tbody", `(7d|6d 23h) its own`)
	if b.focused() != "Renew k17" {
		t.Errorf("after a refresh the focus is on %q", b.focused())
	}

	b.press("Delete k17")
	b.look("delete")
	b.keys(kb.Enter) // Cancel has the focus.
	b.await("dialog", "^$")
	must(carts.Get(ctx, "k17", nil))
	b.press("Delete k17")
	b.press("Delete")
	b.await("#records", `k17 is deleted.* No records`)
	if _, err := carts.Get(ctx, "k17", nil); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("the deleted record reads with %v", err)
	}
	check(carts.Configure(ctx, client.Feed(client.FeedValues)))
	b.await("main", "Feed bodies old and new for --feed values")
	check(carts.Configure(ctx, client.Feed(client.FeedOff)))
	b.await("#feed", "is off")
	must(carts.Drop(ctx))
	b.await("main", `^carts Turn on TTL Holds Erase Audit log [^.]*no (such )?collection`)
}

func TestAnActionChangesOnlyTheRevisionThatWasShown(t *testing.T) {
	address, db, _ := stopped(t)
	ctx, c := t.Context(), db.Collection("c")
	must(c.Put(ctx, "k", "first", client.TTL(time.Hour)))
	b := browse(t, address+"#/collections/c")
	b.await("#records tbody", `^k first `)
	for _, action := range []string{"Delete", "Renew"} {
		b.press(action + " k")
		written := must(c.Put(ctx, "k", "during"+action, client.TTL(time.Hour)))
		b.await("#records tbody", `^k during`+action) // The list behind the dialog has moved on.
		b.press(action)
		b.await("dialog [role=alert]", "written since it was shown")
		if now := must(c.Get(ctx, "k", nil)); now.Revision != written.Revision {
			t.Errorf("%s has changed a record that it did not show", action)
		}
		b.keys(kb.Escape)
		b.await("dialog", "^$")
	}
	b.press("Delete k")
	b.press("Delete")
	b.await("#records", `k is deleted`)
}

func TestUsersTextStaysText(t *testing.T) {
	address, db, _ := stopped(t)
	const markup = `<img src=x onerror="document.title='run'"> #?%41&`
	ctx, c, quoted := t.Context(), db.Collection(markup), regexp.QuoteMeta(markup)
	must(c.SetRule(ctx, client.Rule{Field: "at", KeepInvalid: true}))
	for key, value := range map[string]any{markup: markup, "b\u202ec\n": doc{"at": markup}, "\xff\x00": []byte{0xfe}, "é" + strings.Repeat("long", 500) + "end": "v"} {
		must(c.Put(ctx, key, value))
	}
	b := browse(t, address)
	b.await("main", quoted)
	b.press(markup)
	b.await("h1", "^"+quoted+"$")
	b.await("#records", quoted+" "+quoted+` .* b\\u202ec\\u000a .* élong.* base64:/wA= base64:/g==`)
	b.await("#feed", quoted)
	b.look("markup")
	if images := b.eval(`() => document.querySelectorAll('main img, #trail img').length`); images != "0" {
		t.Errorf("the page has made %s images", images)
	}
	b.press("Delete élong")
	b.await("dialog", `^Delete élong\w+…\w+end\? é(long){500}end Any`)
	b.look("long-key")
	b.keys(kb.Escape)
	b.press("Delete base64:/wA=")
	b.press("Delete")
	b.await("#records", "base64:/wA= is deleted")

	b.do(chromedp.Navigate(address + "#/collections/" + url.PathEscape(markup) + "/rule"))
	b.await("h1", "for "+quoted+"$")
	b.do(chromedp.Navigate(address + "#/collections/%zz"))
	b.await("main", `no (such )?collection`)
}

func TestSigningIn(t *testing.T) {
	s, db, root := serveSecured(t)
	must(db.Batch().Put("open", "k", "v").Put("shut", "k", "v").Commit(t.Context()))
	token, info, err := db.CreateToken(t.Context(), client.Grant{Role: client.RoleRead, Collections: []string{"open"}})
	check(err)

	b := browse(t, "https://"+s.HTTPAddress)
	b.await("h1", "Sign in")
	b.keys(token + "x" + kb.Enter)
	b.await("form [role=alert]", "token")
	b.look("sign-in")
	b.keys(token + kb.Enter)
	b.await("main", `does not show the members.* Size open by each record 1 0 0 \S+ B Audit log$`)
	b.press("open")
	b.await("#records tbody", "^k v never")
	b.press("Delete k")
	b.press("Delete")
	b.await("dialog [role=alert]", "write")
	b.keys(kb.Escape)
	b.press("Erase")
	b.await("h1", "Erase from open")
	b.enter("Key", "k"+kb.Enter)
	b.await("form [role=alert]", "admin")
	b.press("open")
	b.await("#records tbody", "^k v never")
	check(db.RevokeToken(t.Context(), info.ID))
	b.await("main", "^Sign in .*revoked")

	b.keys(root + kb.Enter)
	b.await("#records tbody", "^k v never")
	b.press("Sign out")
	b.await("h1", "Sign in")
	if kept := b.eval(`() => sessionStorage.length + localStorage.length + document.cookie.length`); kept != "0" {
		t.Errorf("the browser keeps %s things", kept)
	}
}
