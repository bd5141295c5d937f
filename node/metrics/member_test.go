package metrics_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestOneMemberCountsARemovalAndAnyCanBeScrapedWithoutALeader(t *testing.T) {
	members := startThree(t)
	leader, survivor := members[0], members[2]
	leader.put("c", "gone", client.TTL(time.Millisecond))
	const expired, lags = `lapse_records_expired_total{collection="c"}`, `lapse_expiry_lag_seconds_count{paced="false"}`
	applied := leader.shows(series{expired: 1, lags: 1, "lapse_raft_voters": 3, `lapse_peer_reachable{peer="n2"}`: 1})["lapse_raft_applied_index"]
	for _, m := range members[1:] {
		got := m.shows(series{"lapse_raft_applied_index": applied, expired: 0, lags: 0, "lapse_raft_is_leader": 0, "lapse_raft_has_leader": 1})
		if len(got.containing("lapse_clock_offset_seconds")) != 2 || got["lapse_raft_leader_changes_total"] == 0 || got["lapse_raft_term"] == 0 {
			t.Fatalf("%s has %v", m.Node.Name(), got)
		}
	}

	members[1].halt()
	leader.halt()
	got := survivor.shows(series{"lapse_raft_has_leader": 0, "lapse_ready": 0, `lapse_peer_reachable{peer="n1"}`: 0, `lapse_collection_records{collection="c"}`: 0})
	if offsets := got.containing("lapse_clock_offset_seconds"); len(offsets) > 0 {
		t.Fatalf("members that are down have %q", offsets)
	}
}

func TestScrapeShowsTheFormatAndEachMembersVersion(t *testing.T) {
	startThree(t)[0].shows(series{
		"lapse_cluster_format": 2, "lapse_max_format": 2, `lapse_version_info{version="dev"}`: 1,
		`lapse_peer_version_info{peer="n2",version="dev"}`: 1, `lapse_peer_version_info{peer="n3",version="dev"}`: 1,
	})
}

func TestScrapesWriteNothing(t *testing.T) {
	m := start(t)
	m.put("c", "k", client.TTL(time.Second))
	must(0, m.db.Collection("c").Pause(m.ctx))
	before := m.shows(series{"lapse_ready": 1})["lapse_raft_last_index"]
	// A linearizable read would now commit a tick.
	m.clock.Advance(time.Minute)
	m.shows(series{`lapse_expiry_backlog_records{collection="c"}`: 1})
	if after := m.scrape()["lapse_raft_last_index"]; after != before || before == 0 {
		t.Fatalf("the log went from %v to %v", before, after)
	}
}

func TestScrapeNeedsATokenThatReadsEveryCollection(t *testing.T) {
	m := start(t, secured(t))
	token := func(collections ...string) string {
		token, _, err := m.db.CreateToken(m.ctx, client.Grant{Role: client.RoleRead, Collections: collections})
		return must(token, err)
	}
	for token, want := range map[string]int{"": http.StatusUnauthorized, token("c"): http.StatusForbidden, token(): http.StatusOK} {
		if got, text := m.get(token); got != want {
			t.Errorf("got %d, want %d: %.200s", got, want, text)
		}
	}
	expiry := time.Unix(int64(m.scrape()["lapse_certificate_expiry_timestamp_seconds"]), 0)
	if left := expiry.Sub(m.clock.Read().Wall); left.Round(time.Hour) != 48*time.Hour {
		t.Fatalf("the certificate has %v left", left)
	}
}

func TestRequestsAreCountedByMethodAndOutcome(t *testing.T) {
	m := start(t)
	m.shows(series{"lapse_ready": 1})
	c := m.db.Collection("c")
	m.put("c", "k")
	if _, err := c.Put(m.ctx, "k", "body", client.IfAbsent()); err == nil {
		t.Fatal("the condition held")
	}
	if _, err := c.Get(m.ctx, "missing", nil); err == nil {
		t.Fatal("the record was found")
	}
	for _, err := range c.Watch(m.ctx, client.AfterRevision(0)) {
		must(0, err)
		m.shows(series{`lapse_open_streams{door="grpc",method="Watch"}`: 1})
		break
	}
	got := m.shows(series{
		`lapse_requests_total{door="grpc",method="Put",outcome="ok"}`:               1,
		`lapse_requests_total{door="grpc",method="Put",outcome="condition_failed"}`: 1,
		`lapse_requests_total{door="grpc",method="Get",outcome="not_found"}`:        1,
		`lapse_requests_total{door="grpc",method="Watch",outcome="canceled"}`:       1,
		`lapse_request_duration_seconds_count{door="grpc",method="Put"}`:            2,
		`lapse_open_streams{door="grpc",method="Watch"}`:                            0,
	})
	if timed := got.containing(`_count{door="grpc",method="Watch"}`); len(timed) > 0 {
		t.Fatalf("a stream has %q", timed)
	}
}
