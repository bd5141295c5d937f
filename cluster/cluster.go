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
	// AdvertisePeer and AdvertiseGossip are where the others reach those, if elsewhere.
	AdvertisePeer, AdvertiseGossip string
	// MongoDB is where drivers reach that door; empty if it is shut. With no
	// particular host, it takes the one that gossip advertises.
	MongoDB string
	// Join is gossip addresses. It may include the member's own.
	Join []string
	// Voters names the founding members.
	Voters []string
	// HoldsData is set if the node has a restored state, and so can only found a cluster.
	HoldsData bool
	// ElectionTimeout is Raft's.
	ElectionTimeout time.Duration
	// TLS, if set, configures either end of a connection between members, and GossipKey encrypts gossip.
	TLS       func() *tls.Config
	GossipKey []byte
	// AllowSource, if set, says from which addresses the peer and gossip ports take connections and packets.
	AllowSource func(source net.Addr) bool
	// Dial opens a connection to the peer port of the named member; TCP if nil.
	Dial func(ctx context.Context, name, address string) (net.Conn, error)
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
	rpc           *channelListener
	failure       latch.Latch
	started       time.Time
	lastClaim     atomic.Pointer[addressClaim]
	// gossipChanged is ready when gossip has told of a change.
	gossipChanged chan struct{}
	established   chan struct{}

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	// self is read for every answer to a client. It is replaced by enter, and after that only by RaiseFormat.
	self atomic.Pointer[datadir.Member]

	mu          sync.Mutex
	peerAddress string
	peers       map[string]datadir.Peer // by id
	alive       map[string]memberMeta   // by name in the gossip
	clients     map[string]*grpc.ClientConn
	// warnedAt is when another cluster was last reported.
	warnedAt time.Time
	raft     *channelListener // nil while no Transport is open
}

// Start listens and begins to look for the other members.
func Start(config Config, dir *datadir.Dir, self datadir.Member, log *slog.Logger) (*Cluster, error) {
	config.Voters = slices.Compact(slices.Sorted(slices.Values(config.Voters)))
	listener, err := net.Listen("tcp", config.Peer)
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

// reachable keeps a host name as it is, so that it outlasts a change of address.
func reachable(address string, gossipIP net.IP) string {
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort(gossipIP.String(), port)
	}
	return address
}

// Self returns this member's identity.
func (c *Cluster) Self() datadir.Member { return *c.self.Load() }

// RaiseFormat records in the data directory that the cluster has reached a
// format. From then on this member opens and accepts no Raft connection with one
// that lacks it. version is that of this release.
func (c *Cluster) RaiseFormat(format uint32, version string) error {
	self := c.Self().WithFormat(format, version)
	if err := c.dir.SaveMember(self); err != nil {
		return err
	}
	c.self.Store(&self)
	return nil
}

// ID is that of the cluster; empty until this member belongs to one.
func (c *Cluster) ID() string { return c.self.Load().Cluster }

// Established is closed once this member belongs to a cluster.
func (c *Cluster) Established() <-chan struct{} { return c.established }

// Failed is closed once this member cannot go on.
func (c *Cluster) Failed() <-chan struct{} { return c.failure.Failed() }

// Err returns why it cannot, or nil.
func (c *Cluster) Err() error { return c.failure.Err() }

// Addresses returns where a member was last seen; empty ones if it never was.
func (c *Cluster) Addresses(id string) datadir.Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if id == c.id {
		return datadir.Peer{Peer: c.peerAddress, Gossip: c.gossipAddress, MongoDB: c.mongoAddress}
	}
	return c.peers[id]
}

// Alive reports whether gossip takes a member for running.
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
	_ = c.gossip.Leave(broadcastTimeout) // The others would notice by themselves.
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
