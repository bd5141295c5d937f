package rpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestRelayWaitsForASlowReaderAndNotForAStalledOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []int
		resume := make(chan struct{})
		r := newBackgroundSender(func(n int) error {
			if time.Sleep(stallLimit - time.Second); n == 3 {
				<-resume
			}
			got = append(got, n)
			return nil
		})
		for n := range 4 {
			if err := r.send(t.Context(), n); err != nil {
				t.Errorf("message %d: %v", n, err)
			}
		}
		began := time.Now()
		if err := r.send(t.Context(), 4); !errors.Is(err, errStalled) || time.Since(began) != stallLimit {
			t.Errorf("got %v after %v, want the stall after %v", err, time.Since(began), stallLimit)
		}
		// As when the caller's token is revoked.
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if err := r.send(ended, 4); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v once the context had ended", err)
		}
		close(resume)
		if err := r.finish(); err != nil || !slices.Equal(got, []int{0, 1, 2, 3}) {
			t.Errorf("sent %v, and got %v", got, err)
		}
	})
}

func TestRelayReportsABrokenStream(t *testing.T) {
	t.Parallel()
	r := newBackgroundSender(func(int) error { return io.ErrClosedPipe })
	first, second := r.send(t.Context(), 1), r.send(t.Context(), 2)
	if last := r.finish(); first != nil || !errors.Is(second, io.ErrClosedPipe) || !errors.Is(last, io.ErrClosedPipe) {
		t.Errorf("got %v, %v and %v", first, second, last)
	}
}
