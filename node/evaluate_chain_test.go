package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/keylock"
)

func startChainingCluster(t *testing.T, founders int, tune ...func(*Config)) *testCluster {
	r := startTestCluster(t, founders, tune...)
	for _, s := range r.members {
		eventually(t, "format 2", func() bool { return s.Format() >= 2 })
	}
	// A write that creates its collection takes no others along.
	_, err := r.leader().Do(within(t, time.Minute), writeOf(putOp("hot", []byte("0"), nil)))
	must(t, err)
	return r
}

// chaining is counting, for an evaluation that may be chained. Without an id, its command gets a request id.
func chaining(id string) Evaluation {
	e := counting(id)
	if e.MayChain = true; id == "" {
		e.ID = nil
	}
	return e
}

// afterPlan returns e, changed so that edit is called with each command that it plans.
func afterPlan(e Evaluation, edit func(*pb.Command) error) Evaluation {
	plan := e.Plan
	e.Plan = func(r *query.Reader) (*pb.Command, []byte, error) {
		command, reply, err := plan(r)
		if err == nil {
			err = edit(command)
		}
		return command, reply, err
	}
	return e
}

// evaluateTogether queues evaluations in order before it lets the first run. It returns each one's reply or error, and
// the number of entries in which they applied. contexts has those that differ from the default, by position.
func (s *testMember) evaluateTogether(t *testing.T, contexts map[int]context.Context, all ...Evaluation) (outcomes []string, entries int) {
	turn, err := s.keyQueues.Wait(within(t, time.Minute), keylock.Hash(all[0].Keys), nil)
	must(t, err)
	outcomes = make([]string, len(all))
	indexes := make([]uint64, len(all))
	var running sync.WaitGroup
	for i, e := range all {
		ctx := contexts[i]
		if ctx == nil {
			ctx = within(t, time.Minute)
		}
		e.Applied = func(result *pb.Result) { indexes[i] = result.Index }
		running.Go(func() {
			reply, err := s.Evaluate(ctx, e)
			if outcomes[i] = string(reply); err != nil {
				outcomes[i] = err.Error()
			}
		})
		eventually(t, "the evaluation to queue", func() bool { return turn.Arrivals() > uint64(i) })
	}
	turn.End()
	running.Wait()
	return outcomes, len(slices.Compact(slices.DeleteFunc(indexes, func(index uint64) bool { return index == 0 })))
}

func TestChains(t *testing.T) {
	t.Parallel()
	r := startChainingCluster(t, 3, longElectionTimeout)
	s := r.others(r.leader())[0]
	put := func(key, body string) {
		_, err := s.Do(within(t, time.Minute), writeOf(putOp(key, []byte(body), nil)))
		must(t, err)
	}
	expect := func(name string, wantEntries int, want []string, contexts map[int]context.Context, all ...Evaluation) {
		t.Helper()
		put("hot", "0")
		if got, entries := s.evaluateTogether(t, contexts, all...); !slices.Equal(got, want) || entries != wantEntries {
			t.Errorf("%s: got %q in %d entries, want %q in %d", name, got, entries, want, wantEntries)
		}
	}
	expect("writes share an entry", 1, []string{"1", "2", "3", "4"}, nil, chaining("a"), chaining(""), chaining("b"), chaining("c"))
	expect("a retry gets its stored reply", 1, []string{"1", "4", "2"}, nil, chaining("d"), chaining("c"), chaining("e"))
	expect("a retry in the chain of its first attempt", 2, []string{"1", "2", "2", "3"}, nil, chaining("f"), chaining("g"), chaining("g"), chaining(""))

	failing := afterPlan(chaining(""), func(command *pb.Command) error {
		return errors.New("not " + string(command.GetWrite().Operations[0].GetPut().Body))
	})
	expect("a plan fails only on applied writes", 1, []string{"1", "not 3", "2"}, nil, chaining(""), failing, chaining(""))

	// The second write needs a key to be absent, and the third one's plan creates that key before the chain is proposed.
	needsAbsent := afterPlan(chaining(""), func(command *pb.Command) error {
		op := putOp("taken", nil, nil)
		op.Condition = &pb.Condition{Absent: true}
		command.GetWrite().Operations = append(command.GetWrite().Operations, op)
		return nil
	})
	needsAbsent.Refused = func(err error) error { return fmt.Errorf("code %d", errcode.As(err).Code) }
	take := sync.OnceFunc(func() { put("taken", "") })
	expect("a refusal in the middle", 2, []string{"1", fmt.Sprintf("code %d", errcode.ConditionFailed), "2", "3"}, nil,
		chaining(""), needsAbsent, afterPlan(chaining("h"), func(*pb.Command) error { take(); return nil }), chaining(""))

	overtake := sync.OnceFunc(func() { put("hot", "10") })
	expect("a conflict of the head", 1, []string{"11", "12"}, nil, chaining(""), afterPlan(chaining(""), func(*pb.Command) error { overtake(); return nil }))

	for position, want := range [][]string{{"1", "2", "3"}, {"1", "2", "3"}, {"1", "2", context.Canceled.Error()}} {
		ctx, cancel := context.WithCancel(t.Context())
		expect(fmt.Sprint("caller ", position, " gives up during the second plan"), 1, want, map[int]context.Context{position: ctx},
			chaining(""), afterPlan(chaining(""), func(*pb.Command) error { cancel(); return nil }), chaining(""))
		cancel()
	}
	r.verify()
}

func TestChainedIncrementsThroughEveryMemberApplyOnceAcrossAFailover(t *testing.T) {
	t.Parallel()
	const workers, each = 30, 40
	r := startChainingCluster(t, 3)
	old := r.leader()
	var replies, entries sync.Map
	var done, entryCount atomic.Int32
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := range each {
				e := chaining(fmt.Sprint(worker, "/", i))
				e.Applied = func(result *pb.Result) {
					if _, seen := entries.LoadOrStore(result.Index, true); !seen {
						entryCount.Add(1)
					}
				}
				reply, err := r.members[worker%3].Evaluate(within(t, 2*time.Second), e)
				for attempt := 1; err != nil && attempt < 30; attempt++ {
					reply, err = r.members[(worker+attempt)%3].Evaluate(within(t, 2*time.Second), e)
				}
				if _, twice := replies.LoadOrStore(string(reply), true); err != nil || twice {
					t.Errorf("%s was told %s (%v; as another was: %v)", e.ID, reply, err, twice)
					return
				}
				done.Add(1)
			}
		})
	}
	eventually(t, "some increments", func() bool { return done.Load() > workers*each/10 })
	r.isolate(old)
	r.leader(r.others(old)...)
	r.isolate()
	running.Wait()
	if sum := string(r.leader().get("hot").Body); sum != strconv.Itoa(workers*each) || entryCount.Load() > workers*each/2 {
		t.Errorf("%d increments came to %s, in %d entries", workers*each, sum, entryCount.Load())
	}
	r.verify()
}
