package main

import (
	"maps"
	"strings"
	"testing"
)

func TestTargetsAreJudgedAgainstTheBetterPeerOfEachRow(t *testing.T) {
	r := newReport(systems, 1)
	r.Systems["lapse"].Rounds = []figures{{"put": 900, "lag_p99": 10, "failover": 100}}
	r.Systems["etcd"].Rounds = []figures{{"put": 100, "lag_p99": 500, "failover": 1000}}
	r.Systems["nats"].Rounds = []figures{{"put": 600, "lag_p99": 700}}
	r.Systems["redis"].Rounds = []figures{{"put": 9000}}
	r.Floor.Rounds = []figures{{"write_p99": 2}}
	r.summarise()
	// NATS has no figure for failover, so the better peer is not known.
	if want := map[string]float64{"put": 1.5, "lag_p99": 50}; !maps.Equal(r.VsBest, want) {
		t.Errorf("got %v, want %v", r.VsBest, want)
	}
	table := targetTable(r.Targets)
	for _, want := range []string{"5.00 | at most 4 | missed", "50.00 | at least 50 | met", "1.50 | at least 2 | missed"} {
		if !strings.Contains(table, want) || len(r.Targets) != 3 {
			t.Errorf("want three targets, one with %q:\n%s", want, table)
		}
	}
}

func TestOnlyLinearizableGetsCountAgainstLapse(t *testing.T) {
	r := newReport(systems, 1)
	for name, rate := range map[string]float64{"lapse": 300, "etcd": 200, "nats": 600} {
		r.Systems[name].Rounds = []figures{{"get": rate}}
	}
	if r.summarise(); r.VsBest["get"] != 1.5 {
		t.Errorf("got %v, want the ratio to etcd", r.VsBest)
	}
}
