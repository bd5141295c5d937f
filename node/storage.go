package node

import (
	"time"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
)

const (
	storageCheck = 250 * time.Millisecond
	// idleAfter is how long without an entry counts as idle.
	idleAfter = 10 * time.Second
	// A member that is short of space rewrites its state once one part in shortShare of it has been removed.
	shortShare = 128
	// reclaimCheck is how often a member that has ample room looks for removed data to compact away.
	reclaimCheck = 2 * time.Second
	// replayBudget bounds the time spent applying since the state was last
	// flushed, as a start after a crash spends it again. A bound in bytes would
	// not do: small writes to a state beyond the cache each read from disk.
	replayBudget = 1500 * time.Millisecond
)

// maintainStorage takes snapshots, cuts the log, and tells reclaim when the member has gone idle.
func (n *Node) maintainStorage() {
	ticker := time.NewTicker(storageCheck)
	defer ticker.Stop()
	idle := make(chan struct{}, 1)
	n.tasks.Go(func() { n.runCompactions(idle) })
	var applied, flushes uint64
	changedAt, rested := time.Now(), false
	for {
		select {
		case <-ticker.C:
		case <-n.disk.snapshotDue:
		case <-n.ctx.Done():
			return
		}
		r := n.leaderState.Load()
		if r.Raft == nil {
			continue
		}
		if latest := n.machine.Applied(); latest != applied {
			applied, changedAt, rested = latest, time.Now(), false
		}
		rest := !rested && time.Since(changedAt) >= idleAfter
		trailing := n.trailingLog()
		if unsnapshotted := n.store.Unsnapshotted(); rest || unsnapshotted >= trailing {
			// Raft refuses during a change of leader or members, and the store
			// reports its own failures, so an error only means to try again.
			if err := r.Raft.Snapshot(n.ctx); err != nil {
				n.log.Debug("took no snapshot", "error", err)
			}
			n.disk.uncut.Store(unsnapshotted - min(unsnapshotted, n.store.Unsnapshotted()))
			n.forgetRemoved(r)
		}
		if n.boundReplay(&flushes) != nil {
			return
		}
		// More is kept for a follower that is catching up, so that what it needs after a long install is still there.
		needed := max(r.Raft.OldestNeeded(), n.store.Tail(trailing+n.lastMeasurement().plan.HeldLog))
		if n.store.CutBefore(min(needed, n.store.Tail(trailing))) != nil {
			return
		}
		n.disk.uncut.Store(0)
		if rest {
			rested = true
			wait.Nudge(idle)
		}
	}
}

// trailingLog is --trailing-log, whose default is fitted to the disk.
func (n *Node) trailingLog() uint64 {
	if n.config.TrailingLog != Defaults().TrailingLog {
		return n.config.TrailingLog
	}
	return min(n.config.TrailingLog, n.lastMeasurement().plan.TrailingLog)
}

// boundReplay flushes the state if that is due. It is given the count of flushes that it last saw.
func (n *Node) boundReplay(flushes *uint64) error {
	if latest := n.machine.Flushes(); latest != *flushes {
		*flushes = latest
		n.diskTimers.Apply.Total.Store(0)
	}
	if time.Duration(n.diskTimers.Apply.Total.Load()) < replayBudget {
		return nil
	}
	n.diskTimers.Apply.Total.Store(0)
	err := n.machine.Sync()
	// What has applied meanwhile is not in that flush, and so still counts.
	*flushes = n.machine.Flushes()
	return err
}

// runCompactions runs beside maintainStorage, since a compaction can take minutes, and
// since a snapshot on a full disk waits for the room that it frees.
func (n *Node) runCompactions(idle <-chan struct{}) {
	for {
		pause, rest := reclaimCheck, false
		if m := n.lastMeasurement(); m.plan.Small || m.Short {
			pause = storageCheck
		}
		select {
		case <-time.After(pause):
		case <-idle:
			rest = true
		case <-n.ctx.Done():
			return
		}
		share := reclaimShare(n.lastMeasurement(), rest)
		if share == 0 && n.machine.WorthReclaiming() {
			share = 2
		}
		if share == 0 {
			continue
		}
		if err := n.machine.Reclaim(n.ctx, share); diskspace.IsFull(err) {
			wait.For(n.ctx, time.Second) // measureDisk logs that.
		} else if err != nil && n.ctx.Err() == nil {
			n.log.Warn("could not free the space of removed records", "error", err)
		}
	}
}

// reclaimShare says what is worth rewriting the state for: one part in share
// of it, which is the smaller the less room there is. It is 0 if nothing is.
func reclaimShare(m measurement, idle bool) (share uint64) {
	switch {
	case m.Short && idle:
		return 8 * shortShare
	case m.Short:
		return shortShare
	case m.Total > 0 && m.Garbage > m.room()/2:
		return 16 // Now, so that writers need not be stopped for it.
	case idle:
		return 2
	}
	return 0
}

// forgetRemoved drops the addresses of former members.
func (n *Node) forgetRemoved(r *leaderState) {
	if !r.caughtUp.Load() {
		return
	}
	var ids []string
	for _, m := range r.Raft.Members() {
		ids = append(ids, m.ID)
	}
	n.cluster.Forget(ids)
}
