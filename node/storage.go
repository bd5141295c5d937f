package node

import (
	"time"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
)

const (
	storageCheck = 250 * time.Millisecond
	// idleAfter is how long a member must apply no entry to count as idle.
	idleAfter = 10 * time.Second
	// A member that is short of space rewrites its state once 1/shortShare of the state is deleted data.
	shortShare = 128
	// reclaimCheck is how often a member that has ample room looks for removed data to compact away.
	reclaimCheck = 2 * time.Second
	// replayBudget bounds the time spent applying entries since the state was last flushed, because a start after
	// a crash spends that time again. A bound in bytes would not be enough: if the state is larger than the cache,
	// each small write reads from the disk.
	replayBudget = 1500 * time.Millisecond
)

// maintainStorage takes snapshots and cuts the log. It also tells runCompactions when the member has become idle.
func (n *Node) maintainStorage() {
	ticker := time.NewTicker(storageCheck)
	defer ticker.Stop()
	idle := make(chan struct{}, 1)
	n.tasks.Go(func() { n.runCompactions(idle) })
	var applied, flushes uint64
	changedAt, idleHandled := time.Now(), false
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
			applied, changedAt, idleHandled = latest, time.Now(), false
		}
		isIdle := !idleHandled && time.Since(changedAt) >= idleAfter
		trailing := n.trailingLog()
		if unsnapshotted := n.store.Unsnapshotted(); isIdle || unsnapshotted >= trailing {
			// Raft refuses a snapshot during a change of leader or members, and the store reports its own
			// failures. So an error here only means that the snapshot has to be tried again.
			if err := r.Raft.Snapshot(n.ctx); err != nil {
				n.log.Debug("took no snapshot", "error", err)
			}
			n.disk.uncut.Store(unsnapshotted - min(unsnapshotted, n.store.Unsnapshotted()))
			n.forgetRemoved(r)
		}
		if n.boundReplay(&flushes) != nil {
			return
		}
		// Up to HeldLog more is kept for a follower that is catching up, so that the entries it needs after a long
		// install are still there.
		needed := max(r.Raft.OldestNeeded(), n.store.Tail(trailing+n.lastMeasurement().plan.HeldLog))
		if n.store.CutBefore(min(needed, n.store.Tail(trailing))) != nil {
			return
		}
		n.disk.uncut.Store(0)
		if isIdle {
			idleHandled = true
			wait.Nudge(idle)
		}
	}
}

// trailingLog returns the value of --trailing-log. The default is reduced on a small disk.
func (n *Node) trailingLog() uint64 {
	if n.config.TrailingLog != defaultTrailingLog {
		return n.config.TrailingLog
	}
	return min(n.config.TrailingLog, n.lastMeasurement().plan.TrailingLog)
}

// boundReplay flushes the state once replayBudget has been spent since the last flush. flushes is the state
// machine's count of flushes as of the previous call, and boundReplay updates it.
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
	// Skip over this flush, so that the next call does not reset the timer. Entries that applied during the flush
	// are not in it, and their time must still count.
	*flushes = n.machine.Flushes()
	return err
}

// runCompactions compacts deleted data out of the state. It has its own goroutine, apart from maintainStorage,
// because a compaction can take minutes, and because a snapshot on a full disk waits for the room that a
// compaction frees.
func (n *Node) runCompactions(idle <-chan struct{}) {
	for {
		pause, isIdle := reclaimCheck, false
		if m := n.lastMeasurement(); m.plan.Small || m.Short {
			pause = storageCheck
		}
		select {
		case <-time.After(pause):
		case <-idle:
			isIdle = true
		case <-n.ctx.Done():
			return
		}
		share := reclaimShare(n.lastMeasurement(), isIdle)
		if share == 0 && n.machine.WorthReclaiming() {
			// Rewrite the state once half of it is deleted data, as an idle member does.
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

// reclaimShare returns how much deleted data makes it worth rewriting the state: 1/share of the state. The less
// room there is, the smaller that fraction. It returns 0 if the state should not be rewritten.
func reclaimShare(m measurement, idle bool) (share uint64) {
	switch {
	case m.Short && idle:
		return 8 * shortShare
	case m.Short:
		return shortShare
	case m.Total > 0 && m.Garbage > m.room()/2:
		return 16 // Compact early, before writers have to be stopped for it.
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
