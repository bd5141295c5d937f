// Package testcluster runs real lapse processes on loopback, for the tests, the
// demo and the chaos suite.
package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
)

// Build compiles the lapse command into dir, with any further flags of go build.
func Build(ctx context.Context, dir string, flags ...string) (binary string, err error) {
	binary = filepath.Join(dir, "lapse")
	args := slices.Concat([]string{"build", "-buildvcs=false", "-o", binary}, flags, []string{"github.com/lapse/lapse/cmd/lapse"})
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build lapse: %w\n%s", err, output)
	}
	return binary, nil
}

// Config describes a cluster of three.
type Config struct {
	Binary string
	// Dir receives each member's data directory and log.
	Dir string
	// Flags are added to each lapse serve.
	Flags []string
	// Hooks says that Binary was built with the chaos tag, and so takes faults.
	Hooks bool
}

// Cluster is three members, n1 to n3.
type Cluster struct {
	Members []*Member
	ports   *Ports
}

// New lays a cluster out, and starts nothing.
func New(config Config) (*Cluster, error) {
	ports, err := ClaimPorts()
	if err != nil {
		return nil, err
	}
	c := &Cluster{ports: ports}
	names, gossip := []string{"n1", "n2", "n3"}, []string{ports.Next(), ports.Next(), ports.Next()}
	for i, name := range names {
		m := &Member{
			Name: name, Address: ports.Next(), HTTPAddress: ports.Next(), binary: config.Binary, hooks: config.Hooks,
			DataDir: filepath.Join(config.Dir, name), LogPath: filepath.Join(config.Dir, name+".log"),
		}
		m.args = append([]string{
			"serve", "--name", name, "--data", m.DataDir, "--listen", m.Address, "--http", m.HTTPAddress, "--peer", ports.Next(),
			"--gossip", gossip[i], "--voters", strings.Join(names, ","), "--join", strings.Join(gossip, ","),
		}, config.Flags...)
		c.Members = append(c.Members, m)
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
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
	addresses := make([]string, len(c.Members))
	for i, m := range c.Members {
		addresses[i] = m.Address
	}
	return addresses
}

// Dial returns a client of the whole cluster.
func (c *Cluster) Dial(ctx context.Context, options ...client.DialOption) (*client.DB, error) {
	return client.Dial(ctx, c.Addresses(), options...)
}

// Leader waits for a member that is ready and takes itself for the leader.
func (c *Cluster) Leader(ctx context.Context) (*Member, error) {
	i, err := FindLeader(ctx, c.Addresses())
	if err != nil {
		return nil, err
	}
	return c.Members[i], nil
}

// Others returns the members but one.
func (c *Cluster) Others(one *Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return m == one })
}

// Close kills the members, and leaves their files. It reports any that ended unasked.
func (c *Cluster) Close() error {
	var err error
	for _, m := range c.Members {
		m.Kill()
		err = errors.Join(err, m.Crash())
	}
	return errors.Join(err, c.ports.Release())
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(10 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
