package disk

import (
	"context"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus/logstore"
)

// This file handles a disk that has filled despite the reserve, because something else writes to it.
// The ballast is a file that takes up space only so that it can be deleted then, to make room for removing data.

const (
	// ballastBelowFree is the free space under which a member keeps a ballast.
	ballastBelowFree = 8 << 30
	// logRetry is the pause before a write to the log that found the disk full is tried again.
	logRetry = 100 * time.Millisecond
)

// keepBallast deletes the ballast when the disk is almost full. It creates the ballast again once more than
// the disk plan's UpdateReserve would still be free afterwards. That happens before the member accepts new
// data again.
func (k *Keeper) keepBallast(m measurement) {
	switch {
	case m.Total == 0:
	case m.Free < m.plan.FlushReserve/2:
		k.ReleaseBallast()
	case m.Free < ballastBelowFree && m.Free > m.plan.UpdateReserve+m.plan.Ballast*5/4 && !m.Blocked && k.config.Dir.Ballast() != m.plan.Ballast:
		if err := k.config.Dir.MakeBallast(m.plan.Ballast); err != nil {
			k.config.Log.Debug("could not make the ballast", "error", err)
		}
	}
}

// ReleaseBallast deletes the ballast, and reports whether that freed any space.
func (k *Keeper) ReleaseBallast() bool {
	released := k.config.Dir.ReleaseBallast()
	if released {
		k.config.Log.Warn("the disk is full, so the ballast has been deleted to make room for removing data")
	}
	return released
}

// AwaitRoomForLog is called when a write to the log finds the disk full. It frees space or pauses, and reports
// whether to try the write again. Meanwhile the member acknowledges nothing, and a leader loses the lead as it
// does when its disk hangs.
func (k *Keeper) AwaitRoomForLog(ctx context.Context) bool {
	if k.ReleaseBallast() {
		return true
	}
	if k.warnings.Allow("log") {
		k.config.Log.Error("the disk has no room for the log, so this member waits until it has; free some space on it", "data", k.config.Dir.String())
	}
	return wait.For(ctx, logRetry)
}

// MakeRoomToStart frees what it can on a disk that is short of space, before anything is written to it.
func MakeRoomToStart(dir *datadir.Dir, files vfs.FS, log *slog.Logger) {
	usage, err := files.GetDiskUsage(dir.String())
	plan := diskspace.PlanFor(usage.TotalBytes)
	if err != nil || usage.AvailBytes >= plan.Reserve+plan.Reserve/8 {
		return
	}
	if usage.AvailBytes < plan.FlushReserve/2 {
		dir.ReleaseBallast()
	}
	// A log that is absent or damaged is dealt with when it is opened.
	if err := logstore.ReleaseFreePages(dir.LogPath()); err != nil {
		log.Debug("could not free the unused pages of the log", "error", err)
	}
}
