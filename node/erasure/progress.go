package erasure

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// awayAfter is how long a member must have gone without confirming that it is up to date to count as having been away.
const awayAfter = 3 * time.Second

// Point is a state of the cluster. Every entry that was committed before Time has an index of at most Index.
type Point struct {
	Index uint64
	Time  ttl.Time
}

// progress is how far a member has erased. mu guards all of it.
type progress struct {
	mu sync.Mutex
	// through is the time before which all released data is gone, or 0 if that is not known. confirmedThrough is the
	// time of the latest Point up to which everything is gone. Unlike through, it does not advance with the time of an
	// applied entry. Both are times of the clock's epoch clockEpoch.
	through, confirmedThrough ttl.Time
	clockEpoch                uint64
	// others has, by id, the last value of through that each other member has reported.
	others map[string]int64

	// applied is the last entry applied, lastRelease the last that may have released something, and erased the last
	// that a pass has covered.
	applied, lastRelease, erased uint64
	// firstRelease is the first entry after erased that may have released something, or an earlier one.
	firstRelease uint64
	// truncations is how many times the end of the log had been cut off, as of the start of the last pass that has
	// ended.
	truncations uint64
	// urgentIndex is the highest index that is to be erased without delay, as for a lapse erase that is waiting.
	urgentIndex uint64
	// started is set once the state has been opened.
	started bool

	confirmedAt time.Time
	// catchingUp is set when a member that was away returns with data that it should have erased by now, until the end
	// of its next pass.
	catchingUp bool
	waitingFor string
	passes     uint64
}

// hasWork reports whether anything has been released since the start of the last pass. An entry that was cut from
// the end of the log was never applied, but is in the log's file. The caller holds e.mu.
func (e *Eraser) hasWork() bool {
	return e.lastRelease > e.erased || e.log != nil && e.log.Truncations() != e.truncations
}

// Applied is called with each new state, and records whether the change may have released data. It does not
// block.
func (e *Eraser) Applied(a fsm.Applied) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wasEmpty := e.started && e.applied == 0
	switch {
	case a.Clock.Epoch != e.clockEpoch:
		// Times from before a lowering of the clock would claim that more has been erased than has been.
		e.clockEpoch, e.through, e.confirmedThrough, e.others = a.Clock.Epoch, 0, 0, map[string]int64{}
		e.lastRelease = a.Index
	// A state that has just been opened may have released data in its files. Installing a snapshot may leave released
	// data too: in the files of the state that it has replaced, and in the log, since the leader goes on to send entries
	// that the snapshot already includes.
	case !e.started, a.Installed:
		e.lastRelease = a.Index
	case a.ReleasesData:
		if !e.hasWork() {
			e.through, e.firstRelease = max(e.through, a.Clock.Time), a.Index
			e.wake()
		}
		e.lastRelease = a.Index
	}
	if a.Installed && wasEmpty {
		// A new member has no erased_through until its first pass. That pass has almost nothing to rewrite, so it
		// starts at once.
		e.urgentIndex = max(e.urgentIndex, a.Index)
		e.wake()
	}
	e.applied, e.started = a.Index, true
}

// Confirmed records that the member has applied a Point. If there is nothing to erase, that advances through to the
// Point's time. The member calls it about once a second.
func (e *Eraser) Confirmed(p Point) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wasAway := time.Since(e.confirmedAt) > awayAfter
	switch e.confirmedAt = time.Now(); {
	case e.hasWork():
		e.catchingUp = e.catchingUp || wasAway && e.through != 0 && p.Time > e.plusShareOfBound(e.through, 1)
		e.wake()
	case e.applied >= p.Index:
		e.through, e.confirmedThrough = max(e.through, p.Time), max(e.confirmedThrough, p.Time)
	}
}

// AwaitBound is called after a test clock has moved, which leaves no time for a pass. It waits until the member has
// erased all that Config.Within requires by the new time, unless something holds the pass up.
func (e *Eraser) AwaitBound(ctx context.Context) error {
	point, err := e.config.CatchUp(ctx)
	if err != nil {
		return err
	}
	for e.Confirmed(point); ; {
		report := e.Report(0)
		if e.plusShareOfBound(ttl.Time(report.Through), 1) >= point.Time || report.WaitingFor != "" {
			return nil
		}
		if !wait.For(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
}

// plusShareOfBound returns t plus the fraction share of Config.Within.
func (e *Eraser) plusShareOfBound(t ttl.Time, share float64) ttl.Time {
	return t + ttl.Time(share*float64(e.config.Within.Milliseconds()))
}

// CatchingUp reports whether the member has come back with data that it should have erased by now, and is erasing that.
// The member does not report itself as ready meanwhile. It does not count as catching up while it cannot erase, as on a
// full disk, since it may have to serve the deletes that make room.
func (e *Eraser) CatchingUp() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.catchingUp && (e.waitingFor == "" || e.waitingFor == waitingForLeader || e.waitingFor == waitingForSnapshot)
}

// Report says how far the member has erased. If that is short of hurryIndex, it also has a pass start at once.
func (e *Eraser) Report(hurryIndex uint64) *pb.ErasureReport {
	e.mu.Lock()
	defer e.mu.Unlock()
	// index is the last entry up to which nothing is left to erase.
	index := max(e.erased+1, e.firstRelease) - 1
	if !e.hasWork() {
		index = e.applied
	}
	if hurryIndex > max(index, e.urgentIndex) {
		e.urgentIndex = hurryIndex
		e.machine.EraseSlowlyUntil(time.Now())
		e.wake()
	}
	return &pb.ErasureReport{
		Through: int64(e.through), ConfirmedThrough: int64(e.confirmedThrough), ClockEpoch: e.clockEpoch, Index: index,
		Within: e.config.Within.Milliseconds(), WaitingFor: e.waitingFor,
	}
}

// Passes counts the passes that have ended since the start.
func (e *Eraser) Passes() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.passes
}

// MergeReports takes the reports of all the members, by id, with nil for one that did not answer. It returns the time
// through which each is known to have erased, or 0.
func (e *Eraser) MergeReports(reports map[string]*pb.ErasureReport) map[string]int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	known := map[string]int64{}
	for id, report := range reports {
		if known[id] = e.others[id]; report != nil && report.ClockEpoch == e.clockEpoch {
			known[id] = max(known[id], report.Through)
		}
	}
	if len(known) > 0 {
		e.others = maps.Clone(known)
	}
	return known
}

// save writes the progress to the data directory. If that fails, the older record there is still true.
func (e *Eraser) save() {
	e.mu.Lock()
	record := datadir.Erasure{ClockEpoch: e.clockEpoch, Through: int64(e.through), Others: e.others}
	e.mu.Unlock()
	if err := e.config.Dir.SaveErasure(record); err != nil {
		e.config.Logger.Debug("could not record how far erasure has got", "error", err)
	}
}
