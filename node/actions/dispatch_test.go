package actions

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions/target"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig runs the dispatcher of an action that takes puts over a real state machine, on the fake clock of synctest.
type rig struct {
	t       *testing.T
	machine *fsm.Machine
	stop    func()

	mu sync.Mutex
	// answer is the target. attempts and accepted list the revisions that it has been given, and has taken.
	answer             func(ctx context.Context, e query.Event) error
	attempts, accepted []uint64
	applying           sync.Mutex
}

func newRig(t *testing.T, answer func(context.Context, query.Event) error) *rig {
	r := &rig{t: t, machine: must(fsm.Open(fsm.Options{Dir: "/state", FS: vfs.NewMem()})), answer: answer}
	r.apply(&pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: 2}}})
	r.change(&pb.ChangeAction{Change: &pb.ChangeAction_Create{Create: &pb.ActionDefinition{
		Id: "id", Target: &pb.ActionDefinition_Webhook{Webhook: "http://unused"}, Causes: action.Mask(pb.Cause_CAUSE_PUT),
	}}})
	r.start()
	t.Cleanup(func() {
		r.stop()
		must(0, r.machine.Close())
	})
	return r
}

func (r *rig) apply(command *pb.Command) {
	r.applying.Lock()
	defer r.applying.Unlock()
	entry := &pb.Entry{Term: 1, Stamp: time.Now().UnixMilli(), Commands: []*pb.Command{command}}
	results := must(r.machine.Apply(r.machine.Applied()+1, 1, must(fsm.EncodeEntry(entry, 2, "test"))))
	must(0, errcode.Decode(results[0].Failure))
}

func (r *rig) change(change *pb.ChangeAction) {
	change.Collection, change.Name = "c", "a"
	r.apply(&pb.Command{Kind: &pb.Command_ChangeAction{ChangeAction: change}})
}

func (r *rig) put(keys ...string) {
	for part := range slices.Chunk(keys, 500) {
		write := &pb.Write{}
		for _, key := range part {
			write.Operations = append(write.Operations, &pb.Operation{Collection: "c", Key: []byte(key), Kind: &pb.Operation_Put{Put: &pb.Put{Body: []byte("v")}}})
		}
		r.apply(&pb.Command{Kind: &pb.Command_Write{Write: write}})
	}
}

func manyKeys(count int) (keys []string) {
	for i := range count {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func (r *rig) stored() state.StoredAction {
	view := must(r.machine.View())
	defer view.Release()
	return must(view.Action("c", "a"))
}

// start runs a dispatcher from the stored state, as a new leader would.
func (r *rig) start() {
	ctx, cancel := context.WithCancel(context.Background())
	leader := Leader{Machine: r.machine, Log: slog.New(slog.DiscardHandler), Propose: func(_ context.Context, c *pb.Command) error { r.apply(c); return nil }}
	run := &runner{Leader: leader, version: versionOf(r.stored()), term: context.Background(), stored: r.stored()}
	feedGrew, unsubscribe := r.machine.Subscribe("c")
	var running sync.WaitGroup
	running.Go(func() { _ = run.dispatch(ctx, feedGrew, r.handle) }) // It ends when it is stopped, or the action changes.
	r.stop = func() { cancel(); running.Wait(); unsubscribe() }
}

func (r *rig) handle(ctx context.Context, e query.Event) (outcome, error) {
	r.mu.Lock()
	answer := r.answer
	r.attempts = append(r.attempts, e.Revision)
	r.mu.Unlock()
	err := answer(ctx, e)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.accepted = append(r.accepted, e.Revision)
	}
	return outcomeOf(err)
}

// after lets time pass, and returns what the target has been given and has taken so far.
func (r *rig) after(d time.Duration) (attempts, accepted []uint64) {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.attempts), slices.Clone(r.accepted)
}

func (r *rig) recover() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = func(context.Context, query.Event) error { return nil }
}

func (r *rig) require(ok bool, what string) {
	if r.t.Helper(); !ok {
		r.t.Fatalf("%s\naction: %.600v", what, r.stored().String())
	}
}

func refuseBad(_ context.Context, e query.Event) error {
	if string(e.Key) == "bad" {
		return &target.Failure{Message: "HTTP 400"}
	}
	return nil
}

func TestRefusedEventIsSetAsideAndHoldsUpOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, refuseBad)
		r.put("bad", "good", "bad")
		_, accepted := r.after(time.Second)
		r.require(slices.Equal(accepted, []uint64{2}) && r.stored().Action.Cursor == 0 && r.stored().Action.FailingSince != 0, "another key goes at once")
		r.after(2 * time.Second)
		a := r.stored()
		r.require(a.Position == 0 && a.Action.Cursor == 3 && len(a.Action.SetAside) == 2 && a.Action.SetAside[1].Attempts == 0, "both of its events are set aside")

		r.stop()
		r.start()
		r.put("bad", "good")
		before, _ := r.after(time.Minute)
		attempts, accepted := r.after(5 * time.Minute)
		r.require(slices.Equal(accepted, []uint64{2, 5}) && !slices.Contains(attempts, 3) && !slices.Contains(attempts, 4), "a new leader keeps the order")
		r.require(len(attempts)-len(before) >= 9 && len(attempts)-len(before) <= 10, "it is tried every 30 seconds")

		r.stop()
		r.change(&pb.ChangeAction{Change: &pb.ChangeAction_Skip{Skip: 1}})
		r.recover()
		r.start()
		_, accepted = r.after(time.Second)
		a = r.stored()
		r.require(slices.Equal(accepted, []uint64{2, 5, 3, 4}), "the key's later events follow, in order")
		r.require(a.Position == 5 && a.Action.Delivered == 4 && a.Action.Skipped == 1 && a.Action.FailingSince == 0, "nothing is left")
	})
}

func TestSetAsideEventsAreBoundedAndNoneIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = limit.SetAsideEvents + windowEvents + 2000
		r := newRig(t, refuseBad)
		r.put(slices.Repeat([]string{"bad"}, count)...)
		r.after(time.Minute)
		r.require(len(r.stored().Action.SetAside) == limit.SetAsideEvents && r.stored().Action.Cursor == limit.SetAsideEvents, "the list is full")
		r.recover()
		_, accepted := r.after(time.Minute)
		r.require(len(accepted) == count && slices.IsSorted(accepted) && r.stored().Position == count, "every event goes once, in order")
	})
}

func TestTargetThatIsDownGetsOneAttemptAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(context.Context, query.Event) error {
			return &target.Failure{Message: "refused", Unavailable: true}
		})
		r.put(manyKeys(1000)...)
		attempts, _ := r.after(5 * time.Minute)
		r.require(len(attempts) < 2*target.Parallel+20 && len(r.stored().Action.SetAside) == 0, "it backs off as a whole")
		r.recover()
		_, accepted := r.after(maxBackOff + time.Second)
		r.require(len(accepted) == 1000 && r.stored().Position == 1000, "it catches up by itself")
	})
}

func TestHangingTargetHasBoundedRequestsAndNothingIsAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(ctx context.Context, _ query.Event) error { <-ctx.Done(); return ctx.Err() })
		r.put(manyKeys(100)...)
		attempts, _ := r.after(10 * time.Second)
		r.stop()
		r.require(len(attempts) == target.Parallel && r.stored().Position == 0 && r.stored().Action.Failures == 0, "the cursor stays")
	})
}

func TestLargeEventsThatAreSetAsideAreNotAllInFlightAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count, size = 6, maxInFlightBytes / 4
		r := newRig(t, func(context.Context, query.Event) error { return &target.Failure{Message: "HTTP 400"} })
		for _, key := range manyKeys(count) {
			put := &pb.Operation{Collection: "c", Key: []byte(key), Kind: &pb.Operation_Put{Put: &pb.Put{Body: make([]byte, size)}}}
			r.apply(&pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{Operations: []*pb.Operation{put}}}})
		}
		before, _ := r.after(10 * time.Second)
		r.stop()
		r.require(len(r.stored().Action.SetAside) == count, "all are set aside")
		r.answer = func(ctx context.Context, _ query.Event) error { <-ctx.Done(); return ctx.Err() }
		r.start()
		attempts, _ := r.after(time.Second)
		r.require(len(attempts)-len(before) == maxInFlightBytes/size, "the bytes in flight are bounded")
	})
}

func TestRetryAfterHoldsTheActionAndGonePausesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		r := newRig(t, func(context.Context, query.Event) error {
			return &target.Failure{Message: "no", Unavailable: true, RetryAfter: time.Minute, Gone: time.Since(began) >= time.Minute}
		})
		r.put("a")
		r.after(time.Second)
		r.put("b")
		attempts, _ := r.after(58 * time.Second)
		r.require(len(attempts) == 1 && r.stored().Action.Paused == "", "nothing is sent for a minute")
		r.after(2 * time.Second)
		r.require(r.stored().Action.Paused != "" && r.stored().Position == 0, "it is paused, and keeps its events")
	})
}

func TestEventThatIsRedactedWhileItWaitsIsSentRedacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		firstMayEnd := make(chan struct{})
		var second query.Event
		r := newRig(t, func(_ context.Context, e query.Event) error {
			<-firstMayEnd
			second = e
			return nil
		})
		r.put("ada", "ada")
		attempts, _ := r.after(time.Millisecond)
		r.apply(&pb.Command{Kind: &pb.Command_Redact{Redact: &pb.Redact{Collection: "c", Feed: "c", Events: []uint64{attempts[0], attempts[0] + 1}}}})
		close(firstMayEnd)
		_, accepted := r.after(time.Millisecond)
		r.require(len(accepted) == 2 && second.Redacted && second.Key == nil, "the second event has lost its key")
	})
}
