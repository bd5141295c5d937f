//go:build chaos

package server

import (
	"os"
	"sync/atomic"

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
	// Faults are read during the start too, so that a slow disk can be healed while it holds the start up.
	var started atomic.Pointer[node.Node]
	handOver := func() {
		if n := started.Load(); n != nil {
			n.HandOver()
		}
	}
	go func() {
		for hooks.Next(handOver) == nil {
			continue
		}
	}()
	n, err := node.Start(config)
	started.Store(n)
	return n, err
}
