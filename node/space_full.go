package node

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus/logstore"
)

// This file is for a disk that has filled despite the reserve, because something else writes to it.

const (
	// ballastBelow is the free space under which a member keeps a ballast.
	ballastBelow = 8 << 30
	// logRetry is the pause before a write to the log that found the disk full is tried again.
	logRetry = 100 * time.Millisecond
)

// keepBallast releases the ballast once the disk is all but full, and makes it
// again once that leaves room to work in. It is made before new data is taken again.
func (n *Node) keepBallast(m measurement) {
	switch {
	case m.Total == 0:
	case m.Free < m.plan.FlushReserve/2:
		n.releaseBallast()
	case m.Free < ballastBelow && m.Free > m.plan.UpdateReserve+m.plan.Ballast*5/4 && !m.Blocked && n.dir.Ballast() != m.plan.Ballast:
		if err := n.dir.MakeBallast(m.plan.Ballast); err != nil {
			n.log.Debug("could not make the ballast", "error", err)
		}
	}
}

// releaseBallast reports whether it has freed any space.
func (n *Node) releaseBallast() bool {
	released := n.dir.ReleaseBallast()
	if released {
		n.log.Warn("the disk is full, so the ballast has been deleted to make room for removing data")
	}
	return released
}

// awaitRoomForLog is called when the log cannot be written, and reports whether to try
// again. The member acknowledges nothing meanwhile, and gives up the lead as on a disk that hangs.
func (n *Node) awaitRoomForLog() bool {
	if n.releaseBallast() {
		return true
	}
	if n.disk.warnings.allow("log") {
		n.log.Error("the disk has no room for the log, so this member waits until it has; free some space on it", "data", n.config.Dir)
	}
	return wait.For(n.ctx, logRetry)
}

// makeRoomToStart frees what it can on a disk that is short of space, before anything is written to it.
func (n *Node) makeRoomToStart() {
	usage, err := n.config.StateFS.GetDiskUsage(n.config.Dir)
	plan := diskspace.PlanFor(usage.TotalBytes)
	if err != nil || usage.AvailBytes >= plan.Reserve+plan.Reserve/8 {
		return
	}
	if usage.AvailBytes < plan.FlushReserve/2 {
		n.dir.ReleaseBallast()
	}
	// A log that is absent or damaged is dealt with when it is opened.
	if err := logstore.ReleaseFreePages(n.dir.LogPath()); err != nil {
		n.config.Logger.Debug("could not free the unused pages of the log", "error", err)
	}
}

// explainFullDisk replaces the error of a start that failed for lack of space, which might otherwise pass for damage.
func (n *Node) explainFullDisk(err error) error {
	if !diskspace.IsFull(err) {
		return err
	}
	const enough = 16 << 20
	return fmt.Errorf("the disk of %s is full, and the member has nothing on it that it can give up; "+
		"free %s on it and start again, and delete nothing in that directory", n.config.Dir, humanize.IBytes(enough))
}

// closeState ignores a last flush that finds no room, since the log has all that it would write.
func (n *Node) closeState() error {
	if err := n.machine.Close(); !diskspace.IsFull(err) {
		return err
	}
	return nil
}
