package main

import (
	"maps"
	"strings"
	"testing"
)

func TestRedisTargetsAreRatiosOrLimits(t *testing.T) {
	measured := newReport(redisSystems, 1)
	measured.Systems["lapse"].Rounds = []figures{{"set": 900, "get": 500, "incr": 6000, "lag_p99": 25}}
	measured.Systems["redis"].Rounds = []figures{{"set": 1000, "get": 1000, "incr": 12000, "lag_p99": 500}}
	r := newRedisReport(measured)
	if want := map[string]bool{"set": false, "get": true, "incr": true, "lag_p99": false}; !maps.Equal(r.Met, want) {
		t.Errorf("got %v, want %v", r.Met, want)
	}
	if want := "| 25 | 500 | 20.00× | under 20: MISSED |"; !strings.Contains(r.table(), want) {
		t.Errorf("the table lacks %q:\n%s", want, r.table())
	}
}
