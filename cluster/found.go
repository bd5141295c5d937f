package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// foundOrJoin founds a cluster or adopts the id of an existing one. If it can do neither yet, it returns the
// reason.
//
// Gossip may be out of date, so foundOrJoin asks each member directly. The cluster's id is a hash of the founders'
// ids. Members that disagree about who the founders are therefore found different clusters, which refuse each
// other's connections and votes.
func (c *Cluster) foundOrJoin() error {
	self := c.Self()
	founders := map[string]string{self.Name: self.ID}
	var objection error
	// recovered has the ids of old clusters that a recovery has replaced. Each running member of a recovered
	// cluster gives the old cluster's id as Former.
	alive, recovered := c.aliveMembers(), map[string]bool{}
	for _, other := range alive {
		recovered[other.Former] = true
	}
	for _, id := range slices.Sorted(maps.Keys(alive)) {
		ctx, cancel := context.WithTimeout(c.ctx, joinTimeout)
		other, err := c.hello(ctx, id)
		cancel()
		switch {
		case err != nil:
			objection = err
		case recovered[other.Cluster] && other.Cluster != "":
			objection = fmt.Errorf("%s is left over from a cluster that has been recovered as another; stop it", other.Name)
		case other.Cluster != "" && c.config.HoldsData:
			// A node with a restored state joins no cluster, so it ignores the members of one.
		case other.Cluster != "" && !c.mayJoin():
			objection = cmp.Or(c.checkMayFound(), fmt.Errorf("%s, of the running cluster %s, expects a member at this address; "+
				"to join that cluster, give --join; to found another, give another --peer and --gossip", other.Name, other.Cluster))
		case other.Cluster != "":
			c.log.Info("found the cluster", "cluster", other.Cluster, "through", other.Name)
			return c.recordCluster(other.Cluster, other.Former, nil)
		case !slices.Contains(c.config.Voters, other.Name):
			// The other node is in no cluster and is not a founder, so it has no part in the founding.
		case founders[other.Name] != "":
			objection = fmt.Errorf("two members are named %s; give each its own --name", other.Name)
		case !slices.Equal(other.Voters, c.config.Voters):
			objection = fmt.Errorf("%s has --voters %q, and this member has %q; make them the same",
				other.Name, strings.Join(other.Voters, ","), strings.Join(c.config.Voters, ","))
		default:
			founders[other.Name] = id
		}
	}
	absent := slices.DeleteFunc(slices.Clone(c.config.Voters), func(name string) bool { return founders[name] != "" })
	switch {
	case objection != nil:
		return objection
	case !slices.Contains(c.config.Voters, self.Name):
		return errors.New("no member of a cluster has answered at --join, and this member is not among --voters")
	case len(absent) > 0:
		return fmt.Errorf("waiting for the founding members %s; check that they run, and --join", strings.Join(absent, ", "))
	}
	if err := c.checkMayFound(); err != nil {
		return err
	}
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(maps.Values(founders)), " ")))
	id := hex.EncodeToString(sum[:8])
	c.log.Info("founded a cluster", "cluster", id, "voters", strings.Join(c.config.Voters, ","))
	return c.recordCluster(id, "", founders)
}

// recordCluster saves the cluster that this member now belongs to, and announces that in the gossip. former is the
// id of the cluster that it was recovered from, if any. founders is nil unless this member is a founder.
func (c *Cluster) recordCluster(cluster, former string, founders map[string]string) error {
	self := c.Self()
	self.Cluster, self.Former, self.Founders = cluster, former, founders
	if err := c.dir.SaveMember(self); err != nil {
		c.failure.Fail(err)
		return err
	}
	c.self.Store(&self)
	close(c.established)
	_ = c.gossip.UpdateNode(broadcastTimeout) // The update is still gossiped after a timeout.
	return nil
}
