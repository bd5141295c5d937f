package node

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

func (p *proposer) queued() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.queue)
}

// stall cuts the leader off with an entry in flight. It returns how that write ends.
func stall(t *testing.T, r *testCluster, leader *testMember) <-chan error {
	r.isolate(leader)
	ended, before := make(chan error, 1), leader.lastIndex()
	go func() { ended <- failure(leader.Do(t.Context(), writeOf(putOp("in flight", nil, nil)))) }()
	eventually(t, "the entry is in the log", func() bool { return leader.lastIndex() > before })
	return ended
}

func failure(_ *pb.Result, err error) error { return err }

func TestWaitingWritesShareAnEntry(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	leader := r.leader()
	term := r.makeLeader(leader)
	stall(t, r, leader)
	const writers = 200
	indexes := make(chan uint64, writers)
	for i := range writers {
		go func() {
			result, _ := leader.Do(t.Context(), writeOf(putOp(fmt.Sprint(i), nil, nil)))
			indexes <- result.GetIndex()
		}()
	}
	eventually(t, "all are waiting", func() bool { return term.proposer.queued() == writers })
	r.isolate()
	first := <-indexes
	for range writers - 1 {
		if index := <-indexes; index != first || index == 0 {
			t.Fatalf("the writes went into entries %d and %d", first, index)
		}
	}
}

func TestEachWayAWriteCanFail(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	leader := r.leader()
	term := r.makeLeader(leader)
	inFlight := stall(t, r, leader)

	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	// One member admits few large writes at once, so these stand for those of many.
	body, fit := make([]byte, limit.Body), queueBytes/limit.Body-1
	queued := make(chan error, fit)
	for range fit {
		go func() { queued <- failure(leader.proposeAdmitted(ctx, writeOf(putOp("queued", body, nil)))) }()
	}
	eventually(t, "the queue is full", func() bool { return term.proposer.queued() == fit })
	if _, err := leader.proposeAdmitted(ctx, writeOf(putOp("queued", body, nil))); !errcode.Is(err, errcode.Overloaded) {
		t.Fatalf("a write to a full queue gave %v", err)
	}
	giveUp()
	for range fit {
		if err := <-queued; !errcode.Is(err, errcode.Unavailable) {
			t.Fatalf("a write that never left the queue gave %v", err)
		}
	}
	if err := <-inFlight; !errcode.Is(err, errcode.OutcomeUnknown) {
		t.Fatalf("a write in the log of a deposed leader gave %v", err)
	}
	r.isolate()
	if leader.get("queued") != nil {
		t.Fatal("a write that was refused as not applied has been applied")
	}
}

// The entry reaches the followers, their answers are lost, and the next leader commits it.
func TestWriteRepeatedOnTheNextLeaderCountsOnce(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, func(c *Config) { c.ElectionTimeout = time.Second })
	leader := r.leader()
	followers := r.others(leader)
	increment := leader.identified(writeOf(&pb.Operation{
		Collection: collection, Key: []byte("ada"), Kind: &pb.Operation_Increment{Increment: &pb.Increment{Field: "n", By: 1}},
	}))
	eventually(t, "the followers have every entry", func() bool {
		return followers[0].machine.Applied() == leader.lastIndex() && followers[1].machine.Applied() == leader.lastIndex()
	})
	leader.network.Set(map[string]inject.Link{followers[0].name: {Delay: 400 * time.Millisecond}, followers[1].name: inject.Cut()})
	before, done := leader.lastIndex(), make(chan error, 1)
	go func() { done <- failure(followers[1].Do(t.Context(), increment)) }()
	eventually(t, "a follower has the entry", func() bool { return followers[0].lastIndex() > before })
	r.isolate(leader)
	must(t, <-done)
	if got := string(document.ToJSON(followers[1].get("ada").Body)); got != `{"n":1}` {
		t.Fatalf("one increment gave %s", got)
	}
}

func TestSmallWritesAndTheSweepGoFirstAndLargeOnesAreNotStarved(t *testing.T) {
	t.Parallel()
	p := &proposer{work: make(chan struct{}, 1)}
	names := map[*proposal]string{}
	add := func(name string, size int, rank priority) {
		next := &proposal{command: &pb.Command{}, size: size, rank: rank}
		p.queue, p.bytes, names[next] = append(p.queue, next), p.bytes+size, name
	}
	expect := func(want string) {
		t.Helper()
		var got []string
		for _, one := range p.take(false) {
			got = append(got, names[one])
		}
		if fmt.Sprint(got) != want {
			t.Fatalf("the entry has %v, want %s", got, want)
		}
	}
	add("large1", 4<<20, ordinary)
	add("large2", 4<<20, ordinary)
	add("small1", 100, ordinary)
	add("sweep1", 100, urgent)
	expect("[sweep1 small1]")
	add("small2", 100, ordinary)
	expect("[small2 large1]")
	add("small3", 100, ordinary)
	expect("[small3]")
	expect("[large2]")
	add("medium1", 600<<10, ordinary)
	add("medium2", 600<<10, ordinary)
	add("small4", 100, ordinary)
	expect("[small4 medium1]")
	if expect("[medium2]"); p.bytes != 0 {
		t.Errorf("%d bytes are still counted", p.bytes)
	}
}

func TestLargeWritesWaitBeforeTheQueueAndAreRefusedCleanly(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	leader := r.leader()
	term := r.makeLeader(leader)
	leader.write(putOp("large", make([]byte, 64<<10), nil))
	stalled, first := stall(t, r, leader), make(chan error, 1)
	go func() {
		first <- failure(leader.Do(t.Context(), writeOf(putOp("first", make([]byte, limit.Body), nil))))
	}()
	eventually(t, "one large write is queued", func() bool { return term.proposer.queued() == 1 })
	for name, op := range map[string]*pb.Operation{
		"a large write":                 putOp("second", make([]byte, 64<<10), nil),
		"a small one to a large record": {Collection: collection, Key: []byte("large"), Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond)
		err := failure(leader.Do(ctx, writeOf(op)))
		if cancel(); !errcode.Is(err, errcode.Overloaded) && !errors.Is(err, context.DeadlineExceeded) || term.proposer.queued() != 1 {
			t.Errorf("%s gave %v", name, err)
		}
	}
	r.isolate()
	must(t, errors.Join(<-stalled, <-first))
}

func TestLargeWritesPauseAfterASlowEntryOnlyBesideSmallRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &proposer{work: make(chan struct{}, 1)}
		large, small := &proposal{command: &pb.Command{}, size: limit.Body}, &proposal{command: &pb.Command{}, size: 100}
		p.queue = []*proposal{large}
		if p.pauseLargeWrites([]*proposal{large}, time.Second); len(p.take(false)) != 1 {
			t.Fatal("a large write rests for nobody's sake")
		}
		began := time.Now()
		p.readAt.Store(began.UnixNano())
		p.pauseLargeWrites([]*proposal{large}, quickEntry+10*time.Millisecond)
		p.queue = []*proposal{large, small}
		if taken := p.take(false); len(taken) != 1 || taken[0] != small {
			t.Fatalf("during a rest the entry has %d writes", len(taken))
		}
		if <-p.work; time.Since(began) != pauseFactor*10*time.Millisecond || len(p.take(false)) != 1 {
			t.Errorf("the rest took %v, and %d writes are left", time.Since(began), len(p.queue))
		}
	})
}

func TestSlowEntriesLengthenAPauseOnlyUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &proposer{work: make(chan struct{}, 1)}
		large, small := &proposal{command: &pb.Command{}, size: limit.Body}, &proposal{command: &pb.Command{}, size: 100}
		began := time.Now()
		p.readAt.Store(began.UnixNano())
		p.pauseLargeWrites([]*proposal{large}, quickEntry)
		for p.queue = []*proposal{large}; len(p.queue) > 0; p.take(false) {
			time.Sleep(2 * quickEntry)
			p.pauseLargeWrites([]*proposal{small}, 2*quickEntry)
		}
		if rested := time.Since(began); rested < maxPause || rested > maxPause+2*quickEntry {
			t.Errorf("a large write rested for %v", rested)
		}
	})
}
