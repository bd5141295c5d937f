//go:build browser

package web_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testcluster"
)

func TestAnActionFromItsCreationToItsRemoval(t *testing.T) {
	var accepting atomic.Bool
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !accepting.Load() {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))
	t.Cleanup(target.Close)
	s, db := serve(t, server.Ephemeral(t.TempDir()))
	ctx, carts := t.Context(), db.Collection("carts")
	check(carts.Configure(ctx, client.MaxBytes(0)))
	b := browse(t, "http://"+s.HTTPAddress+"/#/collections/carts")
	b.await("#actions", "There are none")

	b.press("Create an action")
	b.enter("Name", "restock")
	b.enter("URL", "nowhere"+kb.Enter)
	b.await("dialog [role=alert]", "http")
	b.enter("URL", target.URL)
	for _, box := range []string{"Keys only", "put"} {
		b.reach(box)
		b.keys(" ")
	}
	b.look("action-create")
	b.press("Create")
	b.await("dialog", `The action restock is created Does webhook to \S+ Takes put Bodies none are kept or sent .* whsec_\S+`)
	b.keys(kb.Escape)
	b.await("#actions tbody", "^restock webhook to .* running")
	// The browser sends a dialog's close event, on which the page removes it, some time after the key.
	for deadline := time.Now().Add(10 * time.Second); b.eval(`() => document.documentElement.outerHTML.includes('whsec_')`) != "false"; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the secret has stayed in the page")
		}
	}
	if all := must(carts.Actions(ctx)); len(all) != 1 || all[0].Webhook != target.URL || !all[0].KeysOnly || !slices.Equal(all[0].Only, []client.Cause{"put"}) {
		t.Fatalf("the actions are %+v", all)
	}

	must(db.Batch().Put("carts", "<b>ada", "v").Put("carts", "<b>ada", "w").Commit(ctx))
	b.await("#actions tbody", "failing .* HTTP 422")
	b.look("actions")
	b.press("restock")
	b.await("#set-aside tbody", `<b>ada put \d+ HTTP 422 .* <b>ada put 0 it waits behind an earlier event of its key`)
	b.await("#action", `State failing since .* Lag 2 events, .* Set aside 2 Skipped 0 Last error HTTP 422`)
	b.look("action")
	b.press("Skip revision")
	b.await("dialog", `Key <b>ada Cause put`)
	b.checkNoMarkup()
	b.press("Skip")
	b.await("main", `State failing .* Set aside 1 Skipped 1 .* Change \d+ <b>ada put [1-9]\d* HTTP 422 [^<]*$`)
	b.press("Remove the action")
	b.await("dialog", `Remove the action restock of carts\? .* Set aside 1 `)
	b.keys(kb.Enter) // Cancel has the focus.
	b.await("dialog", "^$")
	b.press("Retry the action")
	accepting.Store(true)
	b.await("#action", `State running .* Delivered 1 .* Set aside 0 Skipped 1`)

	b.press("Pause the action")
	b.await("#action", `State paused`)
	b.press("Resume the action")
	b.await("#action", `State running`)
	b.press("Remove the action")
	b.await("dialog", `Lag none`)
	b.press("Remove")
	b.await("#actions", "There are none")
	var done []string
	for _, entry := range must(db.AuditLog(ctx, client.AuditQuery{})).Entries {
		if entry.Name == "restock" {
			done = append(done, entry.Action)
		}
	}
	if want := []string{"action-create", "action-skip", "action-retry", "action-pause", "action-resume", "action-remove"}; !slices.Equal(done, want) {
		t.Errorf("the audit log has %v, want %v", done, want)
	}

	// The fields of another kind are not sent, although they were filled in. No event reaches this action.
	bucket := "s3://bucket/uploads?endpoint=" + target.URL
	b.press("Create an action")
	b.enter("Name", "cleanup")
	b.reach("Keys only")
	b.keys(" ")
	b.enter("What it does", kb.End)
	b.enter("URL", bucket)
	b.enter("Field", "file.key")
	b.enter("Access key ID", "id")
	b.enter("Secret access key", "secret"+kb.Enter)
	b.await("#actions tbody", `^cleanup delete the object in file\.key, within s3://bucket/uploads`)
	if all := must(carts.Actions(ctx)); len(all) != 1 || all[0].DeleteObject != bucket || all[0].Field != "file.key" || all[0].KeysOnly {
		t.Errorf("the actions are %+v", all)
	}
	b.press("Lapse")
	b.await("#actions tbody", `^carts cleanup delete`)
	b.look("cluster-actions")
}

func TestResumingAnActionThatHasLostEventsAsksFirst(t *testing.T) {
	target := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(target.Close)
	config := server.Ephemeral(t.TempDir())
	config.Feed.Bytes, config.Feed.UnreadBytes = 1<<10, 2<<10
	s, db := serve(t, config)
	ctx, c := t.Context(), db.Collection("c")
	_, _, err := c.CreateAction(ctx, client.Action{Name: "hook", Webhook: target.URL, Only: []client.Cause{"put"}})
	check(err)
	check(c.PauseAction(ctx, "hook"))
	b := browse(t, "http://"+s.HTTPAddress+"/#/collections/c/actions/hook")
	b.await("#action", "State paused")

	check(testcluster.Load(ctx, db, 200, func(b *client.Batch, i int) { b.Put("c", fmt.Sprint(i), "v") }))
	must(c.Put(ctx, "last", "v")) // The events of the latest write are never trimmed for their size.
	b.await("#action", "State stopped")
	b.press("Resume… the action")
	b.await("dialog", "accept the loss")
	if state := must(c.Actions(ctx))[0].State; state != client.ActionStopped {
		t.Fatalf("before the confirmation, the action is %s", state)
	}
	b.press("Accept the loss")
	b.await("#action", "State running")
}
