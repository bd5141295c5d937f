package storage

import (
	"sync/atomic"
	"time"
)

// A large log entry takes long to apply, and every request waits behind it. It takes several times as long while a
// compaction runs, and its own writes cause compactions. So while large entries are arriving, a compaction sleeps
// between its writes for as long as it has worked. A compaction for an erasure sleeps too, long enough to
// spread the erasure over the time set by EraseSlowlyUntil.
//
// While a compaction sleeps, flushes add tables to level 0, and each makes every read slower. So an erasure never
// sleeps in a compaction of level 0, and stops sleeping in any other once a few flushes are waiting behind it.
const (
	// LargeEntry is the size from which a log entry delays small requests by more than they should wait.
	LargeEntry = 2 << 20
	// largeEntryWindow is how long after a large entry more of them are expected.
	largeEntryWindow = time.Second
	// A compaction works for at least minWork between two sleeps, and sleeps for up to maxSleep.
	minWork, maxSleep = 5 * time.Millisecond, 100 * time.Millisecond
	// A compaction for an erasure sleeps up to maxEraseSleepRatio times as long as it has worked, and for up to
	// maxEraseSleep.
	maxEraseSleepRatio, maxEraseSleep = 99, 500 * time.Millisecond
	// erasePerByte is about twice the time that an erasure takes for each byte that it rewrites.
	erasePerByte = 10 * time.Nanosecond
	// maxFlushesBehind is how many flushes may happen during a compaction before it stops sleeping. Pebble would
	// stall writes at three times that number.
	maxFlushesBehind = 16
	// maxFlushesBehindErasure is the same for the sleeps of an erasure. It is half the depth of level 0 at which Pebble
	// starts a compaction, because each piece of an erasure empties only its own part of that level.
	maxFlushesBehindErasure = 4
)

// compactionPace slows the compaction in progress. Pebble runs one at a time. Times are in Unix nanoseconds.
type compactionPace struct {
	largeEntryAt atomic.Int64
	// During the compactions of an erasure, eraseBytes is the most that the erasure has left to rewrite. At other
	// times it is 0. Those compactions sleep between writes only until the time eraseSlowlyUntil.
	eraseBytes       atomic.Int64
	eraseSlowlyUntil atomic.Int64
	// workingSince is when the compaction began to write or last slept; 0 between compactions.
	workingSince  atomic.Int64
	flushesBefore atomic.Uint64
	fromLevel0    atomic.Bool
}

func (p *compactionPace) began(fromLevel0 bool) { p.fromLevel0.Store(fromLevel0) }

func (p *compactionPace) noteEntry(size int) {
	if size >= LargeEntry {
		p.largeEntryAt.Store(time.Now().UnixNano())
	}
}

// sleepFor is called before each write of a compaction, with the count of flushes so far. It returns how long to wait.
func (p *compactionPace) sleepFor(now time.Time, flushes uint64) time.Duration {
	if p.workingSince.CompareAndSwap(0, now.UnixNano()) {
		p.flushesBefore.Store(flushes)
	}
	worked := time.Duration(now.UnixNano() - p.workingSince.Load())
	if worked < minWork {
		return 0
	}
	var sleep time.Duration
	behind := flushes - p.flushesBefore.Load()
	if behind < maxFlushesBehindErasure && !p.fromLevel0.Load() {
		sleep = p.eraseSleep(now, worked)
	}
	if behind < maxFlushesBehind && time.Duration(now.UnixNano()-p.largeEntryAt.Load()) <= largeEntryWindow {
		sleep = max(sleep, min(worked, maxSleep))
	}
	p.workingSince.Store(now.Add(sleep).UnixNano())
	return sleep
}

// eraseSleep returns how long a compaction for an erasure can sleep after it has worked, and still end in time.
func (p *compactionPace) eraseSleep(now time.Time, worked time.Duration) time.Duration {
	work, left := time.Duration(p.eraseBytes.Load())*erasePerByte, time.Duration(p.eraseSlowlyUntil.Load()-now.UnixNano())
	if work == 0 || left <= work {
		return 0
	}
	return min(worked*min(left/work-1, maxEraseSleepRatio), maxEraseSleep)
}

func (p *compactionPace) ended() { p.workingSince.Store(0) }
