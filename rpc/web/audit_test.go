//go:build browser

package web_test

import (
	"testing"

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
	const hold = `anonymous\s+hold\s+c\s+<b>case</b>; by key; 1 record\s+<img src=x>\\u202e`
	b := browse(t, address+"#/collections/c")
	b.await("main", "Audit log")
	b.press("Audit log")
	b.await("#audit", hold)

	b = browse(t, address+"#/audit")
	b.await("#audit", `(?s)complete since its first entry.*513.*Older entries`)
	b.press("Older entries")
	b.await("#audit", hold)
}
