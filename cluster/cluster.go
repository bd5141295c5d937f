package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/grpc"

	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/latch"
)

// Config says where a member listens and whom it looks for.
type Config struct {
	// Peer and Gossip are the addresses to listen on.
	Peer, Gossip string
	// AdvertisePeer and AdvertiseGossip are the addresses that other members dial, if they differ from Peer and
	// Gossip.
	AdvertisePeer, AdvertiseGossip string
	// MongoDB and Redis are the addresses at which clients reach those doors. The address is empty if the door is off.
	// If an address names no particular host, the host that gossip advertises is used.
	MongoDB, Redis string
	// ClientPorts are the ports on which this member serves clients. It tells the other members, so that their
	// actions refuse to connect to them.
	ClientPorts []uint16
	// Join lists gossip addresses of members. It may include this member's own.
	Join []string
	// Voters names the founding members.
	Voters []string
	// HoldsData is set if the node has a restored state. It may then found a cluster, but not join one.
	HoldsData bool
	// ElectionTimeout is Raft's election timeout. It decides how long the node listens for claims; see claim.go.
	ElectionTimeout time.Duration
	// TLS, if set, configures either end of a connection between members, and GossipKey encrypts gossip.
	TLS       func() *tls.Config
	GossipKey []byte
	// AllowSource, if set, says from which addresses the peer and gossip ports take connections and packets.
	AllowSource func(source net.Addr) bool
	// Dial opens a connection to the peer port of the named member. If it is nil, plain TCP is used.
	Dial func(ctx context.Context, name, address string) (net.Conn, error)
	// Network, if set, replaces the system's network for the member's ports and its actions. Only a simulation sets it.
	Network Network
}

// Network is a network other than the system's.
type Network interface {
	Listen(address string) (net.Listener, error)
	ListenGossip(address string) (memberlist.Transport, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Listen opens a TCP port on the member's network.
func (c Config) Listen(address string) (net.Listener, error) {
	if c.Network != nil {
		return c.Network.Listen(address)
	}
	return net.Listen("tcp", address)
}

// Cluster is one member's connection to the others.
type Cluster struct {
	config        Config
	dir           *datadir.Dir
	log           *slog.Logger
	id            string
	listener      net.Listener
	gossip        *memberlist.Memberlist
	gossipAddress string
	mongoAddress  string
	redisAddress  string
	rpc           *channelListener
	failure       latch.Latch
	started       time.Time
	lastClaim     atomic.Pointer[addressClaim]
	// gossipChanged wakes discover when a member has joined the gossip or changed its metadata.
	gossipChanged chan struct{}
	established   chan struct{}

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	// self is atomic because every response to a client reads it. recordCluster replaces it once, and after that
	// only RaiseFormat does.
	self atomic.Pointer[datadir.Member]

	mu          sync.Mutex
	peerAddress string
	peers       map[string]datadir.Peer // by id
	alive       map[string]memberMeta   // by name in the gossip
	clients     map[string]*grpc.ClientConn
	// refusing has the ids of the members whose peer ports have refused a handshake since discover last looked.
	refusing []string
	// warnedAt is when a member of another cluster was last logged.
	warnedAt time.Time
	raft     *channelListener // nil until ListenRaft is called
}

// Start listens and begins to look for the other members.
func Start(config Config, dir *datadir.Dir, self datadir.Member, log *slog.Logger) (*Cluster, error) {
	config.Voters = slices.Compact(slices.Sorted(slices.Values(config.Voters)))
	listener, err := config.Listen(config.Peer)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for peers: %w; give another --peer", err)
	}
	c := &Cluster{
		config: config, dir: dir, log: log, id: self.ID, listener: listener, rpc: newChannelListener(self.Name),
		failure: latch.New(), started: time.Now(), gossipChanged: make(chan struct{}, 1), established: make(chan struct{}),
		peers: dir.Peers(), alive: map[string]memberMeta{}, clients: map[string]*grpc.ClientConn{},
	}
	c.self.Store(&self)
	c.ctx, c.stop = context.WithCancel(context.Background())
	if self.Cluster != "" {
		close(c.established)
	}
	if err := c.startGossip(); err != nil {
		c.stop()
		return nil, errors.Join(err, listener.Close())
	}
	c.tasks.Go(c.accept)
	c.tasks.Go(c.discover)
	return c, nil
}

func (c *Cluster) advertisedPeer(gossipIP net.IP) string {
	host, _, _ := net.SplitHostPort(c.config.Peer)
	_, port, _ := net.SplitHostPort(c.listener.Addr().String())
	return cmp.Or(c.config.AdvertisePeer, reachable(net.JoinHostPort(host, port), gossipIP))
}

// reachable replaces an empty or unspecified host in an address with the IP that gossip advertises. It does not
// resolve a host name, so that the address stays valid when the host's IP changes.
func reachable(address string, gossipIP net.IP) string {
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort(gossipIP.String(), port)
	}
	return address
}

// Self returns this member's identity.
func (c *Cluster) Self() datadir.Member { return *c.self.Load() }

// RaiseFormat records in the data directory that the cluster has reached a format. From then on this member
// neither opens nor accepts a Raft connection with a member that lacks the format. version is this release's
// version.
func (c *Cluster) RaiseFormat(format uint32, version string) error {
	self := c.Self().WithFormat(format, version)
	if err := c.dir.SaveMember(self); err != nil {
		return err
	}
	c.self.Store(&self)
	return nil
}

// ID returns the cluster's id, which is empty until this member belongs to a cluster.
func (c *Cluster) ID() string { return c.self.Load().Cluster }

// Established is closed once this member belongs to a cluster.
func (c *Cluster) Established() <-chan struct{} { return c.established }

// Failed is closed once this member cannot go on.
func (c *Cluster) Failed() <-chan struct{} { return c.failure.Failed() }

// Err returns the reason why this member cannot go on, or nil.
func (c *Cluster) Err() error { return c.failure.Err() }

// Addresses returns the last known addresses of a member. They are empty if the member has never been seen.
func (c *Cluster) Addresses(id string) datadir.Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if id == c.id {
		return datadir.Peer{Peer: c.peerAddress, Gossip: c.gossipAddress, MongoDB: c.mongoAddress, Redis: c.redisAddress}
	}
	return c.peers[id]
}

// ClientPorts returns the ports on which another member serves clients. There are none unless gossip considers it to
// be running.
func (c *Cluster) ClientPorts(id string) []uint16 { return c.aliveMembers()[id].ClientPorts }

// Alive reports whether gossip considers a member to be running.
func (c *Cluster) Alive(id string) bool {
	_, alive := c.aliveMembers()[id]
	return alive || id == c.id
}

// GossipAddress returns what another member would give to --join.
func (c *Cluster) GossipAddress() string { return c.gossipAddress }

// Known returns the ids of the other members whose addresses are known.
func (c *Cluster) Known() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.peers))
}

// Close leaves the gossip and closes the ports. It removes nobody from the cluster.
func (c *Cluster) Close() error {
	c.stop()
	err := errors.Join(c.listener.Close(), c.rpc.Close())
	c.tasks.Wait()
	_ = c.gossip.Leave(broadcastTimeout) // If this fails, the others notice the absence by themselves.
	err = errors.Join(err, c.gossip.Shutdown())
	c.mu.Lock()
	clients := c.clients
	c.clients = nil
	c.mu.Unlock()
	for _, client := range clients {
		err = errors.Join(err, client.Close())
	}
	return err
}
