package disk

import (
	"time"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/pb"
)

// usageMaxAge is how long an estimate of the disk's usage is reused to explain refusals.
const usageMaxAge = time.Second

type usageEstimate struct {
	diskspace.Usage
	at time.Time
}

// Usage returns an estimate of what takes up the disk. It reuses the last estimate if that is younger than maxAge.
func (k *Keeper) Usage(maxAge time.Duration) (diskspace.Usage, error) {
	if last := k.usage.Load(); last != nil && time.Since(last.at) < maxAge {
		return last.Usage, nil
	}
	u, err := k.machine.Usage()
	if err == nil {
		u.Log, u.Ballast = k.config.Dir.LogBytes(), k.config.Dir.Ballast()
		k.usage.Store(&usageEstimate{u, time.Now()})
	}
	return u, err
}

// Report measures this member's disk, and returns the report that the leader or a status request has asked
// for.
func (k *Keeper) Report(request *pb.SpaceRequest) (*pb.SpaceResponse, error) {
	applied := k.machine.Applied() // This is read first, so that the measurement covers these entries.
	m := k.measure()
	answer := &pb.SpaceResponse{
		Size: m.Total, Free: m.Free, Reserve: m.Reserve, Short: m.Short, Applied: applied, ExpectedFree: m.expectedFree, Congested: m.Congested,
		Reclaiming: m.reclaiming(), Encrypted: k.config.Encrypted,
	}
	if m.plan.Small {
		answer.Window = new(k.logWindow(m))
	}
	if !request.WithUsage && !m.Short {
		return answer, nil
	}
	maxAge := usageMaxAge
	if request.WithUsage {
		maxAge = 0
	}
	u, err := k.Usage(maxAge)
	answer.Usage = &pb.SpaceResponse_Usage{
		Records: u.Records, Indexes: u.Indexes, Feed: u.Feed, Replies: u.Replies,
		Unflushed: u.Unflushed, Reclaimable: u.Reclaimable, Log: u.Log, Ballast: u.Ballast,
	}
	return answer, err
}

// logWindow returns how many more bytes of log a member on a small disk can take before its next snapshot, and
// asks for that snapshot if it is due. The log's file never shrinks, so even a brief burst of writes has to be
// bounded.
func (k *Keeper) logWindow(m measurement) int64 {
	trailing, unsnapshotted := k.trailingLog(), k.store.Unsnapshotted()
	if unsnapshotted >= trailing {
		wait.Nudge(k.snapshotDue)
	}
	// The log may hold the trailing log, and as much again for the entries since the last snapshot.
	return int64(2*max(trailing, m.plan.TrailingLog)) - int64(unsnapshotted+k.uncut.Load())
}
