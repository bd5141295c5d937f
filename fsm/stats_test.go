package fsm

import (
	"testing"

	"github.com/lapse/lapse/fsm/query"
)

func TestStatsCollectorPassesTombstonesOnceAndMissesNoEntry(t *testing.T) {
	r, _ := expired(t, 10_000)
	c := &query.StatsCollector{}
	collect := func() query.CollectionStats {
		all, err := c.Collect(t.Context(), r.Machine, origin+100)
		check(t, err)
		return all[0]
	}
	cost := func() (bytes uint64) {
		loaded := func() (bytes uint64) {
			for _, category := range r.store.DB.Metrics().CategoryStats {
				bytes += category.CategoryStats.BlockBytes
			}
			return bytes
		}
		before := loaded()
		same(t, "the backlog", collect().Backlog, 1)
		return loaded() - before
	}
	r.apply(origin+50, pauseOf("c", true))
	if first, second := cost(), cost(); second*5 >= first {
		t.Errorf("the first collection of statistics loads %d bytes, and the second %d", first, second)
	}

	r.fill("born due", 1, 0, origin+1)
	same(t, "one that is born due", collect().BacklogSince, origin+50)
	r.apply(origin+50, pauseOf("c", false), resetOf(origin))
	r.fill("after a reset", 1, 0, origin+2)
	same(t, "one before the old floor", collect().BacklogSince, origin+2)
}
