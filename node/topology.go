package node

import (
	"cmp"
	"net"
	"slices"
	"strconv"
)

// Topology lists the cluster's members, as far as one member knows them without asking the others.
type Topology struct {
	Term uint64
	// Members is in order of name, and empty until the member is in a cluster.
	Members []TopologyMember
}

// TopologyMember is one member in a Topology.
type TopologyMember struct {
	Name string
	// MongoDB and Redis are the addresses of the member's doors. The address is empty if the door is off.
	MongoDB, Redis     string
	Self, Leads, Voter bool
	// Alive is set if gossip considers the member to be running.
	Alive bool
}

// Topology returns the members that this member knows. It needs no token, since a driver has to find a member
// before it can authenticate.
func (n *Node) Topology() (topology Topology) {
	r := n.leaderState.Load()
	if r.Raft != nil {
		topology.Term = r.Raft.Term()
	}
	for _, m := range r.Raft.Members() {
		at := n.cluster.Addresses(m.ID)
		topology.Members = append(topology.Members, TopologyMember{
			Name: m.Name, MongoDB: at.MongoDB, Redis: at.Redis,
			Self: m.ID == n.id, Leads: m.ID == r.Leader.ID, Voter: m.Voter, Alive: n.cluster.Alive(m.ID),
		})
	}
	slices.SortFunc(topology.Members, func(a, b TopologyMember) int { return cmp.Compare(a.Name, b.Name) })
	return topology
}

// ElectionNumber turns a Raft term into a number that keeps rising across a restore or a recovery, which start the
// terms again. It adds the revision at which the new cluster started. That revision is a time in microseconds, and
// so rises faster than terms do.
//
// At format 1 it returns the term itself, as release 1.0.0 does. A member of that release may still become the
// leader, and its number must not be below its predecessor's.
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

// memberAddresses lists the addresses at which the members are known to listen. Some may be empty.
func (n *Node) memberAddresses() (all []string) {
	for _, m := range n.leaderState.Load().Raft.Members() {
		at := n.cluster.Addresses(m.ID)
		all = append(all, at.Peer, at.Gossip, at.MongoDB, at.Redis)
		for _, address := range []string{at.Peer, at.Gossip} {
			host, _, _ := net.SplitHostPort(address) // An address that is not known gives no host.
			for _, port := range n.cluster.ClientPorts(m.ID) {
				all = append(all, net.JoinHostPort(host, strconv.Itoa(int(port))))
			}
		}
	}
	return all
}
