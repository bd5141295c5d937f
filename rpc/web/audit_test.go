//go:build browser

package web_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lapse/lapse/client"
)

func TestAuditLogIsShownAsTextAndInPages(t *testing.T) {
	address, db, _ := stopped(t)
	ctx, c := t.Context(), db.Collection("c")
	must(c.Put(ctx, "k", "v"))
	must(c.Hold(ctx, "k", client.Matter("<b>case</b>"), client.Reason("<img src=x>\u202e")))
	for range 512 {
		check(db.Collection("d").Configure(ctx, client.MaxBytes(0)))
	}
	const hold = `anonymous\s+hold\s+c\s+<b>case</b>; by key; 1 record; reason "<img src=x>\\u202e"`
	b := browse(t, address+"#/collections/c")
	b.await("main", "Audit log")
	b.press("Audit log")
	b.await("#audit", hold)
	b.look("audit")
	b.checkNoMarkup()
	saved := `^\{"sequence":1,"revision":\d+,"time":"2100-01-01T00:00:00\.\d{3}Z","actor":"anonymous","action":"hold","collection":"c","name":"<b>case</b>",` +
		`"reason":"<img src=x>\x{202e}","detail":"by key","counts":\{"records":1,"held":0,"redacted_events":0,"redacted_replies":0\}\}\n$`
	if name, content := b.save("Save as JSON"); !regexp.MustCompile(saved).MatchString(content) {
		t.Errorf("%s has %s", name, content)
	}

	b.do(chromedp.Navigate(address + "#/audit"))
	b.await("#audit", `(?s)complete since its first entry.*513.*Older entries`)
	if _, content := b.save("Save as JSON"); strings.Count(content, "\n") != 513 {
		t.Errorf("of 513 entries, %d are saved", strings.Count(content, "\n"))
	}
	b.await("#export", `Saved 513 entries\. None has been discarded`)
	b.enter("Save only the entries after", "512")
	if _, content := b.save("Save as JSON"); !strings.HasPrefix(content, `{"sequence":513,`) || strings.Count(content, "\n") != 1 {
		t.Errorf("the entries after 512 are %s", content)
	}
	b.press("Older entries")
	b.await("#audit", hold)
}
