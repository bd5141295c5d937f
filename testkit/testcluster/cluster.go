// Package testcluster runs real lapse processes on loopback, for the tests, the demo and the chaos suite. With another
// Runtime it runs the members of a simulation. Start with Cluster.
package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
)

// Config describes a cluster.
type Config struct {
	Binary string
	// Dir receives each member's data directory and log.
	Dir string
	// Flags are added to each lapse serve.
	Flags []string
	// Hooks says that Binary was built with the chaos tag, and so accepts faults from Member.Inject.
	Hooks bool
	// Alone makes n1 the only member at the start, in place of n1 to n3.
	Alone bool
	// Secure turns on TLS and tokens.
	Secure bool
	// Runtime, if set, runs the members in place of the operating system.
	Runtime Runtime
}

// Cluster is a set of lapse processes. It begins as three members, n1 to n3, or as n1 with Config.Alone.
type Cluster struct {
	// Members are those that should be in the cluster. A test that adds or removes a member must update this list.
	Members []*Member

	Access

	config Config
	nodes  []*Member
	ports  *Ports
}

// New gives the first members their ports and directories, and starts nothing.
func New(config Config) (*Cluster, error) {
	ports, err := ClaimPorts()
	if err != nil {
		return nil, err
	}
	if config.Runtime == nil {
		config.Runtime = system{}
	}
	c := &Cluster{Access: Access{Network: config.Runtime}, config: config, ports: ports}
	if config.Secure {
		if c.Keys, err = MakeKeys(filepath.Join(config.Dir, "certs")); err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.config.Flags = append([]string{"--certs", c.Keys.Dir}, config.Flags...)
	}
	names := []string{"n1", "n2", "n3"}
	if config.Alone {
		names = names[:1]
	}
	for _, name := range names {
		c.Members = append(c.Members, c.NewNode(name))
	}
	for _, m := range c.Members {
		if !config.Alone {
			m.args = append(m.args, "--voters", strings.Join(names, ","), "--join", c.join())
		}
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// NewNode returns a node with ports and a directory of its own, which knows of no other. It is not among Members,
// but Close ends it.
func (c *Cluster) NewNode(name string, flags ...string) *Member {
	files := filepath.Join(c.config.Dir, fmt.Sprint(name, "-", len(c.nodes)))
	m := &Member{
		Name: name, Address: c.ports.Next(), HTTPAddress: c.ports.Next(), GossipAddress: c.ports.Next(),
		MongoDBAddress: c.ports.Next(), DynamoDBAddress: c.ports.Next(), RedisAddress: c.ports.Next(),
		DataDir: files, LogPath: files + ".log", program: Program{Binary: c.config.Binary}, hooks: c.config.Hooks,
		runtime: c.config.Runtime, access: c.Access,
	}
	m.args = slices.Concat([]string{
		"serve", "--name", name, "--data", m.DataDir, "--listen", m.Address, "--http", m.HTTPAddress,
		"--peer", c.ports.Next(), "--gossip", m.GossipAddress, "--mongodb", m.MongoDBAddress, "--dynamodb", m.DynamoDBAddress,
	}, c.config.Flags, flags)
	c.nodes = append(c.nodes, m)
	return m
}

// Joiner returns a new node, as NewNode does, that will join the present Members.
func (c *Cluster) Joiner(name string, flags ...string) *Member {
	return c.NewNode(name, append([]string{"--join", c.join()}, flags...)...)
}

func (c *Cluster) join() string {
	return strings.Join(Collect(c.Members, func(m *Member) string { return m.GossipAddress }), ",")
}

// Collect returns one property of each member, such as its name or an address.
func Collect(members []*Member, property func(*Member) string) (all []string) {
	for _, m := range members {
		all = append(all, property(m))
	}
	return all
}

// Start starts the members that are not running, and waits until all are ready.
func (c *Cluster) Start(ctx context.Context) error {
	for _, m := range c.Members {
		if err := m.Start(); err != nil {
			return err
		}
	}
	for _, m := range c.Members {
		if err := m.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Addresses returns the members' gRPC addresses.
func (c *Cluster) Addresses() []string {
	return Collect(c.Members, func(m *Member) string { return m.Address })
}

// MongoDBAddresses returns the addresses of the members' MongoDB doors.
func (c *Cluster) MongoDBAddresses() []string {
	return Collect(c.Members, func(m *Member) string { return m.MongoDBAddress })
}

// Endpoints returns the names and the doors of the members.
func (c *Cluster) Endpoints() Endpoints { return c.EndpointsOf(c.Members...) }

// EndpointsOf returns the names and the doors of some nodes.
func (c *Cluster) EndpointsOf(nodes ...*Member) Endpoints {
	e := Endpoints{Access: c.Access}
	for _, m := range nodes {
		e.Names, e.GRPC, e.Redis = append(e.Names, m.Name), append(e.GRPC, m.Address), append(e.Redis, m.RedisAddress)
		e.DynamoDB, e.MongoDB = append(e.DynamoDB, m.DynamoDBAddress), append(e.MongoDB, m.MongoDBAddress)
		e.HTTP = append(e.HTTP, m.HTTPAddress)
	}
	return e
}

// RedisAddresses returns the addresses of the members' Redis doors.
func (c *Cluster) RedisAddresses() []string { return c.Endpoints().Redis }

// Dial returns a client of the whole cluster.
func (c *Cluster) Dial(ctx context.Context, options ...client.DialOption) (*client.DB, error) {
	return client.Dial(ctx, c.Addresses(), append(c.Options(), options...)...)
}

// Leader waits for a member that is ready and takes itself for the leader.
func (c *Cluster) Leader(ctx context.Context) (*Member, error) {
	i, err := c.FindLeader(ctx, c.Addresses())
	if err != nil {
		return nil, err
	}
	return c.Members[i], nil
}

// Others returns all the members except one.
func (c *Cluster) Others(one *Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return m == one })
}

// Close kills the members, and leaves their files. It reports any member that had ended without being told to.
func (c *Cluster) Close() error {
	var err error
	for _, m := range c.nodes {
		m.Kill()
		err = errors.Join(err, m.CheckNoCrash())
	}
	return errors.Join(err, c.ports.Release())
}

// Nodes returns every node of the Cluster, whether or not it is a member.
func (c *Cluster) Nodes() []*Member { return c.nodes }

// poll is the pause between two checks of something that is awaited.
const poll = 10 * time.Millisecond
