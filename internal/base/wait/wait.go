// Package wait holds the two ways in which Lapse's loops sleep and wake each other.
package wait

import (
	"context"
	"time"
)

// For sleeps for d, or until ctx ends, and reports whether ctx still lasts.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Nudge makes a channel of capacity 1 ready. It never blocks, and nudges merge.
func Nudge(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
