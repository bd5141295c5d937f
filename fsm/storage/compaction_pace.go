package storage

import (
	"sync/atomic"
	"time"
)

// A large log entry takes long to apply, and every request waits behind it. It takes several times as long while a
// compaction runs, and its own writes cause compactions. So while large entries are arriving, a compaction rests
// for as long as it has worked. A compaction for an erasure that is in no hurry rests for longer still.
const (
	// LargeEntry is the size from which a log entry delays small requests by more than they should wait.
	LargeEntry = 2 << 20
	// largeEntryWindow is how long after a large entry more of them are expected.
	largeEntryWindow = time.Second
	// A compaction works for at least minWork between two rests, and rests for up to maxRest.
	minWork, maxRest = 5 * time.Millisecond, 100 * time.Millisecond
	// eraseRests is how many times as long as it has worked a compaction for an erasure rests.
	eraseRests = 3
	// maxFlushesBehind is how many flushes may happen during a compaction before it stops resting. Writes would
	// stall at three times that number.
	maxFlushesBehind = 16
)

// compactionPace slows the compaction in progress. Pebble runs one at a time. Times are in Unix nanoseconds.
type compactionPace struct {
	largeEntryAt atomic.Int64
	// erasing is set during the compactions of an erasure. They rest until the time eraseSlowlyUntil.
	erasing          atomic.Bool
	eraseSlowlyUntil atomic.Int64
	// workingSince is when the compaction began to write or last rested; 0 between compactions.
	workingSince  atomic.Int64
	flushesBefore atomic.Uint64
}

func (p *compactionPace) noteEntry(size int) {
	if size >= LargeEntry {
		p.largeEntryAt.Store(time.Now().UnixNano())
	}
}

// rest is called before each write of a compaction, with the count of flushes so far. It returns how long to wait.
func (p *compactionPace) rest(now time.Time, flushes uint64) time.Duration {
	if p.workingSince.CompareAndSwap(0, now.UnixNano()) {
		p.flushesBefore.Store(flushes)
	}
	worked := time.Duration(now.UnixNano() - p.workingSince.Load())
	if worked < minWork {
		return 0
	}
	var rest time.Duration
	switch {
	case flushes-p.flushesBefore.Load() >= maxFlushesBehind:
	case p.erasing.Load() && now.UnixNano() < p.eraseSlowlyUntil.Load():
		rest = min(eraseRests*worked, maxRest)
	case time.Duration(now.UnixNano()-p.largeEntryAt.Load()) <= largeEntryWindow:
		rest = min(worked, maxRest)
	}
	p.workingSince.Store(now.Add(rest).UnixNano())
	return rest
}

func (p *compactionPace) ended() { p.workingSince.Store(0) }
