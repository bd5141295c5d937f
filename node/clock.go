package node

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/proposer"
	"github.com/lapse/lapse/ttl"
)

const (
	// stepCheckInterval is how soon an idle leader notices that its wall clock has stepped.
	stepCheckInterval = 250 * time.Millisecond
	// driftCheckInterval is how often a leader checks whether the other voters' clocks have moved away from its
	// own.
	driftCheckInterval = 2 * time.Second
	// resignInterval is the least time between two attempts of a member to give up the lead because of its clock.
	// Without it, members whose clocks all disagree would pass the lead around as fast as they can.
	resignInterval = 2 * time.Second
)

// clockGuard lets a leader put its time into the log only while a majority of voters agrees with its wall clock.
// One timestamp from the future would expire records early, and that cannot be undone. If the voters disagree, the
// guard gives up the lead.
type clockGuard struct {
	term    *term
	recheck chan struct{}

	mu sync.Mutex
	// trusted is closed, and replaced, whenever a check has passed.
	trusted chan struct{}
	problem string
	// undecidedSince is the time of the first check, since the last that passed, in which no majority agreed and
	// no voter certainly disagreed. Only the goroutine of run uses it.
	undecidedSince time.Time
}

func newClockGuard(t *term) *clockGuard {
	return &clockGuard{term: t, recheck: make(chan struct{}, 1), trusted: make(chan struct{})}
}

// stamp waits until the clock is trusted, and reads it.
func (g *clockGuard) stamp(ctx context.Context) (ttl.Stamp, error) {
	for {
		g.mu.Lock()
		trusted := g.trusted
		g.mu.Unlock()
		if stamp, ok := g.term.node.clock.Stamp(); ok {
			return stamp, nil
		}
		wait.Nudge(g.recheck)
		if err := g.term.Wait(ctx, trusted); err != nil {
			return ttl.Stamp{}, err
		}
	}
}

// run checks the clock at the start of the term, and again whenever it has stepped or the voters have drifted
// away.
func (g *clockGuard) run() {
	t, clock := g.term, g.term.node.clock
	ticker, drift := time.NewTicker(stepCheckInterval), time.NewTicker(driftCheckInterval)
	defer ticker.Stop()
	defer drift.Stop()
	defer clock.Distrust()
	for t.ctx.Err() == nil {
		if _, ok := clock.Stamp(); !ok {
			g.check()
			continue
		}
		select {
		case <-g.recheck:
		case <-ticker.C:
		case <-drift.C:
			if g.compareClocks().lacksAgreement() {
				clock.Distrust()
			}
		case <-t.ctx.Done():
		}
	}
}

// clockComparison is the result of comparing the voters' clocks with the leader's.
type clockComparison struct {
	voters, agreeing int
	// disagreeing describes the voters whose clocks are certainly too far off, and undecided those that answered
	// too slowly to tell.
	disagreeing, undecided []string
}

func (b clockComparison) majorityAgrees() bool { return 2*b.agreeing > b.voters }

// lacksAgreement reports whether a voter certainly disagrees, and too few agree to outvote it. Voters that only fail to answer
// do not count as disagreeing.
func (b clockComparison) lacksAgreement() bool { return len(b.disagreeing) > 0 && !b.majorityAgrees() }

// compareClocks probes the voters, and stops as soon as a majority agrees with the leader's clock.
func (g *clockGuard) compareClocks() clockComparison {
	t, n := g.term, g.term.node
	voters := t.Raft.Voters()
	b := clockComparison{voters: len(voters)}
	for s := range n.probeAll(t.ctx, voters, n.config.ElectionTimeout) {
		switch {
		case s.response == nil:
		case s.offset.Within(n.config.MaxClockOffset):
			b.agreeing++
		case s.offset.Beyond(n.config.MaxClockOffset):
			b.disagreeing = append(b.disagreeing, describeOffset(s))
		default:
			b.undecided = append(b.undecided, fmt.Sprintf("%s, give or take %v", describeOffset(s), s.offset.Error.Round(time.Millisecond)))
		}
		if b.majorityAgrees() {
			break
		}
	}
	return b
}

// check compares the clocks once. It trusts the leader's clock if a majority agrees with it. Otherwise it resigns if a
// voter certainly disagrees, or if the comparison has been undecided for too long.
func (g *clockGuard) check() {
	n := g.term.node
	n.clock.Distrust()
	reading := n.clock.Read()
	switch b := g.compareClocks(); {
	case b.majorityAgrees():
		g.undecidedSince = time.Time{}
		g.trust(reading)
		return
	case len(b.disagreeing) > 0:
		g.resign(fmt.Sprintf("%s cannot lead, because no majority of voters is within %v of its clock: %s; correct the clocks",
			n.name, n.config.MaxClockOffset, strings.Join(b.disagreeing, ", ")))
	case g.undecidedSince.IsZero():
		g.undecidedSince = time.Now()
	case len(b.undecided) > 0 && time.Since(g.undecidedSince) > n.leaderWait():
		g.resign(fmt.Sprintf("%s cannot lead, because the voters answer too slowly to tell whether they are within %v of its clock: %s; raise --max-clock-offset",
			n.name, n.config.MaxClockOffset, strings.Join(b.undecided, "; ")))
	}
	wait.For(g.term.ctx, retryPause)
}

func describeOffset(s probeResult) string {
	direction := "ahead"
	if s.offset.Estimate < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("%s is %v %s", s.Name, s.offset.Estimate.Abs().Round(time.Millisecond), direction)
}

func (g *clockGuard) trust(reading ttl.Reading) {
	n := g.term.node
	n.clock.Trust(reading)
	g.mu.Lock()
	close(g.trusted)
	g.trusted, g.problem = make(chan struct{}), ""
	g.mu.Unlock()
	g.term.sweeper.Rescan()
	if warning := g.warning(); warning != "" {
		n.log.Warn(warning)
	}
}

// resign records why the clock cannot be trusted, which makes the leader refuse requests, and tries to transfer
// the leadership to another voter.
func (g *clockGuard) resign(problem string) {
	t, n := g.term, g.term.node
	g.mu.Lock()
	g.problem = problem
	g.mu.Unlock()
	if last := n.resignedAt.Load(); last != nil && time.Since(*last) < resignInterval {
		return
	}
	n.resignedAt.Store(new(time.Now()))
	n.log.Error(problem)
	_ = t.handOver(t.ctx) // If nobody takes over, the next check comes here again.
}

// lastProblem returns the reason why the clock failed its check, or "" if it has passed since or never failed.
func (g *clockGuard) lastProblem() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.problem
}

// warning returns what an operator should know about the leader's clock, or "" if all is well.
func (g *clockGuard) warning() string {
	if step := g.term.node.stepFilter.Doubted(); step > 0 {
		return describeDoubt(step)
	}
	if _, by := g.term.node.clock.Ahead(); by > 0 {
		return fmt.Sprintf("the cluster's clock is %v ahead of the machines' clocks, which have been set back; "+
			"if they are right, run: lapse clock reset", by.Round(time.Second))
	}
	return g.lastProblem()
}

// ResetClock lowers the cluster's clock to the leader's wall clock, once every due record has been swept. The result
// says how far the clock was lowered.
func (n *Node) ResetClock(ctx context.Context) (*pb.Result, error) {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	requester := newRequester(ctx)
	return atLeader(ctx, n, leaderCall[*pb.Result]{
		local: func(ctx context.Context, t *term) (*pb.Result, error) { return t.lowerClock(ctx, requester) },
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.Result, error) {
			return leader.LowerClock(ctx, &pb.LowerClockRequest{Requester: requester})
		},
	})
}

// lowerClock is the leader's part of ResetClock. It retries until the sweeper has removed every due record.
func (t *term) lowerClock(ctx context.Context, requester *pb.Requester) (*pb.Result, error) {
	for {
		point, err := t.readPoint(ctx)
		if err != nil {
			return nil, err
		}
		if point.DoubtedStep > 0 {
			return nil, errDependsOnDoubt(millis(point.DoubtedStep))
		}
		wall, by := t.node.clock.Ahead()
		if by == 0 {
			return &pb.Result{Clock: point.Now}, nil
		}
		reset := &pb.Command{Token: requester.GetToken(), Kind: &pb.Command_ResetClock{ResetClock: &pb.ResetClock{To: int64(wall)}}}
		result, err := t.proposer.Submit(ctx, reset, proposer.Ordinary)
		if errcode.Is(err, errcode.OutcomeUnknown) {
			return nil, errNotLeading // A second reset does no harm.
		}
		if err != nil {
			return nil, err
		}
		if result.Failure == nil {
			if t.node.stepFilter.Doubted() == 0 {
				t.node.stepFilter.Accept() // From now on, a return to the old time counts as a forward step.
			}
			t.node.log.Info("lowered the cluster's clock", "by", millis(result.LoweredBy))
			return result, nil
		}
		if err := errcode.Decode(result.Failure); !errcode.Is(err, errcode.Unavailable) {
			return nil, err
		}
		wait.For(ctx, retryPause) // The backlog has to drain first.
	}
}

// HasTestClock reports whether the member's clock is one that only AdvanceClock moves.
func (n *Node) HasTestClock() bool { return n.testClock != nil }

// AdvanceClock moves a test clock on, and waits until what has fallen due has been swept. It returns how many due
// records a pause or a sweep rate still holds back. id, unless it is empty, identifies the request across retries.
func (n *Node) AdvanceClock(ctx context.Context, id []byte, by time.Duration) (backlog uint64, _ error) {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return 0, err
	}
	defer done()
	if n.testClock == nil {
		return 0, errcode.New(errcode.Invalid, "%s has a real clock, which cannot be advanced; "+
			"for tests, start a lone node on a new data directory with: lapse serve --test-clock", n.name)
	}
	if err := n.testClock.Advance(ctx, id, by, n); err != nil {
		return 0, err
	}
	if err := n.eraser.AwaitBound(ctx); err != nil {
		return 0, err
	}
	var s Status
	err = n.addOwnState(ctx, &s)
	return s.Backlog, err
}

// AwaitSweep waits until a lone member is ready, and its sweeper has done all the work that is due and that no pause or
// sweep rate holds back.
func (n *Node) AwaitSweep(ctx context.Context) (ttl.Drained, error) {
	for ctx.Err() == nil && n.serving.Err() == nil {
		r := n.leaderState.Load()
		if r.term == nil || !n.Ready() {
			r.Sleep(ctx, time.Millisecond)
			continue
		}
		select {
		case drained := <-r.term.sweeper.Drain():
			return drained, nil
		case <-r.term.ctx.Done():
		case <-ctx.Done():
		}
	}
	return ttl.Drained{}, cmp.Or(ctx.Err(), n.Err(), errStopping)
}
