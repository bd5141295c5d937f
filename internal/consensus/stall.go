package consensus

import (
	"sync/atomic"
	"time"
)

// DiskTimers time a member's writes, in order to detect a disk that hangs. The zero value is ready for use.
type DiskTimers struct {
	// Append times writes to the log, and Apply times the state machine.
	Append, Apply WriteTimer
}

// Stalled reports whether a write to the log or the state has made no progress for ten election timeouts. Raft
// would go on sending heartbeats, and so keep healthy members from electing a new leader. The transport therefore
// sends nothing while this is true.
func (d *DiskTimers) Stalled(electionTimeout time.Duration) bool {
	longest := 10 * electionTimeout
	return d.Append.runningLongerThan(longest) || d.Apply.runningLongerThan(longest)
}

// WriteTimer times the write that is in progress, and adds up the time of those that have ended.
type WriteTimer struct {
	// Total is the time, in nanoseconds, that writes have taken. The timer's user may reset it.
	Total   atomic.Int64
	started atomic.Pointer[time.Time]
}

// NoteProgress restarts the timing of the write in progress, so that a long write is not taken for one that hangs.
func (w *WriteTimer) NoteProgress() { w.swap(new(time.Now())) }

func (w *WriteTimer) start() { w.started.Store(new(time.Now())) }

func (w *WriteTimer) stop() { w.swap(nil) }

func (w *WriteTimer) swap(next *time.Time) {
	if started := w.started.Swap(next); started != nil {
		w.Total.Add(int64(time.Since(*started)))
	}
}

func (w *WriteTimer) runningLongerThan(d time.Duration) bool {
	started := w.started.Load()
	return started != nil && time.Since(*started) > d
}
