package metrics_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestRemovalsAreCountedWithTheirLag(t *testing.T) {
	m := start(t)
	must(0, m.db.Collection("orders").Configure(m.ctx, client.Feed(client.FeedOff)))
	m.put("orders", "on time", client.TTL(5*time.Second))
	m.put("orders", "late", client.TTL(3*time.Second))
	m.put("lines", "child", client.Parent("orders", "late"))
	m.put("orders", "deleted", client.TTL(time.Second))
	must(m.db.Collection("orders").Delete(m.ctx, "deleted"))
	m.clock.Advance(5 * time.Second)
	m.shows(series{
		`lapse_records_expired_total{collection="orders"}`: 2, `lapse_records_cascaded_total{collection="orders"}`: 0,
		`lapse_records_expired_total{collection="lines"}`: 0, `lapse_records_cascaded_total{collection="lines"}`: 1,
		`lapse_expiry_lag_seconds_bucket{paced="false",le="0.001"}`: 1, `lapse_expiry_lag_seconds_bucket{paced="false",le="1"}`: 1,
		`lapse_expiry_lag_seconds_bucket{paced="false",le="2.5"}`: 2, `lapse_expiry_lag_seconds_sum{paced="false"}`: 2,
		`lapse_collection_records{collection="orders"}`: 0,
	})
}

func TestDeadlineThatWasPastWhenItWasGivenIsNoLag(t *testing.T) {
	m := start(t)
	longAgo := m.clock.Read().Wall.Add(-1000 * time.Hour)
	m.put("old", "born due", client.ExpiresAt(longAgo))
	batch := m.db.Batch()
	for i := range 500 { // More than the change of policy itself indexes.
		batch.Put("old", fmt.Sprint(i), map[string]any{"at": longAgo})
	}
	must(batch.Commit(m.ctx))
	m.shows(series{`lapse_records_expired_total{collection="old"}`: 1})
	m.clock.Advance(time.Hour)
	must(m.db.Collection("old").SetRule(m.ctx, client.Rule{Field: "at"}))
	m.shows(series{`lapse_expiry_lag_seconds_count{paced="false"}`: 501, `lapse_expiry_lag_seconds_sum{paced="false"}`: 0})
}

func TestCollectionShowsHowMuchOfItsMaximumSizeItUses(t *testing.T) {
	m := start(t)
	c := m.db.Collection("c")
	must(0, c.Configure(m.ctx, client.MaxBytes(400)))
	must(c.Put(m.ctx, "a", make([]byte, 35)))
	m.put("unlimited", "a")
	m.shows(series{`lapse_collection_max_bytes_used_ratio{collection="c"}`: 0.25, `lapse_collection_max_bytes_used_ratio{collection="unlimited"}`: 0})
}

func TestPausedCollectionShowsItsBacklogAndIsNotBehind(t *testing.T) {
	m := start(t)
	c := m.db.Collection("c")
	must(c.SetRule(m.ctx, client.Rule{Field: "at", KeepInvalid: true}))
	must(0, c.Pause(m.ctx))
	must(c.Put(m.ctx, "invalid", map[string]any{"at": "soon"}))
	m.put("c", "a", client.TTL(time.Second))
	m.put("c", "b", client.TTL(2*time.Second))
	m.put("c", "live", client.TTL(time.Hour))
	m.clock.Advance(time.Minute)
	m.shows(series{
		`lapse_expiry_backlog_records{collection="c"}`: 2, `lapse_expiry_backlog_age_seconds{collection="c"}`: 59,
		`lapse_collection_paused{collection="c"}`: 1, "lapse_expiry_behind_seconds": 0, "lapse_expiry_backlog_truncated": 0,
		// The rule cannot understand the three that are not documents either.
		`lapse_collection_invalid_records{collection="c"}`: 4, `lapse_collection_records{collection="c"}`: 4,
	})

	// A write removes the due record that it meets, unless its batch fails.
	if _, err := m.db.Batch().Put("c", "a", "again").Check("c", "missing", client.IfExists()).Commit(m.ctx); err == nil {
		t.Fatal("the batch was applied")
	}
	m.put("c", "b")
	m.shows(series{`lapse_records_expired_total{collection="c"}`: 1, `lapse_expiry_lag_seconds_sum{paced="true"}`: 58})
	must(0, c.Resume(m.ctx))
	m.shows(series{
		`lapse_records_expired_total{collection="c"}`: 2, `lapse_expiry_backlog_records{collection="c"}`: 0,
		`lapse_expiry_backlog_age_seconds{collection="c"}`: 0, `lapse_collection_paused{collection="c"}`: 0,
	})
}

func TestConsumerLag(t *testing.T) {
	m := start(t)
	m.put("c", "a")
	m.consumer("c", `mail "out"`)
	m.clock.Advance(time.Minute)
	m.put("c", "b")
	const labels = `{collection="c",consumer="mail \"out\""}`
	m.shows(series{
		"lapse_consumer_lag_events" + labels: 2, "lapse_consumer_lag_seconds" + labels: 60,
		"lapse_consumer_active" + labels: 0, "lapse_consumer_lost" + labels: 0,
	})
	must(0, m.db.Collection("c").RemoveConsumer(m.ctx, `mail "out"`))
	if left := m.scrape().containing("lapse_consumer"); len(left) > 0 {
		t.Fatalf("a removed consumer has %q", left)
	}
}
