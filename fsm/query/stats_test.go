package query

import "testing"

func TestStatsCollectorCountsABacklogUpToItsBudget(t *testing.T) {
	r, c := newReplica(t), &StatsCollector{}
	r.fill("k", minBacklogEntries+50, 0, origin+1)
	for budget, truncated := range map[uint64]bool{0: true, 49: true, 50: false} {
		all, err := c.collect(t.Context(), r.Machine, origin+1, budget)
		check(t, err)
		got := all[0]
		same(t, budget, []any{got.Backlog, got.Truncated, got.BacklogSince}, []any{minBacklogEntries + budget, truncated, origin + 1})
	}
}
