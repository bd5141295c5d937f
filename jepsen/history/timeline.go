package history

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// Precision is the tolerance for times that have been cut to milliseconds.
	Precision = 2 * time.Millisecond
	// Skew is the largest offset that a fault gives a clock whose member is still allowed to lead.
	Skew = 200 * time.Millisecond
	// Drift is the rate at which a fault makes the leader's clock gain time.
	Drift = 0.15
	// DriftOffset is how far that may take the cluster's clock: --max-clock-offset, what the leader gains between two
	// checks that are 2 s apart, and a margin.
	DriftOffset = 900 * time.Millisecond
	// decay is how long the cluster's clock can stay ahead after a fault, as a multiple of the fault's offset. That clock
	// slews back by a sixteenth of the time that passes. The rest is a margin.
	decay = 20
)

// Tolerance describes the error that Bounds allows, for a report.
var Tolerance = fmt.Sprintf("%v, or %v with a skew and %v with a drift", Precision, Precision+Skew, Precision+DriftOffset)

// ClockFault is a change of the members' clocks that can affect the cluster's clock. A step of one member's clock alone
// is not allowed to move it.
type ClockFault int

const (
	// Skewed is every clock off by up to Skew.
	Skewed ClockFault = iota
	// SetBack is every clock far behind. The cluster's clock may then stand still while no member runs, and must never
	// fall.
	SetBack
	// SetForward moves every clock ahead permanently. The cluster has to treat that as time that has passed.
	SetForward
	// OneSetBack is one clock far behind. It does not widen Bounds by itself. But that member's estimate of the
	// cluster's clock stops slewing back from an earlier Skew, and the member may lead later, so the effect of that
	// Skew lasts longer.
	OneSetBack
	// Drifting is one clock gaining time at the rate Drift.
	Drifting
)

// lead is how far the fault may put the cluster's clock ahead for a while.
func (f ClockFault) lead() time.Duration {
	switch f {
	case Skewed:
		return Skew
	case Drifting:
		return DriftOffset
	}
	return 0
}

// Timeline knows what the cluster's clock may read at any true time. The members
// run on the test's machine, so its clock is the true one.
type Timeline struct {
	mu      sync.Mutex
	windows []window
}

type window struct {
	fault ClockFault
	by    time.Duration
	// end is zero until every member has its new clock, or its old one again.
	start, end time.Time
}

// Begin records the start of a fault. It must be called before any member's clock is changed. by is the size of a
// SetForward.
func (t *Timeline) Begin(fault ClockFault, by time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.windows = append(t.windows, window{fault: fault, by: by, start: time.Now()})
}

// Settle records the end of every fault in progress. It must be called once every member's clock reads the true time
// plus Shift.
func (t *Timeline) Settle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.windows {
		if t.windows[i].end.IsZero() {
			t.windows[i].end = time.Now()
		}
	}
}

// Shift is how far all clocks have been set forward.
func (t *Timeline) Shift() (total time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.windows {
		total += w.by
	}
	return total
}

// Now returns what a member's clock reads if it has no fault, in milliseconds.
func (t *Timeline) Now() int64 { return time.Now().Add(t.Shift()).UnixMilli() }

// Bounds returns the earliest and the latest time, in milliseconds, that the cluster's clock may show between two true
// times.
func (t *Timeline) Bounds(from, to time.Time) (earliest, latest int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// lasts reports whether a fault, lengthened by after, had not yet ended at the time from.
	lasts := func(w window, after time.Duration) bool { return w.end.IsZero() || from.Before(w.end.Add(after)) }
	low, high := -Precision, Precision
	for i := len(t.windows) - 1; i >= 0; i-- {
		w := t.windows[i]
		switch {
		case w.start.After(to):
		case w.fault == SetForward:
			// The clock may show the step once the fault has begun, and must show it once the fault has ended.
			if high += w.by; !lasts(w, 0) {
				low += w.by
			}
		case w.fault == SetBack && lasts(w, 0) && w.start.Before(from):
			// The clock may have stood still since the fault began. The loop runs from the latest fault to the
			// earliest, so that the earlier faults are compared with this time.
			from = w.start
		}
	}
	behind, ahead := time.Duration(0), time.Duration(0)
	for _, w := range t.windows {
		if w.fault == Skewed && !w.start.After(to) && lasts(w, 0) {
			behind = Skew
		}
		// No fault is allowed to keep the clock ahead for more than a minute after its end.
		if w.fault.lead() > ahead && !w.start.After(to) && lasts(w, time.Minute) && lasts(w, t.decayTime(w)) {
			ahead = w.fault.lead()
		}
	}
	return from.Add(low - behind).UnixMilli(), to.Add(high + ahead).UnixMilli()
}

// SetBackDuring reports whether the clocks were set back at any moment between two true times.
func (t *Timeline) SetBackDuring(from, to time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.windows, func(w window) bool { return w.fault == SetBack && w.overlaps(from, to) })
}

// AnySetBackAround reports whether any member's clock was set back within a distance of a true time.
func (t *Timeline) AnySetBackAround(at time.Time, distance time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.windows, func(w window) bool {
		return (w.fault == SetBack || w.fault == OneSetBack) && w.overlaps(at.Add(-distance), at.Add(distance))
	})
}

func (w window) overlaps(from, to time.Time) bool {
	return !w.start.After(to) && (w.end.IsZero() || !w.end.Before(from))
}

// MayRefuseDeadlines reports whether, between two true times, the cluster's clock may be so far ahead of a member's that
// it refuses a deadline which is a moment away.
func (t *Timeline) MayRefuseDeadlines(from, to time.Time) bool {
	if t.SetBackDuring(from, to) {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.windows, func(w window) bool {
		return w.fault == Drifting && w.overlaps(from.Add(-min(t.decayTime(w), time.Minute)), to)
	})
}

// decayTime returns how long after its end a skew or a drift can still affect the cluster's clock. That clock does not slew
// on a member whose wall clock is set back.
func (t *Timeline) decayTime(skew window) time.Duration {
	length := decay * skew.fault.lead()
	for _, w := range t.windows {
		if w.fault != SetBack && w.fault != OneSetBack || w.start.Before(skew.end) || w.start.After(skew.end.Add(length)) {
			continue
		}
		if w.end.IsZero() {
			return math.MaxInt64 / 2
		}
		length += w.end.Sub(w.start)
	}
	return length
}

// AlwaysSkewed returns a Timeline that allows for a Skew at all times.
func AlwaysSkewed() *Timeline { return &Timeline{windows: []window{{fault: Skewed}}} }
