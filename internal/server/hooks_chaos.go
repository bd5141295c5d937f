//go:build chaos

package server

import (
	"os"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/node"
)

// startNode starts a node whose clock, links and disk get their faults from standard input. It waits for the first
// inject.Faults, so that those apply from the start. If config has a simulated network, the simulation has already
// put its own hooks there, and standard input is not read.
func startNode(config node.Config) (*node.Node, error) {
	if config.Cluster.Network != nil {
		return node.Start(config)
	}
	hooks := inject.NewHooks(os.Stdin, os.Stdout)
	hooks.DataDir = config.Dir
	if err := hooks.Next(func() {}); err != nil {
		return nil, err
	}
	config.Time, config.Cluster.Dial = hooks.Clock, hooks.Network.Dial
	config.StateFS, config.BeforeLogWrite = hooks.Disk.Wrap(config.StateFS), hooks.Disk.Delay
	n, err := node.Start(config)
	if err == nil {
		go func() {
			for hooks.Next(n.HandOver) == nil {
				continue
			}
		}()
	}
	return n, err
}
