package cluster

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/datadir"
)

const (
	minPause = 100 * time.Millisecond
	maxPause = 2 * time.Second
	// reportEvery is how often a member that is not yet in a cluster logs the reason.
	reportEvery = 5 * time.Second
)

// discover runs until Close. It contacts the members that are missing from the gossip, because memberlist never
// looks again for a member that it has declared dead. Until this member belongs to a cluster, it also tries to
// found or join one.
func (c *Cluster) discover() {
	saved := c.dir.Peers()
	hasMetMember, reported := false, time.Now()
	for pause := minPause; ; pause = min(pause*2, maxPause) {
		round := c.join(c.addressesToJoin())
		hasMetMember = hasMetMember || len(c.aliveMembers()) > 0
		if !hasMetMember && round.provesWrongCluster(len(c.config.Join)) {
			c.failure.Fail(fmt.Errorf("the data directory %s belongs to cluster %s, and the members at --join do not (%s); "+
				"check which of the two holds your data, and give the right --data or --join",
				c.dir, c.ID(), round.refusal))
			return
		}
		if round.otherKey != "" && time.Since(reported) >= reportEvery {
			c.log.Warn("a member at --join has another cluster key, or only one of the two has --certs", "address", round.otherKey)
			reported = time.Now()
		}
		if c.ID() == "" {
			if waiting := c.foundOrJoin(); waiting != nil && time.Since(reported) >= reportEvery {
				c.log.Warn("not yet in a cluster", "reason", waiting)
				reported = time.Now()
			}
			// Do not back off further while this member still has to found or join a cluster.
			pause = min(pause, 2*minPause)
		}
		saved = c.savePeers(saved)
		select {
		case <-c.gossipChanged:
		case <-time.After(pause):
		case <-c.ctx.Done():
			c.savePeers(saved)
			return
		}
	}
}

// aliveMembers returns, by id, the metadata of each other member that gossip considers alive. Metadata from an
// earlier start of a member is left out.
func (c *Cluster) aliveMembers() map[string]memberMeta {
	c.mu.Lock()
	defer c.mu.Unlock()
	metas := map[string]memberMeta{}
	for _, other := range c.alive {
		if other.Boot >= c.peers[other.ID].Boot {
			metas[other.ID] = other
		}
	}
	return metas
}

// addressesToJoin returns the gossip addresses to contact. It returns none if no member is missing from the
// gossip, or has refused a handshake.
func (c *Cluster) addressesToJoin() (addresses []string) {
	alive, names := c.aliveMembers(), map[string]bool{c.Self().Name: true}
	for _, other := range alive {
		names[other.Name] = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, peer := range c.peers {
		if !names[peer.Name] || slices.Contains(c.refusing, id) {
			addresses = append(addresses, peer.Gossip)
		}
	}
	c.refusing = nil
	absent := slices.ContainsFunc(c.config.Voters, func(name string) bool { return !names[name] })
	if len(addresses) > 0 || absent || len(alive) == 0 || c.ID() == "" {
		addresses = append(addresses, c.config.Join...)
	}
	return slices.Compact(slices.Sorted(slices.Values(addresses)))
}

// noteRefusal has discover contact a member's gossip address, because its peer port has refused a handshake. Most likely
// the member has lost its disk, and the node there knows no address to join. Gossip can take most of a minute to declare
// the old member dead.
func (c *Cluster) noteRefusal(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.refusing, id) {
		c.refusing = append(c.refusing, id)
	}
}

// joinRound summarizes one attempt to contact the addresses of --join. foreign counts those that refused this
// member because they belong to another cluster, and silent counts those that failed in any other way.
type joinRound struct {
	foreign, silent int
	refusal         string
	// otherKey is an address whose gossip this member cannot decrypt, if there was one.
	otherKey string
}

// provesWrongCluster reports whether this member, and not one of the others, is in the wrong cluster. That is so if
// most of the addresses of --join refused it, or if some refused it and none was silent.
func (r joinRound) provesWrongCluster(addresses int) bool {
	return r.foreign > 0 && (2*r.foreign > addresses || r.silent == 0)
}

// join contacts gossip addresses in parallel, and summarizes how the addresses of --join answered.
func (c *Cluster) join(addresses []string) (round joinRound) {
	failures, resolved := make([]error, len(addresses)), make([]string, len(addresses))
	var attempts sync.WaitGroup
	for i, address := range addresses {
		attempts.Go(func() {
			found, err := resolve(c.ctx, address)
			if resolved[i] = found.String(); err == nil {
				_, err = c.gossip.Join(resolved[i : i+1])
			}
			failures[i] = err
		})
	}
	attempts.Wait()
	for i, err := range failures {
		if err == nil || !slices.Contains(c.config.Join, addresses[i]) {
			continue
		}
		if strings.Contains(err.Error(), "decrypt") || strings.Contains(err.Error(), "encrypted") { // memberlist's errors can be told apart only by their text.
			round.otherKey = addresses[i]
		}
		// A refusal from the address of a known member does not count against this node. It means that a node of
		// another cluster has taken that address.
		if _, rest, found := strings.Cut(err.Error(), foreignText); found && !c.wasMemberAt(resolved[i]) {
			round.foreign++
			round.refusal = addresses[i] + " " + foreignText + strings.TrimSpace(rest)
		} else {
			round.silent++
		}
	}
	return round
}

func (c *Cluster) wasMemberAt(gossip string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(c.peers)), func(p datadir.Peer) bool { return p.Gossip == gossip })
}

// savePeers writes the known addresses to the data directory if they differ from saved. It returns the
// addresses that the directory then has.
func (c *Cluster) savePeers(saved map[string]datadir.Peer) map[string]datadir.Peer {
	c.mu.Lock()
	peers := maps.Clone(c.peers)
	c.mu.Unlock()
	if maps.Equal(peers, saved) {
		return saved
	}
	if err := c.dir.SavePeers(peers); err != nil {
		c.log.Warn("could not save the other members' addresses", "error", err)
		return saved
	}
	return peers
}

// Forget drops the addresses of every node that is not in members, a list of ids, and is not alive in the gossip.
func (c *Cluster) Forget(members []string) {
	alive := c.aliveMembers()
	var gone []io.Closer
	c.mu.Lock()
	for id := range c.peers {
		if _, alive := alive[id]; !alive && !slices.Contains(members, id) {
			if client := c.clients[id]; client != nil {
				gone = append(gone, client)
			}
			delete(c.peers, id)
			delete(c.clients, id)
		}
	}
	c.mu.Unlock()
	for _, client := range gone {
		_ = client.Close() // It fails only if it is closed already.
	}
}
