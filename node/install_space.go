package node

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/errcode"
)

// A snapshot is built beside the old state. It leaves a margin free that is less than Disk.Reserve,
// because a member that is short of space must still be able to replace its state with a smaller one.

// outOfSpaceLasts is how long the size of a failed install is used. It is limited because the leader's state may shrink.
const outOfSpaceLasts = time.Minute

// outOfSpace is an install that ran out of space on the way, because its sender
// gave no size or too small a one. The bytes that had arrived stand in for the size
// of the next snapshot. Otherwise each of Raft's retries would fill the disk again.
type outOfSpace struct {
	bytes uint64
	at    time.Time
}

// checkInstallSpace is called for each piece of a snapshot, with the bytes
// received before it, and the size that it announces. The caller holds installs.receiving.
func (n *Node) checkInstallSpace(received, announced uint64) error {
	usage, err := n.config.StateFS.GetDiskUsage(n.dir.StatePath())
	if err != nil {
		return nil //nolint:nilerr // A file system that cannot tell fails its writes when it is full.
	}
	free, margin := usage.AvailBytes, diskspace.PlanFor(usage.TotalBytes).InstallMargin
	if received > 0 {
		if free >= margin {
			return nil
		}
		n.installs.lastOutOfSpace = outOfSpace{received, time.Now()}
		return errcode.New(errcode.NoSpace, "the disk of %s has no room for a snapshot: only %s were free after %s of it; give it more space",
			n.name, humanize.IBytes(free), humanize.IBytes(received))
	}
	size := announced
	if last := n.installs.lastOutOfSpace; time.Since(last.at) < outOfSpaceLasts {
		size = max(size, last.bytes)
	}
	if free >= margin && free-margin >= size {
		return nil
	}
	return errcode.New(errcode.NoSpace, "the disk of %s has no room for a snapshot: %s are free, and it needs at least %s; give it more space",
		n.name, humanize.IBytes(free), humanize.IBytes(size+margin))
}
