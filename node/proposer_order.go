package node

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/node/admission"
)

// Every read and write waits for the entry in flight. And large writes leave each member
// flushes and compactions to do, which slow the entries after them. So while there are
// small requests, large writes go in smaller entries, and rest after one that was slow.
const (
	// recentWindow is how long after a small request that others are expected.
	recentWindow = time.Second
	// sharedEntryBytes stands in place of entryBytes for large writes, while there are small ones.
	sharedEntryBytes = 256 << 10
	// They rest for pauseFactor times as long as an entry took beyond quickEntry, and for up to longestPause.
	pauseFactor              = 4
	quickEntry, longestPause = 15 * time.Millisecond, 400 * time.Millisecond
)

func (p *proposal) large() bool { return p.rank == ordinary && p.size > admission.Small }

func recently(at *atomic.Int64) bool { return time.Since(time.Unix(0, at.Load())) < recentWindow }

// take removes the next entry's proposals from the queue; only one if single is set.
//
// The leader's own commands and small writes go first, and large writes take the room that is
// left. If that is too little for any, the next entry takes one whatever its size. So a
// small write waits for one large entry at most, and large writes are not starved.
func (p *proposer) take(single bool) (taken []*proposal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	size, clients, closed := 0, 0, false
	pick := func(room int, wanted func(*proposal) bool) {
		for _, next := range p.queue {
			if !wanted(next) {
				continue
			}
			alone := single || kinds.OfCommand(next.command).Alone
			full := len(taken) >= entryCommands || size+next.size > room
			if len(taken) > 0 && (closed || alone || full && !next.passedOver) {
				next.passedOver, closed = next.large() && !slices.ContainsFunc(taken, (*proposal).large), closed || alone
				return
			}
			if next.rank == ordinary {
				clients += next.size
			}
			taken, size, next.taken, next.passedOver, closed = append(taken, next), size+next.size, true, false, alone
		}
	}
	pick(entryBytes, func(one *proposal) bool { return one.rank == urgent })
	pick(entryBytes, func(one *proposal) bool { return one.rank == ordinary && !one.large() })
	paused := time.Now().Before(p.pausedUntil)
	switch {
	case paused:
	case recently(&p.smallWriteAt):
		pick(min(size+sharedEntryBytes, entryBytes), (*proposal).large)
	default:
		pick(entryBytes, (*proposal).large)
	}
	if p.expected = 0; len(taken) >= busyCommands || clients >= busyBytes {
		p.busyAt = time.Now()
	}
	p.queue, p.bytes = slices.DeleteFunc(p.queue, func(one *proposal) bool { return one.taken }), p.bytes-size
	for _, one := range taken {
		one.taken = false // It may be put back.
	}
	if slices.ContainsFunc(p.queue, func(one *proposal) bool { return !paused || !one.large() }) {
		wait.Nudge(p.work)
	}
	return taken
}

// pauseLargeWrites is told how long an entry took. Reads count only against the largest entries,
// because an import, and a write through another door, make reads of their own.
// After one of the largest, a slow entry of any size lengthens the rest, since it shows that the members are still busy.
func (p *proposer) pauseLargeWrites(batch []*proposal, took time.Duration) {
	large := 0
	for _, one := range batch {
		if one.large() {
			large += one.size
		}
	}
	now := time.Now()
	if large >= storage.LargeEntry && recently(&p.readAt) || large >= sharedEntryBytes/2 && recently(&p.smallWriteAt) {
		p.pauseLimit, p.pauseGrows = now.Add(longestPause), large >= storage.LargeEntry
	} else if !p.pauseGrows {
		return
	}
	rest := min(pauseFactor*(took-quickEntry), p.pauseLimit.Sub(now))
	p.mu.Lock()
	defer p.mu.Unlock()
	if rest > 0 && now.Add(rest).After(p.pausedUntil) {
		p.pausedUntil = now.Add(rest)
		time.AfterFunc(rest, func() { wait.Nudge(p.work) })
	}
}
