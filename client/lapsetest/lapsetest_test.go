package lapsetest_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/client/lapsetest"
)

func TestAdvanceReturnsWithEveryEventInTheFeed(t *testing.T) {
	const records, year = 1000, 365 * 24 * time.Hour
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	n := lapsetest.New(t, lapsetest.StartingAt(start))
	batch := n.DB.Batch()
	for i := range records {
		batch.Add("c", "v", client.TTL(time.Duration(i%2+1)*year))
	}
	if _, err := batch.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	for years := 1; years <= 2; years++ {
		n.Advance(year)
		if want := start.Add(time.Duration(years) * year); !n.Now().Equal(want) {
			t.Errorf("the clock reads %v, want %v", n.Now(), want)
		}
		events := 0
		for _, err := range n.DB.Collection("c").Watch(t.Context(), client.AfterRevision(0), client.NoFollow()) {
			if events++; err != nil {
				t.Fatal(err)
			}
		}
		if want := records + years*records/2; events != want {
			t.Errorf("after %d years the feed has %d events, want %d", years, events, want)
		}
	}
}

func TestClockCannotStartOutOfRange(t *testing.T) {
	for _, start := range []time.Time{{}, time.Unix(0, 0), time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)} {
		if n, err := lapsetest.Start(lapsetest.StartingAt(start)); err == nil {
			t.Errorf("a node started at %v, and closed with %v", start, n.Close())
		}
	}
}

func TestCloseRemovesTheDataAndMayBeRepeated(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	n := lapsetest.New(t)
	wantPanic := func(d time.Duration) {
		defer func() {
			if recover() == nil {
				t.Errorf("Advance(%v) did not panic", d)
			}
		}()
		n.Advance(d)
	}
	wantPanic(-1)
	if err := n.Close(); err != nil {
		t.Fatal(err)
	}
	wantPanic(time.Second)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("Close left %v, %v", left, err)
	}
}

func TestAdvanceDoesNotWaitForTheChildrenOfAPausedCollection(t *testing.T) {
	n, ctx := lapsetest.New(t), t.Context()
	_, err := n.DB.Batch().Put("parents", "k", "v", client.TTL(time.Second)).Put("children", "k", "v", client.Parent("parents", "k")).Commit(ctx)
	if err != nil {
		t.Fatal(err)
	}
	parents := n.DB.Collection("parents")
	for i, backlog := range []uint64{1, 0} {
		if err := []func(context.Context) error{parents.Pause, parents.Resume}[i](ctx); err != nil {
			t.Fatal(err)
		}
		n.Advance(time.Second)
		if info, err := n.DB.Collection("children").Info(ctx); err != nil || info.Backlog != backlog {
			t.Errorf("got %+v and %v, want a backlog of %d", info, err, backlog)
		}
		n.Advance(time.Minute)
		if status, err := n.DB.Status(ctx); err != nil || status.BacklogAge != 0 {
			t.Errorf("got %+v and %v, want the sweeper not to count as behind", status, err)
		}
	}
}
