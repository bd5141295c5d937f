package erasure

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus/logstore"
	"github.com/lapse/lapse/ttl"
)

// The schedule of a pass, as fractions of Config.Within, counted from the oldest release that the pass has to erase.
// The pass starts at startAt, so that it covers many releases. Until slowUntil it throttles its compactions. It cuts
// the log last, at cutLogAt, so that a follower which was away for a moment still finds its entries there. The last
// quarter is a margin.
const startAt, slowUntil, cutLogAt = 0.5, 0.625, 0.75

// What a pass can be waiting for.
const (
	waitingForLeader   = "a leader"
	waitingForReaders  = "a backup, an export, a transfer or a verify to end"
	waitingForRoom     = "room on its disk"
	waitingForFollower = "a member that is catching up from its log"
	waitingForSnapshot = "a snapshot to be installed"
)

const (
	// followerPoll is how often a pass looks again at a follower that still needs the log.
	followerPoll = 20 * time.Millisecond
	// maxRetryPause bounds the wait after a pass that has failed.
	maxRetryPause = 10 * time.Second
)

// Config is what an Eraser needs from its member.
type Config struct {
	// Within is the bound on the time from a release to its erasure.
	Within time.Duration
	// FollowerTimeout is how long the log is kept for a follower that makes no progress.
	FollowerTimeout time.Duration
	Dir             *datadir.Dir
	Logger          *slog.Logger
	// Now returns the cluster's time.
	Now func() ttl.Time
	// CatchUp waits until the member has applied everything that was committed before the call.
	CatchUp func(context.Context) (Point, error)
	// SnapshotAfter takes a snapshot of a later entry than index, so that the log can be cut through index.
	SnapshotAfter func(ctx context.Context, index uint64) error
	// OldestNeeded returns the oldest entry that a follower still needs from this member.
	OldestNeeded func() uint64
}

// Eraser runs one member's passes.
type Eraser struct {
	config  Config
	machine *fsm.Machine
	log     *logstore.Store
	progress
	// changed is nudged when the time of the next step may have changed.
	changed   chan struct{}
	rewriting atomic.Bool
}

// New returns an Eraser that continues from what the data directory records. Applied must be called for each new state,
// from the moment that the state is opened. Every other method needs Attach to have been called.
func New(config Config) *Eraser {
	e, saved := &Eraser{config: config, changed: make(chan struct{}, 1)}, config.Dir.Erasure()
	e.through, e.clockEpoch, e.others = ttl.Time(saved.Through), saved.ClockEpoch, saved.Others
	return e
}

// Attach gives the Eraser the state and the log, once they are open.
func (e *Eraser) Attach(machine *fsm.Machine, log *logstore.Store) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.machine, e.log = machine, log
}

func (e *Eraser) wake() { wait.Nudge(e.changed) }

// Run runs passes as they fall due, until ctx ends.
func (e *Eraser) Run(ctx context.Context) {
	defer e.save()
	for {
		oldest, ok := e.awaitWork(ctx)
		if !ok {
			return
		}
		if e.save(); !e.awaitTime(ctx, e.plusShareOfBound(oldest, startAt)) {
			return
		}
		for err := e.pass(ctx, oldest); err != nil; err = e.pass(ctx, oldest) {
			if !e.pauseAfter(ctx, err) {
				return
			}
		}
		e.save()
	}
}

// awaitWork waits until there is something to erase, and returns the time of the oldest release. If that is not known,
// as in a directory that release 1.0.0 has written, it returns a time for which a pass is due now.
func (e *Eraser) awaitWork(ctx context.Context) (oldest ttl.Time, ok bool) {
	for {
		e.mu.Lock()
		hasWork, through, confirmed := e.hasWork(), e.through, !e.confirmedAt.IsZero()
		e.mu.Unlock()
		if hasWork && confirmed {
			return cmp.Or(through, e.plusShareOfBound(e.config.Now(), -startAt)), true
		}
		select {
		case <-e.changed:
		case <-ctx.Done():
			return 0, false
		}
	}
}

// awaitTime waits until a time of the cluster's clock, and returns early if the pass is wanted at once, or
// the clock is lowered. It returns false if ctx has ended.
func (e *Eraser) awaitTime(ctx context.Context, t ttl.Time) bool {
	for ctx.Err() == nil && !e.hurried() {
		left := t.Std().Sub(e.config.Now().Std())
		if left <= 0 || left > e.config.Within {
			break
		}
		select {
		case <-time.After(left):
		case <-e.changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// hurried reports whether this member's pass is wanted at once: by a lapse erase, or because it is a new member's first.
func (e *Eraser) hurried() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	// If the index that is waited for comes before firstRelease, there is nothing to erase up to it, and the wait is
	// over.
	return e.urgentIndex > e.erased && e.urgentIndex >= e.firstRelease
}

// errRaftNotReady means that there is no leader, or that Raft has not taken the snapshot that cutting the log needs.
var errRaftNotReady = errors.New("the log cannot be cut yet")

// pass erases everything that has been released so far. oldest is the time of the oldest release.
func (e *Eraser) pass(ctx context.Context, oldest ttl.Time) error {
	began, truncations := time.Now(), e.log.Truncations()
	e.mu.Lock()
	epoch := e.clockEpoch
	e.mu.Unlock()
	point, err := e.config.CatchUp(ctx)
	if err != nil {
		return errRaftNotReady
	}
	e.setWaitingFor("")
	if e.machine.EraseSlowlyUntil(began.Add(e.plusShareOfBound(oldest, slowUntil).Std().Sub(point.Time.Std()))); e.hurried() {
		e.machine.EraseSlowlyUntil(began)
	}
	e.rewriting.Store(true)
	err = e.machine.EraseFiles(ctx, func(waiting bool) {
		if waiting {
			e.setWaitingFor(waitingForReaders)
		} else {
			e.setWaitingFor("")
		}
	})
	if e.rewriting.Store(false); err != nil {
		return err
	}
	tables := time.Since(began)
	e.awaitTime(ctx, e.plusShareOfBound(oldest, cutLogAt))
	if err := e.eraseLog(ctx, point.Index); err != nil {
		return err
	}
	e.config.Logger.Debug("erased", "through", point.Time.Std(), "index", point.Index, "tables_took", tables.Round(time.Millisecond))

	e.mu.Lock()
	defer e.mu.Unlock()
	e.erased, e.truncations, e.passes, e.catchingUp, e.waitingFor = point.Index, truncations, e.passes+1, false, ""
	if epoch == e.clockEpoch {
		e.through, e.confirmedThrough = max(e.through, point.Time), max(e.confirmedThrough, point.Time)
	}
	return nil
}

// eraseLog removes the entries up to index from the log's files.
func (e *Eraser) eraseLog(ctx context.Context, index uint64) error {
	if first, _ := e.log.FirstIndex(); first <= index {
		if e.config.SnapshotAfter(ctx, index) != nil {
			return errRaftNotReady
		}
		if err := e.awaitFollowers(ctx, index); err != nil {
			return err
		}
		if err := e.log.CutBefore(index + 1); err != nil {
			return err
		}
		if first, _ = e.log.FirstIndex(); first <= index {
			return errRaftNotReady // Raft has been restarted, or has taken no snapshot.
		}
	}
	return e.log.Rewrite(ctx)
}

// awaitFollowers waits while a follower that is making progress needs an entry up to index. Without those entries it
// would be sent a snapshot, perhaps one after another.
func (e *Eraser) awaitFollowers(ctx context.Context, index uint64) error {
	defer e.setWaitingFor("")
	var last uint64
	for progressAt := time.Now(); time.Since(progressAt) < e.config.FollowerTimeout; {
		needed := e.config.OldestNeeded()
		if needed > index {
			break
		}
		if needed != last {
			last, progressAt = needed, time.Now()
		}
		if e.setWaitingFor(waitingForFollower); !wait.For(ctx, followerPoll) {
			break
		}
	}
	return ctx.Err()
}

// pauseAfter notes why a pass has failed, and waits until it is worth trying again. It returns false if ctx has ended.
func (e *Eraser) pauseAfter(ctx context.Context, err error) bool {
	pause := min(e.config.Within/16, maxRetryPause)
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errRaftNotReady):
		e.setWaitingFor(waitingForLeader)
		pause = min(pause, 100*time.Millisecond)
	case errors.Is(err, fsm.ErrOtherState):
		e.setWaitingFor(waitingForSnapshot)
		pause = min(pause, time.Second)
	case diskspace.IsFull(err):
		e.setWaitingFor(waitingForRoom)
	default:
		e.setWaitingFor("another attempt, after this error: " + err.Error())
		e.config.Logger.Warn("could not erase released data", "error", err)
	}
	return wait.For(ctx, pause)
}

func (e *Eraser) setWaitingFor(what string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waitingFor = what
}

// WaitingForReaders reports whether a pass is waiting for an older view of the state to be released.
func (e *Eraser) WaitingForReaders() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.waitingFor == waitingForReaders
}

// Rewriting reports whether a pass is rewriting the state's tables, which is nearly all of its work.
func (e *Eraser) Rewriting() bool { return e.rewriting.Load() }
