package offline

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

// fillFormat2 writes what format 1 cannot hold, to collections whose names end in suffix.
func fillFormat2(t *testing.T, db *client.DB, suffix string) {
	ctx, people, invoices := t.Context(), db.Collection("people"+suffix), db.Collection("invoices"+suffix)
	// An erase cuts the log, so it comes first.
	must(people.Put(ctx, "cy", map[string]any{"name": "Cy"}))
	must(people.Erase(ctx, "cy", client.Reason("on request")))

	must(0, people.Configure(ctx, client.Feed(client.FeedValues), client.Notice(time.Hour), client.Jitter(time.Minute), client.MaxBytes(1<<20)))
	must(people.SetRule(ctx, client.Rule{Name: "address", Lifetime: century / 2, Unset: "ip"}))
	must(people.Put(ctx, "ada", map[string]any{"ip": "192.0.2.1"}, client.TTL(century)))
	must(people.Import(ctx, []client.Row{{
		Key: "bob", Value: map[string]any{"code": 7, "name": "Bob"}, OwnFieldDeadlines: map[string]time.Time{"code": time.Now().Add(century)},
	}}))
	must(people.Get(ctx, "bob", nil))

	must(0, invoices.Configure(ctx, client.MinRetention(century)))
	must(invoices.Put(ctx, "1", map[string]any{"buyer": "ada"}))
	must(invoices.Put(ctx, "2", map[string]any{"buyer": "bob"}))
	must(invoices.Hold(ctx, "1", client.Matter("audit"), client.Reason("tax audit")))
	must(0, invoices.HoldWhere(ctx, `{"buyer": "bob"}`, client.Matter("dispute"), client.Reason("unpaid")))
}

// describeFormat2 adds to a fixture's contents what format 2 has brought. It writes nothing for the data of format 1.
func describeFormat2(t *testing.T, out io.Writer, db *client.DB) {
	ctx := t.Context()
	line := func(format string, args ...any) { must(fmt.Fprintf(out, format+"\n", args...)) }
	for _, info := range must(db.Collections(ctx)) {
		c := db.Collection(info.Name)
		if info.MinRetention > 0 || info.Notice > 0 || info.Jitter > 0 || info.MaxBytes > 0 {
			line("settings of %s: minimum retention %v, notice %v, jitter %v, at most %d bytes", info.Name, info.MinRetention, info.Notice, info.Jitter, info.MaxBytes)
		}
		for _, h := range must(c.FilterHolds(ctx)) {
			line("hold %s on %s where %s", h.Name, info.Name, h.Where)
		}
		for r, err := range c.Scan(ctx) {
			must(0, err)
			if !r.RetainedUntil.IsZero() {
				line("%s %q is retained until %s", info.Name, r.Key, at(r.RetainedUntil))
			}
			for _, h := range r.Holds() {
				line("%s %q has the hold %q for %q, set %s, by root: %t", info.Name, r.Key, h.Name, h.Reason, at(h.SetAt), h.SetBy.Root)
			}
			for _, f := range r.FieldDeadlines() {
				line("%s %q loses %s at %s, by the rule %q", info.Name, r.Key, f.Fields, at(f.ExpiresAt), f.Rule)
			}
		}
	}
	// The entries without a collection include those that opening a fixture adds.
	for _, e := range must(db.AuditLog(ctx, client.AuditQuery{})).Entries {
		if e.Collection != "" {
			line("audit entry %d at %s: %s %s %q for %q, by root: %t", e.Sequence, at(e.Time), e.Action, e.Collection, e.Name, e.Reason, e.Actor.Root)
		}
	}
}
