// Package inject holds the faults that tests give a member: a wall clock that
// steps, and links that break. The released binary does not contain it.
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
	// offsetReadings counts the readings that were taken with an offset.
	offsetReadings atomic.Int64
}

// NewClock returns a Clock with no offset.
func NewClock() *Clock { return &Clock{Source: bootclock.System()} }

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
	r := c.Source.Read()
	if offset := c.offset.Load(); offset != 0 {
		r.Wall = r.Wall.Add(time.Duration(offset))
		c.offsetReadings.Add(1)
	}
	return r
}
