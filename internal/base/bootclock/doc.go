// Package bootclock reads the time since the machine started. Unlike Go's monotonic clock, it
// counts the time for which the machine was suspended, and its readings can be compared across
// restarts of the process.
package bootclock
