// Package inject holds the faults that tests inject into a member: a clock that jumps or drifts, links that break,
// a slow disk and power failures. The released binary does not contain it.
package inject

import (
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/base/bootclock"
	"github.com/lapse/lapse/ttl"
)

// Clock is the machine's clocks, with the wall clock off by a chosen amount.
type Clock struct {
	ttl.Source
	offset atomic.Int64
	// suspended is the part of offset that the boot clock has counted too.
	suspended atomic.Int64
	drift     atomic.Pointer[drift]
	// offsetReadings counts the readings of the clock that an offset or a drift has affected.
	offsetReadings atomic.Int64
}

// drift is a period in which the clocks run fast.
type drift struct {
	// rate is the time that the clocks gain, as a fraction of the time that passes.
	rate float64
	// began is when the drift began, by the true monotonic clock. earlier is how much the monotonic clock had
	// gained in earlier drifts.
	began, earlier time.Duration
}

func (d *drift) gain(now time.Duration) time.Duration {
	return time.Duration(d.rate * float64(max(now-d.began, 0)))
}

// NewClock returns a Clock with no offset.
func NewClock() *Clock {
	c := &Clock{Source: bootclock.System()}
	c.drift.Store(&drift{})
	return c
}

// Drift makes the wall clock and the monotonic clock run fast, as a bad oscillator does. A change of the rate also
// steps the wall clock back by what it has gained.
func (c *Clock) Drift(rate float64) {
	if last, now := c.drift.Load(), c.Source.Read().Mono; rate != last.rate {
		c.drift.Store(&drift{rate: rate, began: now, earlier: last.earlier + last.gain(now)})
	}
}

// Alarm implements ttl.Source. During a drift the alarm fires slightly late.
func (c *Clock) Alarm(at time.Duration) (<-chan time.Time, func()) {
	d := c.drift.Load()
	return c.Source.Alarm(at - d.earlier - d.gain(c.Source.Read().Mono))
}

// Set steps the wall clock to the true time plus offset.
func (c *Clock) Set(offset time.Duration) { c.offset.Store(int64(offset)) }

// Suspend sets the offset as Set does, and moves the boot clock with it, as if the machine had been suspended.
func (c *Clock) Suspend(offset time.Duration) {
	c.suspended.Store(int64(offset))
	c.Set(offset)
}

// Boot implements ttl.Source.
func (c *Clock) Boot() ttl.Boot {
	boot := c.Source.Boot()
	boot.Since += time.Duration(c.suspended.Load())
	return boot
}

// Read implements ttl.Source.
func (c *Clock) Read() ttl.Reading {
	d, r := c.drift.Load(), c.Source.Read()
	gain := d.gain(r.Mono)
	if offset := time.Duration(c.offset.Load()) + gain; offset != 0 {
		r.Wall = r.Wall.Add(offset)
		c.offsetReadings.Add(1)
	}
	r.Mono += d.earlier + gain
	return r
}
