package admission

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/lapse/lapse/model/errcode"
)

const testMemory, requestBytes = 160 << 20, 16 << 10

type fixture struct {
	*Controller
	t *testing.T
}

// simulate runs a test on virtual time.
func simulate(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		c := New(testMemory)
		c.processors.capacity, c.longReads.capacity = 1, longReadsPerProcessor
		test(fixture{c, t})
		time.Sleep(time.Second) // For the last timers.
	})
}

type fromHost struct {
	net.Conn
	host string
}

func (c fromHost) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.host), Port: 1} }

// dial returns nil if the connection is refused.
func (c *Controller) dial(host string, bytes int64) *Client {
	near, _ := net.Pipe()
	if admitted := c.connect(fromHost{near, host}, Overhead{bytes, requestBytes}); admitted != nil {
		return ClientAt(admitted.RemoteAddr())
	}
	return nil
}

func (f fixture) client() *Client { return f.dial("127.0.0.1", 1<<10) }

func (f fixture) begin(c *Client) *Request {
	f.t.Helper()
	r, err := c.Begin()
	f.must(err)
	return r
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) overloaded(err error) {
	f.t.Helper()
	if !errcode.Is(err, errcode.Overloaded) {
		f.t.Fatalf("got %v, want a refusal", err)
	}
}

// fillLargeBodies returns requests whose bodies have arrived, and leave no room for another of their size.
func (f fixture) fillLargeBodies(size int) (all []*Request) {
	for c := f.client(); ; {
		r := f.begin(c)
		if !f.memory.try(change{reservation: &r.largeBody, toClass: largeBodies, toSize: int64(size)}) {
			r.End()
			return all
		}
		all = append(all, r)
	}
}

// order queues some waiters behind a full semaphore, and returns their names as they are served.
func (f fixture) order(names []string, waiters []*waiter) (served []string) {
	s := newSemaphore(1, 1<<30)
	release, err := s.acquire(f.t.Context(), 1, &waiter{}, 0)
	f.must(err)
	var all sync.WaitGroup
	for i, w := range waiters {
		all.Go(func() {
			release, _ := s.acquire(f.t.Context(), 1, w, 0)
			served = append(served, names[i])
			release()
		})
		synctest.Wait()
	}
	release()
	all.Wait()
	return served
}

func TestQueueIsFairByConnectionAndByGroup(t *testing.T) {
	simulate(t, func(f fixture) {
		var names []string
		var waiters []*waiter
		add := func(name string, o owner, cost int64) {
			names, waiters = append(names, name), append(waiters, &waiter{owner: o, cost: cost})
		}
		greedy := owner{"a", f.client()}
		for range 50 {
			add("greedy", greedy, 100)
		}
		add("neighbour", owner{"a", f.client()}, 100)
		for range 50 {
			add("many connections", owner{"b", f.client()}, 100)
		}
		add("other group", owner{"c", f.client()}, 100)
		add("cheap", owner{"b", f.client()}, 1)
		served := f.order(names, waiters)
		for name, latest := range map[string]int{"cheap": 0, "other group": 3, "neighbour": 6} {
			if place := slices.Index(served, name); place > latest {
				t.Errorf("%s is served in place %d", name, place)
			}
		}
	})
}

func TestCheapRequestsDoNotStarveACostlyOne(t *testing.T) {
	simulate(t, func(f fixture) {
		s := newSemaphore(1, 1<<30)
		ctx, stop := context.WithTimeout(f.t.Context(), time.Second)
		var cheap sync.WaitGroup
		for range 4 {
			o := owner{"a", f.client()}
			cheap.Go(func() {
				for ctx.Err() == nil {
					if release, err := s.acquire(ctx, 1, &waiter{owner: o, cost: 1}, 0); err == nil {
						time.Sleep(time.Millisecond)
						release()
					}
				}
			})
		}
		synctest.Wait()
		_, err := s.acquire(ctx, 1, &waiter{owner: owner{"a", f.client()}, cost: 64}, 0)
		stop()
		cheap.Wait()
		f.must(err)
	})
}

func TestLargeRequestsWaitAndAreRefusedWhileSmallOnesPass(t *testing.T) {
	simulate(t, func(f fixture) {
		held := f.fillLargeBodies(20 << 20)
		small := f.begin(f.client())
		if f.must(small.Receive(f.t.Context(), Small, 5*Small)); !small.Reserve(smallRead) || !small.Reserve(4<<20) {
			t.Error("large bodies have taken the room of reads")
		}
		small.End()

		large, began := f.begin(f.client()), time.Now()
		ctx, cancel := context.WithTimeout(f.t.Context(), 4*time.Second)
		defer cancel()
		if f.overloaded(large.Receive(ctx, 4<<20, 20<<20)); time.Since(began) > 2*time.Second || time.Since(began) < time.Second {
			t.Errorf("it was refused after %v of 4s", time.Since(began))
		}
		time.AfterFunc(time.Second, held[0].End)
		f.must(large.Receive(f.t.Context(), 4<<20, 20<<20))
	})
}

func TestFullQueueRefusesAtOnceAndKeepsRoomForAnotherClient(t *testing.T) {
	simulate(t, func(f fixture) {
		held, greedy := f.fillLargeBodies(20<<20), f.client()
		room := int(f.memory.classes[largeBodies].queue.maxHeld / requestBytes)
		results := make(chan error, room+11)
		for range room + 10 {
			r := f.begin(greedy)
			go func() {
				defer r.End()
				results <- r.Receive(f.t.Context(), 4<<20, 20<<20)
			}()
			synctest.Wait()
		}
		if len(results) != 10 {
			t.Fatalf("%d were refused at once", len(results))
		}
		time.AfterFunc(time.Second, held[0].End)
		f.must(f.begin(f.client()).Receive(f.t.Context(), 4<<20, 20<<20))
		time.Sleep(queueTimeout)
	})
}

func TestQueryThatHasBegunOutwaitsANewOne(t *testing.T) {
	simulate(t, func(f fixture) {
		holder, fresh, begun := f.begin(f.client()), f.begin(f.client()), f.begin(f.client())
		f.must(holder.AwaitRoom(f.t.Context(), testMemory))
		f.overloaded(fresh.AwaitRoom(f.t.Context(), 1<<20))
		if retry := f.begin(fresh.client); !retry.Reserve(Small) || retry.Reserve(2*Small) {
			t.Error("a retry is let read more than a little, or not even that")
		}
		begun.Continue()
		time.AfterFunc(10*queueTimeout, holder.End)
		f.must(begun.AwaitRoom(f.t.Context(), 1<<20))
	})
}

func TestClientWithManyRequestsLeavesRoomForOthers(t *testing.T) {
	simulate(t, func(f fixture) {
		greedy := f.client()
		var err error
		for err == nil {
			_, err = greedy.Begin()
		}
		f.overloaded(err)
		if r := f.begin(f.client()); !r.Reserve(smallRead) {
			t.Error("another client has no room for a small read")
		}
	})
}

func TestLargestRequestIsServedAloneUnderAnyBudget(t *testing.T) {
	simulate(t, func(f fixture) {
		r := f.begin(f.client())
		f.must(r.Receive(f.t.Context(), 48<<20, 2*testMemory))
		r.EndAwaitClient()
		f.overloaded(f.begin(f.client()).Receive(f.t.Context(), 1<<20, 5<<20))
	})
}

func TestStalledTransferLosesItsConnectionOnlyWhenItsMemoryIsNeeded(t *testing.T) {
	for name, stall := range map[string]func(context.Context, *Request) error{
		"a body": func(ctx context.Context, r *Request) error { return r.Receive(ctx, 2<<20, 60<<20) },
		"a reply": func(ctx context.Context, r *Request) error {
			err := r.AwaitRoom(ctx, 15<<20)
			r.Send(60 << 20)
			return err
		},
	} {
		simulate(t, func(f fixture) {
			stalled := f.begin(f.client())
			f.must(stall(f.t.Context(), stalled))
			if time.Sleep(time.Hour); stalled.ConnectionContext().Err() != nil {
				t.Fatalf("%s was cut off for nobody's sake", name)
			}
			f.must(stall(f.t.Context(), f.begin(f.client())))
			if synctest.Wait(); stalled.ConnectionContext().Err() == nil {
				t.Errorf("%s has kept its connection", name)
			}
		})
	}
}

func TestTransferKeepsItsMemoryOnlyWhileItGetsFurther(t *testing.T) {
	simulate(t, func(f fixture) {
		slow, began := f.begin(f.client()), time.Now()
		f.must(slow.Receive(f.t.Context(), 32<<20, testMemory))
		slow.client.moved.Add(2 * minTransferRate)
		f.must(f.begin(f.client()).Receive(f.t.Context(), 1<<20, 5<<20))
		if waited := time.Since(began); waited.Round(time.Second) != transferGrace+2*time.Second {
			t.Errorf("it was cut off after %v", waited)
		}
	})
}

func TestLongReadsAndLargeOnesDoNotWaitForEachOtherForEver(t *testing.T) {
	simulate(t, func(f fixture) {
		ctx, stop := context.WithTimeout(f.t.Context(), time.Minute)
		defer stop()
		var readers sync.WaitGroup
		for i := range 100 {
			r := f.begin(f.client())
			r.Continue()
			readers.Go(func() {
				defer r.End()
				for step := range 4 * longReadTurns {
					// Some need the memory before they have a place, and some after.
					err := r.TakeTurn(ctx)
					if step == i%2*2*longReadTurns && err == nil {
						err = r.AwaitRoom(ctx, 1<<20)
					}
					if time.Sleep(timeSlice); err != nil {
						t.Errorf("read %d gave %v", i, err)
						return
					}
				}
			})
		}
		readers.Wait()
	})
}

func TestLargeRequestsKeepNoConnectionOut(t *testing.T) {
	simulate(t, func(f fixture) {
		if f.fillLargeBodies(1 << 20); f.dial("127.0.0.1", testMemory/4) == nil {
			t.Error("the connection was refused")
		}
	})
}

func TestIdleConnectionMakesRoomForANewOne(t *testing.T) {
	simulate(t, func(f fixture) {
		const size = 40 << 20
		idle, busy := f.dial("127.0.0.1", size), f.dial("127.0.0.1", size)
		if f.dial("127.0.0.1", size) != nil {
			t.Fatal("a third connection was admitted")
		}
		f.begin(busy)
		time.Sleep(idleConnection)
		f.begin(idle).End()
		time.Sleep(2 * idleConnection)
		if f.dial("127.0.0.1", size) == nil {
			t.Fatal("an idle connection has kept a new one out")
		}
		if synctest.Wait(); idle.open.Err() == nil || busy.open.Err() != nil {
			t.Errorf("the idle one has %v, and the busy one %v", idle.open.Err(), busy.open.Err())
		}
	})
}

func TestIdleAccountGivesWayAndABusyOneDoesNot(t *testing.T) {
	simulate(t, func(f fixture) {
		first, second := f.OpenAccount(f.t.Context()), f.OpenAccount(f.t.Context())
		f.must(first.Take(60 << 20))
		began := time.Now()
		if f.overloaded(second.Take(60 << 20)); time.Since(began) > 0 {
			t.Error("a sort has waited for a busy one")
		}
		second.Close()
		f.must(second.Take(maxStreamBytes / 2)) // A small one has room of its own.
		revoked := make(chan struct{})
		first.Idle(func() { close(revoked) })
		f.must(second.Take(60 << 20))
		if <-revoked; first.Resume() {
			t.Error("a revoked account goes on")
		}
	})
}

// read paces a read that needs some processor time, and returns when it is done.
func (f fixture) read(ctx context.Context, c *Client, needs time.Duration) error {
	r := f.begin(c)
	defer r.End()
	err := r.BeginRead(ctx)
	for step := timeSlice / 4; needs > 0 && err == nil; needs -= step {
		time.Sleep(step)
		err = r.Pace(ctx)
	}
	return err
}

func TestShortReadPassesLongOnesAndTheseFinishInTurn(t *testing.T) {
	simulate(t, func(f fixture) {
		const long, readers = 100 * time.Millisecond, 8 * longReadsPerProcessor
		began, finished := time.Now(), make(chan time.Duration, readers)
		for range readers {
			go func() {
				if f.read(f.t.Context(), f.client(), long) == nil {
					finished <- time.Since(began)
				}
			}()
		}
		time.Sleep(time.Second)
		if f.must(f.read(f.t.Context(), f.client(), 2*timeSlice)); time.Since(began) > time.Second+10*timeSlice {
			t.Errorf("a short read took %v", time.Since(began)-time.Second)
		}
		time.Sleep(readers * long)
		if len(finished) != readers {
			t.Fatalf("%d long reads have finished", len(finished))
		}
		if first := <-finished; first > readers*long/2 {
			t.Errorf("the first long read finished after %v, as if all had run together", first)
		}
	})
}

func TestLongReadsGoOnFinishingHoweverManyRetry(t *testing.T) {
	simulate(t, func(f fixture) {
		const long, lasts = 50 * time.Millisecond, 12 * time.Second
		ctx, stop := context.WithCancel(f.t.Context())
		time.AfterFunc(lasts, stop)
		var finished atomic.Int32
		var clients sync.WaitGroup
		for range 500 {
			c := f.client()
			clients.Go(func() {
				for ctx.Err() == nil {
					if f.read(ctx, c, long) == nil {
						finished.Add(1)
					}
					time.Sleep(200 * time.Millisecond)
				}
			})
		}
		if clients.Wait(); time.Duration(finished.Load())*long < lasts/2 {
			t.Errorf("%d reads of %v have finished in %v", finished.Load(), long, lasts)
		}
	})
}

func TestCallersWithoutATokenShareARateAndAProxyIsNotPaused(t *testing.T) {
	simulate(t, func(f fixture) {
		caller, proxy := f.begin(f.client()), f.begin(f.client())
		proxy.Authenticated(true)
		for range 2 * unauthenticatedRate {
			caller.Authenticated(false)
			proxy.Authenticated(false)
		}
		if pause := time.Until(time.Unix(0, caller.client.pausedUntil.Load())); pause.Round(time.Millisecond) != time.Second || proxy.client.pausedUntil.Load() != 0 {
			t.Errorf("the caller without a token is paused for %v, and the proxy until %d", pause, proxy.client.pausedUntil.Load())
		}
	})
}

func TestEndlessReadsDoNotKeepTheirPlaces(t *testing.T) {
	simulate(t, func(f fixture) {
		ctx, stop := context.WithCancel(f.t.Context())
		defer stop()
		for range longReadsPerProcessor {
			go func() { _ = f.read(ctx, f.client(), time.Hour) }()
		}
		time.Sleep(time.Second)
		f.must(f.read(ctx, f.client(), 2*longReadTurns*timeSlice))
	})
}

func TestTurnEndsByItselfIfItsHolderHangs(t *testing.T) {
	simulate(t, func(f fixture) {
		f.must(f.begin(f.client()).TakeTurn(f.t.Context()))
		f.must(f.begin(f.client()).TakeTurn(f.t.Context()))
	})
}

func TestLargeReplyTakesATurnUntilItShouldHaveBeenSent(t *testing.T) {
	simulate(t, func(f fixture) {
		const size = 4 << 20
		r, began := f.begin(f.client()), time.Now()
		f.must(r.AwaitRoom(f.t.Context(), size))
		f.must(r.BeginRead(f.t.Context()))
		r.Send(size)
		r.End()
		if f.must(f.begin(f.client()).TakeTurn(f.t.Context())); time.Since(began) != size*time.Second/sendRate {
			t.Errorf("the next turn came after %v", time.Since(began))
		}
	})
}

func TestOnlyLargeWritesWaitForEachOther(t *testing.T) {
	simulate(t, func(f fixture) {
		done, err := f.AdmitWrite(f.t.Context(), 4<<20)
		f.must(err)
		_, err = f.AdmitWrite(f.t.Context(), Small)
		f.must(err)
		_, err = f.AdmitWrite(f.t.Context(), Small+1)
		f.overloaded(err)
		time.AfterFunc(time.Second, done)
		_, err = f.AdmitWrite(f.t.Context(), 8<<20)
		f.must(err)
	})
}

// Whatever requests do, a class with several holders grows only within the budget, and all is given back in the end.
func TestMemoryAddsUp(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel() // So that nothing waits.
	rapid.Check(t, func(t *rapid.T) {
		c := New(testMemory)
		client := c.dial("127.0.0.1", 0)
		open := make([]*Request, 24)
		size := func() int { return 1 << rapid.IntRange(0, 22).Draw(t, "size") }
		for range rapid.IntRange(1, 300).Draw(t, "steps") {
			i := rapid.IntRange(0, len(open)-1).Draw(t, "request")
			switch r, step := open[i], rapid.IntRange(0, 5).Draw(t, "step"); {
			case r == nil:
				open[i], _ = client.Begin()
			case step == 0:
				n := size()
				_ = r.Receive(ended, n, 5*n)
				r.EndAwaitClient()
			case step == 1:
				_ = r.AwaitRoom(ended, size())
			case step == 2:
				_ = r.MakeLongLived(ended, size())
			case step == 3:
				r.Send(min(size(), r.roomFor))
				r.EndAwaitClient()
			default:
				r.End()
				open[i] = nil
			}
			var total int64
			for id := range c.memory.classes {
				class, sum := &c.memory.classes[id], int64(0)
				for r := range class.reservations {
					sum += r.size
				}
				if sum != class.used {
					t.Fatalf("%s counts %d, and its reservations %d", class.name, class.used, sum)
				}
				if len(class.reservations) > 1 {
					total += sum
				}
			}
			if total > testMemory {
				t.Fatalf("%d bytes are reserved", total)
			}
		}
		for _, r := range open {
			r.End()
		}
		if classes, _ := c.Usage(); slices.ContainsFunc(classes, func(u Usage) bool { return u.Bytes != 0 || u.Waiting != 0 }) {
			t.Fatalf("in the end: %+v", classes)
		}
	})
}

func TestListenerClosesWhatItHasNoRoomFor(t *testing.T) {
	raw, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	c := New(testMemory)
	c.maxConnections = 1
	l, accepted := c.Listen(raw, Overhead{1, 1}), make(chan net.Conn)
	go func() {
		defer close(accepted)
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	dial()
	first := <-accepted
	if _, err := dial().Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a second connection got %v", err)
	}
	_ = first.Close()
	third := dial()
	if conn := <-accepted; fmt.Sprint(conn.RemoteAddr()) != fmt.Sprint(third.LocalAddr()) || conn.Close() != nil || l.Close() != nil {
		t.Errorf("accepted %v, want %v", conn.RemoteAddr(), third.LocalAddr())
	}
	<-accepted
}

func TestEveryBudgetLeavesRoomForClientsAndGarbage(t *testing.T) {
	for _, total := range []int64{MinMemory, 512 << 20, 64 << 30} {
		b := Divide(total)
		heap := b.Heap
		if cacheInHeap {
			heap -= b.Cache
		}
		if b.Clients < 32<<20 || b.Clients+overheadBytes >= heap || heap+b.Cache+mappedFiles != total {
			t.Errorf("%d MiB gives %+v", total>>20, b)
		}
	}
}
