package metrics_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestCollectionsBeyondTheCapAreFoldedAndNoCounterFalls(t *testing.T) {
	m := start(t)
	batch := m.db.Batch()
	for i := range 203 {
		batch.Put(fmt.Sprintf("c%03d", i), "goes", "body", client.TTL(time.Second)).Put(fmt.Sprintf("c%03d", i), "stays", "body")
	}
	must(batch.Commit(m.ctx))
	m.clock.Advance(time.Second)
	got := m.shows(series{
		`lapse_records_expired_total{collection="c199"}`: 1, `lapse_expiry_lag_seconds_count{paced="false"}`: 203,
		`lapse_records_expired_total{collection="/other"}`: 3, `lapse_collection_records{collection="/other"}`: 3,
	})
	if n := len(got.containing("lapse_collection_records")); n != 201 {
		t.Fatalf("there are %d series of records", n)
	}

	must(m.db.Collection("c000").Drop(m.ctx))
	m.put("c200", "goes", client.TTL(time.Second))
	m.put("c201", "goes", client.TTL(time.Second))
	m.clock.Advance(time.Second)
	got = m.shows(series{
		`lapse_records_expired_total{collection="c200"}`: 1, `lapse_collection_records{collection="c200"}`: 1,
		`lapse_records_expired_total{collection="/other"}`: 4, `lapse_collection_records{collection="/other"}`: 2,
	})
	if left := got.containing("c000"); len(left) > 0 {
		t.Fatalf("a dropped collection has %q", left)
	}
}

func TestConsumersBeyondTheCapAreFolded(t *testing.T) {
	m := start(t)
	for i, collection := range []string{"a", "b", "c"} {
		m.put(collection, "first")
		for j := range []int{100, 100, 2}[i] {
			m.consumer(collection, fmt.Sprint(j))
		}
	}
	m.put("c", "second")
	got := m.shows(series{
		`lapse_consumer_lag_events{collection="b",consumer="99"}`: 1, `lapse_consumer_lag_events{collection="/other",consumer="/other"}`: 2,
	})
	if n := len(got.containing("lapse_consumer_lag_events")); n != 201 {
		t.Fatalf("there are %d series of lag", n)
	}
}
