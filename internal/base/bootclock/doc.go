// Package bootclock reads the time since the machine started. Unlike Go's
// monotonic clock, it counts the time for which the machine was suspended, and
// it goes on from one process to the next.
package bootclock
