package disk

import (
	"context"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
)

const (
	storageCheck = 250 * time.Millisecond
	// idleAfter is how long a member must apply no entry to count as idle.
	idleAfter = 10 * time.Second
	// replayBudget bounds the time spent applying entries since the state was last flushed, because a start after
	// a crash spends that time again. A bound in bytes would not be enough: if the state is larger than the cache,
	// each small write reads from the disk.
	replayBudget = 1500 * time.Millisecond
)

// maintainLog takes snapshots and cuts the log. It also tells runCompactions when the member has become idle.
func (k *Keeper) maintainLog(ctx context.Context, idle chan struct{}) {
	ticker := time.NewTicker(storageCheck)
	defer ticker.Stop()
	var applied, flushes uint64
	changedAt, idleHandled := time.Now(), false
	for {
		select {
		case <-ticker.C:
		case <-k.snapshotDue:
		case <-ctx.Done():
			return
		}
		raft := k.config.Raft()
		if raft == nil {
			continue
		}
		if latest := k.machine.Applied(); latest != applied {
			applied, changedAt, idleHandled = latest, time.Now(), false
		}
		isIdle := !idleHandled && time.Since(changedAt) >= idleAfter
		if unsnapshotted := k.store.Unsnapshotted(); isIdle || unsnapshotted >= k.trailingLog() {
			// The log is also cut before a snapshot, because on a full disk the snapshot may have to wait for that room.
			if k.cutLog(raft) != nil {
				return
			}
			// Raft refuses a snapshot during a change of leader or members, and the store reports its own
			// failures. So an error here only means that the snapshot has to be tried again.
			if err := raft.Snapshot(ctx); err != nil {
				k.config.Log.Debug("took no snapshot", "error", err)
			}
			k.uncut.Store(unsnapshotted - min(unsnapshotted, k.store.Unsnapshotted()))
			k.config.AfterSnapshot()
		}
		if k.cutLog(raft) != nil || k.boundReplay(&flushes) != nil {
			return
		}
		if isIdle {
			idleHandled = true
			wait.Nudge(idle)
		}
	}
}

// cutLog deletes the entries that a snapshot covers, except for the trailing log.
func (k *Keeper) cutLog(raft *consensus.Raft) error {
	defer k.uncut.Store(0)
	// Up to HeldLog more is kept for a follower that is catching up, so that the entries it needs after a long install
	// are still there.
	trailing := k.trailingLog()
	needed := max(raft.OldestNeeded(), k.store.Tail(trailing+k.lastMeasurement().plan.HeldLog))
	return k.store.CutBefore(min(needed, k.store.Tail(trailing)))
}

// trailingLog returns the value of --trailing-log. The default is reduced on a small disk.
func (k *Keeper) trailingLog() uint64 {
	if !k.config.TrailingLogIsDefault {
		return k.config.TrailingLog
	}
	return min(k.config.TrailingLog, k.lastMeasurement().plan.TrailingLog)
}

// boundReplay flushes the state once replayBudget has been spent since the last flush. flushes is the state
// machine's count of flushes as of the previous call, and boundReplay updates it.
func (k *Keeper) boundReplay(flushes *uint64) error {
	if latest := k.machine.Flushes(); latest != *flushes {
		*flushes = latest
		k.config.Timers.Apply.Total.Store(0)
	}
	if time.Duration(k.config.Timers.Apply.Total.Load()) < replayBudget {
		return nil
	}
	k.config.Timers.Apply.Total.Store(0)
	err := k.machine.Sync()
	// Skip over this flush, so that the next call does not reset the timer. Entries that applied during the flush
	// are not in it, and their time must still count.
	*flushes = k.machine.Flushes()
	return err
}
