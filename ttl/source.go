package ttl

import "time"

// Reading is a machine's wall clock and monotonic clock, read at the same moment.
type Reading struct {
	// Wall is the time of day, which may step. It carries no monotonic part.
	Wall time.Time
	// Mono is the time since a fixed moment, which never steps.
	Mono time.Duration
}

// Boot is a reading of the boot clock, which keeps counting while the machine is suspended and never steps.
type Boot struct {
	// ID identifies one start of the machine. It is empty if Since is valid only within this process.
	ID    string
	Since time.Duration
}

// Source is a machine's clocks.
type Source interface {
	Read() Reading
	// Boot reads the boot clock, which may be slow.
	Boot() Boot
	// Alarm returns a channel that is ready once Mono has reached at, and a
	// function that cancels the alarm.
	Alarm(at time.Duration) (ring <-chan time.Time, cancel func())
}

// System returns the clocks that Go offers. Its boot clock is the monotonic one; bootclock.System has the machine's.
func System() Source { return system{start: time.Now()} }

type system struct{ start time.Time }

func (s system) Read() Reading {
	now := time.Now()
	return Reading{Wall: now.Round(0), Mono: now.Sub(s.start)}
}

func (s system) Boot() Boot { return Boot{Since: time.Since(s.start)} }

func (s system) Alarm(at time.Duration) (<-chan time.Time, func()) {
	timer := time.NewTimer(at - time.Since(s.start))
	return timer.C, func() { timer.Stop() }
}
