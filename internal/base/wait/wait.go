// Package wait holds the two ways in which Lapse's loops sleep and wake each other.
package wait

import (
	"context"
	"time"
)

// For sleeps for d, or until ctx ends, and reports whether ctx has not ended.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Nudge sends on a channel of capacity 1, unless that is full. It never blocks, so several calls may wake the receiver
// only once.
func Nudge(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
