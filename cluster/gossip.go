package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/wait"
)

const (
	// broadcastTimeout is how long to wait for a change in this member's state to be gossiped.
	broadcastTimeout = 250 * time.Millisecond
	joinTimeout      = 2 * time.Second
	// foreignText is in the message of every refusal of a member of another cluster. memberlist passes errors on
	// only as text, so this is how the refused member recognizes one.
	foreignText = "belongs to another cluster"
)

// memberMeta is the metadata that a member publishes about itself in the gossip. Boot rises with each start of the
// member. Former is the id of the cluster that its cluster was recovered from, if any.
type memberMeta struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Boot    uint64 `json:"boot"`
	Cluster string `json:"cluster,omitempty"`
	Former  string `json:"former,omitempty"`
	Peer    string `json:"peer"`
	MongoDB string `json:"mongodb,omitempty"`
	Redis   string `json:"redis,omitempty"`
	// ClientPorts is empty for a member that runs 1.0.0.
	ClientPorts []uint16 `json:"ports,omitempty"`
}

func parseMeta(node *memberlist.Node) (memberMeta, error) {
	var c memberMeta
	if json.Unmarshal(node.Meta, &c) != nil || c.ID == "" {
		return c, fmt.Errorf("%s is not a member of a Lapse cluster", node.Address())
	}
	return c, nil
}

func (c *Cluster) startGossip() error {
	config := memberlist.DefaultLANConfig()
	// Each start uses a new name, because memberlist does not let a name move to a new address until it has
	// declared the old address dead.
	config.Name = fmt.Sprintf("%s/%d", c.id, c.Self().Boot)
	config.TCPTimeout, config.GossipInterval = joinTimeout, 100*time.Millisecond
	config.Logger = slog.NewLogLogger(c.log.With("from", "memberlist").Handler(), slog.LevelDebug)
	config.SecretKey = c.config.GossipKey
	d := delegate{c}
	config.Delegate, config.Events, config.Merge, config.Alive = d, d, d, d

	bind, err := resolve(c.ctx, c.config.Gossip)
	if err != nil {
		return fmt.Errorf("--gossip: %w", err)
	}
	config.BindAddr, config.BindPort = bind.Addr().String(), int(bind.Port())
	transport, err := c.listenForGossip(config)
	if err != nil {
		return fmt.Errorf("cannot listen for gossip: %w; give another --gossip", err)
	}
	config.Transport = c.filterGossip(transport)
	ip, err := c.advertiseGossip(config, transport)
	if err == nil {
		c.peerAddress, c.mongoAddress, c.redisAddress = c.advertisedPeer(ip), reachable(c.config.MongoDB, ip), reachable(c.config.Redis, ip)
		err = c.checkMetaSize()
	}
	if err == nil {
		c.gossip, err = memberlist.Create(config)
	}
	if err != nil {
		return errors.Join(err, config.Transport.Shutdown())
	}
	c.gossipAddress = c.gossip.LocalNode().Address()
	return nil
}

// checkMetaSize returns an error if this member's metadata is too large for memberlist, which would panic. It
// leaves room for the cluster's id, which may be added later.
func (c *Cluster) checkMetaSize() error {
	const clusterRoom = 64
	if over := len(delegate{c}.NodeMeta(0)) + clusterRoom - memberlist.MetaMaxSize; over > 0 {
		return fmt.Errorf("this member's name and advertised addresses are %d bytes too long together; shorten one", over)
	}
	return nil
}

// listenForGossip opens the gossip port for TCP and UDP, and sets config.BindPort to it. If the system chose the port,
// it tries up to ten times, because a port that is free for TCP may be taken for UDP.
func (c *Cluster) listenForGossip(config *memberlist.Config) (memberlist.Transport, error) {
	if c.config.Network != nil {
		return c.config.Network.ListenGossip(c.config.Gossip)
	}
	for attempt := 1; ; attempt++ {
		transport, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{
			BindAddrs: []string{config.BindAddr}, BindPort: config.BindPort, Logger: config.Logger,
		})
		if err == nil {
			config.BindPort = transport.GetAutoBindPort()
			return transport, nil
		}
		if config.BindPort != 0 || attempt == 10 {
			return nil, err
		}
	}
}

func (c *Cluster) advertiseGossip(config *memberlist.Config, transport memberlist.Transport) (net.IP, error) {
	if c.config.AdvertiseGossip != "" {
		address, err := resolve(c.ctx, c.config.AdvertiseGossip)
		if err != nil {
			return nil, fmt.Errorf("--advertise-gossip: %w", err)
		}
		config.AdvertiseAddr, config.AdvertisePort = address.Addr().String(), int(address.Port())
	}
	ip, _, err := transport.FinalAdvertiseAddr(config.AdvertiseAddr, config.AdvertisePort)
	if err != nil {
		return nil, fmt.Errorf("cannot tell at which address the others reach this member: %w; give --advertise-gossip", err)
	}
	return ip, nil
}

// resolve looks up the host of an address, preferring IPv4. An empty host means every interface.
func resolve(ctx context.Context, address string) (netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil || host == "" {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(port)), err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	for _, ip := range ips {
		if ip.Unmap().Is4() {
			return netip.AddrPortFrom(ip.Unmap(), uint16(port)), nil
		}
	}
	return netip.AddrPortFrom(ips[0], uint16(port)), nil
}

// delegate implements memberlist's callbacks. memberlist often calls them while it holds its own lock.
type delegate struct{ *Cluster }

func (d delegate) NodeMeta(int) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	self := d.Self()
	meta, _ := json.Marshal(memberMeta{d.id, self.Name, self.Boot, self.Cluster, self.Former, d.peerAddress, d.mongoAddress, d.redisAddress, d.config.ClientPorts}) // Strings and numbers cannot fail to encode.
	return meta
}

func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

// NotifyAlive keeps other clusters out of the gossip.
func (d delegate) NotifyAlive(node *memberlist.Node) error {
	other, err := parseMeta(node)
	if own := d.ID(); err == nil && own != "" && other.Cluster != "" && other.Cluster != own {
		d.warnOfOtherCluster(other)
		return fmt.Errorf("%s %s, %s", other.Name, foreignText, other.Cluster)
	}
	return err
}

func (d delegate) warnOfOtherCluster(other memberMeta) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.warnedAt) < time.Minute {
		return
	}
	d.warnedAt = time.Now()
	self, message := d.Self(), "met a member of another cluster; one that was started with an empty directory and no --join has founded its own"
	switch {
	case other.Cluster == self.Former:
		message = "met a member of the cluster that this one was recovered from; stop it, and let it join with an empty directory"
	case other.Former == self.Cluster:
		message = "this cluster has been recovered as another; stop this member, and let it join that with an empty directory"
	}
	d.log.Warn(message, "cluster", self.Cluster, "other", other.Name, "other_peer", other.Peer, "other_cluster", other.Cluster)
}

func (d delegate) NotifyMerge(nodes []*memberlist.Node) error {
	for _, node := range nodes {
		// A dead node of another cluster does not prevent the merge, so that one stray entry in the other side's list
		// does not keep out all the others. Nor does a node of the cluster that this one was recovered from, since such
		// nodes may be the only ones at the addresses of --join.
		if err := d.NotifyAlive(node); err != nil && node.State == memberlist.StateAlive && !d.isOfFormerCluster(node) {
			return err
		}
	}
	return nil
}

func (d delegate) isOfFormerCluster(node *memberlist.Node) bool {
	other, err := parseMeta(node)
	return err == nil && other.Cluster == d.Self().Former
}

func (d delegate) NotifyUpdate(node *memberlist.Node) { d.NotifyJoin(node) }

func (d delegate) NotifyJoin(node *memberlist.Node) {
	other, err := parseMeta(node)
	if err != nil || other.ID == d.id {
		return
	}
	d.mu.Lock()
	d.alive[node.Name] = other
	if other.Boot >= d.peers[other.ID].Boot {
		d.peers[other.ID] = datadir.Peer{Name: other.Name, Boot: other.Boot, Peer: other.Peer, Gossip: node.Address(), MongoDB: other.MongoDB, Redis: other.Redis}
	}
	d.mu.Unlock()
	wait.Nudge(d.gossipChanged)
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.alive, node.Name)
}
