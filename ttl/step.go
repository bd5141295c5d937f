package ttl

import (
	"sync"
	"time"
)

const (
	// LargestBelievedStep is the largest forward step of the wall clock that a cluster's only voter accepts at
	// once.
	LargestBelievedStep = time.Minute
	// DoubtTime is how long a larger step must last before it is accepted.
	DoubtTime = 5 * time.Minute
	// minStep is the smallest change of the wall clock against the monotonic clock that counts as a step.
	minStep = time.Second
)

// StepFilter is a Source for a member that may be the only voter, and then has no
// majority to check its clock against. One reading from the far future would
// expire every record, and that cannot be undone.
//
// So the filter compares the wall clock with the boot clock, which counts the time since the machine
// started, including any suspend, and never steps. The filter leaves a large forward step out of its
// readings until the wall clock returns, the step has lasted for DoubtTime, or Accept is called.
type StepFilter struct {
	Source

	mu   sync.Mutex
	lone bool
	// bootedAt is when the machine started, according to the latest wall clock that was believed. A lone voter
	// does not lower it after a backward step, so the forward step that corrects that one is believed.
	bootedAt time.Time
	// monoZero is the wall time at which the monotonic clock read 0, as of the last comparison of the two.
	monoZero time.Time
	// doubted is the size of the step that is left out, and doubtedAt the Mono at which it was noticed.
	doubted, doubtedAt time.Duration
}

// NewStepFilter returns the filter of a lone voter. bootedAt is what BootedAt
// returned in an earlier process since the machine started, or the zero time.
func NewStepFilter(source Source, bootedAt time.Time) *StepFilter {
	if bootedAt.IsZero() {
		bootedAt = source.Read().Wall.Add(-source.Boot().Since)
	}
	return &StepFilter{Source: source, lone: true, bootedAt: bootedAt}
}

// Read implements Source.
func (f *StepFilter) Read() Reading {
	r := f.Source.Read()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.observe(r)
	r.Wall = r.Wall.Add(-f.doubted)
	return r
}

// Doubted returns the size of the step that readings now leave out; 0 if there is none.
func (f *StepFilter) Doubted() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.observe(f.Source.Read())
	return f.doubted
}

// Accept believes the wall clock as it is now, and returns the step that was in doubt.
func (f *StepFilter) Accept() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.Source.Read()
	f.observe(r)
	step := f.doubted
	f.acceptWall(r)
	return step
}

// SetLone says whether the member is the only voter. If it is not, no step
// is left out, because a leader then checks its clock against the other voters'.
func (f *StepFilter) SetLone(lone bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.Source.Read()
	if f.observe(r); !lone {
		f.acceptWall(r)
	}
	f.lone = lone
}

// BootedAt returns when the machine started, by the wall clock that is believed.
func (f *StepFilter) BootedAt() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bootedAt
}

// observe starts, updates or ends the doubt about a step, given an unfiltered reading. The caller holds mu.
func (f *StepFilter) observe(r Reading) {
	if monoZero := r.Wall.Add(-r.Mono); monoZero.Sub(f.monoZero).Abs() >= minStep {
		f.monoZero = monoZero
		f.classifyStep(r)
	}
	if f.doubted > 0 && r.Mono-f.doubtedAt >= DoubtTime {
		f.acceptWall(r)
	}
}

// classifyStep decides whether to believe the wall clock. It is called when the wall clock has stepped, or the machine
// has been suspended.
func (f *StepFilter) classifyStep(r Reading) {
	switch step := r.Wall.Add(-f.Boot().Since).Sub(f.bootedAt); {
	case !f.lone || 0 <= step && step <= LargestBelievedStep:
		f.acceptWall(r)
	// The wall clock has gone back. Readings follow it, but bootedAt stays.
	case step < 0:
		f.doubted = 0
	// This is about the same step as the one in doubt, so DoubtTime does not start again.
	case f.doubted > 0 && (step-f.doubted).Abs() <= LargestBelievedStep:
		f.doubted = step
	default:
		f.doubted, f.doubtedAt = step, r.Mono
	}
}

// acceptWall takes a reading's wall clock to be right, and ends any doubt.
func (f *StepFilter) acceptWall(r Reading) { f.bootedAt, f.doubted = r.Wall.Add(-f.Boot().Since), 0 }
