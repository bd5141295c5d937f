package node

import (
	"context"
	"time"
)

// retryPause is the wait before something that failed is tried again.
const retryPause = 20 * time.Millisecond

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// nudge makes a channel of capacity 1 ready.
func nudge(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
