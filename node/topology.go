package node

import (
	"cmp"
	"slices"
)

// Topology is who is in the cluster, as far as one member knows without asking.
type Topology struct {
	Term uint64
	// Members is in order of name, and empty until the member is in a cluster.
	Members []TopologyMember
}

// TopologyMember is one member of a Roster.
type TopologyMember struct {
	Name string
	// MongoDB is where drivers reach it; empty if that door is shut.
	MongoDB            string
	Self, Leads, Voter bool
	// Alive is gossip's word.
	Alive bool
}

// Topology needs no token, since a driver has to find a member before it can show one.
func (n *Node) Topology() (topology Topology) {
	r := n.leaderState.Load()
	if r.Raft != nil {
		topology.Term = r.Raft.Term()
	}
	for _, m := range r.Raft.Members() {
		topology.Members = append(topology.Members, TopologyMember{
			Name: m.Name, MongoDB: n.cluster.Addresses(m.ID).MongoDB,
			Self: m.ID == n.id, Leads: m.ID == r.Leader.ID, Voter: m.Voter, Alive: n.cluster.Alive(m.ID),
		})
	}
	slices.SortFunc(topology.Members, func(a, b TopologyMember) int { return cmp.Compare(a.Name, b.Name) })
	return topology
}

// ElectionNumber turns a Raft term into a number that also rises through a restore or
// a recovery, which start the terms again. It adds the revision that the new cluster
// counted on from. That is a time in microseconds, and so rises faster than terms do.
//
// A member of format 1 gives the bare term. So does this one while such a member may
// yet lead, or that leader's number would be below its predecessor's.
func (n *Node) ElectionNumber(term uint64) uint64 {
	view, err := n.machine.View()
	if err != nil {
		return term // The member is closed.
	}
	defer view.Release()
	if view.Format() < 2 {
		return term
	}
	return view.RestoredFrom() + term
}
