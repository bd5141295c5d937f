package node

import (
	"context"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/disk"
	"github.com/lapse/lapse/node/removals"
	"github.com/lapse/lapse/ttl"
)

// Stats is one member's statistics, from which package metrics answers a scrape.
type Stats struct {
	Ready, Leads, HasLeader bool
	// LeaderChanges counts the times that the member has learnt of a new leader.
	LeaderChanges, Term uint64
	// Last, Commit and Applied are indexes of the log.
	Last, Commit, Applied uint64
	LogBytes, Revision    uint64
	Voters, NonVoters     int
	Peers                 []PeerStats

	Version string
	// Format is the cluster's format, and MaxFormat is the highest that this release supports.
	Format, MaxFormat uint32

	// Now is the member's estimate of the cluster's time, by which the backlogs are counted.
	Now ttl.Time
	// ClockAhead is how far the cluster's clock is ahead of the wall clock. It is 0 unless the member leads.
	ClockAhead, MaxClockOffset time.Duration

	// Erasure describes the whole cluster, and its Retained is empty. ErasedThrough is the time through which this
	// member has erased, or 0.
	Erasure       Erasure
	ErasedThrough ttl.Time
	ErasurePasses uint64
	// Erasing is set while a pass rewrites this member's tables.
	Erasing bool

	Disk        disk.Status
	Usage       diskspace.Usage
	Collections []query.CollectionStats
	Consumers   []query.Consumer
	Actions     []query.Action
	Removals    removals.Totals
}

// PeerStats is the result of probing another member.
type PeerStats struct {
	Name      string
	Reachable bool
	// ClockOffset and Version are zero unless the member is Reachable.
	ClockOffset time.Duration
	Version     string
}

// Stats reads this member's own state, and probes the others. It needs no leader, writes nothing, and reads no
// record. The caller must check the token.
func (n *Node) Stats(ctx context.Context) (v Stats, err error) {
	r := n.leaderState.Load()
	members := r.Raft.Members()
	for _, m := range members {
		if m.Voter {
			v.Voters++
		} else {
			v.NonVoters++
		}
	}
	// The probes come first, because they may take a second, and the other figures should be fresh.
	var unreachable []string
	for probed := range n.probeAll(ctx, members.Without(n.id), probeTimeout) {
		peer := PeerStats{Name: probed.Name, Reachable: probed.response != nil, ClockOffset: probed.offset.Estimate}
		if peer.Reachable {
			peer.Version = pb.ReleaseOrFirst(probed.response.Release).Version
		} else {
			unreachable = append(unreachable, probed.ID)
		}
		v.Peers = append(v.Peers, peer)
	}
	v.Erasure = n.askErasure(ctx, &pb.ErasureRequest{}, unreachable...)
	v.ErasedThrough, v.ErasurePasses, v.Erasing = ttl.Time(n.eraser.Report(0).Through), n.eraser.Passes(), n.eraser.Rewriting()
	v.Version, v.Format, v.MaxFormat = n.config.Version, n.Format(), pb.MaxFormat
	n.addRaftStats(&v)
	_, v.ClockAhead = n.clock.Ahead()
	v.Now, v.MaxClockOffset, v.Disk, v.Removals = n.Now(), n.config.MaxClockOffset, n.disk.Status(), n.removals.Totals()
	if v.Usage, err = n.disk.Usage(0); err != nil {
		return v, err
	}
	if v.Collections, err = n.statsCollector.Collect(ctx, n.machine, v.Now); err != nil {
		return v, err
	}
	view, err := n.machine.View()
	if err != nil {
		return v, err
	}
	defer view.Release()
	v.Revision = view.Revision()
	if v.Actions, err = query.At(view, v.Now).Actions(""); err != nil {
		return v, err
	}
	v.Consumers, err = query.At(view, v.Now).Consumers("")
	return v, err
}

func (n *Node) addRaftStats(v *Stats) {
	r := n.leaderState.Load()
	v.Ready, v.Leads, v.HasLeader, v.LeaderChanges = n.Ready(), r.term != nil, r.Leader.ID != "", n.leaderChanges.Load()
	// Every applied entry is committed, although Raft's commit index is 0 after a start.
	v.Applied = n.machine.Applied()
	if v.Commit = v.Applied; r.Raft != nil {
		v.Term, v.Commit = r.Raft.Term(), max(v.Commit, r.Raft.CommitIndex())
	}
	last, _ := n.store.LastIndex() // It is read from memory.
	v.Last, v.LogBytes = max(last, v.Commit), n.store.Between(0, last)
}

// RemovalHistory returns a collection's removals in each of the last 60 whole seconds, oldest first.
// It checks no token, so the caller must have got the collection's id from a Read.
func (n *Node) RemovalHistory(collection uint64) []removals.Second {
	return n.removals.History(collection, n.Now())
}
