package metrics

import "github.com/lapse/lapse/node"

var (
	memberInfo        = describe("lapse_member_info", "Always 1. The cluster's id is empty until the member has joined one.", "member", "cluster_id")
	ready             = describe("lapse_ready", "1 while the member can serve, as /readyz says.")
	revision          = describe("lapse_revision", "The last revision that the member has applied.")
	certificateExpiry = describe("lapse_certificate_expiry_timestamp_seconds", "When the certificate in use, or one that signs it, expires.")

	versionInfo     = describe("lapse_version_info", "Always 1. The release that the member runs.", "version")
	peerVersionInfo = describe("lapse_peer_version_info", "Always 1. The release that another member runs, if it answered during this scrape.", "peer", "version")
	clusterFormat   = describe("lapse_cluster_format", "The cluster's data format, as far as the member knows.")
	maxFormat       = describe("lapse_max_format", "The highest data format that the member's release supports.")

	isLeader      = describe("lapse_raft_is_leader", "1 while the member leads.")
	hasLeader     = describe("lapse_raft_has_leader", "1 while the member knows a leader.")
	leaderChanges = describe("lapse_raft_leader_changes_total", "Times that the member has learnt of a leader, after another or none.")
	term          = describe("lapse_raft_term", "The current term, which rises with each election.")
	lastIndex     = describe("lapse_raft_last_index", "The last entry of the member's log.")
	commitIndex   = describe("lapse_raft_commit_index", "The last entry that the member knows to be committed.")
	appliedIndex  = describe("lapse_raft_applied_index", "The last entry that the member has applied.")
	logBytes      = describe("lapse_raft_log_bytes", "The size of the entries that the member keeps.")
	voters        = describe("lapse_raft_voters", "Members with a vote.")
	nonVoters     = describe("lapse_raft_non_voters", "Replicas, and members that are joining.")

	peerReachable  = describe("lapse_peer_reachable", "1 if another member answered during this scrape.", "peer")
	clockOffset    = describe("lapse_clock_offset_seconds", "Another member's wall clock minus this one's.", "peer")
	maxClockOffset = describe("lapse_clock_max_offset_seconds", "The value of --max-clock-offset.")
	clockAhead     = describe("lapse_clock_ahead_seconds", "On the leader, how far the cluster's clock is ahead of machines that were set back.")

	diskFree    = describe("lapse_disk_free_bytes", "Free space on the file system of the data directory.")
	diskSize    = describe("lapse_disk_size_bytes", "The size of the file system of the data directory.")
	diskReserve = describe("lapse_disk_reserve_bytes", "The free space below which new data is refused.")
	diskShort   = describe("lapse_disk_short", "1 while new data is refused because of the member's disk.")
	encrypted   = describe("lapse_disk_encrypted", "1 if the member's state and log are encrypted.")
	diskUsed    = describe("lapse_disk_used_bytes", "An estimate of what one part of the data directory takes on disk.", "part")
	unflushed   = describe("lapse_disk_unflushed_bytes", "What the member has applied and has yet to write to its state on disk.")
)

func (s sink) member(v node.Stats) {
	s.gauge(ready, oneIf(v.Ready))
	s.gauge(revision, float64(v.Revision))

	s.gauge(versionInfo, 1, v.Version)
	s.gauge(clusterFormat, float64(v.Format))
	s.gauge(maxFormat, float64(v.MaxFormat))

	s.gauge(isLeader, oneIf(v.Leads))
	s.gauge(hasLeader, oneIf(v.HasLeader))
	s.counter(leaderChanges, v.LeaderChanges)
	s.gauge(term, float64(v.Term))
	s.gauge(lastIndex, float64(v.Last))
	s.gauge(commitIndex, float64(v.Commit))
	s.gauge(appliedIndex, float64(v.Applied))
	s.gauge(logBytes, float64(v.LogBytes))
	s.gauge(voters, float64(v.Voters))
	s.gauge(nonVoters, float64(v.NonVoters))

	for _, peer := range v.Peers {
		if s.gauge(peerReachable, oneIf(peer.Reachable), peer.Name); peer.Reachable {
			s.gauge(clockOffset, peer.ClockOffset.Seconds(), peer.Name)
			s.gauge(peerVersionInfo, 1, peer.Name, peer.Version)
		}
	}
	s.gauge(maxClockOffset, v.MaxClockOffset.Seconds())
	s.gauge(clockAhead, v.ClockAhead.Seconds())

	if v.Disk.Total > 0 { // Some file systems cannot report their size.
		s.gauge(diskFree, float64(v.Disk.Free))
		s.gauge(diskSize, float64(v.Disk.Total))
		s.gauge(diskReserve, float64(v.Disk.Reserve))
	}
	s.gauge(diskShort, oneIf(v.Disk.Short))
	s.gauge(encrypted, oneIf(v.Disk.Encrypted))
	s.gauge(diskUsed, float64(v.Usage.Records), "records")
	s.gauge(diskUsed, float64(v.Usage.Indexes), "indexes")
	s.gauge(diskUsed, float64(v.Usage.Feed), "feed")
	s.gauge(diskUsed, float64(v.Usage.Replies), "replies")
	s.gauge(diskUsed, float64(v.Usage.Log), "log")
	s.gauge(diskUsed, float64(v.Usage.Reclaimable), "reclaimable")
	s.gauge(diskUsed, float64(v.Usage.Ballast), "ballast")
	s.gauge(unflushed, float64(v.Usage.Unflushed))
}
