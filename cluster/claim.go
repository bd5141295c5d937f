package cluster

import (
	"fmt"
	"net"
	"time"
)

// A member that has lost its disk, and is started without --join, cannot tell that
// it ever belonged to a cluster. If it founded a new one, clients of the old cluster
// would write to it at the address that they know, and lose those writes.
//
// The old cluster still has that member in its configuration. Its leader, its candidates and its
// replicas keep dialling the lost member's address, at least once in two election timeouts. Such a
// connection is a claim on this node's address. So:
//
//   - A node that would found a cluster alone first listens for claims.
//   - No node founds a cluster while it is claimed. If the claim is for its own name,
//     it joins the claiming cluster when that reaches it by gossip, and replaces the lost member.
//     The exception is a node with a restored state (Config.HoldsData), which founds
//     its cluster without regard to claims.
//   - A node that has founded a cluster already, because the old one could not reach it,
//     refuses requests and new members while it is claimed under its own name. It
//     listens again at each start, since a restart would otherwise end the refusal.

// addressClaim is a connection from another cluster, meant for a member that used to have this node's address.
type addressClaim struct {
	cluster string
	// name is the name of the member that the connection was meant for. Lapse 1.0.0 does not send it.
	name string
	at   time.Time
}

// maxClaimInterval bounds how long a node listens for claims when it starts. It is enough with any election
// timeout, because a leader retries its calls to a member several times a second.
const maxClaimInterval = 5 * time.Second

// claimInterval returns the longest time, with a margin, that a running cluster leaves between two claims.
func (c *Cluster) claimInterval() time.Duration {
	return min(max(time.Second, 3*c.config.ElectionTimeout), maxClaimInterval)
}

// noteClaim is given a handshake that was meant for another member. It records a claim if the handshake comes from
// a cluster that is neither this node's own nor the one that it was recovered from.
func (c *Cluster) noteClaim(g handshakeRequest) {
	if self := c.Self(); g.Cluster != "" && g.Cluster != self.Cluster && g.Cluster != self.Former {
		c.lastClaim.Store(&addressClaim{cluster: g.Cluster, name: g.ToName, at: time.Now()})
	}
}

// currentClaim returns the last claim, or nil if there has been none for three times claimInterval.
func (c *Cluster) currentClaim() *addressClaim {
	if last := c.lastClaim.Load(); last != nil && time.Since(last.at) < 3*c.claimInterval() {
		return last
	}
	return nil
}

// isForOwnName reports whether a claim is for a member of this node's name. A claim without a name, as from 1.0.0,
// counts as one.
func (c *Cluster) isForOwnName(claim *addressClaim) bool {
	return claim.name == "" || claim.name == c.Self().Name
}

// checkMayFound returns the reason why this node must not found a cluster now, or nil if it may.
func (c *Cluster) checkMayFound() error {
	switch claim := c.currentClaim(); {
	case c.config.HoldsData:
		// A node with a restored state cannot join a cluster, so a claim does not keep it from founding one.
	case claim != nil && c.isForOwnName(claim):
		return fmt.Errorf("the running cluster %s has a member at this address; this node will replace that member as soon as "+
			"gossip reaches it, which --join makes quicker", claim.cluster)
	case claim != nil:
		return fmt.Errorf("the running cluster %s has its member %.64s at this address; to join that cluster, give --join; "+
			"to found another, give another --peer and --gossip", claim.cluster, claim.name)
	case len(c.config.Voters) == 1:
		return c.checkListenedForClaims()
	}
	return nil
}

// checkListenedForClaims returns an error until this node has run for long enough that any claim would have arrived.
func (c *Cluster) checkListenedForClaims() error {
	if time.Since(c.started) >= c.claimInterval() || !c.hasFixedPeerPort() {
		return nil
	}
	return fmt.Errorf("%s has just started, and listens for %v for a cluster that has a member at its address", c.Self().Name, c.claimInterval())
}

// hasFixedPeerPort reports false if the system chose the peer port. No cluster can know such a port, so none can
// claim it.
func (c *Cluster) hasFixedPeerPort() bool {
	_, port, _ := net.SplitHostPort(c.config.Peer)
	return port != "0" || c.config.AdvertisePeer != ""
}

// CheckNotClaimed returns an error if this node founded its cluster alone, and either another cluster is claiming
// its address under its name, or the node has not yet listened for long enough to rule that out. The node must
// serve no request while there is an error.
func (c *Cluster) CheckNotClaimed() error {
	claim := c.currentClaim()
	switch {
	case len(c.Self().Founders) != 1:
		return nil
	case claim == nil || !c.isForOwnName(claim):
		return c.checkListenedForClaims()
	}
	return fmt.Errorf("%s has founded a cluster by itself, but the running cluster %s has a member of that name at this address; "+
		"to return to that cluster, move this node's data directory away, and start it with --join; "+
		"to keep this one, or to export its data, give it another --peer, or stop the members of that cluster", c.Self().Name, claim.cluster)
}

// mayJoin reports whether this node may join a cluster that it has met in the gossip.
func (c *Cluster) mayJoin() bool {
	claim := c.currentClaim()
	return len(c.config.Join) > 0 || len(c.config.Voters) > 1 || claim != nil && c.isForOwnName(claim)
}
