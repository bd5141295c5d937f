package node

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// queueBytes is the bound on the proposer's queue.
const queueBytes = 64 << 20

func (t *term) queued() int {
	commands, _ := t.proposer.Queued()
	return commands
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
	eventually(t, "all are waiting", func() bool { return term.queued() == writers })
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
	eventually(t, "the queue is full", func() bool { return term.queued() == fit })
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
	eventually(t, "one large write is queued", func() bool { return term.queued() == 1 })
	for name, op := range map[string]*pb.Operation{
		"a large write":                 putOp("second", make([]byte, 64<<10), nil),
		"a small one to a large record": {Collection: collection, Key: []byte("large"), Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond)
		err := failure(leader.Do(ctx, writeOf(op)))
		if cancel(); !errcode.Is(err, errcode.Overloaded) && !errors.Is(err, context.DeadlineExceeded) || term.queued() != 1 {
			t.Errorf("%s gave %v", name, err)
		}
	}
	r.isolate()
	must(t, errors.Join(<-stalled, <-first))
}
