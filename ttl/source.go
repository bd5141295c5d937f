package ttl

import "time"

// Reading is one look at a machine's two clocks.
type Reading struct {
	// Wall is the time of day, which may step. It carries no monotonic part.
	Wall time.Time
	// Mono is the time since a fixed moment, which never steps.
	Mono time.Duration
}

// Source is a machine's clocks.
type Source interface {
	Read() Reading
	// Alarm returns a channel that is ready once Mono has reached at, and a
	// function that cancels the alarm.
	Alarm(at time.Duration) (ring <-chan time.Time, cancel func())
}

// System returns this machine's clocks.
func System() Source { return system{start: time.Now()} }

type system struct{ start time.Time }

func (s system) Read() Reading {
	now := time.Now()
	return Reading{Wall: now.Round(0), Mono: now.Sub(s.start)}
}

func (s system) Alarm(at time.Duration) (<-chan time.Time, func()) {
	timer := time.NewTimer(at - time.Since(s.start))
	return timer.C, func() { timer.Stop() }
}
