package storage

import (
	"sync/atomic"
	"time"
)

// A large log entry takes long to apply, and every request waits behind it. It takes several times as long while a
// compaction runs, and its own writes cause compactions. So while large entries are arriving, a compaction rests
// (sleeps between its writes) for as long as it has worked. A compaction for an erasure rests too, long enough to
// spread the erasure over the time set by EraseSlowlyUntil.
//
// While a compaction rests, flushes add tables to level 0, and each makes every read slower. So an erasure never
// rests in a compaction of level 0, and stops resting in any other once a few flushes are waiting behind it.
const (
	// LargeEntry is the size from which a log entry delays small requests by more than they should wait.
	LargeEntry = 2 << 20
	// largeEntryWindow is how long after a large entry more of them are expected.
	largeEntryWindow = time.Second
	// A compaction works for at least minWork between two rests, and rests for up to maxRest.
	minWork, maxRest = 5 * time.Millisecond, 100 * time.Millisecond
	// A compaction for an erasure rests up to maxEraseRestRatio times as long as it has worked, and for up to maxEraseRest.
	maxEraseRestRatio, maxEraseRest = 99, 500 * time.Millisecond
	// erasePerByte is about twice the time that an erasure takes for each byte that it rewrites.
	erasePerByte = 10 * time.Nanosecond
	// maxFlushesBehind is how many flushes may happen during a compaction before it stops resting. Pebble would
	// stall writes at three times that number.
	maxFlushesBehind = 16
	// maxFlushesBehindErasure is the same for the rests of an erasure. It is half the depth of level 0 at which Pebble
	// starts a compaction, because each piece of an erasure empties only its own part of that level.
	maxFlushesBehindErasure = 4
)

// compactionPace slows the compaction in progress. Pebble runs one at a time. Times are in Unix nanoseconds.
type compactionPace struct {
	largeEntryAt atomic.Int64
	// During the compactions of an erasure, eraseBytes is the most that the erasure has left to rewrite. At other
	// times it is 0. Those compactions rest between writes only until the time eraseSlowlyUntil.
	eraseBytes       atomic.Int64
	eraseSlowlyUntil atomic.Int64
	// workingSince is when the compaction began to write or last rested; 0 between compactions.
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
	behind := flushes - p.flushesBefore.Load()
	if behind < maxFlushesBehindErasure && !p.fromLevel0.Load() {
		rest = p.eraseRest(now, worked)
	}
	if behind < maxFlushesBehind && time.Duration(now.UnixNano()-p.largeEntryAt.Load()) <= largeEntryWindow {
		rest = max(rest, min(worked, maxRest))
	}
	p.workingSince.Store(now.Add(rest).UnixNano())
	return rest
}

// eraseRest returns how long a compaction for an erasure can rest after it has worked, and still end in time.
func (p *compactionPace) eraseRest(now time.Time, worked time.Duration) time.Duration {
	work, left := time.Duration(p.eraseBytes.Load())*erasePerByte, time.Duration(p.eraseSlowlyUntil.Load()-now.UnixNano())
	if work == 0 || left <= work {
		return 0
	}
	return min(worked*min(left/work-1, maxEraseRestRatio), maxEraseRest)
}

func (p *compactionPace) ended() { p.workingSince.Store(0) }
