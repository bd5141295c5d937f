package disk

import (
	"context"
	"time"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
)

const (
	// A member that is short of space rewrites its state once 1/shortShare of the state is deleted data.
	shortShare = 128
	// reclaimCheck is how often a member that has ample room looks for removed data to compact away.
	reclaimCheck = 2 * time.Second
)

// runCompactions compacts deleted data out of the state. It has its own goroutine, apart from maintainLog,
// because a compaction can take minutes, and because a snapshot on a full disk waits for the room that a
// compaction frees.
func (k *Keeper) runCompactions(ctx context.Context, idle <-chan struct{}) {
	for {
		pause, isIdle := reclaimCheck, false
		if m := k.lastMeasurement(); m.plan.Small || m.Short {
			pause = storageCheck
		}
		select {
		case <-time.After(pause):
		case <-idle:
			isIdle = true
		case <-ctx.Done():
			return
		}
		if k.lastMeasurement().Blocked {
			// The pages of entries that have been cut may be the only room there is for the flush or the compaction.
			k.store.ReleaseDeleted()
		}
		share := reclaimShare(k.lastMeasurement(), isIdle)
		if share == 0 && k.machine.WorthReclaiming() {
			// Rewrite the state once half of it is deleted data, as an idle member does.
			share = 2
		}
		if share == 0 {
			continue
		}
		if err := k.machine.Reclaim(ctx, share); diskspace.IsFull(err) {
			wait.For(ctx, time.Second) // Keeper.measure logs that the disk is full.
		} else if err != nil && ctx.Err() == nil {
			k.config.Log.Warn("could not free the space of removed records", "error", err)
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
