package proposer

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/node/admission"
)

// This file decides which commands go into the next entry. Every read and write waits for the entry in flight.
// Large writes also leave each member with flushes and compactions to do, which slow the entries after them. So
// while small requests are arriving, large writes go in smaller entries, and pause after an entry that was slow.
const (
	// recentWindow is how long after a small request the proposer expects more of them.
	recentWindow = time.Second
	// sharedEntryBytes bounds the large writes in one entry, in place of entryBytes, while small writes are
	// arriving.
	sharedEntryBytes = 256 << 10
	// Large writes pause for pauseFactor times as long as an entry took beyond quickEntry, and for at most
	// maxPause.
	pauseFactor          = 4
	quickEntry, maxPause = 15 * time.Millisecond, 400 * time.Millisecond
)

// large reports whether the proposal is a client's command of more than admission.Small bytes for each write of
// its chain.
func (p *Proposal) large() bool {
	return p.rank == Ordinary && p.size > admission.Small*(1+len(p.command.Chain))
}

func recently(at *atomic.Int64) bool { return time.Since(time.Unix(0, at.Load())) < recentWindow }

// take removes the next entry's proposals from the queue. If single is set, it takes only one.
//
// The leader's own commands and small writes go first, and large writes take the room that is left. If no large
// write fits, the next entry takes one whatever its size. So a small write waits for one large entry at most, and
// large writes are not starved.
func (p *Proposer) take(single bool) (taken []*Proposal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// size is the bytes taken so far, and clients is the part of them that clients sent. closed is set once the entry
	// may take nothing more, because a command has to be alone in its entry.
	size, clients, closed := 0, 0, false
	pick := func(room int, wanted func(*Proposal) bool) {
		for _, next := range p.queue {
			if !wanted(next) {
				continue
			}
			alone := single || kinds.OfCommand(next.command).Alone
			full := len(taken) >= entryCommands || size+next.size > room
			if len(taken) > 0 && (closed || alone || full && !next.deferred) {
				next.deferred, closed = next.large() && !slices.ContainsFunc(taken, (*Proposal).large), closed || alone
				return
			}
			if next.rank == Ordinary {
				clients += next.size
			}
			taken, size, next.taken, next.deferred, closed = append(taken, next), size+next.size, true, false, alone
		}
	}
	pick(entryBytes, func(one *Proposal) bool { return one.rank == Urgent })
	pick(entryBytes, func(one *Proposal) bool { return one.rank == Ordinary && !one.large() })
	paused := time.Now().Before(p.pausedUntil)
	switch {
	case paused:
	case recently(&p.smallWriteAt):
		pick(min(size+sharedEntryBytes, entryBytes), (*Proposal).large)
	default:
		pick(entryBytes, (*Proposal).large)
	}
	if p.expected = 0; len(taken) >= busyCommands || clients >= busyBytes {
		p.busyAt = time.Now()
	}
	p.queue, p.bytes = slices.DeleteFunc(p.queue, func(one *Proposal) bool { return one.taken }), p.bytes-size
	for _, one := range taken {
		one.taken = false // It may be put back.
	}
	if slices.ContainsFunc(p.queue, func(one *Proposal) bool { return !paused || !one.large() }) {
		wait.Nudge(p.work)
	}
	return taken
}

// pauseLargeWrites is told how long an entry took. If the entry was slow and held large writes, and small requests
// are arriving, it pauses large writes.
//
// Recent reads cause a pause only after an entry of at least storage.LargeEntry, because imports and Evaluate make
// reads of their own. After such an entry, a slow entry of any size lengthens the pause, since it shows that the
// members are still busy.
func (p *Proposer) pauseLargeWrites(batch []*Proposal, took time.Duration) {
	large := 0
	for _, one := range batch {
		if one.large() {
			large += one.size
		}
	}
	now := time.Now()
	if large >= storage.LargeEntry && recently(&p.readAt) || large >= sharedEntryBytes/2 && recently(&p.smallWriteAt) {
		p.pauseLimit, p.pauseGrows = now.Add(maxPause), large >= storage.LargeEntry
	} else if !p.pauseGrows {
		return
	}
	pause := min(pauseFactor*(took-quickEntry), p.pauseLimit.Sub(now))
	p.mu.Lock()
	defer p.mu.Unlock()
	if pause > 0 && now.Add(pause).After(p.pausedUntil) {
		p.pausedUntil = now.Add(pause)
		time.AfterFunc(pause, func() { wait.Nudge(p.work) })
	}
}
