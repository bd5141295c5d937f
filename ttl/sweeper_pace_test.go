package ttl

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// governed is a world whose collection 1 has settings, and work that its index does not list.
type governed struct {
	*world
	paused                 bool
	rate, orphans, unbuilt int
}

func governedTest(t *testing.T, test func(t *testing.T, g *governed, lead func())) {
	sweeperTest(t, func(t *testing.T, w *world) {
		g := &governed{world: w}
		w.index[1], w.sweeper = nil, roundsOf512(g, g)
		test(t, g, func() {
			done := make(chan struct{})
			go func() {
				defer close(done)
				if err := w.sweeper.Run(t.Context()); t.Context().Err() == nil {
					t.Errorf("the sweeper ended with %v", err)
				}
			}()
			t.Cleanup(func() { <-done })
			synctest.Wait()
		})
	})
}

func (g *governed) resume() {
	g.mu.Lock()
	g.paused = false
	g.mu.Unlock()
	g.sweeper.Notify(1, 0)
}

func (g *governed) Head(q Query) (Head, error) {
	if q.Collection != 1 {
		return g.world.Head(q)
	}
	g.mu.Lock()
	paused, orphans, unbuilt := g.paused, g.orphans, g.unbuilt
	g.mu.Unlock()
	share := q.Records
	if paused || q.Throttled {
		q.Records = 0
	} else if g.rate > 0 {
		q.Records = min(q.Records, Burst(g.rate))
	}
	head, err := g.world.Head(q)
	if head.Rate, head.Orphans = g.rate, orphans > 0 && !paused; head.Orphans {
		head.Cascade = q.Records - len(head.Candidates)
	}
	if unbuilt > 0 {
		head.Upkeep = share - head.removals()
	}
	if paused {
		head.Next = Position{Slot: Never}
	}
	return head, err
}

func (g *governed) Sweep(ctx context.Context, batches []Batch) error {
	if err := g.world.Sweep(ctx, batches); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range batches {
		orphans, unbuilt := min(b.Cascade, g.orphans), min(b.Upkeep, g.unbuilt)
		g.orphans, g.unbuilt = g.orphans-orphans, g.unbuilt-unbuilt
		g.rounds[len(g.rounds)-1].records[b.Collection] += orphans + unbuilt
	}
	return nil
}

func TestAResumedBacklogDrainsAtItsRate(t *testing.T) {
	governedTest(t, func(t *testing.T, g *governed, lead func()) {
		g.paused, g.rate, g.orphans = true, 100, 10
		g.list(1, "a", 10, 1, 0)
		lead()
		g.pass(time.Hour)
		g.resume()
		g.pass(60 * time.Millisecond)
		// Neither the long pause nor a write in between earns an extra round.
		g.list(1, "b", 5, 1, time.Hour+60*time.Millisecond)
		g.pass(time.Hour)
		g.wantRounds(t, "1h0m0s[1:5] 1h0m0.05s[1:5] 1h0m0.1s[1:5] 1h0m0.15s[1:5] 1h0m0.2s[1:5]")
	})
}

func TestARateHoldsUpNoOtherCollection(t *testing.T) {
	governedTest(t, func(t *testing.T, g *governed, lead func()) {
		g.rate = 1
		g.list(1, "a", 2, 1, 0)
		g.list(2, "a", 100, 1, 500*time.Millisecond)
		lead()
		g.pass(time.Minute)
		g.wantRounds(t, "0s[1:1] 500ms[2:100] 1s[1:1]")
	})
}

func TestAPausedCollectionIsRebuiltAndThenLeftAlone(t *testing.T) {
	governedTest(t, func(t *testing.T, g *governed, lead func()) {
		g.paused, g.orphans, g.unbuilt = true, 10, 600
		g.list(1, "a", 10, 1, 0)
		lead()
		g.takeQueries()
		g.pass(8760 * time.Hour)
		g.wantRounds(t, "0s[1:512] 0s[1:88]")
		if n := len(g.takeQueries()); n > 0 {
			t.Errorf("it read the index %d times during the pause", n)
		}
	})
}

func TestARebuildOrCascadeSharesItsRounds(t *testing.T) {
	for name, load := range map[string]func(*governed){
		"rebuild": func(g *governed) { g.unbuilt = 1_000_000 },
		"cascade": func(g *governed) { g.orphans = 1_000_000 },
	} {
		t.Run(name, func(t *testing.T) {
			governedTest(t, func(t *testing.T, g *governed, lead func()) {
				load(g)
				g.latency = 10 * time.Millisecond
				g.list(2, "a", 300, 1, 15*time.Millisecond)
				lead()
				g.pass(45 * time.Millisecond)
				g.wantRounds(t, "10ms[1:256] 20ms[1:512] 30ms[1:256 2:256] 40ms[1:256 2:44]")
			})
		})
	}
}
