package removals

import (
	"slices"
	"testing"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/ttl"
)

func TestHistoryHoldsTheLastWholeSeconds(t *testing.T) {
	var h Recorder
	h.Record([]apply.Removal{{Collection: 1, Since: 99_990}, {Collection: 2}, {Collection: 1, Cascade: true}}, 100_000, ToHistory, nil)
	h.Record([]apply.Removal{{Collection: 1, Since: 100_996}}, 100_999, ToHistory, nil)
	busy := Second{Counts: Counts{Expired: 2, Cascaded: 1}, LagSum: 13, LagMax: 10}
	for now, at := range map[ttl.Time]int{100_999: -1, 101_000: 59, 160_999: 0, 161_000: -1} {
		want := make([]Second, historySeconds)
		if at >= 0 {
			want[at] = busy
		}
		if got := h.History(1, now); !slices.Equal(got, want) {
			t.Errorf("at %d: %v", now, got)
		}
	}

	h.Record([]apply.Removal{{Collection: 1, Cascade: true}}, 161_000, ToHistory, nil)
	if got := h.History(1, 162_000)[59]; got != (Second{Counts: Counts{Cascaded: 1}}) {
		t.Errorf("a second that takes an old one's place has %+v", got)
	}
}

func TestCountingRemovalsAllocatesNothing(t *testing.T) {
	entry := []apply.Removal{{Collection: 1}, {Collection: 1, Paced: true}, {Collection: 2, Cascade: true}}
	r := Recorder{totals: Totals{ByCollection: map[uint64]Counts{}}}
	if n := testing.AllocsPerRun(1000, func() { r.Record(entry, 5, ToHistory|ToTotals, nil) }); n != 0 {
		t.Fatalf("an entry takes %v allocations", n)
	}
}
