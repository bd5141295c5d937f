//go:build browser

package web_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

// interceptCall has the page's calls of one name wait, and shows "waiting" in #intercepted meanwhile. They go on once
// the page's function proceed is called. Like any fetch, they fail if their signal has ended by then.
const interceptCall = `(name) => {
	const fetch = window.fetch;
	const { promise, resolve } = Promise.withResolvers();
	window.proceed = () => { window.fetch = fetch; resolve(); };
	window.fetch = async (url, options) => {
		if (!url.endsWith('/' + name)) return fetch(url, options);
		const note = Object.assign(document.createElement('span'), { id: 'intercepted', textContent: 'waiting' });
		document.querySelector('header').append(note);
		await promise;
		return fetch(url, options).finally(() => note.remove());
	};
}`

func TestErasing(t *testing.T) {
	address, db, _ := stopped(t)
	ctx, users := t.Context(), db.Collection("users")
	must(db.Batch().Put("users", "<b>ada", doc{"user": "ada"}).Put("users", "held", doc{"user": "ada"}).Put("users", "bob", doc{"user": "bob"}).Commit(ctx))
	must(users.Hold(ctx, "held", client.Matter("acme")))
	b := browse(t, address+"#/collections/users/erase")
	b.await("h1", "Erase from users")
	b.enter("Which records", kb.End)
	b.enter("Filter", `{"user":"ada"}`+kb.Enter)
	b.await("#preview", `would erase 1 record.* users 1 <b>ada .* keeps 1 record.* held: hold acme`)
	b.checkNoMarkup()
	b.enter("Reason", "4711")
	b.await("#preview", "^$") // An edit takes the button away.
	b.keys(kb.Enter)
	b.await("#preview", `would erase 1 record`)

	// A confirmation that is cancelled while it is being checked erases nothing.
	b.eval(interceptCall, "PreviewErase")
	b.press("Erase 1 record")
	b.press("Erase for good")
	b.await("#intercepted", "waiting")
	b.keys(kb.Escape)
	b.await("dialog", "^$")
	b.eval(`() => proceed()`)
	b.await("#intercepted", "^$")

	// Nor does one whose preview is out of date.
	must(db.Collection("carts").Put(ctx, "tea", "v", client.Parent("users", "<b>ada")))
	b.press("Erase 1 record")
	b.press("Erase for good")
	b.await("dialog [role=alert]", "records have changed since the preview")
	if state := stateOf(t, users, "<b>ada"); state != "live" {
		t.Fatalf("without a confirmed preview, the record is %s", state)
	}
	b.keys(kb.Escape)
	b.press("Preview")
	b.await("#preview", `would erase 2 records.* carts 1 tea`)
	b.look("erase")

	// There is no receipt until the members have answered.
	b.eval(interceptCall, "AwaitErasure")
	b.press("Erase 2 records")
	b.press("Erase for good")
	b.await("#erasing", "Waiting for every member")
	b.press("Stop")
	b.eval(`() => proceed()`)
	b.await("#no-receipt", "The records are removed, but not known to be erased from every member")
	b.press("Wait again")
	b.await("#receipt", `keeps 1 record; erase again .* collection users erased 2 records held 1 record redacted events [1-9]\d* .* members \S+`)
	b.look("receipt")
	saved := `^\{"collection":"users","erased":2,"held":1,"redacted_events":\d+,"redacted_replies":\d+,"revision":\d+,"completed_at":"2100-\S+\.\d{3}Z","members":\["[^"]+"\]\}\n$`
	if name, content := b.save("Save as JSON"); !regexp.MustCompile(saved).MatchString(content) {
		t.Errorf("%s has %s", name, content)
	}
	for key, want := range map[string]string{"<b>ada": "absent", "held": "held", "bob": "live"} {
		if got := stateOf(t, users, key); got != want {
			t.Errorf("after the erase, %s is %s, want %s", key, got, want)
		}
	}
	if last := must(db.AuditLog(ctx, client.AuditQuery{NewestFirst: true})).Entries[0]; last.Action != "erase" || last.Reason != "4711" {
		t.Errorf("the audit log ends with %+v", last)
	}

	// An erase of every document needs the collection's name. This one takes two steps.
	check(testcluster.Load(ctx, db, 2000, func(b *client.Batch, i int) { b.Put("users", fmt.Sprint(i), doc{}) }))
	b.enter("Filter", `{}`+kb.Enter)
	b.await("#preview", "would erase every document of users")
	b.press("Erase 2,001 records")
	b.press("Erase for good")
	b.await("dialog [role=alert]", "type the name of the collection")
	b.look("erase-all")
	b.enter("Type users", "users"+kb.Enter)
	b.await("#receipt", "erased 2001 records held 1 record")
}
