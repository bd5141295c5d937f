package ttl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// world is the index and the leader of one Sweeper, on synctest's clock.
type world struct {
	sweeper *Sweeper
	clock   *Clock
	began   time.Time

	// Set before the sweeper runs.
	latency time.Duration
	busy    bool
	readErr error

	mu       sync.Mutex
	failures int
	index    map[uint64][]listing
	queries  []Query
	rounds   []round
}

type listing struct {
	Position
	size int
}

// round is a proposal that applied.
type round struct {
	at      time.Duration
	records map[uint64]int
}

func comparePosition(l listing, p Position) int {
	return cmp.Or(cmp.Compare(l.Slot, p.Slot), cmp.Compare(l.Key, p.Key))
}

func sweeperTest(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{clock: NewClock(System(), maxOffset), began: time.Now(), index: map[uint64][]listing{}}
		w.sweeper = roundsOf512(w, w)
		test(t, w)
	})
}

// lead runs a new sweeper until stop is called or the test ends.
func (w *world) lead(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	w.sweeper = roundsOf512(w, w)
	done := make(chan error)
	go func() { done <- w.sweeper.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Errorf("the sweeper ended with %v", err)
		}
	})
	t.Cleanup(stop)
	synctest.Wait()
	return stop
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// list adds n records that are due at a time since the test began.
func (w *world) list(collection uint64, prefix string, n, size int, due time.Duration) {
	slot := At(w.began.Add(due))
	w.mu.Lock()
	for i := range n {
		w.index[collection] = append(w.index[collection], listing{Position{slot, fmt.Sprintf("%s%06d", prefix, i)}, size})
	}
	slices.SortFunc(w.index[collection], func(a, b listing) int { return comparePosition(a, b.Position) })
	w.mu.Unlock()
	w.sweeper.Notify(collection, slot)
}

func (w *world) CollectionIDs() []uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.index))
}

func (w *world) Head(q Query) (Head, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queries = append(w.queries, q)
	listed, exists := w.index[q.Collection]
	head := Head{Next: Position{Slot: q.Horizon}, Dropped: !exists}
	from, _ := slices.BinarySearchFunc(listed, q.From, comparePosition)
	for _, l := range listed[from:] {
		if l.Slot >= q.Horizon {
			break
		}
		if l.Slot > q.Now || len(head.Candidates) >= q.Records || head.Bytes >= q.Bytes {
			head.Next = l.Position
			break
		}
		head.Candidates, head.Bytes = append(head.Candidates, Candidate{Key: []byte(l.Key)}), head.Bytes+l.size
	}
	return head, w.readErr
}

func (w *world) Now(context.Context) (Time, error)       { return w.clock.Estimate(), nil }
func (w *world) Alarm(t Time) (<-chan time.Time, func()) { return w.clock.Alarm(t) }
func (w *world) Busy() bool                              { return w.busy }

func (w *world) Sweep(ctx context.Context, batches []Batch) error {
	if pause(ctx, w.latency); ctx.Err() != nil {
		return ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failures > 0 {
		w.failures--
		return errors.New("the proposal timed out")
	}
	r := round{at: time.Since(w.began), records: map[uint64]int{}}
	for _, b := range batches {
		named := map[string]bool{}
		for _, c := range b.Candidates {
			named[string(c.Key)] = true
		}
		w.index[b.Collection] = slices.DeleteFunc(w.index[b.Collection], func(l listing) bool { return named[l.Key] })
		r.records[b.Collection] = len(b.Candidates)
	}
	w.rounds = append(w.rounds, r)
	return nil
}

// wantRounds takes the time of each round and its records by collection.
func (w *world) wantRounds(t *testing.T, want string) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	got := ""
	for _, r := range w.rounds {
		got += fmt.Sprintf(" %v%s", r.at, fmt.Sprint(r.records)[len("map"):])
	}
	if got != " "+want {
		t.Errorf("the rounds were%s, want %s", got, want)
	}
}

func (w *world) takeQueries() []Query {
	w.mu.Lock()
	defer w.mu.Unlock()
	queries := w.queries
	w.queries = nil
	return queries
}

func TestTheSweeperSleepsUntilTheDeadline(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 1, 1, 720*time.Hour)
		w.lead(t)
		w.pass(8760 * time.Hour)
		w.wantRounds(t, "720h0m0s[1:1]")
		// The horizon doubles, from a quarter of a second to a month and then to a year.
		if n := len(w.takeQueries()); n > 60 {
			t.Errorf("it read the index %d times in a year", n)
		}
	})
}

func TestOnlyAnEarlierDeadlineWakesIt(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 1, 1, time.Hour)
		w.lead(t)
		w.pass(59 * time.Minute)
		w.takeQueries()
		w.list(1, "late", 1, 1, 2*time.Hour)
		if w.pass(0); len(w.takeQueries()) > 0 {
			t.Error("a later deadline made it read the index")
		}
		w.list(1, "early", 1, 1, 59*time.Minute+time.Millisecond)
		w.list(2, "new", 1, 1, 59*time.Minute+time.Second)
		w.pass(2 * time.Hour)
		w.wantRounds(t, "59m0.001s[1:1] 59m1s[2:1] 1h0m0s[1:1] 2h0m0s[1:1]")
	})
}

func TestAFailedProposalIsMadeAgain(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.failures = 3
		w.list(1, "a", 2, 1, time.Second)
		w.lead(t)
		w.pass(time.Minute)
		w.wantRounds(t, "1.06s[1:2]")
	})
}

func TestARecordWrittenBehindARoundInFlightIsSwept(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.latency = 10 * time.Millisecond
		w.list(1, "z", 600, 1, 0)
		w.lead(t)
		w.list(1, "a", 1, 1, 0)
		w.pass(time.Minute)
		w.wantRounds(t, "10ms[1:512] 20ms[1:89]")
	})
}

func TestRoundsAreBoundedInBytesAndTakeTurns(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 3, 4<<20, 0)
		w.list(2, "a", 3, 4<<20, 0)
		w.list(3, "a", 3, 4<<20, 0)
		w.lead(t)
		w.wantRounds(t, "0s[1:1 2:1] 0s[3:1] 0s[1:1 2:1] 0s[1:1 3:1] 0s[2:1] 0s[3:1]")
	})
}

func TestLargeRecordWaitsOneRoundAndLeavesOtherCollectionsTheirRoom(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 3, 4<<20, 0)
		w.list(2, "a", 4, 512<<10, 0)
		w.lead(t)
		w.wantRounds(t, "0s[2:2] 0s[1:1 2:2] 0s[1:1] 0s[1:1]")
	})
}

func TestEveryCollectionGetsItsTurn(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		const collections = 3 * 512 / minShare
		for c := range uint64(collections) {
			w.list(c, "a", 100, 1, 0)
		}
		stop := w.lead(t)
		stop()
		served := map[uint64]int{}
		for i, r := range w.rounds {
			total := 0
			for c, n := range r.records {
				served[c], total = served[c]+n, total+n
			}
			if total > w.sweeper.records || i == 2 && len(served) != collections {
				t.Errorf("round %d has %d records, and %d collections have been served", i, total, len(served))
			}
		}
		for c, left := range w.index {
			if len(left) > 0 || served[c] != 100 {
				t.Errorf("collection %d: %d proposed, %d left", c, served[c], len(left))
			}
		}
	})
}

func TestABacklogDoesNotDelayAnotherCollection(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.latency = 10 * time.Millisecond
		w.list(1, "a", 20_000, 1, 0)
		w.list(2, "a", 1, 1, 15*time.Millisecond)
		w.lead(t)
		w.pass(35 * time.Millisecond)
		// The first round sets a share aside for each collection that it has yet to read.
		w.wantRounds(t, "10ms[1:256] 20ms[1:512] 30ms[1:511 2:1]")
	})
}

func TestBusyClientsGetHalfTheTime(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.latency, w.busy = 10*time.Millisecond, true
		w.list(1, "a", 1100, 1, 0)
		w.list(1, "b", 1, 1, 51*time.Millisecond)
		w.lead(t)
		w.pass(time.Second)
		// Once the backlog is gone there is nothing to yield.
		w.wantRounds(t, "10ms[1:512] 30ms[1:512] 50ms[1:76] 61ms[1:1]")
	})
}

func TestANewLeaderResumesFromTheIndex(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.latency = 10 * time.Millisecond
		w.list(1, "a", 1000, 1, 0)
		stop := w.lead(t)
		w.pass(15 * time.Millisecond)
		stop()
		w.lead(t)
		w.pass(time.Second)
		w.wantRounds(t, "10ms[1:512] 25ms[1:488]")
	})
}

func TestItReadsOnFromWhereItStopped(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 600, 1, 0)
		w.lead(t)
		now := At(w.began)
		if q := w.takeQueries(); len(q) != 2 || q[1].From != (Position{now, "a000512"}) || q[1].Horizon != now+nearHorizon {
			t.Errorf("the queries were %+v", q)
		}
	})
}

func TestRescanFollowsAStepOfTheClock(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 1, 1, time.Hour)
		w.lead(t)
		w.clock.Observe(Stamp{Time: At(w.began.Add(time.Hour))})
		w.sweeper.Rescan()
		w.pass(0)
		w.wantRounds(t, "0s[1:1]")
	})
}

func TestADroppedCollectionIsForgotten(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.list(1, "a", 1, 1, 100*time.Millisecond)
		w.lead(t)
		w.takeQueries()
		w.mu.Lock()
		delete(w.index, 1)
		w.mu.Unlock()
		w.pass(48 * time.Hour)
		if n := len(w.takeQueries()); n != 1 {
			t.Errorf("it was read %d times after the drop, want once", n)
		}
	})
}

func TestAnUnreadableIndexEndsTheRun(t *testing.T) {
	sweeperTest(t, func(t *testing.T, w *world) {
		w.readErr = errors.New("the disk failed")
		w.list(1, "a", 1, 1, 0)
		if err := w.sweeper.Run(t.Context()); !errors.Is(err, w.readErr) {
			t.Errorf("got %v", err)
		}
	})
}

// roundsOf512 keeps the tests' figures apart from the tuning of sweepRecords.
func roundsOf512(index Index, leader Leader) *Sweeper {
	s := NewSweeper(index, leader)
	s.records = 512
	return s
}
