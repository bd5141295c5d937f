package storage

import (
	"testing"
	"time"
)

func TestCompactionSleepsOnlyBesideLargeEntriesAndWhileItKeepsUp(t *testing.T) {
	var p compactionPace
	now := time.Now()
	expect := func(worked time.Duration, flushes uint64, want time.Duration) {
		t.Helper()
		now = now.Add(worked)
		sleep := p.sleepFor(now, flushes)
		if now = now.Add(sleep); sleep != want {
			t.Errorf("it sleeps for %v, want %v", sleep, want)
		}
	}
	p.noteEntry(LargeEntry - 1)
	expect(0, 5, 0)
	expect(20*time.Millisecond, 5, 0)
	p.largeEntryAt.Store(now.UnixNano())
	expect(time.Millisecond, 5, 0)
	expect(19*time.Millisecond, 6, 20*time.Millisecond)
	expect(20*time.Millisecond, 5+maxFlushesBehind, 0)
	p.ended()
	expect(0, 30, 0)
	expect(2*maxSleep, 31, maxSleep)
	expect(largeEntryWindow, 31, 0)
}

func TestErasureIsSpreadOverTheTimeThatItHas(t *testing.T) {
	now := time.Now()
	for _, tc := range []struct {
		bytes      int64
		left, want time.Duration
	}{
		{0, time.Hour, 0},
		{1e9, time.Hour, maxEraseSleepRatio * minWork},
		{1e9, 40 * time.Second, 3 * minWork},
		{1e9, 5 * time.Second, 0},
		{1e9, -time.Second, 0},
	} {
		var p compactionPace
		p.eraseBytes.Store(tc.bytes)
		p.eraseSlowlyUntil.Store(now.Add(tc.left).UnixNano())
		if got := p.eraseSleep(now, minWork); got != tc.want {
			t.Errorf("with %d bytes and %v left, it sleeps for %v, want %v", tc.bytes, tc.left, got, tc.want)
		}
	}
}

func TestErasureDoesNotSleepWhileLevel0Waits(t *testing.T) {
	for _, tc := range []struct {
		fromLevel0 bool
		flushes    uint64
		want       time.Duration
	}{
		{false, maxFlushesBehindErasure - 1, maxEraseSleepRatio * minWork},
		{false, maxFlushesBehindErasure, 0},
		{true, 0, 0},
	} {
		var p compactionPace
		now := time.Now()
		p.eraseBytes.Store(1e9)
		p.eraseSlowlyUntil.Store(now.Add(time.Hour).UnixNano())
		p.began(tc.fromLevel0)
		p.sleepFor(now, 0)
		if got := p.sleepFor(now.Add(minWork), tc.flushes); got != tc.want {
			t.Errorf("%+v: it sleeps for %v", tc, got)
		}
	}
}
