package client_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/client/lapsetest"
)

func requireOutcomes(t *testing.T, results []client.RowResult, want ...client.Outcome) {
	t.Helper()
	if !slices.EqualFunc(results, want, func(r client.RowResult, o client.Outcome) bool { return r.Outcome == o }) {
		t.Errorf("got %v, want %v", results, want)
	}
}

func TestImportGivesEachRowItsOutcome(t *testing.T) {
	ctx, n, c := start(t)
	past := client.ExpiresAt(epoch.Add(-time.Hour))
	rows := []client.Row{
		{Key: "old", Value: "v", Deadline: past},
		{Key: "a", Value: "v", CreatedAt: epoch.Add(-time.Hour), UpdatedAt: epoch.Add(time.Hour)},
		{Key: "a", Value: "v"},
		{Key: "a", Value: "w"},
		{Key: "", Value: "v"},
		{Key: "no document", Value: 7},
		{Key: "orphan", Value: "v", Parent: client.RecordName{Collection: "c", Key: "old"}},
		{Key: "child", Value: doc{}, Parent: client.RecordName{Collection: "c", Key: "a"}},
		{Key: "held", Value: "v", Deadline: past, Held: true},
	}
	want := []client.Outcome{
		client.RowExpired, client.RowWritten, client.RowPresent, client.RowSkipped, client.RowRefused, client.RowRefused,
		client.RowOrphan, client.RowWritten, client.RowWritten,
	}
	requireOutcomes(t, must(c.Import(ctx, rows, client.DryRun())), want...)
	requireOutcomes(t, must(c.Import(ctx, rows[:1])), client.RowExpired)
	is(t, errOf(c.Info(ctx)), client.ErrNotFound)

	requireOutcomes(t, must(c.Import(ctx, rows)), want...)
	if a := must(c.Get(ctx, "a", nil)); !a.CreatedAt.Equal(epoch.Add(-time.Hour)) || !a.UpdatedAt.Equal(epoch) || string(a.Bytes()) != "v" {
		t.Errorf("got %+v", a)
	}
	requireOutcomes(t, must(c.Import(ctx, []client.Row{rows[3], {Key: "held", Value: "w"}}, client.OnConflict(client.Replace))), client.RowWritten, client.RowRefused)

	results, err := c.Import(ctx, []client.Row{{Key: "new", Value: "v"}, rows[4], rows[1], rows[4], {Key: "after", Value: "v"}}, client.OnConflict(client.Fail))
	is(t, err, client.ErrConditionFailed)
	requireOutcomes(t, results, client.RowWritten, client.RowRefused, client.RowConflict)
	is(t, errOf(c.Get(ctx, "after", nil)), client.ErrNotFound)

	must(c.Release(ctx, "held"))
	n.Advance(0)
	is(t, errOf(c.Get(ctx, "held", nil)), client.ErrNotFound)
}

// bulkyRows needs several requests, and more than a stream's buffers hold.
func bulkyRows() (rows []client.Row) {
	for i := range 40 {
		rows = append(rows, client.Row{Key: fmt.Sprintf("%02d", i), Value: strings.Repeat("x", 1<<20), Deadline: client.TTL(time.Minute)})
	}
	return rows
}

func TestExportIsOfOneInstant(t *testing.T) {
	ctx, n, c := start(t)
	rows := bulkyRows()
	requireOutcomes(t, must(c.Import(ctx, rows)), slices.Repeat([]client.Outcome{client.RowWritten}, len(rows))...)
	seen := 0
	for record, err := range c.Export(ctx) {
		if check(err); seen == 0 {
			n.Advance(time.Hour)
			must(c.Put(ctx, "later", "v"))
		}
		if seen++; seen > len(rows) || record.Key != rows[seen-1].Key {
			t.Fatalf("record %d is %q", seen, record.Key)
		}
	}
	if seen != len(rows) {
		t.Errorf("got %d records, want %d", seen, len(rows))
	}
}

func TestExportFailsIfItsMemberStops(t *testing.T) {
	t.Parallel()
	n := must(lapsetest.Start())
	c := dial(t, n.Address()).Collection("c")
	must(c.Import(t.Context(), bulkyRows()))
	var last error
	for record, err := range c.Export(t.Context()) {
		if last = err; record.Key == "00" {
			check(n.Close())
		}
	}
	is(t, last, client.ErrUnavailable)
}
